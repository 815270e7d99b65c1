// Alerts when a card makes too many payments within a window. The record's key is the card.

import { defineFunction, json, setting } from "cauce";

export default defineFunction({
  settings: {
    payments_max: setting.integer({ default: 3, min: 0 }),
    window: setting.duration({ default: "60s" }),
  },
  input: json(toPayment),
  initialState: /** @type {[at: number, cents: number][]} */ ([]),

  onRecord(payment, cx) {
    const { payments_max, window } = cx.settings;
    const recent = cx.state.filter(([at]) => cx.now < at + window);
    recent.push([cx.now, payment.cents]);
    cx.state = recent;

    if (recent.length > payments_max) {
      cx.emit({ payments: recent.length, cents: recent.reduce((sum, [, cents]) => sum + cents, 0) });
    }

    // Payments can come out of order, so this one may not be the latest.
    const latest = recent.reduce((max, [at]) => Math.max(max, at), cx.now);
    cx.expireAt(latest + window);
  },
});

/**
 * A record for which this throws becomes a dead letter.
 *
 * @param {any} value
 * @returns {{ cents: number }}
 */
function toPayment(value) {
  if (typeof value !== "object" || value === null || Array.isArray(value)) throw new Error("a payment is an object");
  const { cents = 0 } = value;
  if (!Number.isSafeInteger(cents) || cents < 0) throw new Error("cents must be a whole number, and not negative");
  return { cents };
}
