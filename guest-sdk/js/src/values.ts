// How a record's value becomes a function's input, and an output becomes a value.

import type { Bytes } from "./bytes.ts";
import { kindOf } from "./kind.ts";
import { messageOf, Reject } from "./verdicts.ts";

/** The value of a record that has none. That differs from empty bytes, and from JSON's `null`. */
export const tombstone: unique symbol = Symbol("tombstone");

export type RawValue = Uint8Array | typeof tombstone;

/** Reads a record's value. Write one for a format other than JSON. */
export interface Decoder<T> {
  /** Throws if the value is wrong. */
  decode(value: RawValue): T;
}

/** The value as it is. */
export const raw: Decoder<RawValue> = { decode: (value) => value };

const strictUtf8 = new TextDecoder("utf-8", { fatal: true });

/**
 * The value as JSON, where a tombstone reads as `null`.
 *
 * @param validate Returns the value that the function is to get, or throws. A schema library's `parse` fits.
 */
export function json<T = unknown>(validate?: (parsed: unknown) => T): Decoder<T> {
  return {
    decode(value) {
      const parsed: unknown = value === tombstone ? null : JSON.parse(strictUtf8.decode(value));
      return validate === undefined ? (parsed as T) : validate(parsed);
    },
  };
}

export const anyJson = json();

/** Bytes go as they are, a tombstone as no value, and all else as JSON. */
export function encodeValue(value: unknown): Bytes | null {
  if (value === tombstone) return null;
  if (value instanceof Uint8Array) return value;
  try {
    const text = JSON.stringify(value) as string | undefined;
    if (text === undefined) throw new TypeError(`it is ${value === undefined ? "undefined" : kindOf(value)}`);
    return text;
  } catch (error) {
    throw new Reject(`an output cannot be written as JSON: ${messageOf(error)}`);
  }
}
