// The SDK's own MessagePack, against the reference library.

import assert from "node:assert/strict";
import { test } from "node:test";

import { encode } from "@msgpack/msgpack";

import { pack } from "../src/msgpack/pack.ts";
import { unpack } from "../src/msgpack/unpack.ts";
import { fromHex } from "./support.ts";

const EDGES = [0, 5, 7, 8, 15, 16, 31, 32, 52].flatMap((bits) => [2 ** bits - 1, 2 ** bits, 2 ** bits + 1]);
const NUMBERS = [...EDGES, Number.MAX_SAFE_INTEGER, 2 ** 53, 0.1, 1e300, Infinity, NaN].flatMap((n) => [n, 0 - n]);
const LENGTHS = [0, 1, 10, 11, 15, 16, 31, 32, 127, 128, 255, 256, 65_535, 65_536];

function samplesOf(length: number): unknown[] {
  const items = Array.from({ length }, (_, i) => NUMBERS[i % NUMBERS.length]);
  const texts = ["a", "é", "\ufeff", "\u{1f600}"].map((text) => text.repeat(length));
  return [...texts, new Uint8Array(length).fill(7), items, Object.fromEntries(items.map((item, i) => [`f${i}`, item]))];
}

test("every type, at the edges of each size, has the reference's bytes and comes back", () => {
  for (const value of [null, true, false, ...NUMBERS, ...LENGTHS.flatMap(samplesOf), { a: samplesOf(40) }]) {
    assert.deepEqual(pack(value), encode(value));
    assert.deepEqual(unpack(encode(value)), value);
  }
});

test("what only other SDKs write is read", () => {
  assert.equal(unpack(fromHex("ca 3fc00000")), 1.5);
  assert.equal(unpack(fromHex("d3 0000000000000005")), 5);
  assert.deepEqual(unpack(fromHex("81 07 c3")), { 7: true });
});

test("an integer that is too large for a number keeps its value", () => {
  for (const value of [2n ** 53n, 2n ** 53n + 1n, 2n ** 64n - 1n, -(2n ** 53n), -(2n ** 63n)]) {
    assert.deepEqual(pack(value), encode(value, { useBigInt64: true }));
    assert.equal(unpack(pack(value)), value);
  }
  assert.throws(() => pack(2n ** 64n), /over 64 bits/);
});

test("a field named __proto__ is only a field, and one that is undefined is left out", () => {
  assert.deepEqual(unpack(pack({ ["__proto__"]: { a: 1 }, b: undefined })), { ["__proto__"]: { a: 1 } });
});

test("whatever is deep enough to be written can be read", () => {
  const nested = (depth: number): unknown => (depth === 0 ? 1 : [nested(depth - 1)]);
  assert.deepEqual(unpack(pack(nested(100))), nested(100));
  assert.throws(() => pack(nested(101)), /levels deep/);
});

test("damaged bytes are an error", () => {
  for (const value of [...NUMBERS, ...samplesOf(0), ...samplesOf(40), { a: samplesOf(3) }]) {
    const whole = encode(value);
    for (let length = 0; length < whole.length; length++) assert.throws(() => unpack(whole.subarray(0, length)));
  }
  for (const hex of ["c1", "d6 ff 00000000", "a1 ff", "dd ffffffff", "c6 ffffffff", "81 c0 c0", "91".repeat(9999)]) {
    assert.throws(() => unpack(fromHex(hex)), hex);
  }
});
