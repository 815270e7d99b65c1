import assert from "node:assert/strict";
import { test } from "node:test";

import { Harness } from "cauce/harness";

import velocity from "../../../examples/functions-js/velocity.js";

test("the fourth payment in a minute alerts, with or without cents", () => {
  const rule = new Harness(velocity);
  for (const payment of [{ cents: 900 }, { cents: 1 }, {}, { cents: 2 }, { cents: 4 }]) {
    rule.send("ann", payment);
    rule.advance(payment.cents === 900 ? "60s" : "19s");
  }
  assert.deepEqual(rule.takeOutput("ann"), [{ payments: 4, cents: 7 }]);
});

test("a payment out of order does not bring the expiry forward", () => {
  const rule = new Harness(velocity);
  rule.send("ann", { cents: 1 }, { timestamp: 10_000 });
  rule.send("ann", { cents: 2 }, { timestamp: 0 });
  rule.advance(69_999);
  assert.deepEqual(rule.state("ann"), [
    [10_000, 1],
    [0, 2],
  ]);
  rule.advance(1);
  assert.equal(rule.state("ann"), undefined);
});
