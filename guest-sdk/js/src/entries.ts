// A key's entries as bytes, for the length of one event.

import type { Event } from "./abi/batch.ts";
import { compareBytes, withSuffix } from "./bytes.ts";
import type { Call } from "./call.ts";
import { HIGHEST } from "./entry-name.ts";

// Many ranges are read only for their first few entries.
const PAGE_ENTRIES_MIN = 16;
const PAGE_ENTRIES_MAX = 256;

export class Entries {
  readonly #call: Call;
  readonly #event: Event;
  /** The names that have been put, which tell a range when its page is out of date. */
  readonly #written: Uint8Array[] = [];

  constructor(call: Call, event: Event) {
    this.#call = call;
    this.#event = event;
  }

  get(name: Uint8Array): Uint8Array | undefined {
    return this.#host().get(this.#event.slot, name);
  }

  put(name: Uint8Array, value: Uint8Array | undefined): void {
    const { slot } = this.#event;
    this.#host().put(slot, name, value);
    this.#written.push(name);
    this.#call.putBytes += (this.#call.batch.keys[slot].key?.length ?? 0) + name.length + (value?.length ?? 0);
  }

  /** It sees writes made along the way, so what it yields does not depend on where the broker ends its pages. */
  *range(start: Uint8Array, end: Uint8Array): Generator<[name: Uint8Array, value: Uint8Array], void, undefined> {
    let limit = PAGE_ENTRIES_MIN;
    while (compareBytes(start, end) < 0) {
      const page = this.#host().scan(this.#event.slot, start, end, limit);
      if (page.length === 0) return;
      let [read, isStale] = [0, false];
      while (read < page.length && !isStale) {
        const writes = this.#written.length;
        const entry = page[read++];
        yield entry;
        isStale = this.#wroteBetween(writes, entry[0], page[page.length - 1][0]);
      }
      start = withSuffix(page[read - 1][0], 0);
      limit = isStale ? PAGE_ENTRIES_MIN : Math.min(4 * limit, PAGE_ENTRIES_MAX);
    }
  }

  /** Deletes at most `limit` entries, of any map, until the call has put `bytesMax`. Says whether there were any. */
  deleteSome(limit: number, bytesMax: number): boolean {
    const page = this.#host().scan(this.#event.slot, new Uint8Array(0), Uint8Array.of(HIGHEST), limit);
    for (const [name] of page) {
      this.put(name, undefined);
      if (this.#call.putBytes >= bytesMax) break;
    }
    return page.length > 0;
  }

  #wroteBetween(firstWrite: number, after: Uint8Array, last: Uint8Array): boolean {
    for (let i = firstWrite; i < this.#written.length; i++) {
      if (compareBytes(this.#written[i], after) > 0 && compareBytes(this.#written[i], last) <= 0) return true;
    }
    return false;
  }

  #host() {
    return this.#call.during(this.#event).instance.host;
  }
}
