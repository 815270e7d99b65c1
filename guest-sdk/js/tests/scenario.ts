// Random runs of the conformance function, heavy in timers.

import type { Handler, Host } from "../src/abi/world.ts";
import { toBytes, toText } from "../src/bytes.ts";
import { Store } from "../src/harness/store.ts";
import { Task, type TaskRecord } from "../src/harness/task.ts";
import { Random } from "../src/random.ts";
import { DEPLOYMENT } from "./support.ts";

const RECORDS = 60;
// The last two sort one way as UTF-8, and the other way as UTF-16.
const WORDS = ["", "a", "\uff5e", "\u{1f600}"];

/** Everything that can be seen of one run, whose records go in batches of the given size. */
export function runScenario(makeGuest: (host: Host) => Handler, seed: number, batchRecords: number): unknown {
  const store = new Store();
  const task = new Task(makeGuest(store), store, DEPLOYMENT);
  const records = makeRecords(new Random(toBytes(String(seed))), store);
  for (let at = 0; at < records.length; at += batchRecords) {
    const batch = records.slice(at, at + batchRecords);
    task.run(batch, batch[batch.length - 1].watermark);
  }
  return {
    outputs: task.outputs.map(({ key, timestamp, value }) => [key && toText(key), timestamp, value && toText(value)]),
    keys: [...store.keys.values()].map(({ state, entries, timers }) => ({ state, entries, timers })),
  };
}

function makeRecords(random: Random, store: Store): TaskRecord[] {
  const below = (limit: number) => random.word() % limit;
  const pick = <T>(choices: T[]) => choices[below(choices.length)];
  let watermark = 10;

  const step = (depth: number): unknown[] => {
    const soon = watermark + below(12) - 3;
    const choices = [
      ["add", below(5) - 2],
      ["total"],
      ["context"],
      ["timer", pick(WORDS), soon],
      ["cancel", pick(WORDS)],
      ["expire", soon],
      ["put", "m", [below(5) - 2, pick(WORDS)], soon],
      ["range", "m", [-1, ""], [2, ""]],
    ];
    if (depth > 0 || below(4) > 0) return pick(choices);
    return ["timer", JSON.stringify([step(1), step(1)]), soon];
  };

  return Array.from({ length: RECORDS }, (_, offset) => {
    watermark += below(3);
    const key = pick([null, ...WORDS]);
    const owner = store.keyOf(key === null ? null : toBytes(key));
    const value = JSON.stringify([step(0), step(0), step(0)]);
    return { owner, input: 0, offset, attempt: 1, timestamp: watermark + below(5) - 1, watermark, value, headers: [] };
  });
}
