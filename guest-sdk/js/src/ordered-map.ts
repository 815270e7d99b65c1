// State that is too large to load whole for each event.

import { compareBytes, withSuffix } from "./bytes.ts";
import type { Entries } from "./entries.ts";
import { decodeName, encodeName, HIGHEST, type MapKey } from "./entry-name.ts";
import { pack } from "./msgpack/pack.ts";
import { unpack } from "./msgpack/unpack.ts";
import { messageOf, Retry } from "./verdicts.ts";

/** Each may be just the first parts of a key. */
export interface Bounds {
  /** Only the keys that begin with these parts. */
  prefix?: MapKey;
  /** From this key on. */
  from?: MapKey;
  /** Up to this key, which is left out. */
  to?: MapKey;
}

/** A sorted map that belongs to the event's key. Values are copies: to change one, `set` it. */
export class OrderedMap<Key extends MapKey = MapKey, Value = unknown> {
  readonly #entries: Entries;
  readonly #name: string;
  readonly #prefix: Uint8Array;

  constructor(entries: Entries, name: string) {
    this.#entries = entries;
    this.#name = name;
    this.#prefix = encodeName(new Uint8Array(0), name);
  }

  get(key: Key): Value | undefined {
    const stored = this.#entries.get(this.#nameOf(key));
    return stored === undefined ? undefined : this.#decode(stored);
  }

  has(key: Key): boolean {
    return this.#entries.get(this.#nameOf(key)) !== undefined;
  }

  set(key: Key, value: Value): void {
    this.#entries.put(this.#nameOf(key), this.#encode(value));
  }

  delete(key: Key): void {
    this.#entries.put(this.#nameOf(key), undefined);
  }

  /** The entries in order, fetched as they are needed. The map may be changed along the way. */
  *range({ prefix = [], from = prefix, to }: Bounds = {}): Generator<[Key, Value], void, undefined> {
    const first = this.#nameOf(prefix);
    const limit = withSuffix(first, HIGHEST);
    const start = this.#nameOf(from);
    const end = to === undefined ? limit : this.#nameOf(to);
    const found = this.#entries.range(
      compareBytes(start, first) > 0 ? start : first,
      compareBytes(end, limit) < 0 ? end : limit,
    );
    for (const entry of found) yield [decodeName(this.#prefix, entry[0]) as Key, this.#decode(entry[1])];
  }

  [Symbol.iterator](): Generator<[Key, Value], void, undefined> {
    return this.range();
  }

  #nameOf(key: MapKey): Uint8Array {
    return encodeName(this.#prefix, key);
  }

  #encode(value: Value): Uint8Array {
    try {
      return pack(value);
    } catch (error) {
      throw new Retry(`a value cannot be stored in the map ${this.#name}: ${messageOf(error)}`);
    }
  }

  #decode(stored: Uint8Array): Value {
    try {
      return unpack(stored) as Value;
    } catch (error) {
      throw new Retry(`a value in the map ${this.#name} does not decode: ${messageOf(error)}`);
    }
  }
}
