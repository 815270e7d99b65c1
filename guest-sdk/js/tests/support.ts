// Calls a guest with batches that the harness would not make.

import { Clock } from "../src/abi/batch.ts";
import type { Deployment, Handler, Host } from "../src/abi/world.ts";
import { toBytes, toText } from "../src/bytes.ts";
import { createGuest } from "../src/guest.ts";
import { BatchWriter, readEffects, type CallEffects } from "../src/harness/buffers.ts";
import { Store } from "../src/harness/store.ts";
import conformance from "../../conformance/js/conformance.ts";

export const DEPLOYMENT: Deployment = { settings: [], inputs: ["in"], outputs: ["out", "side"], tables: ["rates"] };

export function guestOf(definition: unknown, host: Host = new Store()): Handler {
  const guest = createGuest(definition, host, () => undefined);
  guest.configure(DEPLOYMENT);
  return guest;
}

export type TestEvent = { key?: string | null; watermark?: number } & (
  { steps: unknown[][] } | { timer: string; timestamp: number; clock?: number }
);

/** One call of the conformance function. The key is `k`, and the watermark 0, unless an event says otherwise. */
export function call(events: TestEvent[], store = new Store()): CallEffects & { values: unknown[] } {
  const keys = [...new Set(events.map(({ key = "k" }) => key))];
  const slots = keys.map((key) => store.keyOf(key === null ? null : toBytes(key)));
  const batch = new BatchWriter();
  for (const slot of slots) batch.key(slot);
  events.forEach(({ key = "k", watermark = 0, ...event }, offset) => {
    const common = { attempt: 1, timestamp: watermark, watermark };
    if ("steps" in event) {
      batch.record(keys.indexOf(key), { ...common, input: 0, offset, value: JSON.stringify(event.steps), headers: [] });
    } else {
      batch.timer(keys.indexOf(key), { ...common, clock: Clock.event, ...event, name: event.timer });
    }
  });
  store.beginCall(slots);
  const effects = readEffects(guestOf(conformance, store).process(batch.take()));
  return { ...effects, values: effects.outputs.map(({ value }): unknown => value && JSON.parse(toText(value))) };
}

export function fromHex(text: string): Uint8Array {
  return new Uint8Array(Buffer.from(text.replace(/\s/g, ""), "hex"));
}
