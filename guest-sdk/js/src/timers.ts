// The timers that a function changes during one call. The broker learns of them only when the call ends, so until then
// it falls to the guest to place them among the events.

import TinyQueue from "tinyqueue";

import { Clock, type Event, type Key } from "./abi/batch.ts";
import type { Effects, TimerChange } from "./abi/effects.ts";
import { compareBytes, toBytes } from "./bytes.ts";

/** The timer that deletes a key's state. */
export const EXPIRY = "cauce.expiry";

type Placed = Pick<TimerChange, "slot" | "timestamp" | "name">;

export class Timers {
  readonly #keys: readonly Key[];
  /** The last change of each timer, by slot and name. */
  readonly #latest: (Map<string, TimerChange> | undefined)[] = [];
  /** Event-time timers, some since replaced. Most are not due within the call, and so are never sorted. */
  #unsorted: TimerChange[] = [];
  readonly #sorted = new TinyQueue<TimerChange>([], (a, b) => this.#compare(a, b));
  /** No timer in `#unsorted` or `#sorted` is due before this. */
  #earliest = Infinity;

  constructor(keys: readonly Key[]) {
    this.#keys = keys;
  }

  change(timer: TimerChange): void {
    (this.#latest[timer.slot] ??= new Map()).set(timer.name, timer);
    if (timer.clock !== Clock.event) return;
    this.#unsorted.push(timer);
    if (timer.timestamp < this.#earliest) this.#earliest = timer.timestamp;
  }

  cancel(slot: number, name: string): void {
    this.change({ slot, clock: Clock.cancelled, timestamp: 0, delay: 0, name });
  }

  /** Whether what the broker knows of this timer is out of date. */
  hasChanged({ slot, name }: Placed): boolean {
    return this.#latest[slot]?.has(name) ?? false;
  }

  /** Removes the first timer that must fire before this event. */
  takeBefore(event: Event): TimerChange | undefined {
    if (this.#earliest > event.watermark) return undefined;
    const first = this.#first();
    if (first === undefined || first.timestamp > event.watermark) return undefined;
    if (event.isTimer && event.clock === Clock.event && this.#compare(first, event) >= 0) return undefined;
    this.cancel(first.slot, first.name);
    return first;
  }

  report(effects: Effects): void {
    const write = (timer: TimerChange) => effects.timer(timer);
    this.#latest.forEach((timers) => timers?.forEach(write));
  }

  #first(): TimerChange | undefined {
    const isLive = (timer: TimerChange) => this.#latest[timer.slot]?.get(timer.name) === timer;
    this.#unsorted.filter(isLive).forEach((timer) => this.#sorted.push(timer));
    this.#unsorted = [];

    let first: TimerChange | undefined;
    while ((first = this.#sorted.peek()) && !isLive(first)) this.#sorted.pop();
    this.#earliest = first?.timestamp ?? Infinity;
    return first;
  }

  #compare(a: Placed, b: Placed): number {
    return (
      a.timestamp - b.timestamp ||
      compareBytes(this.#keys[a.slot].key, this.#keys[b.slot].key) ||
      compareBytes(toBytes(a.name), toBytes(b.name))
    );
  }
}
