import assert from "node:assert/strict";
import { test } from "node:test";

import { defineFunction, json, raw, Reject, tombstone, type Context } from "cauce";
import { Harness, type HarnessOptions } from "cauce/harness";

import conformance from "../../conformance/js/conformance.ts";
import { toBytes } from "../src/bytes.ts";

function harnessOf(handle: (cx: Context<null>) => unknown, options?: HarnessOptions) {
  return new Harness(defineFunction({ onRecord: (_, cx) => handle(cx) }), options);
}

test("a function sees its record", () => {
  const harness = new Harness(conformance, { inputs: ["a", "b"] });
  harness.send("k", []);
  harness.advance(50);
  harness.send("k", [["context"]], { input: "b", timestamp: 49, attempt: 3 });
  const context = { now: 49, watermark: 50, late: true, input: "b", partition: 0, offset: 1, attempt: 3 };
  assert.deepEqual(harness.takeOutput("k"), [context]);
});

test("headers keep their order, repeats and absent values", () => {
  const headers = [
    ["a", toBytes("1")],
    ["none", null],
    ["a", toBytes("")],
  ] as const;
  const harness = new Harness(conformance);
  harness.send("k", [["send", null, 7]], { headers });
  assert.deepEqual(harness.takeMessages(), [{ output: "output", key: null, value: tombstone, timestamp: 7, headers }]);

  const reader = harnessOf((cx) => cx.log(cx.key, cx.header("a"), cx.header("none"), cx.header("other")));
  reader.send("é", null, {
    headers: [
      ["a", "1"],
      ["none", null],
      ["a", "2"],
    ],
  });
  assert.deepEqual(reader.logs, ["é 2 null undefined"]);
});

test("outputs go where they are sent", () => {
  const harness = new Harness(conformance);
  harness.send("k", [["side", 1], ["label"]]);
  assert.deepEqual([harness.takeOutput("k"), harness.takeOutput("k", "side")], [["none"], [1]]);
  assert.throws(() => harnessOf((cx) => cx.emitTo("typo", 1)).send("k", null), /needs the output "typo"/);
  assert.throws(() => harnessOf((cx) => cx.emit(1), { outputs: [] }).send("k", null), /has no output/);
});

test("an output that cannot be written is rejected", () => {
  for (const message of [{ value: undefined }, { value: 1n }, { value: 1, timestamp: -1 }]) {
    assert.throws(() => harnessOf((cx) => cx.send(message)).send("k", null), Reject);
  }
});

test("an output that throws half-way leaves no trace", () => {
  const harness = harnessOf((cx) => {
    assert.throws(() => cx.send({ value: 1, key: 5 as never }), /expected a string or a Uint8Array/);
    assert.throws(() => cx.send({ value: 1, headers: { n: 5 as never } }), /expected a string or a Uint8Array/);
    cx.emit(2);
  });
  harness.send("k", null);
  assert.deepEqual(harness.takeOutput("k"), [2]);
});

test("input that does not decode or validate is rejected", () => {
  for (const value of [toBytes("{"), toBytes(""), Uint8Array.of(0x22, 0xff, 0x22)]) {
    assert.throws(() => harnessOf(() => 0).send("k", value), Reject);
  }
  const picky = new Harness(defineFunction({ input: json(() => assert.fail("no good")), onRecord() {} }));
  assert.throws(() => picky.send("k", 1), { name: "Reject", message: /no good/ });
});

test("tables are read as JSON, or by a decoder", () => {
  const harness = new Harness(conformance, { tables: ["other", "rates"] });
  harness.setInTable("rates", "eur", { rate: 2 });
  harness.setInTable("rates", "bad", toBytes("{"));
  harness.send("k", [
    ["look-up", "rates", "eur"],
    ["look-up", "other", "eur"],
  ]);
  assert.deepEqual(harness.takeOutput("k"), [{ rate: 2 }, null]);
  assert.throws(() => harness.send("k", [["look-up", "rates", "bad"]]), Reject);
  assert.throws(() => harness.send("k", [["look-up", "typo", "eur"]]), Reject);

  const bytes = harnessOf((cx) => cx.emit(cx.lookUp("t", "k", raw)), { tables: ["t"] });
  bytes.setInTable("t", "k", toBytes("{"));
  bytes.send("k", null);
  assert.deepEqual(bytes.takeMessages()[0].value, toBytes("{"));
});

test("any other exception is retried, and says where it came from", () => {
  const message = /^Error: told to crash \(at .*conformance\.ts:\d+\)$/;
  assert.throws(() => new Harness(conformance).send("k", [["crash"]]), { name: "Retry", message });
});

test("a handler cannot be async, or keep its context", () => {
  assert.throws(() => harnessOf(() => Promise.reject(new Error())).send("k", null), /onRecord returned a promise/);

  let kept: Context<null> | undefined;
  const harness = harnessOf((cx) => (kept ??= cx).emit(1));
  harness.send("k", null);
  assert.throws(() => kept?.expireAt(1), /after its handler had returned/);
  assert.throws(() => harness.send("k", null), /after its handler had returned/);
});

test("the clock and the console follow the event, and are put back", () => {
  const originals = () => [Date, Date.now, Math.random, console.log, setTimeout];
  const before = originals();
  const harness = harnessOf(() => console.log(Date.now(), new Date(), new Date(1).getTime(), { set: new Set([1n]) }));
  harness.send("k", null, { timestamp: 5000 });
  assert.deepEqual(harness.logs, ['5000 "1970-01-01T00:00:05.000Z" 1 {"set":["1"]}']);
  assert.deepEqual(originals(), before);
  assert.throws(() => harnessOf(() => setTimeout(() => 0)).send("k", null), /use cx.setTimer/);
});

test("randomness repeats for an event, and differs between events", () => {
  const draw = (keys: string[]) => {
    const harness = harnessOf((cx) => cx.log(Math.random(), crypto.randomUUID()));
    for (const key of keys) harness.send(key, null);
    return harness.logs;
  };
  const [first, second] = [draw(["a", "k"]), draw(["b", "k"])];
  assert.notEqual(first[0], second[0]);
  assert.equal(first[1], second[1]);
  assert.match(first[0], /^0\.\d+ [\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/);

  const fractions = draw(Array<string>(2000).fill("k")).map(parseFloat);
  assert.equal(new Set(fractions).size, 2000);
  assert.ok(Math.abs(fractions.filter((fraction) => fraction < 0.25).length - 500) < 80);
});
