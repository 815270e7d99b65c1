// One call of `process`: runs a function over a batch, event by event.

import { Batch, Clock, type Event, type RecordEvent, type TimerEvent } from "./abi/batch.ts";
import { OWN_TIMER, Verdict } from "./abi/effects.ts";
import { Reader, TIME_MIN } from "./abi/wire.ts";
import { equalBytes } from "./bytes.ts";
import { Context } from "./context.ts";
import { NOT_ASYNC } from "./definition.ts";
import { Entries } from "./entries.ts";
import type { Instance } from "./guest.ts";
import { EXPIRY, Timers } from "./timers.ts";
import { anyJson, tombstone } from "./values.ts";
import { explain, messageOf, Reject, Retry } from "./verdicts.ts";

/** Outputs and puts after which the rest of a batch is handed back, so that the call keeps under the broker's limit. */
const EFFECT_BYTES_MAX = 1 << 20;
/** A periodic timer can fall due any number of times between two records. Past this, the broker paces them. */
const FIRED_MAX = 4096;
const EXPIRED_ENTRIES_MAX = 1000;

/** A key's state is decoded once for the batch and encoded once, however many events have that key. */
interface Loaded {
  readonly state: unknown;
  /** The last event that had it, which fails if it cannot be stored. */
  readonly number: number;
}

export class Call {
  readonly instance: Instance;
  readonly batch: Batch;
  readonly timers: Timers;
  /** The event being handled. */
  event: Event | undefined;
  /** What its outputs name as their cause. */
  cause = 0;
  putBytes = 0;
  /** By slot. */
  readonly #loaded: Loaded[] = [];
  /** The event that a failure would be blamed on. For a timer that the guest fires, the one that is to follow. */
  #number = 0;
  /** That of the previous event, whoever fired it. */
  #watermark = TIME_MIN;

  constructor(instance: Instance, batch: Uint8Array) {
    this.instance = instance;
    this.batch = new Batch(new Reader(batch));
    this.timers = new Timers(this.batch.keys);
  }

  run(): Uint8Array {
    const { effects, locate } = this.instance;
    try {
      const stop = this.#handleEvents();
      this.#storeStates();
      this.timers.report(effects);
      if (stop !== undefined) effects.stop(stop);
    } catch (thrown) {
      effects.failure(this.#number, thrown instanceof Reject ? Verdict.reject : Verdict.retry, explain(thrown, locate));
    }
    this.event = undefined;
    return effects.take();
  }

  /** Guards against a context that was kept, whose effects would go to another event or to none. */
  during(event: Event): this {
    if (event !== this.event) throw new Error("a context was used after its handler had returned");
    return this;
  }

  /** Returns the number of the first event that it leaves for another call, if there is one. */
  #handleEvents(): number | undefined {
    const { batch, timers } = this;
    const { effects } = this.instance;
    let event = batch.nextEvent();
    let fired = 0;
    while (event !== undefined) {
      if (effects.length + this.putBytes > EFFECT_BYTES_MAX || fired === FIRED_MAX) return this.#number;

      const due = timers.takeBefore(event);
      if (due !== undefined) {
        const { slot, timestamp, clock, name } = due;
        const watermark = Math.max(timestamp, this.#watermark);
        const { partition } = event;
        this.#handle({ isTimer: true, slot, partition, attempt: 1, timestamp, watermark, clock, name }, OWN_TIMER);
        fired++;
        continue;
      }

      if (!event.isTimer || !timers.hasChanged(event)) this.#handle(event, this.#number);
      this.#number++;
      event = batch.nextEvent();
    }
    return undefined;
  }

  #handle(event: Event, cause: number): void {
    this.event = event;
    this.cause = cause;
    this.#watermark = event.watermark;
    let state: unknown;
    if (!event.isTimer) state = this.#onRecord(event);
    else if (event.clock === Clock.event && event.name === EXPIRY) state = this.#expire(event);
    else state = this.#onTimer(event);
    this.#loaded[event.slot] = { state, number: this.#number };
  }

  // These three return the key's new state.

  #onRecord(event: RecordEvent): unknown {
    const { definition } = this.instance;
    let input: unknown;
    try {
      input = (definition.input ?? anyJson).decode(event.value ?? tombstone);
    } catch (error) {
      if (error instanceof Reject || error instanceof Retry) throw error;
      throw new Reject(`the value is not what the function expects: ${messageOf(error)}`);
    }
    if (input instanceof Promise) refusePromise("input", input);
    const cx = this.#context(event);
    const result = definition.onRecord(input, cx);
    if (result instanceof Promise) refusePromise("onRecord", result);
    return cx.state;
  }

  #onTimer(event: TimerEvent): unknown {
    if (!this.instance.definition.onTimer) throw new Reject("a timer has fired, and the function has no onTimer");
    const cx = this.#context(event);
    const result = this.instance.definition.onTimer(cx);
    if (result instanceof Promise) refusePromise("onTimer", result);
    return cx.state;
  }

  #expire(event: TimerEvent): unknown {
    if (new Entries(this, event).deleteSome(EXPIRED_ENTRIES_MAX, EFFECT_BYTES_MAX)) {
      this.timers.change({ slot: event.slot, clock: Clock.event, timestamp: event.timestamp, delay: 0, name: EXPIRY });
    }
    return this.instance.states.initial();
  }

  #context(event: Event): Context {
    const loaded = this.#loaded[event.slot] as Loaded | undefined;
    return new Context(this, event, loaded ? loaded.state : this.instance.states.decode(this.batch.keys[event.slot]));
  }

  #storeStates(): void {
    const { effects, states } = this.instance;
    this.#loaded.forEach(({ state, number }, slot) => {
      this.#number = number;
      const given = this.batch.keys[slot];
      const encoded = states.encode(state);
      const isMigrated = given.state !== null && given.version !== states.version;
      if (isMigrated || !equalBytes(encoded, given.state)) effects.state(slot, encoded);
    });
  }
}

function refusePromise(name: string, promise: Promise<unknown>): never {
  promise.catch(() => undefined);
  throw new Retry(`${name} returned a promise, but ${NOT_ASYNC}`);
}
