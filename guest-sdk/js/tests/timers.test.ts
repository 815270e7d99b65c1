import assert from "node:assert/strict";
import { test } from "node:test";

import { defineFunction, Reject } from "cauce";
import { Harness } from "cauce/harness";

import conformance from "../../conformance/js/conformance.ts";
import { Clock } from "../src/abi/batch.ts";
import { OWN_TIMER } from "../src/abi/effects.ts";
import { toBytes } from "../src/bytes.ts";
import { Store } from "../src/harness/store.ts";
import { runScenario } from "./scenario.ts";
import { call, fromHex, guestOf } from "./support.ts";

test("results do not depend on where batches end", () => {
  for (let seed = 0; seed < 100; seed++) {
    const [alone, ...batched] = [1, 7, 60].map((size) => runScenario((host) => guestOf(conformance, host), seed, size));
    for (const run of batched) assert.deepEqual(run, alone, `seed ${seed}`);
  }
});

test("timers set in a call fire by time, key and name, and are reported as cancelled", () => {
  const effects = call([
    {
      key: "b",
      steps: [
        ["timer", "b2", 5],
        ["timer", "b1", 5],
        ["timer", "early", 4],
        ["timer", "late", 6],
      ],
    },
    { key: "", steps: [["timer", "empty", 5]] },
    { key: null, steps: [["timer", "none", 5]] },
    { watermark: 5, steps: [["total"]] },
  ]);
  assert.deepEqual(effects.values, [...["early", "none", "empty", "b1", "b2"].map((timer) => ({ timer })), 0]);
  assert.deepEqual(
    effects.outputs.map(({ event }) => event),
    [...Array<number>(5).fill(OWN_TIMER), 3],
  );
  assert.deepEqual(
    effects.timers.filter(({ clock }) => clock !== Clock.cancelled).map(({ name }) => name),
    ["late"],
  );
  assert.equal(effects.timers.length, 6);
});

test("before a timer of the batch, only those that sort before it fire", () => {
  const effects = call([
    {
      steps: [
        ["timer", "a", 5],
        ["timer", "c", 5],
      ],
    },
    { timer: "b", timestamp: 5, watermark: 9 },
  ]);
  assert.deepEqual(effects.values, [{ timer: "a" }, { timer: "b" }]);
});

test("a timer of the batch is skipped once it has been set, cancelled or fired", () => {
  const effects = call([
    {
      steps: [
        ["timer", "set", 99],
        ["cancel", "cancelled"],
        ["timer", "fired", 1],
      ],
    },
    ...["cancelled", "fired", "set"].map((timer) => ({ timer, timestamp: 5, watermark: 5 })),
    { timer: "set", timestamp: 5, watermark: 5, clock: Clock.wall },
  ]);
  assert.deepEqual(effects.values, [{ timer: "fired" }]);
});

test("a fired timer's watermark is the later of its time and the previous event's", () => {
  const { values } = call([
    {
      watermark: 10,
      steps: [
        ["timer", '[["context"]]', 7],
        ["timer", '[ ["context"]]', 12],
      ],
    },
    { watermark: 20, steps: [] },
  ]);
  const common = { late: false, input: null, partition: 0, offset: null, attempt: 1 };
  assert.deepEqual(values[1], { now: 7, watermark: 10, ...common });
  assert.deepEqual(values[3], { now: 12, watermark: 12, ...common });
});

test("nothing fires after the last event", () => {
  const effects = call([
    {
      watermark: 10,
      steps: [
        ["timer", "t", 3],
        ["wall", "w", 50],
      ],
    },
  ]);
  assert.deepEqual(effects.values, []);
  assert.deepEqual(effects.timers, [
    { slot: 0, clock: Clock.event, timestamp: 3, delay: 0, name: "t" },
    { slot: 0, clock: Clock.wall, timestamp: 60, delay: 50, name: "w" },
  ]);
});

test("a fired timer's failure is that of the event that was to follow", () => {
  const effects = call([{ steps: [["timer", '[["retry",1]]', 1]] }, { steps: [] }, { watermark: 1, steps: [] }]);
  assert.deepEqual(effects.failure, { event: 2, verdict: 1, message: "told to retry" });
});

test("a timer may set itself again only for a later time", () => {
  const every = (step: number) => {
    const ticker = new Harness(
      defineFunction({
        onRecord: (_, cx) => cx.setTimer(10),
        onTimer(cx) {
          cx.emit([cx.timer, cx.now]);
          cx.setTimer(cx.now + step);
        },
      }),
    );
    ticker.send("k", null);
    ticker.advance(25);
    return ticker.takeOutput("k");
  };
  assert.deepEqual(every(10), [
    ["", 10],
    ["", 20],
  ]);
  assert.throws(() => every(0), Reject);
});

test("a wall timer replaces its namesake on the other clock", () => {
  const harness = new Harness(conformance);
  harness.send("k", [
    ["timer", "t", 5],
    ["wall", "t", 100],
  ]);
  harness.advance(99);
  assert.deepEqual(harness.takeOutput("k"), []);
  harness.advance(50);
  assert.deepEqual(
    harness.takeMessages().map(({ timestamp }) => timestamp),
    [100],
  );
});

test("a wrong timer fails its record", () => {
  const harness = new Harness(conformance);
  assert.throws(() => harness.send("k", [["timer", "cauce.expiry", 5]]), /belongs to expireAt/);
  assert.throws(() => harness.send("k", [["timer", "é".repeat(128), 5]]), /over 255 bytes/);
  assert.throws(() => harness.send("k", [["timer", "t", 1.5]]), /whole number of milliseconds, and got 1.5/);
  assert.throws(() => harness.send("k", [["wall", "t", -1]]), /negative/);
  const deaf = new Harness(defineFunction({ onRecord: (_, cx) => cx.setTimer(1) }));
  assert.throws(() => deaf.send("k", null), /has no onTimer/);
});

test("expiry deletes the value undecoded, and entries a thousand at a time", () => {
  const store = new Store();
  const stored = store.keyOf(toBytes("k"));
  call([{ steps: [["fill", "m", 1500]] }], store);
  stored.state = fromHex("c1");

  const expiry = { timer: "cauce.expiry", timestamp: 5, watermark: 5 };
  const effects = call([expiry], store);
  assert.deepEqual(effects.values, []);
  assert.deepEqual(effects.states, [{ slot: 0, state: null }]);
  assert.deepEqual(effects.timers, [{ slot: 0, clock: Clock.event, timestamp: 5, delay: 0, name: "cauce.expiry" }]);
  assert.equal(stored.entries.size, 500);

  assert.deepEqual(call([expiry, { watermark: 5, steps: [["count", "m"], ["total"]] }], store).values, [0, 0]);
});

test("an expiry can be cancelled", () => {
  const harness = new Harness(
    defineFunction({
      initialState: 0,
      onRecord(keep, cx) {
        cx.state++;
        if (keep) cx.cancelExpiry();
        else cx.expireAt(10);
      },
    }),
  );
  harness.send("gone", false);
  harness.send("kept", false);
  harness.send("kept", true);
  harness.advance(10);
  assert.deepEqual([harness.state("gone"), harness.state("kept")], [undefined, 2]);
});
