import assert from "node:assert/strict";
import { test } from "node:test";

import { Reject } from "cauce";
import { Harness } from "cauce/harness";

import velocity from "./function.js";

test("a burst alerts, and a quiet card is forgotten", () => {
  const rule = new Harness(velocity, { settings: { payments_max: 2, window: "60s" } });
  for (const card of ["ann", "bob", "ann", "ann"]) {
    rule.send(card, { cents: 500 });
  }
  assert.deepEqual(rule.takeOutput("ann"), [{ payments: 3, cents: 1500 }]);
  assert.deepEqual(rule.takeOutput("bob"), []);

  rule.advance("60s");
  assert.equal(rule.state("ann"), undefined);
});

test("what is not a payment is rejected", () => {
  const rule = new Harness(velocity);
  assert.throws(() => rule.send("ann", { cents: "many" }), Reject);
});
