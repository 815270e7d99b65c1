// The field types that both buffers are made of.

import { toBytes, toText, type Bytes } from "../bytes.ts";

export type Header<Value = Uint8Array> = readonly [name: string, value: Value | null];

export const ITEM_HEAD_BYTES = 5;
/** More than any run of fixed fields. */
const FIXED_BYTES_MAX = 64;
const ABSENT = 0xffffffff;
const WORD = 2 ** 32;

/** The least `i64`, which as a watermark means that there is none. */
export const TIME_MIN = -(2 ** 63);

const encoder = new TextEncoder();

/** Reads by position, since a method call for each field would cost more than the fields. */
export class Reader {
  readonly view: DataView;
  readonly buffer: Uint8Array;
  /** Where the last field of variable length that was read ends. */
  end = 0;

  constructor(buffer: Uint8Array) {
    this.buffer = buffer;
    this.view = new DataView(buffer.buffer, buffer.byteOffset, buffer.length);
  }

  /** Exact up to 2^53, which in milliseconds is 285,000 years. */
  i64(at: number): number {
    return this.view.getInt32(at + 4, true) * WORD + this.view.getUint32(at, true);
  }

  /** A view, not a copy. */
  bytes(at: number): Uint8Array | null {
    const length = this.view.getUint32(at, true);
    this.end = at + 4;
    return length === ABSENT ? null : this.buffer.subarray(at + 4, (this.end += length));
  }

  text(at: number): string {
    return toText(this.bytes(at) as Uint8Array);
  }

  headers(at: number): Header[] {
    const headers: Header[] = [];
    const end = at + 4 + this.view.getUint32(at, true);
    for (this.end = at + 4; this.end < end;) headers.push([this.text(this.end), this.bytes(this.end)]);
    return headers;
  }
}

/** Writes by position too: an item makes room for its fixed fields at once, and fills them through `view`. */
export class Writer {
  /** The bytes in finished items. An item that throws half-way is overwritten by the next. */
  length = 0;
  /** Replaced whenever the buffer grows. */
  view: DataView;
  #buffer = new Uint8Array(4096);

  constructor() {
    this.view = new DataView(this.#buffer.buffer);
  }

  /** Returns where the item's fields start. There is room there for those before the first of variable length. */
  begin(kind: number): number {
    const at = this.length + ITEM_HEAD_BYTES;
    if (at + FIXED_BYTES_MAX > this.#buffer.length) this.#grow(at + FIXED_BYTES_MAX);
    this.#buffer[this.length] = kind;
    return at;
  }

  finish(end: number): void {
    this.view.setUint32(this.length + 1, end - this.length - ITEM_HEAD_BYTES, true);
    this.length = end;
  }

  /** Saturates. */
  i64(at: number, value: number): void {
    if (value >= -TIME_MIN || value < TIME_MIN) {
      this.view.setBigInt64(at, value < 0 ? -(2n ** 63n) : 2n ** 63n - 1n, true);
    } else {
      this.view.setUint32(at, value, true);
      this.view.setInt32(at + 4, Math.floor(value / WORD), true);
    }
  }

  /** Also serves for text. Returns where it ends, and there is room there for more fixed fields. */
  bytes(at: number, value: Bytes | null): number {
    if (value === null) {
      if (at + 4 + FIXED_BYTES_MAX > this.#buffer.length) this.#grow(at + 4 + FIXED_BYTES_MAX);
      this.view.setUint32(at, ABSENT, true);
      return at + 4;
    }
    // A UTF-16 unit takes at most three bytes.
    let length = typeof value === "string" ? 3 * value.length : toBytes(value).length;
    if (at + 4 + length + FIXED_BYTES_MAX > this.#buffer.length) this.#grow(at + 4 + length + FIXED_BYTES_MAX);
    if (typeof value === "string") length = encoder.encodeInto(value, this.#buffer.subarray(at + 4)).written;
    else this.#buffer.set(value, at + 4);
    this.view.setUint32(at, length, true);
    return at + 4 + length;
  }

  /** Returns where they end. */
  headers(at: number, headers: readonly Header<Bytes>[]): number {
    let end = at + 4;
    for (let i = 0; i < headers.length; i++) {
      if (typeof headers[i][0] !== "string") throw new TypeError("a header's name is a string");
      end = this.bytes(this.bytes(end, headers[i][0]), headers[i][1]);
    }
    this.view.setUint32(at, end - at - 4, true);
    return end;
  }

  /** The finished items, as a view that lasts until the next `begin`. The writer is empty again. */
  take(): Uint8Array {
    const items = this.#buffer.subarray(0, this.length);
    this.length = 0;
    return items;
  }

  #grow(size: number): void {
    const larger = new Uint8Array(Math.max(size, 2 * this.#buffer.length));
    larger.set(this.#buffer);
    this.#buffer = larger;
    this.view = new DataView(larger.buffer);
  }
}
