// Writes state as plain MessagePack, which the other SDKs and `cauce state` can read.
//
// This and unpack.ts are our own because @msgpack/msgpack, which the tests compare them with, is several times slower
// in the engine's interpreter, where it was the largest cost of a record. It also stores a Map as `{}` without a word.

import { kindOf } from "../kind.ts";

export const DEPTH_MAX = 100;
const WORD = 2 ** 32;
/** The longest number, and more than the longest head of anything else. */
const HEAD_BYTES_MAX = 9;

const encoder = new TextEncoder();
let buffer = new Uint8Array(4096);
let view = new DataView(buffer.buffer);
let at = 0;

/** Throws on what would not come back as it was. The result is overwritten by the next call. */
export function pack(value: unknown): Uint8Array {
  at = 0;
  write(value, 0);
  return buffer.subarray(0, at);
}

function write(value: unknown, depth: number): void {
  if (at + HEAD_BYTES_MAX > buffer.length) reserve(0);
  if (typeof value === "number") writeNumber(value);
  else if (typeof value === "string") writeString(value);
  else if (typeof value === "boolean") buffer[at++] = value ? 0xc3 : 0xc2;
  else if (value === null || value === undefined) buffer[at++] = 0xc0;
  else if (typeof value === "bigint") writeBigint(value);
  else if (typeof value !== "object") throw new TypeError(`it holds ${kindOf(value)}`);
  else if (depth >= DEPTH_MAX) throw new TypeError(`it holds itself, or is more than ${DEPTH_MAX} levels deep`);
  else if (Array.isArray(value)) writeArray(value, depth + 1);
  else if (value instanceof Uint8Array) writeBytes(value);
  else writeObject(value as Record<string, unknown>, depth + 1);
}

function writeNumber(value: number): void {
  if (value % 1 !== 0 || value > Number.MAX_SAFE_INTEGER || value < Number.MIN_SAFE_INTEGER) {
    buffer[at] = 0xcb;
    view.setFloat64(at + 1, value);
    at += 9;
  } else if (value >= -32 && value < 128) {
    buffer[at++] = value;
  } else if (value >= -0x80 && value < 0x100) {
    buffer[at++] = value < 0 ? 0xd0 : 0xcc;
    buffer[at++] = value;
  } else if (value >= -0x8000 && value < 0x10000) {
    buffer[at] = value < 0 ? 0xd1 : 0xcd;
    view.setUint16(at + 1, value);
    at += 3;
  } else if (value >= -0x80000000 && value < WORD) {
    buffer[at] = value < 0 ? 0xd2 : 0xce;
    view.setUint32(at + 1, value);
    at += 5;
  } else {
    buffer[at] = value < 0 ? 0xd3 : 0xcf;
    view.setInt32(at + 1, Math.floor(value / WORD));
    view.setUint32(at + 5, value);
    at += 9;
  }
}

/** Only those that `unpack` makes: another SDK's integers that are too large for a number. */
function writeBigint(value: bigint): void {
  if (Number.isSafeInteger(Number(value))) throw new TypeError(`it holds ${value}n, which would come back as a number`);
  if (value < -(2n ** 63n) || value >= 2n ** 64n) throw new TypeError(`it holds ${value}n, which is over 64 bits`);
  buffer[at] = value < 0 ? 0xd3 : 0xcf;
  view.setBigUint64(at + 1, value);
  at += 9;
}

/** The head depends on the length in UTF-8, which only encoding tells. So this guesses ASCII, and moves it if wrong. */
function writeString(value: string): void {
  reserve(3 * value.length);
  const start = at + stringHeadBytes(value.length);
  const { written } = encoder.encodeInto(value, buffer.subarray(start));
  if (written !== value.length) buffer.copyWithin(at + stringHeadBytes(written), start, start + written);
  if (written < 32) buffer[at++] = 0xa0 | written;
  else writeLength(0xd9, written);
  at += written;
}

function stringHeadBytes(length: number): number {
  if (length < 0x100) return length < 32 ? 1 : 2;
  return length < 0x10000 ? 3 : 5;
}

function writeBytes(value: Uint8Array): void {
  reserve(value.length);
  writeLength(0xc4, value.length);
  buffer.set(value, at);
  at += value.length;
}

function writeArray(items: unknown[], depth: number): void {
  if (items.length < 16) buffer[at++] = 0x90 | items.length;
  else writeLongLength(0xdc, items.length);
  for (let i = 0; i < items.length; i++) write(items[i], depth);
}

/** As in JSON, a field that is `undefined` is left out. */
function writeObject(fields: Record<string, unknown>, depth: number): void {
  const prototype = Object.getPrototypeOf(fields) as object | null;
  if (prototype !== Object.prototype && prototype !== null) {
    throw new TypeError(`it holds a ${prototype.constructor.name}, and only JSON's types and Uint8Array can be kept`);
  }
  const names = Object.keys(fields);
  let count = 0;
  for (let i = 0; i < names.length; i++) {
    if (fields[names[i]] !== undefined) names[count++] = names[i];
  }
  if (count < 16) buffer[at++] = 0x80 | count;
  else writeLongLength(0xde, count);
  for (let i = 0; i < count; i++) {
    writeString(names[i]);
    write(fields[names[i]], depth);
  }
}

/** For a type whose tags, from this one on, are followed by 8, 16 and 32 bits of length. */
function writeLength(tag: number, length: number): void {
  if (length < 0x100) {
    buffer[at++] = tag;
    buffer[at++] = length;
  } else {
    writeLongLength(tag + 1, length);
  }
}

/** Likewise for 16 and 32 bits. */
function writeLongLength(tag: number, length: number): void {
  if (length < 0x10000) {
    buffer[at] = tag;
    view.setUint16(at + 1, length);
    at += 3;
  } else {
    buffer[at] = tag + 1;
    view.setUint32(at + 1, length);
    at += 5;
  }
}

/** Makes room for a head and this many bytes. */
function reserve(size: number): void {
  const end = at + HEAD_BYTES_MAX + size;
  if (end <= buffer.length) return;
  const larger = new Uint8Array(Math.max(end, 2 * buffer.length));
  larger.set(buffer);
  buffer = larger;
  view = new DataView(larger.buffer);
}
