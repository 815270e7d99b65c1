import assert from "node:assert/strict";
import { test } from "node:test";

import { defineFunction, Retry } from "cauce";
import { Harness } from "cauce/harness";

import conformance from "../../conformance/js/conformance.ts";
import { toBytes } from "../src/bytes.ts";
import { Store } from "../src/harness/store.ts";
import { Task } from "../src/harness/task.ts";
import { call, DEPLOYMENT, fromHex, guestOf } from "./support.ts";

function totalOf(state: string, version: number) {
  const store = new Store();
  Object.assign(store.keyOf(toBytes("k")), { state: fromHex(state), version });
  return call([{ steps: [["total"]] }], store);
}

/** What is stored after a function has made this its state. */
function stored(initialState: unknown, state: unknown): unknown {
  const harness = new Harness(defineFunction({ initialState, onRecord: (_, cx) => (cx.state = state) }));
  harness.send("k", null);
  return harness.state("k");
}

test("a time is stored as an integer, and once for a batch", () => {
  const { states } = call([{ steps: [["add", 1_700_000_000_000]] }, { steps: [["add", 1]] }]);
  assert.deepEqual(states, [{ slot: 0, state: fromHex("81 a5746f74616c cf0000018bcfe56801") }]);
});

test("state that has not changed is not written", () => {
  assert.deepEqual(totalOf("81 a5746f74616c 07", 2).states, []);
  assert.deepEqual(call([{ steps: [["total"]] }]).states, []);
});

test("a key is forgotten when its state equals the initial one", () => {
  assert.equal(stored({ a: 0, b: [] }, { b: [], a: 0, c: undefined }), undefined);
  assert.deepEqual(stored({ a: 0 }, { a: 0, b: 0 }), { a: 0, b: 0 });
  assert.deepEqual(stored([], [0]), [0]);
  assert.equal(stored(null, 0), 0);

  const harness = new Harness(conformance);
  harness.send("k", [["add", 5]]);
  harness.send("other", [["total"]]);
  harness.send("k", [["add", -5]]);
  assert.deepEqual(harness.takeOutput("other"), [0]);
  assert.equal(harness.state("k"), undefined);
});

test("older state is migrated and written back", () => {
  const effects = totalOf("07", 1);
  assert.deepEqual(effects.values, [7]);
  assert.deepEqual(effects.states, [{ slot: 0, state: fromHex("81 a5746f74616c 07") }]);
});

test("migrated state is written back even if its bytes are the same", () => {
  const same = defineFunction({ initialState: 0, stateVersion: 2, migrate: (old) => old as number, onRecord() {} });
  const store = new Store();
  const owner = Object.assign(store.keyOf(null), { state: fromHex("07"), version: 1 });
  const task = new Task(guestOf(same, store), store, DEPLOYMENT);
  task.run([{ owner, input: 0, offset: 0, attempt: 1, timestamp: 0, watermark: 0, value: null, headers: [] }], 0);
  assert.equal(owner.version, 2);
});

test("state that cannot be read is retried, and never reset", () => {
  const cases: [state: string, version: number, message: RegExp][] = [
    ["c1", 2, /does not decode/],
    ["", 2, /does not decode/],
    ["81 a5746f74616c 07 00", 2, /does not decode/],
    ["07", 2, /state holds a number instead of an object/],
    ["80", 2, /state.total holds nothing instead of a number/],
    ["a178", 1, /migrated from version 1 .* state.total holds a string/],
    ["07", 0, /version 0, and the function reads 1 to 2/],
    ["07", 3, /version 3/],
  ];
  for (const [state, version, message] of cases) {
    const { failure } = totalOf(state, version);
    assert.equal(failure?.verdict, 1);
    assert.match(failure.message, message);
  }
});

test("state that would not come back as it was is not stored", () => {
  const cyclic: unknown[] = [];
  cyclic.push(cyclic);
  for (const value of [new Map(), new Set(), new Date(0), 1n, () => 1, cyclic]) {
    assert.throws(() => stored({}, { value }), Retry);
  }
  assert.throws(() => stored({}, new Map([[1, 2]])), /it holds a Map/);
  assert.throws(() => stored({ total: 0 }, {}), /the new state does not fit/);
  assert.deepEqual(stored({ total: 0 }, { total: null, id: toBytes("x") }), { total: null, id: toBytes("x") });
});

test("state that cannot be stored fails the last event that had its key", () => {
  const effects = call([{ steps: [] }, { steps: [["add", "text"]] }, { key: "other", steps: [] }]);
  assert.equal(effects.failure?.event, 1);
});

test("a failed record leaves nothing behind", () => {
  const harness = new Harness(conformance);
  harness.setState("k", 4, 1);
  assert.throws(() => harness.send("k", [["add", 1], ["fill", "m", 3], ["total"], ["crash"]]), Retry);
  assert.deepEqual([harness.state("k"), harness.entries("k", "m"), harness.takeMessages()], [4, [], []]);
});
