import assert from "node:assert/strict";
import { test } from "node:test";

import { defineFunction, raw, tombstone } from "cauce";
import { Harness } from "cauce/harness";

import { Reader, Writer } from "../src/abi/wire.ts";
import { toBytes } from "../src/bytes.ts";
import { readEffects } from "../src/harness/buffers.ts";
import { call, fromHex, guestOf } from "./support.ts";

// The example of docs/guest-abi.md.
const KEY = "01000000 6b ffffffff 00000000";
const recordAt = (watermark: string) =>
  `00000000 02000000 01000000 7017000000000000 ${watermark} 00000000 00000000 0700000000000000 01000000 35 00000000`;
const RECORD = recordAt("e803000000000000");
const EFFECTS = `01 1e000000 00000000 00000000 7017000000000000 01000000 6b 01000000 35 00000000
                 02 09000000 00000000 01000000 05`;

const echo = defineFunction({
  initialState: 0,
  onRecord(value: number, cx) {
    cx.emit(value);
    cx.state = value;
  },
});

test("the documented batch gives the documented effects", () => {
  assert.deepEqual(guestOf(echo).process(fromHex(`01 0d000000 ${KEY} 02 35000000 ${RECORD}`)), fromHex(EFFECTS));
});

test("unknown items and fields are skipped", () => {
  const batch = `63 02000000 abcd 01 0e000000 ${KEY} ee 02 37000000 ${RECORD} eeee 64 00000000`;
  assert.deepEqual(guestOf(echo).process(fromHex(batch)), fromHex(EFFECTS));
});

test("the least watermark is none", () => {
  const guest = guestOf(defineFunction({ onRecord: (_, cx) => cx.emit([cx.watermark, cx.partition, cx.offset]) }));
  const effects = guest.process(fromHex(`01 0d000000 ${KEY} 02 35000000 ${recordAt("0000000000000080")}`));
  assert.deepEqual(readEffects(effects).outputs[0].value, toBytes("[null,2,7]"));
});

test("times keep their value, and saturate", () => {
  const written = (time: number) => {
    const writer = new Writer();
    const at = writer.begin(0);
    writer.i64(at, time);
    writer.finish(at + 8);
    return new Reader(writer.take());
  };
  for (const time of [0, -1, 2 ** 31, -(2 ** 32) - 1, 1_700_000_000_123, Number.MAX_SAFE_INTEGER, -(2 ** 63)]) {
    assert.equal(written(time).view.getBigInt64(5, true), BigInt(time));
    assert.equal(written(time).i64(5), time);
  }
  assert.equal(written(2 ** 63).view.getBigInt64(5, true), 2n ** 63n - 1n);
  assert.equal(written(-1e30).view.getBigInt64(5, true), -(2n ** 63n));
});

test("absent, empty and null stay apart", () => {
  const copy = new Harness(defineFunction({ input: raw, onRecord: (value, cx) => cx.emit(value) }));
  copy.send(null, tombstone);
  copy.send("", new Uint8Array(0));
  copy.send("k", null);
  assert.deepEqual(
    copy.takeMessages().map(({ key, value }) => [key, value]),
    [
      [null, tombstone],
      [toBytes(""), toBytes("")],
      [toBytes("k"), toBytes("null")],
    ],
  );
});

test("a failure comes alone, and names its event", () => {
  const effects = call([{ steps: [["add", 1], ["total"]] }, { steps: [["timer", "t", 9], ["total"], ["reject"]] }]);
  const failure = { event: 1, verdict: 2, message: "told to reject" };
  assert.deepEqual(effects, { outputs: [], states: [], timers: [], values: [], failure });
});

test("a call stops once its outputs have passed 1 MiB", () => {
  const steps = [
    ["add", 1],
    ["side", "é".repeat(300_000)],
  ];
  const effects = call([{ steps }, { steps }, { steps }]);
  assert.equal(effects.stop, 2);
  assert.deepEqual(effects.values, [steps[1][1], steps[1][1]]);
  assert.deepEqual(effects.states, [{ slot: 0, state: fromHex("81 a5746f74616c 02") }]);
  assert.equal(call([{ steps }, { steps }]).stop, undefined);
});

test("a call stops once it has fired 4,096 timers itself", () => {
  const effects = call([{ steps: [["timer", '[["again",1,9000]]', 1]] }, { watermark: 9000, steps: [["total"]] }]);
  assert.deepEqual([effects.stop, effects.outputs.length], [1, 4096]);
  assert.deepEqual(
    effects.timers.map(({ timestamp }) => timestamp),
    [4097],
  );
});

test("puts count towards a stop", () => {
  const steps = [["put", "m", [0, ""], "x".repeat(600_000)]];
  assert.equal(call([{ steps }, { steps }, { steps }]).stop, 2);
});
