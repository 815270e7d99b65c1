// Reads the MessagePack that any SDK has stored.

import { DEPTH_MAX } from "./pack.ts";

const WORD = 2 ** 32;

const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
const word = new DataView(new ArrayBuffer(8));
const wordBytes = new Uint8Array(word.buffer);
let buffer: Uint8Array = new Uint8Array(0);
let at = 0;

/** Throws unless the bytes are exactly one value. An integer that a number cannot hold becomes a `bigint`. */
export function unpack(bytes: Uint8Array): unknown {
  buffer = bytes;
  at = 0;
  const value = read(0);
  if (at !== bytes.length) throw new RangeError(at < bytes.length ? "it has bytes left over" : "it is cut short");
  return value;
}

function read(depth: number): unknown {
  if (at >= buffer.length) throw new RangeError("it is cut short");
  if (depth > DEPTH_MAX) throw new RangeError(`it is more than ${DEPTH_MAX} levels deep`);
  const tag = buffer[at++];
  if (tag < 0x80) return tag;
  if (tag < 0x90) return readObject(tag - 0x80, depth + 1);
  if (tag < 0xa0) return readArray(tag - 0x90, depth + 1);
  if (tag < 0xc0) return decoder.decode(readBytes(tag - 0xa0));
  if (tag >= 0xe0) return tag - 0x100;

  // prettier-ignore
  switch (tag) {
    case 0xc0: return null;
    case 0xc2: return false;
    case 0xc3: return true;
    case 0xc4: return readBytes(buffer[at++]).slice();
    case 0xc5: return readBytes(readU16()).slice();
    case 0xc6: return readBytes(readU32()).slice();
    case 0xca: return readWord(4).getFloat32(0);
    case 0xcb: return readWord(8).getFloat64(0);
    case 0xcc: return buffer[at++];
    case 0xcd: return readU16();
    case 0xce: return readU32();
    case 0xcf: return joinWords(readU32(), readU32());
    case 0xd0: return (buffer[at++] << 24) >> 24;
    case 0xd1: return (readU16() << 16) >> 16;
    case 0xd2: return readU32() | 0;
    case 0xd3: return joinWords(readU32() | 0, readU32());
    case 0xd9: return decoder.decode(readBytes(buffer[at++]));
    case 0xda: return decoder.decode(readBytes(readU16()));
    case 0xdb: return decoder.decode(readBytes(readU32()));
    case 0xdc: return readArray(readU16(), depth + 1);
    case 0xdd: return readArray(readU32(), depth + 1);
    case 0xde: return readObject(readU16(), depth + 1);
    case 0xdf: return readObject(readU32(), depth + 1);
    default: throw new TypeError(`it holds the type 0x${tag.toString(16)}, which is an extension or not MessagePack`);
  }
}

function readArray(count: number, depth: number): unknown[] {
  const items: unknown[] = [];
  for (let i = 0; i < count; i++) items[i] = read(depth);
  return items;
}

function readObject(count: number, depth: number): object {
  const fields: Record<string | number, unknown> = {};
  for (let i = 0; i < count; i++) {
    const name = read(depth);
    if (typeof name !== "string" && typeof name !== "number")
      throw new TypeError("a map's key is not text or a number");
    const value = read(depth);
    // Assigning to this name would set the prototype.
    if (name !== "__proto__") fields[name] = value;
    else Object.defineProperty(fields, name, { value, writable: true, enumerable: true, configurable: true });
  }
  return fields;
}

// These may read past the end. They then leave `at` past it too, which `read` or `unpack` finds.

function readBytes(length: number): Uint8Array {
  return buffer.subarray(at, (at += length || 0));
}

function readWord(length: number): DataView {
  wordBytes.set(readBytes(length));
  return word;
}

function readU16(): number {
  return (buffer[at++] << 8) | buffer[at++];
}

function readU32(): number {
  return ((buffer[at++] << 24) | (buffer[at++] << 16) | (buffer[at++] << 8) | buffer[at++]) >>> 0;
}

function joinWords(high: number, low: number): number | bigint {
  const value = high * WORD + low;
  const isSafe = value <= Number.MAX_SAFE_INTEGER && value >= Number.MIN_SAFE_INTEGER;
  return isSafe ? value : (BigInt(high) << 32n) + BigInt(low);
}
