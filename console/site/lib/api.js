// Calls to the broker that served the page.

import { forgetToken, token } from "./session.js";

export class Problem extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/**
 * A method of the gRPC API. Bytes are in base64.
 * @template {keyof Api.Methods} Name
 * @param {Name} name
 * @param {Api.Given<Api.Methods[Name][0]>} message
 * @param {string} [reason] For the audit trail.
 * @returns {Promise<Api.Methods[Name][1]>}
 */
export function call(name, message = {}, reason) {
  return request("POST", `/console-api/${name}`, message, reason);
}

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @param {string} [reason]
 */
export async function request(method, path, body, reason) {
  const headers = new Headers({ authorization: `Bearer ${token()}`, "content-type": "application/json" });
  if (reason) headers.set("cauce-reason", asBytes(reason));
  const response = await fetch(path, { method, headers, body: JSON.stringify(body), credentials: "omit" }).catch(() => {
    throw new Problem(0, "this broker does not answer: try again, or open the console of another");
  });
  const answer = await response.json();
  if (response.status === 401) forgetToken(answer.detail);
  if (!response.ok) throw new Problem(response.status, answer.detail);
  return answer;
}

/** @param {string} text */
export const toBase64 = (text) => btoa(asBytes(text));

/**
 * `null` unless it is UTF-8.
 * @param {string} base64
 * @param {boolean} isCut Then it may end within a character.
 */
export function fromBase64(base64, isCut = false) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes, { stream: isCut });
  } catch {
    return null;
  }
}

/**
 * One character for each byte of its UTF-8.
 * @param {string} text
 */
function asBytes(text) {
  return Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");
}
