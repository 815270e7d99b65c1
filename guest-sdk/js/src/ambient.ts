// Makes the globals that reach outside a program follow from the event, so that a replay gives the same results.
//
// WASI cannot do this: the engine seeds `Math.random` once for an instance, not for each event. Doing it here also
// spares a host call for each event, leaves a component with no WASI imports, and holds in the harness too.

import type { Event } from "./abi/batch.ts";
import { toBytes } from "./bytes.ts";
import type { Call } from "./call.ts";
import { Random } from "./random.ts";
import { show } from "./verdicts.ts";

/** Absent while a module's top level runs, which is during the build. */
let call: Call | undefined;
let seeded: { event: Event | undefined; random: Random } | undefined;

export function followCall(current: Call | undefined): void {
  call = current;
  seeded = undefined;
}

/** Returns a function that puts the originals back. */
export function replaceGlobals(): () => void {
  const undo: (() => void)[] = [];
  const replace = (owner: object, name: string, value: unknown) => {
    const original = Object.getOwnPropertyDescriptor(owner, name);
    Object.defineProperty(owner, name, { value, writable: true, configurable: true });
    undo.push(() => (original ? Object.defineProperty(owner, name, original) : Reflect.deleteProperty(owner, name)));
  };

  const date = eventDate(Date);
  replace(Date, "now", now);
  replace(Date.prototype, "constructor", date);
  replace(globalThis, "Date", date);
  replace(performance, "now", now);

  replace(Math, "random", () => random().fraction());
  replace(crypto, "getRandomValues", (view: ArrayBufferView) => random().fill(view));
  replace(crypto, "randomUUID", () => random().uuid());

  const print = console.log.bind(console);
  const log = (...values: unknown[]) => {
    const line = values.map(show).join(" ");
    if (call) call.instance.host.log(line);
    else print(line);
  };
  for (const name of ["log", "info", "debug", "warn", "error", "trace", "dir", "table"]) replace(console, name, log);

  // The engine has these, but would trap without saying why.
  for (const name of ["time", "timeLog", "timeEnd"]) replace(console, name, () => undefined);
  replace(globalThis, "setTimeout", unavailable("setTimeout", "use cx.setTimer or cx.setWallTimer"));
  replace(globalThis, "setInterval", unavailable("setInterval", "use cx.setTimer or cx.setWallTimer"));
  replace(globalThis, "fetch", unavailable("fetch", "it has no network, so use cx.lookUp or emit a request"));

  return () => undo.forEach((restore) => restore());
}

function now(): number {
  return call?.event?.timestamp ?? 0;
}

function eventDate(original: DateConstructor): DateConstructor {
  return new Proxy(original, {
    construct: (_, args, target) => Reflect.construct(original, args.length === 0 ? [now()] : args, target) as Date,
    apply: () => new original(now()).toString(),
  });
}

/** Seeded on first use, so that other events pay nothing. */
function random(): Random {
  const event = call?.event;
  if (seeded === undefined || seeded.event !== event) {
    const identity = event && [event.partition, event.timestamp, event.isTimer ? event.name : event.offset];
    const key = event && call?.batch.keys[event.slot].key;
    seeded = { event, random: new Random(toBytes(JSON.stringify(identity ?? []) + (key?.join() ?? "-"))) };
  }
  return seeded.random;
}

function unavailable(name: string, advice: string): () => never {
  return () => {
    throw new Error(`a function cannot call ${name}: ${advice}`);
  };
}
