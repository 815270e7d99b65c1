// Reads typed values from the text of a deployment's settings.

import { parseDuration } from "./duration.ts";
import { messageOf } from "./verdicts.ts";

export interface Setting<T> {
  /** Throws if the text is wrong. */
  readonly parse: (text: string) => T;
  /** Without one, a deployment must give the setting. */
  readonly default?: T;
}

export type Schema<Settings> = { readonly [Name in keyof Settings]: Setting<Settings[Name]> };

interface NumberOptions {
  default?: number;
  min?: number;
  max?: number;
}

export const setting = {
  string(options: { default?: string } = {}): Setting<string> {
    return { parse: (text) => text, default: options.default };
  },

  /** `true` or `false`. */
  boolean(options: { default?: boolean } = {}): Setting<boolean> {
    return { parse: parseBoolean, default: options.default };
  },

  number(options: NumberOptions = {}): Setting<number> {
    return { parse: (text) => within(options, parseNumber(text)), default: options.default };
  },

  integer(options: NumberOptions = {}): Setting<number> {
    return { parse: (text) => within(options, parseInteger(text)), default: options.default };
  },

  /** Written as `90s` or `1m 30s`. The function gets milliseconds. */
  duration(options: { default?: string } = {}): Setting<number> {
    return {
      parse: parseDuration,
      default: options.default === undefined ? undefined : parseDuration(options.default),
    };
  },

  /** Items with commas between them. */
  list<T>(item: Setting<T>, options: { default?: readonly T[] } = {}): Setting<readonly T[]> {
    const parse = (text: string) => {
      const items = text.split(",").map((part) => part.trim());
      return Object.freeze(items.filter((part) => part !== "").map((part) => item.parse(part)));
    };
    return { parse, default: options.default && Object.freeze([...options.default]) };
  },

  /** `null` unless the deployment gives it. */
  optional<T>(inner: Setting<T>): Setting<T | null> {
    return { parse: inner.parse, default: null };
  },
};

/** An unknown name is an error too: a mistyped threshold must not pass unnoticed. */
export function readSettings(schema: object, given: [string, string][]): object {
  const unknown = given.find(([name]) => !Object.hasOwn(schema, name));
  if (unknown) throw new Error(`it has no setting named ${JSON.stringify(unknown[0])}`);
  const declared = Object.entries(schema) as [string, Setting<unknown>][];
  const texts = new Map(given);
  const values = declared.map(([name, each]) => [name, read(name, each, texts.get(name))] as const);
  return Object.freeze(Object.fromEntries(values));
}

function read(name: string, setting: Setting<unknown>, text: string | undefined): unknown {
  if (text === undefined) {
    if (setting.default === undefined) throw new Error(`it needs the setting ${JSON.stringify(name)}`);
    return setting.default;
  }
  try {
    return setting.parse(text);
  } catch (cause) {
    throw new Error(`the setting ${name}=${JSON.stringify(text)} is wrong: ${messageOf(cause)}`, { cause });
  }
}

function parseBoolean(text: string): boolean {
  if (!/^\s*(true|false)\s*$/.test(text)) throw new Error("expected true or false");
  return text.includes("true");
}

// `Number` alone would take "" for 0, and "0x10" for 16.
function parseNumber(text: string): number {
  const isDecimal = /^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i.test(text);
  if (!isDecimal || !Number.isFinite(Number(text))) throw new Error("expected a number");
  return Number(text);
}

function parseInteger(text: string): number {
  if (!/^\s*[-+]?\d+\s*$/.test(text) || !Number.isSafeInteger(Number(text))) throw new Error("expected an integer");
  return Number(text);
}

function within({ min = -Infinity, max = Infinity }: NumberOptions, value: number): number {
  if (value < min) throw new Error(`expected at least ${min}`);
  if (value > max) throw new Error(`expected at most ${max}`);
  return value;
}
