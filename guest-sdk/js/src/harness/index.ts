// Runs a function under `node --test`. It is what `import ... from "cauce/harness"` gives.

import { fileURLToPath } from "node:url";

import type { Header } from "../abi/wire.ts";
import type { Deployment } from "../abi/world.ts";
import { replaceGlobals } from "../ambient.ts";
import { equalBytes, toBytes, withSuffix, type Bytes } from "../bytes.ts";
import { listHeaders, type Headers } from "../context.ts";
import type { Definition } from "../definition.ts";
import { parseDuration } from "../duration.ts";
import { decodeName, encodeName, HIGHEST, type MapKey } from "../entry-name.ts";
import { createGuest } from "../guest.ts";
import { pack } from "../msgpack/pack.ts";
import { unpack } from "../msgpack/unpack.ts";
import { placeOf } from "../names.ts";
import { anyJson, encodeValue, tombstone, type RawValue } from "../values.ts";
import { Store } from "./store.ts";
import { Task } from "./task.ts";

export interface HarnessOptions {
  /** As on the command line, such as `{ window: "90s" }`. */
  settings?: Record<string, string | number | boolean>;
  /** Default: those that the function needs, or else `input`. */
  inputs?: readonly string[];
  /** Default: `output`, and then those that the function needs. */
  outputs?: readonly string[];
  /** Default: those that the function needs. */
  tables?: readonly string[];
}

export interface SendOptions {
  /** Default: the first. */
  input?: string;
  /** Default: the harness's time. An earlier one makes the record late. */
  timestamp?: number;
  headers?: Headers;
  attempt?: number;
}

/** A record as a consumer would get it. */
export interface Emitted {
  output: string;
  key: Uint8Array | null;
  value: RawValue;
  timestamp: number;
  headers: Header[];
}

/**
 * Stands in for the brokers, with one partition and a clock that the test moves. Records, state and outputs pass through
 * the same encodings as in production. The limits on memory, time and size are not applied.
 */
export class Harness<State = unknown> {
  readonly #deployment: Deployment;
  readonly #store = new Store();
  readonly #task: Task;
  #now = 0;
  #offset = 0;

  /** Throws if the function refuses the deployment. */
  constructor(definition: Definition<unknown, State>, options: HarnessOptions = {}) {
    const { inputs = [], outputs = [], tables = [] } = definition.needs ?? {};
    this.#deployment = {
      settings: Object.entries(options.settings ?? {}).map(([name, value]) => [name, String(value)]),
      inputs: [...(options.inputs ?? (inputs.length > 0 ? inputs : ["input"]))],
      outputs: [...(options.outputs ?? new Set(["output", ...outputs]))],
      tables: [...(options.tables ?? tables)],
    };
    this.#task = new Task(createGuest(definition, this.#store, locateInNode), this.#store, this.#deployment);
  }

  /** The watermark, the wall clock, and the time that records get. It begins at 0. */
  get now(): number {
    return this.#now;
  }

  get logs(): readonly string[] {
    return this.#store.logs;
  }

  /** Handles a record, whose value is encoded as an output's is. If that fails, it throws a `Reject` or a `Retry`. */
  send(key: Bytes | null, value: unknown, options: SendOptions = {}): void {
    const { input, timestamp = this.#now, headers = [], attempt = 1 } = options;
    const record = {
      owner: this.#stored(key),
      input: input === undefined ? 0 : placeOf("input", this.#deployment.inputs, input),
      offset: this.#offset++,
      attempt,
      timestamp,
      watermark: this.#now,
      value: encodeValue(value),
      headers: listHeaders(headers),
    };
    withEventGlobals(() => this.#task.run([record], this.#now));
  }

  /** Moves time on, by milliseconds or by text such as `90s`, and fires the timers that fall due. */
  advance(duration: number | string): void {
    const end = this.#now + (typeof duration === "string" ? parseDuration(duration) : duration);
    if (!Number.isInteger(end) || end < this.#now) throw new RangeError(`time cannot advance by ${duration}`);
    do {
      this.#now = Math.max(this.#now, Math.min(end, this.#task.nextWallTime()));
      withEventGlobals(() => this.#task.run([], this.#now));
    } while (this.#now < end);
  }

  /** Removes and returns the JSON values emitted so far with this key, to the first output or to the one named. */
  takeOutput(key: Bytes | null, output?: string): unknown[] {
    const place = output === undefined ? 0 : placeOf("output", this.#deployment.outputs, output);
    const wanted = this.#stored(key).key;
    const taken = new Set(this.#task.outputs.filter((each) => each.output === place && equalBytes(each.key, wanted)));
    this.#task.outputs = this.#task.outputs.filter((each) => !taken.has(each));
    return [...taken].map(({ value }) => anyJson.decode(value ?? tombstone));
  }

  /** Removes and returns every record emitted so far. */
  takeMessages(): Emitted[] {
    return this.#task.outputs.splice(0).map(({ output, key, value, timestamp, headers }) => {
      return { output: this.#deployment.outputs[output], key, value: value ?? tombstone, timestamp, headers };
    });
  }

  /** The state stored for this key, if any is. */
  state(key: Bytes | null): State | undefined {
    const { state } = this.#stored(key);
    return state === null ? undefined : (unpack(state) as State);
  }

  /** Stores a state as some version of the function might have left it, such as to try `migrate`. */
  setState(key: Bytes | null, state: unknown, version = this.#task.stateVersion): void {
    Object.assign(this.#stored(key), { state: pack(state).slice(), version });
  }

  /** The contents of one of a key's ordered maps. */
  entries(key: Bytes | null, map: string): [MapKey, unknown][] {
    const prefix = encodeName(new Uint8Array(0), map);
    this.#store.beginCall([this.#stored(key)]);
    const found = this.#store.scan(0, prefix, withSuffix(prefix, HIGHEST), Infinity);
    return found.map(([name, value]) => [decodeName(prefix, name), unpack(value)]);
  }

  /** Puts a value in a lookup table. A `tombstone` deletes it. */
  setInTable(table: string, key: Bytes, value: unknown): void {
    const encoded = encodeValue(value);
    const place = placeOf("table", this.#deployment.tables, table);
    this.#store.setInTable(place, toBytes(key), encoded === null ? null : new Uint8Array(toBytes(encoded)));
  }

  #stored(key: Bytes | null) {
    return this.#store.keyOf(key === null ? null : new Uint8Array(toBytes(key)));
  }
}

/** The test runner needs the real clock and console back. */
function withEventGlobals(run: () => void): void {
  const restore = replaceGlobals();
  try {
    run();
  } finally {
    restore();
  }
}

const SDK_FOLDER = fileURLToPath(new URL("..", import.meta.url));

function locateInNode(stack: string): string | undefined {
  for (const [, file, line] of stack.matchAll(/^\s+at (?:.*? \()?(.+):(\d+):\d+\)?$/gm)) {
    const path = file.startsWith("file:") ? fileURLToPath(file) : file;
    if (!path.startsWith(SDK_FOLDER) && !/^node:|[/\\]node_modules[/\\]/.test(path)) return `${path}:${line}`;
  }
  return undefined;
}
