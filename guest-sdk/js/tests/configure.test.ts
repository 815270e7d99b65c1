import assert from "node:assert/strict";
import { test } from "node:test";

import { defineFunction, setting } from "cauce";
import { Harness, type HarnessOptions } from "cauce/harness";

import { parseDuration } from "../src/duration.ts";

const rule = defineFunction({
  settings: {
    limit: setting.integer({ min: 0 }),
    ratio: setting.number({ default: 0.5, max: 1 }),
    window: setting.duration({ default: "1m" }),
    strict: setting.boolean({ default: false }),
    code: setting.optional(setting.string()),
    steps: setting.list(setting.duration(), { default: [] }),
  },
  onRecord: (_, cx) => cx.emit(cx.settings),
});

function read(settings: HarnessOptions["settings"]): unknown {
  const harness = new Harness(rule, { settings });
  harness.send("k", null);
  return harness.takeOutput("k")[0];
}

test("each setting is read by its type, or has its default", () => {
  assert.deepEqual(read({ limit: 0 }), { limit: 0, ratio: 0.5, window: 60_000, strict: false, code: null, steps: [] });
  assert.deepEqual(
    read({ limit: " 5", ratio: "1e-1", window: "1m 30s", strict: true, code: "007", steps: "1s, 2h," }),
    {
      limit: 5,
      ratio: 0.1,
      window: 90_000,
      strict: true,
      code: "007",
      steps: [1000, 7_200_000],
    },
  );
});

test("a missing, unknown or wrong setting is named", () => {
  assert.throws(() => read({}), /needs the setting "limit"/);
  assert.throws(() => read({ limit: 1, toString: "5" }), /no setting named "toString"/);
  const wrong = { limit: ["", "1.5", "-1", "0x10"], ratio: ["NaN", "2"], strict: ["yes"], steps: ["1s,2"] };
  for (const [name, texts] of Object.entries(wrong)) {
    for (const text of texts)
      assert.throws(() => read({ limit: 1, [name]: text }), RegExp(`${name}="${text}" is wrong`));
  }
});

test("a duration needs its units", () => {
  assert.deepEqual(
    ["0", "250ms", "1.5s", "1h30m", "2 days"].map(parseDuration),
    [0, 250, 1500, 5_400_000, 172_800_000],
  );
  for (const text of ["", "90", "1m 30", "-1s", "1M", "1 fortnight", "s"]) assert.throws(() => parseDuration(text));
});

test("a deployment without a needed name is refused", () => {
  const needy = defineFunction({ needs: { inputs: ["a"], outputs: ["b"], tables: ["c"] }, onRecord() {} });
  new Harness(needy);
  assert.throws(() => new Harness(needy, { inputs: ["x"] }), /needs the input "a", and the deployment has x/);
  assert.throws(() => new Harness(needy, { outputs: [] }), /needs the output "b"/);
  assert.throws(() => new Harness(needy, { tables: [] }), /needs the table "c", and the deployment has none/);
});

test("a mistake in a definition is explained", () => {
  const mistakes: [object, RegExp][] = [
    [{ onRecord: undefined }, /export default defineFunction/],
    [{ onTimeout() {} }, /no field onTimeout/],
    [{ async onTimer() {} }, /onTimer must not be async/],
    [{ input: "json" }, /input must be json\(\)/],
    [{ settings: { limit: 3 } }, /the setting limit needs a type/],
    [{ needs: { outputs: "side" } }, /needs.outputs must be an array/],
    [{ initialState: new Map() }, /initialState cannot be stored: it holds a Map/],
    [{ initialState: () => 0 }, /initialState cannot be stored/],
    [{ stateVersion: 1.5 }, /whole numbers/],
    [{ stateVersion: 2, stateVersionMin: 1 }, /needs migrate/],
    [{ stateVersionMin: 2 }, /must not be above/],
  ];
  for (const [fields, message] of mistakes) {
    assert.throws(() => defineFunction({ onRecord() {}, ...fields }), message);
  }
});
