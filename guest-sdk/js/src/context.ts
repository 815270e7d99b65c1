// What a function can see and do while it handles an event.

import { Clock, LATE, type Event } from "./abi/batch.ts";
import { TIME_MIN, type Header } from "./abi/wire.ts";
import { toBytes, toText, type Bytes } from "./bytes.ts";
import type { Call } from "./call.ts";
import { Entries } from "./entries.ts";
import type { MapKey } from "./entry-name.ts";
import { placeOf } from "./names.ts";
import { OrderedMap } from "./ordered-map.ts";
import { EXPIRY } from "./timers.ts";
import { anyJson, encodeValue, type Decoder } from "./values.ts";
import { messageOf, Reject, Retry, show } from "./verdicts.ts";

const TIMER_NAME_BYTES_MAX = 255;
const NO_HEADERS: readonly Header[] = Object.freeze([]);

export type Headers = readonly Header<Bytes>[] | Readonly<Record<string, Bytes | null>>;

/** A whole record, for when a value alone is not enough. */
export interface Message {
  /** A `Uint8Array` goes as it is, `tombstone` as no value, and all else as JSON. */
  value: unknown;
  /** Default: the function's first output. */
  output?: string;
  /** It selects the partition. `null` is no key. Default: the event's. */
  key?: Bytes | null;
  /** Default: `now`. */
  timestamp?: number;
  /** Default: none. */
  headers?: Headers;
}

/** Times are milliseconds since 1970. A context is of no use once its handler has returned. */
export class Context<State = unknown, Settings = object> {
  /** The state of the event's key. Change it in place, or assign to it. */
  state: State;
  readonly #call: Call;
  readonly #event: Event;
  #entries: Entries | undefined;

  constructor(call: Call, event: Event, state: State) {
    this.state = state;
    this.#call = call;
    this.#event = event;
  }

  get settings(): Readonly<Settings> {
    return this.#call.instance.settings as Settings;
  }

  /** The event's own time, not the clock's. So a replay of old records gives the answers that a live run gave. */
  get now(): number {
    return this.#event.timestamp;
  }

  /** How far event time has come, or `null` if that is not known yet. */
  get watermark(): number | null {
    return this.#event.watermark === TIME_MIN ? null : this.#event.watermark;
  }

  /** Whether the record came after the watermark had passed its time. */
  get isLate(): boolean {
    return !this.#event.isTimer && (this.#event.flags & LATE) !== 0;
  }

  /** The name of the record's input, or `null` in a timer. */
  get input(): string | null {
    return this.#event.isTimer ? null : this.#call.instance.deployment.inputs[this.#event.input];
  }

  /** The key that selected the state, as text. The records without one share a state within their partition. */
  get key(): string | null {
    const key = this.keyBytes;
    return key && toText(key);
  }

  /** The key, for when it is not text. Do not change it. */
  get keyBytes(): Uint8Array | null {
    return this.#call.batch.keys[this.#event.slot].key;
  }

  /** In order, and a name may repeat. A timer has none. */
  get headers(): readonly Header[] {
    return this.#event.isTimer ? NO_HEADERS : this.#call.batch.reader.headers(this.#event.headersAt);
  }

  get partition(): number {
    return this.#event.partition;
  }

  /** `null` in a timer. */
  get offset(): number | null {
    return this.#event.isTimer ? null : this.#event.offset;
  }

  /** Which attempt at this event this is, from 1. */
  get attempt(): number {
    return this.#event.attempt;
  }

  /** The name of the timer that has fired, or `null` for a record. */
  get timer(): string | null {
    return this.#event.isTimer ? this.#event.name : null;
  }

  /** The last header of this name, as text: `null` if it has no value, and `undefined` if there is none. */
  header(name: string): string | null | undefined {
    const value = this.headers.findLast((header) => header[0] === name)?.[1];
    return value && toText(value);
  }

  /** Emits a record to the first output, with the event's key and time, and no headers. */
  emit(value: unknown): void {
    this.send({ value });
  }

  /** Like `emit`, to the output of this name. */
  emitTo(output: string, value: unknown): void {
    this.send({ output, value });
  }

