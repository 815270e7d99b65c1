// The names of entries: runs of parts, written so that their bytes sort as the parts do.

import { toBytes, toText } from "./bytes.ts";
import { kindOf } from "./kind.ts";

/** Bytes sort before text, and text before integers. An integer is read back as a `bigint` only beyond 2^53. */
export type Part = Uint8Array | string | number | bigint;

/** One part, or several. An array of one part is the same key as the part, and is read back as the part. */
export type MapKey = Part | readonly Part[];

const Tag = { bytes: 1, text: 2, negative: 3, integer: 4 } as const;

/** Follows a zero that does not end its part. It is also above every tag, and so bounds the names with a prefix. */
export const HIGHEST = 0xff;

const word = new DataView(new ArrayBuffer(8));
const wordBytes = new Uint8Array(word.buffer);

export function encodeName(prefix: Uint8Array, key: MapKey): Uint8Array {
  const parts = (Array.isArray(key) ? key : [key]) as readonly Part[];
  const bytes: number[] = [];
  for (let i = 0; i < parts.length; i++) writePart(bytes, parts[i]);
  const name = new Uint8Array(prefix.length + bytes.length);
  name.set(prefix);
  name.set(bytes, prefix.length);
  return name;
}

export function decodeName(prefix: Uint8Array, name: Uint8Array): MapKey {
  const parts: Part[] = [];
  for (let at = prefix.length; at < name.length;) {
    const tag = name[at++];
    if (tag === Tag.negative || tag === Tag.integer) {
      wordBytes.set(name.subarray(at, (at += 8)));
      const integer = tag === Tag.negative ? word.getBigInt64(0) : word.getBigUint64(0);
      parts.push(Number.isSafeInteger(Number(integer)) ? Number(integer) : integer);
    } else if (tag === Tag.bytes || tag === Tag.text) {
      const bytes: number[] = [];
      for (; at < name.length && (name[at] !== 0 || name[at + 1] === HIGHEST); at += name[at] === 0 ? 2 : 1) {
        bytes.push(name[at]);
      }
      at++;
      parts.push(tag === Tag.text ? toText(new Uint8Array(bytes)) : new Uint8Array(bytes));
    } else {
      throw new TypeError(`an entry's name has a part of the unknown type ${tag}`);
    }
  }
  return parts.length === 1 ? parts[0] : parts;
}

function writePart(name: number[], part: Part): void {
  if (typeof part === "string" || part instanceof Uint8Array) {
    const bytes = toBytes(part);
    name.push(typeof part === "string" ? Tag.text : Tag.bytes);
    for (let i = 0; i < bytes.length; i++) {
      if (bytes[i] === 0) name.push(0, HIGHEST);
      else name.push(bytes[i]);
    }
    name.push(0);
  } else if (typeof part === "bigint" ? part >= -(2n ** 63n) && part < 2n ** 64n : Number.isSafeInteger(part)) {
    word.setBigUint64(0, BigInt(part));
    name.push(part < 0 ? Tag.negative : Tag.integer);
    for (let i = 0; i < 8; i++) name.push(wordBytes[i]);
  } else {
    const found = typeof part === "number" || typeof part === "bigint" ? String(part) : kindOf(part);
    throw new TypeError(`a map's key is made of strings, 64-bit integers and bytes, and cannot hold ${found}`);
  }
}
