// What a broker keeps for a function, and the host calls that reach it.

import type { Host } from "../abi/world.ts";
import { compareBytes } from "../bytes.ts";

export interface StoredTimer {
  readonly name: string;
  readonly clock: number;
  readonly timestamp: number;
  /** On its own clock. */
  readonly due: number;
}

export interface StoredKey {
  readonly key: Uint8Array | null;
  state: Uint8Array | null;
  version: number;
  /** By the `idOf` of their names. */
  readonly entries: Map<string, [name: Uint8Array, value: Uint8Array]>;
  readonly timers: Map<string, StoredTimer>;
}

export class Store implements Host {
  readonly keys = new Map<string, StoredKey>();
  readonly logs: string[] = [];
  readonly #rows = new Map<string, Uint8Array>();
  /** The keys of the current call. */
  #slots: StoredKey[] = [];
  #undo: (() => void)[] = [];

  keyOf(key: Uint8Array | null): StoredKey {
    const stored = this.keys.get(idOf(key)) ?? { key, state: null, version: 0, entries: new Map(), timers: new Map() };
    this.keys.set(idOf(key), stored);
    return stored;
  }

  setInTable(table: number, key: Uint8Array, value: Uint8Array | null): void {
    if (value === null) this.#rows.delete(`${table} ${idOf(key)}`);
    else this.#rows.set(`${table} ${idOf(key)}`, value);
  }

  beginCall(slots: StoredKey[]): void {
    this.#slots = slots;
    this.#undo = [];
  }

  discardPuts(): void {
    for (const undo of this.#undo.splice(0).reverse()) undo();
  }

  // Bytes are copied both ways, as they are at a component's boundary.

  log(line: string): void {
    this.logs.push(line);
  }

  get(slot: number, name: Uint8Array): Uint8Array | undefined {
    return this.#slots[slot].entries.get(idOf(name))?.[1].slice();
  }

  put(slot: number, name: Uint8Array, value: Uint8Array | undefined): void {
    const { entries } = this.#slots[slot];
    const id = idOf(name);
    const before = entries.get(id);
    this.#undo.push(() => (before ? entries.set(id, before) : entries.delete(id)));
    if (value) entries.set(id, [name.slice(), value.slice()]);
    else entries.delete(id);
  }

  scan(slot: number, start: Uint8Array, end: Uint8Array, limit: number): [Uint8Array, Uint8Array][] {
    return [...this.#slots[slot].entries.values()]
      .filter(([name]) => compareBytes(name, start) >= 0 && compareBytes(name, end) < 0)
      .sort(([a], [b]) => compareBytes(a, b))
      .slice(0, limit)
      .map(([name, value]) => [name.slice(), value.slice()]);
  }

  lookUp(table: number, key: Uint8Array): Uint8Array | undefined {
    return this.#rows.get(`${table} ${idOf(key)}`)?.slice();
  }
}

function idOf(bytes: Uint8Array | null): string {
  return bytes?.join() ?? "absent";
}
