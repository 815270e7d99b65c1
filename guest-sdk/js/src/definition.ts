// What a user writes.

import type { Context } from "./context.ts";
import { isObject } from "./kind.ts";
import { pack } from "./msgpack/pack.ts";
import type { Schema } from "./settings.ts";
import { anyJson, type Decoder } from "./values.ts";
import { messageOf } from "./verdicts.ts";

export interface Definition<Input = unknown, State = unknown, Settings = object> {
  settings?: Schema<Settings>;

  /** The names that a deployment must have. It is refused without them. */
  needs?: { inputs?: readonly string[]; outputs?: readonly string[]; tables?: readonly string[] };

  /** Reads a record's value. If it throws, the record is rejected. Default: `json()`. */
  input?: Decoder<Input>;

  /** Each key starts with a copy of it, and is forgotten when its state equals it again. Default: `null`. */
  initialState?: State;

  /** Raise it when the state's shape changes. Default: 1. */
  stateVersion?: number;

  /** The oldest version that `migrate` can read. Default: 1, or `stateVersion` if there is no `migrate`. */
  stateVersionMin?: number;

  /** Turns a key's state of an older version into the current one. */
  migrate?(old: unknown, version: number): NoInfer<State>;

  /** Fails the record by throwing. What it returns is not used, and must not be a promise. */
  onRecord(input: Input, cx: Context<NoInfer<State>, NoInfer<Settings>>): unknown;

  /** Runs when one of the key's timers is due. `cx.timer` says which. */
  onTimer?(cx: Context<NoInfer<State>, NoInfer<Settings>>): unknown;
}

/** Checks a function's definition and infers its types. Make the result the module's default export. */
export function defineFunction<Input = unknown, State = null, Settings = object>(
  definition: Definition<Input, State, Settings>,
): Definition<Input, State, Settings> {
  checkDefinition(definition);
  return definition;
}

export const NOT_ASYNC = "must not be async: a function has nothing to wait for, so it does its work before it returns";

const CALLBACKS = ["onRecord", "onTimer", "migrate"];
const FIELDS = [...CALLBACKS, "settings", "needs", "input", "initialState", "stateVersion", "stateVersionMin"];

/** Plain JavaScript has no compiler to catch these mistakes, so the build does. */
export function checkDefinition(definition: unknown): asserts definition is Definition {
  if (!isObject(definition) || definition.onRecord === undefined) {
    throw new TypeError("a function is `export default defineFunction({ onRecord(input, cx) { ... } })`");
  }
  checkFields("a function", definition, FIELDS);
  for (const name of CALLBACKS) checkCallback(name, definition[name]);
  checkInput(definition.input ?? anyJson);
  checkSettings(definition.settings ?? {});
  checkNeeds(definition.needs ?? {});
  checkState(definition);
}

export function stateVersions(definition: Partial<Definition>): { stateVersion: number; stateVersionMin: number } {
  const { stateVersion = 1, stateVersionMin = definition.migrate ? 1 : stateVersion } = definition;
  return { stateVersion, stateVersionMin };
}

function checkFields(what: string, object: object, known: string[]): void {
  const unknown = Object.keys(object).find((name) => !known.includes(name));
  if (unknown !== undefined) throw new TypeError(`${what} has no field ${unknown}, only ${known.join(", ")}`);
}

function checkCallback(name: string, callback: unknown): void {
  if (callback === undefined) return;
  if (typeof callback !== "function") throw new TypeError(`${name} must be a function`);
  if (callback.constructor.name.startsWith("Async")) throw new TypeError(`${name} ${NOT_ASYNC}`);
}

function checkInput(input: unknown): void {
  if (!isObject(input) || typeof input.decode !== "function") {
    throw new TypeError("input must be json(), json(validate), raw, or an object with a decode method");
  }
}

function checkSettings(settings: object): void {
  for (const [name, setting] of Object.entries(settings)) {
    if (!isObject(setting) || typeof setting.parse !== "function") {
      throw new TypeError(`the setting ${name} needs a type, such as setting.number({ default: 3 })`);
    }
  }
}

function checkNeeds(needs: object): void {
  checkFields("needs", needs, ["inputs", "outputs", "tables"]);
  for (const [kind, names] of Object.entries(needs)) {
    if (!Array.isArray(names)) throw new TypeError(`needs.${kind} must be an array of names`);
  }
}

function checkState(definition: Partial<Definition>): void {
  const { stateVersion, stateVersionMin } = stateVersions(definition);
  if (![stateVersion, stateVersionMin].every((version) => version === version >>> 0)) {
    throw new TypeError("stateVersion and stateVersionMin must be whole numbers");
  }
  if (stateVersionMin > stateVersion) throw new TypeError("stateVersionMin must not be above stateVersion");
  if (stateVersionMin < stateVersion && !definition.migrate) {
    throw new TypeError("a stateVersionMin below stateVersion needs migrate");
  }
  try {
    pack(definition.initialState);
  } catch (cause) {
    throw new TypeError(`initialState cannot be stored: ${messageOf(cause)}`, { cause });
  }
}
