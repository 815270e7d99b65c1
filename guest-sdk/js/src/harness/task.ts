// A broker's task in small: it places timers among records, calls a guest, and applies the effects.

import { Clock } from "../abi/batch.ts";
import { Verdict } from "../abi/effects.ts";
import { TIME_MIN } from "../abi/wire.ts";
import type { Deployment, Handler } from "../abi/world.ts";
import { compareBytes, toBytes } from "../bytes.ts";
import { Reject, Retry } from "../verdicts.ts";
import { BatchWriter, readEffects } from "./buffers.ts";
import type { CallEffects, RecordFields, StoredOutput, TimerFields } from "./buffers.ts";
import type { Store, StoredKey } from "./store.ts";

/** Timers that set each other for no later a time would otherwise hang a test. */
const IDLE_CALLS_MAX = 100_000;

export interface TaskRecord extends RecordFields {
  readonly owner: StoredKey;
}

interface TaskTimer extends TimerFields {
  readonly owner: StoredKey;
}

type TaskEvent = TaskRecord | TaskTimer;

export class Task {
  outputs: StoredOutput[] = [];
  readonly stateVersion: number;
  readonly #guest: Handler;
  readonly #store: Store;
  /** That of the last event that was handled. */
  #watermark = TIME_MIN;

  constructor(guest: Handler, store: Store, deployment: Deployment) {
    this.#guest = guest;
    this.#store = store;
    this.stateVersion = guest.configure(deployment).stateVersion;
  }

  /**
   * Handles the records, in as few batches as it can, and the timers that are due when both clocks show `now`. If an
   * event fails, it throws the verdict, and drops that event and the records after it.
   */
  run(records: readonly TaskRecord[], now: number): void {
    let waiting = records;
    let eventsMax = Infinity;
    for (let idleCalls = 0; idleCalls < IDLE_CALLS_MAX; idleCalls++) {
      const events = this.#plan(waiting, now).slice(0, eventsMax);
      if (events.length === 0) return;
      const slots = [...new Set(events.map((event) => event.owner))];
      const effects = this.#call(events, slots);

      if (effects.failure) {
        this.#store.discardPuts();
        eventsMax = effects.failure.event;
        if (eventsMax > 0) continue;
        this.#consume(events[0]);
        throw new (effects.failure.verdict === Verdict.reject ? Reject : Retry)(effects.failure.message);
      }

      const handled = events.slice(0, effects.stop);
      handled.forEach((event) => this.#consume(event));
      this.#apply(effects, slots, now);
      const recordsHandled = handled.filter((event) => "offset" in event).length;
      if (recordsHandled > 0) idleCalls = 0;
      waiting = waiting.slice(recordsHandled);
      eventsMax = Infinity;
    }
    throw new Error("the function's timers keep falling due");
  }

  /** When the next wall-clock timer is due. */
  nextWallTime(): number {
    return this.#timers(Clock.wall).at(0)?.due ?? Infinity;
  }

  #plan(records: readonly TaskRecord[], now: number): TaskEvent[] {
    const events: TaskEvent[] = [];
    const timers = this.#timers(Clock.event);
    const addTimersUpTo = (limit: number) => {
      for (; timers.length > 0 && timers[0].due <= limit; timers.shift()) {
        const watermark = Math.max(timers[0].due, events.at(-1)?.watermark ?? this.#watermark);
        events.push({ ...timers[0], attempt: 1, watermark });
      }
    };
    for (const record of records) {
      addTimersUpTo(record.watermark);
      events.push(record);
    }
    addTimersUpTo(now);
    for (const timer of this.#timers(Clock.wall).filter(({ due }) => due <= now)) {
      events.push({ ...timer, attempt: 1, timestamp: Math.max(timer.timestamp, now), watermark: now });
    }
    return events;
  }

  #timers(clock: number) {
    return [...this.#store.keys.values()]
      .flatMap((owner) => [...owner.timers.values()].map((timer) => ({ ...timer, owner })))
      .filter((timer) => timer.clock === clock)
      .sort(
        (a, b) =>
          a.due - b.due || compareBytes(a.owner.key, b.owner.key) || compareBytes(toBytes(a.name), toBytes(b.name)),
      );
  }

  #call(events: TaskEvent[], slots: StoredKey[]): CallEffects {
    const batch = new BatchWriter();
    for (const key of slots) batch.key(key);
    for (const event of events) {
      if ("offset" in event) batch.record(slots.indexOf(event.owner), event);
      else batch.timer(slots.indexOf(event.owner), event);
    }
    this.#store.beginCall(slots);
    return readEffects(this.#guest.process(batch.take()));
  }

  #consume(event: TaskEvent): void {
    if ("name" in event) event.owner.timers.delete(event.name);
    this.#watermark = event.watermark;
  }

  #apply({ outputs, states, timers }: CallEffects, slots: StoredKey[], now: number): void {
    this.outputs = this.outputs.concat(outputs);
    for (const { slot, state } of states) Object.assign(slots[slot], { state, version: this.stateVersion });
    for (const { slot, clock, timestamp, delay, name } of timers) {
      const due = clock === Clock.wall ? now + delay : timestamp;
      if (clock === Clock.cancelled) slots[slot].timers.delete(name);
      else slots[slot].timers.set(name, { name, clock, timestamp, due });
    }
  }
}
