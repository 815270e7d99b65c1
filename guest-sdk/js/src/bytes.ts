// Byte strings, and text as UTF-8.

import { kindOf } from "./kind.ts";

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** Bytes, or text that stands for its UTF-8. */
export type Bytes = Uint8Array | string;

export function toBytes(bytes: Bytes): Uint8Array {
  if (typeof bytes === "string") return encoder.encode(bytes);
  if (bytes instanceof Uint8Array) return bytes;
  throw new TypeError(`expected a string or a Uint8Array, and got ${kindOf(bytes)}`);
}

/** What is not UTF-8 becomes U+FFFD. */
export function toText(bytes: Uint8Array): string {
  return decoder.decode(bytes);
}

export function withSuffix(bytes: Uint8Array, last: number): Uint8Array {
  const longer = new Uint8Array(bytes.length + 1);
  longer.set(bytes);
  longer[bytes.length] = last;
  return longer;
}

/** The broker's order: byte by byte, with absent before empty. */
export function compareBytes(a: Uint8Array | null, b: Uint8Array | null): number {
  if (a === null || b === null) return Number(a !== null) - Number(b !== null);
  const shared = Math.min(a.length, b.length);
  for (let i = 0; i < shared; i++) {
    if (a[i] !== b[i]) return a[i] - b[i];
  }
  return a.length - b.length;
}

export function equalBytes(a: Uint8Array | null, b: Uint8Array | null): boolean {
  return a?.length === b?.length && compareBytes(a, b) === 0;
}