  /** Emits a record with a key, time or headers of its own. */
  send({ value, output, key = this.keyBytes, timestamp = this.#event.timestamp, headers }: Message): void {
    const call = this.#call.during(this.#event);
    const { outputs } = call.instance.deployment;
    if (outputs.length === 0) throw new Reject("the deployment has no output");
    if (milliseconds(timestamp) < 0) throw new Reject(`an output's timestamp is negative: ${timestamp}`);
    call.instance.effects.output({
      event: call.cause,
      output: output === undefined ? 0 : placeOf("output", outputs, output),
      timestamp,
      key,
      value: encodeValue(value),
      headers: headers === undefined ? NO_HEADERS : listHeaders(headers),
    });
  }

  /** Has `onTimer` run when the watermark reaches this time. It replaces the key's timer of the same name. */
  setTimer(timestamp: number, name = ""): void {
    const event = this.#event;
    if (event.isTimer && event.clock === Clock.event && event.name === name && timestamp <= event.timestamp) {
      throw new Reject(
        `the timer ${JSON.stringify(name)} set itself again for no later a time, and would fire for ever`,
      );
    }
    this.#needOnTimer();
    this.#changeTimer(checkTimerName(name), Clock.event, milliseconds(timestamp), 0);
  }

  /** Like `setTimer`, but due after this many milliseconds on the wall clock, even if no more records come. */
  setWallTimer(delay: number, name = ""): void {
    if (milliseconds(delay) < 0) throw new RangeError(`a timer's delay is negative: ${delay}`);
    this.#needOnTimer();
    this.#changeTimer(checkTimerName(name), Clock.wall, this.now + delay, delay);
  }

  cancelTimer(name = ""): void {
    this.#changeTimer(checkTimerName(name), Clock.cancelled, 0, 0);
  }

  /** Has the key's state and maps deleted when the watermark reaches this time. It replaces an earlier expiry. */
  expireAt(timestamp: number): void {
    this.#changeTimer(EXPIRY, Clock.event, milliseconds(timestamp), 0);
  }

  cancelExpiry(): void {
    this.#changeTimer(EXPIRY, Clock.cancelled, 0, 0);
  }

  /** The key's ordered map of this name. Only the entries that are used are loaded. */
  map<Key extends MapKey = MapKey, Value = unknown>(name: string): OrderedMap<Key, Value> {
    return new OrderedMap((this.#entries ??= new Entries(this.#call, this.#event)), name);
  }

  /** The latest value of a key in a lookup table, or `undefined`. It is read as JSON, unless a decoder is given. */
  lookUp<T = unknown>(table: string, key: Bytes, decoder = anyJson as Decoder<T>): T | undefined {
    const { host, deployment } = this.#call.during(this.#event).instance;
    const value = host.lookUp(placeOf("table", deployment.tables, table), toBytes(key));
    try {
      return value && decoder.decode(value);
    } catch (error) {
      if (error instanceof Reject || error instanceof Retry) throw error;
      throw new Reject(`a value in the table ${table} is not what the function expects: ${messageOf(error)}`);
    }
  }

  /** Adds a line to `cauce function logs`, as `console.log` does. */
  log(...values: unknown[]): void {
    this.#call.instance.host.log(values.map(show).join(" "));
  }

  #needOnTimer(): void {
    if (!this.#call.instance.definition.onTimer) throw new Error("the function sets a timer, but has no onTimer");
  }

  #changeTimer(name: string, clock: number, timestamp: number, delay: number): void {
    this.#call.during(this.#event).timers.change({ slot: this.#event.slot, clock, timestamp, delay, name });
  }
}

export function listHeaders(headers: Headers): readonly Header<Bytes>[] {
  return Array.isArray(headers) ? (headers as Header<Bytes>[]) : Object.entries(headers as Record<string, Bytes>);
}

function milliseconds(value: number): number {
  if (!Number.isInteger(value)) throw new TypeError(`expected a whole number of milliseconds, and got ${show(value)}`);
  return value;
}

function checkTimerName(name: string): string {
  if (typeof name !== "string") throw new TypeError(`a timer's name is a string, and ${show(name)} is not`);
  if (name === EXPIRY) throw new Reject(`the timer ${EXPIRY} belongs to expireAt`);
  if (3 * name.length > TIMER_NAME_BYTES_MAX && toBytes(name).length > TIMER_NAME_BYTES_MAX) {
    throw new Reject(`a timer's name is over ${TIMER_NAME_BYTES_MAX} bytes`);
  }
  return name;
}
