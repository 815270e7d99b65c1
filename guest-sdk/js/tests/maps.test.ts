import assert from "node:assert/strict";
import { test } from "node:test";

import { defineFunction, type Bounds, type MapKey, type OrderedMap } from "cauce";
import { Harness } from "cauce/harness";

import { Store } from "../src/harness/store.ts";
import { decodeName, encodeName } from "../src/entry-name.ts";
import { call, fromHex } from "./support.ts";

/** Runs `use` within a handler. Its neighbours in the order of names must never show. */
function withMap(use: (map: OrderedMap) => void): void {
  const definition = defineFunction({
    onRecord(_, cx) {
      for (const name of ["l", "m\0", "ma"]) cx.map(name).set(0, "a neighbour");
      use(cx.map("m"));
    },
  });
  new Harness(definition).send("k", null);
}

const keysOf = (map: OrderedMap, bounds?: Bounds) => Array.from(map.range(bounds), ([key]) => key);

test("names have the documented bytes", () => {
  const parts = ["m", Uint8Array.of(0, 1), "a\0", -2, 258];
  const name = fromHex("02 6d 00  01 00ff01 00  02 6100ff 00  03 fffffffffffffffe  04 0000000000000102");
  assert.deepEqual(encodeName(new Uint8Array(0), parts), name);
  assert.deepEqual(decodeName(new Uint8Array(0), name), parts);
});

test("keys come back in order, as they went in", () => {
  const keys: MapKey[] = [Uint8Array.of(255), "", "a", ["a", 1], "a\0", "é", -(2n ** 63n), -1, 0, 256, 2n ** 64n - 1n];
  withMap((map) => {
    for (const key of keys.toReversed()) map.set(key, null);
    assert.deepEqual(keysOf(map), keys);
    for (const key of [1.5, NaN, 2n ** 64n, null, [[1]]]) assert.throws(() => map.get(key as MapKey), TypeError);
  });
});

test("get sees set and delete", () => {
  withMap((map) => {
    map.set("a", { at: 1 });
    assert.deepEqual([map.get("a"), map.has("a")], [{ at: 1 }, true]);
    map.delete("a");
    assert.deepEqual([map.get("a"), map.has("a")], [undefined, false]);
  });
});

test("a range keeps within its bounds", () => {
  withMap((map) => {
    for (const key of [
      ["a", 1],
      ["a", 2],
      ["a\0", 1],
      ["b", 1],
    ])
      map.set(key, 0);
    assert.deepEqual(keysOf(map, { prefix: "a" }), [
      ["a", 1],
      ["a", 2],
    ]);
    assert.deepEqual(keysOf(map, { from: ["a", 2], to: "b" }), [
      ["a", 2],
      ["a\0", 1],
    ]);
    assert.deepEqual(keysOf(map, { prefix: "a\0", from: "a", to: "z" }), [["a\0", 1]]);
    assert.deepEqual(keysOf(map, { from: "b", to: "a" }), []);
  });
});

test("a range goes on through pages that are shorter than it asked for", () => {
  class Stingy extends Store {
    override scan(slot: number, start: Uint8Array, end: Uint8Array) {
      return super.scan(slot, start, end, 3);
    }
  }
  for (const store of [new Store(), new Stingy()]) {
    assert.deepEqual(
      call(
        [
          {
            steps: [
              ["fill", "m", 700],
              ["count", "m"],
            ],
          },
        ],
        store,
      ).values,
      [700],
    );
  }
});

test("a range sees the changes made along the way", () => {
  withMap((map) => {
    for (const key of [0, 2, 4, 6]) map.set(key, "old");
    const seen = [];
    for (const [key, value] of map) {
      seen.push([key, value]);
      map.delete(key);
      if (key !== 0) continue;
      map.set(1, "new");
      map.delete(2);
      map.set(6, "new");
    }
    assert.deepEqual(seen, [
      [0, "old"],
      [1, "new"],
      [4, "old"],
      [6, "new"],
    ]);
  });
});
