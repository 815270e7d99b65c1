// A key's value: how it is loaded, migrated, stored and forgotten.

import type { Key } from "./abi/batch.ts";
import { equalBytes } from "./bytes.ts";
import { stateVersions, type Definition } from "./definition.ts";
import { isObject, kindOf } from "./kind.ts";
import { pack } from "./msgpack/pack.ts";
import { unpack } from "./msgpack/unpack.ts";
import { messageOf, Retry } from "./verdicts.ts";

export class StateCodec {
  readonly version: number;
  readonly versionMin: number;
  readonly #definition: Definition;
  readonly #initial: unknown;

  constructor(definition: Definition) {
    ({ stateVersion: this.version, stateVersionMin: this.versionMin } = stateVersions(definition));
    this.#definition = definition;
    this.#initial = unpack(pack(definition.initialState));
  }

  /** State that does not decode is a failure. Starting the key afresh would silently change every later answer. */
  decode({ state: stored, version }: Key): unknown {
    if (stored === null) return this.initial();
    if (version < this.versionMin || version > this.version) {
      throw new Retry(
        `the key's stored state has version ${version}, and the function reads ${this.versionMin} to ${this.version}`,
      );
    }
    let state: unknown;
    try {
      state = unpack(stored);
    } catch (error) {
      throw new Retry(`the key's stored state does not decode: ${messageOf(error)}`);
    }
    if (version === this.version) return this.#fitted(state, "the key's stored state");
    return this.#fitted(this.#definition.migrate?.(state, version), `the state migrated from version ${version}`);
  }

  /** `null` if the key can be forgotten. The bytes last until the next call. */
  encode(state: unknown): Uint8Array | null {
    if (isSame(state, this.#initial)) return null;
    // Storing what `decode` refuses would move the failure away from its cause, to every later event of the key.
    this.#fitted(state, "the new state");
    try {
      return pack(state);
    } catch (error) {
      throw new Retry(`the state cannot be stored: ${messageOf(error)}`);
    }
  }

  initial(): unknown {
    const initial = this.#initial;
    return typeof initial === "object" && initial !== null ? structuredClone(initial) : initial;
  }

  #fitted(state: unknown, what: string): unknown {
    const misfit = findMisfit(state, this.#initial, "state");
    if (misfit !== undefined) throw new Retry(`${what} does not fit initialState: ${misfit}`);
    return state;
  }
}

/**
 * An initial value is all that is known of the state's type, so this is lenient: anything fits a `null`, a field may be
 * `null`, and extra fields and the items of arrays are not looked at.
 */
function findMisfit(value: unknown, initial: unknown, path: string): string | undefined {
  if (initial === null) return undefined;
  const [found, wanted] = [kindOf(value), kindOf(initial)];
  if (found !== wanted) return `${path} holds ${found} instead of ${wanted}`;
  if (wanted !== "an object") return undefined;

  const [fields, initialFields] = [value as Record<string, unknown>, initial as Record<string, unknown>];
  const names = Object.keys(initialFields);
  for (let i = 0; i < names.length; i++) {
    const name = names[i];
    const misfit = fields[name] === null ? undefined : findMisfit(fields[name], initialFields[name], `${path}.${name}`);
    if (misfit !== undefined) return misfit;
  }
  return undefined;
}

/** Whether the two would be stored alike, but for the order of their fields. */
function isSame(value: unknown, initial: unknown): boolean {
  if (typeof initial !== "object" || initial === null) return (value ?? null) === initial;
  if (Array.isArray(initial)) {
    return (
      Array.isArray(value) && value.length === initial.length && initial.every((item, i) => isSame(value[i], item))
    );
  }
  if (initial instanceof Uint8Array) return value instanceof Uint8Array && equalBytes(value, initial);
  if (!isObject(value) || Object.getPrototypeOf(value) !== Object.prototype) return false;

  const fields = initial as Record<string, unknown>;
  return (
    Object.keys(fields).every((name) => value[name] !== undefined && isSame(value[name], fields[name])) &&
    Object.keys(value).every((name) => Object.hasOwn(fields, name) || value[name] === undefined)
  );
}
