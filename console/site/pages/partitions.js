// How evenly a topic's records are spread, and which keys dominate.

import { call } from "../lib/api.js";
import { partitionChart } from "../lib/chart.js";
import { count, counted, short, size, sum } from "../lib/format.js";
import { SELDOM_MS, live } from "../lib/live.js";
import { excerpt } from "../lib/record.js";
import { may } from "../lib/session.js";
import { bar, card, columns, empty, notice, table } from "../lib/widgets.js";

const SAMPLED_PARTITIONS = 3;
const SKEW_TOLERATED = 2;

/** @param {Api.Partition} partition */
const held = ({ start, end }) => end - start;

/** @param {string} name */
export function partitions(name) {
  const describe = async () => (await call("DescribeTopic", { name })).partitions;
  const keys = may("read", "topic", name)
    ? live(() => describe().then((all) => hotKeys(name, all)), showKeys, SELDOM_MS)
    : empty("You may not read this topic's keys");
  return [
    columns(card("Records in each partition", live(describe, balance)), card("Hot keys", keys)),
    card("Partitions", live(describe, list)),
  ];
}

/** @param {Api.Partition[]} all */
function balance(all) {
  const [most, mean, misplaced] = [
    Math.max(...all.map(held)),
    sum(all, held) / all.length,
    sum(all, (it) => it.misplaced),
  ];
  return [
    partitionChart("Records in each partition", all.map(held), short),
    most > 1000 &&
      most > SKEW_TOLERATED * mean &&
      notice("warn", "Uneven", `The fullest has ${(most / mean).toFixed(1)} times the average.`),
    misplaced > 0 &&
      notice(
        "warn",
        "Misplaced keys",
        `${counted(misplaced, "record")} went to another partition than their key's. With librdkafka, set partitioner=murmur2_random.`,
      ),
  ];
}

/** @param {Api.Partition[]} all */
function list(all) {
  return table(all.length > 200 ? all.toSorted((a, b) => held(b) - held(a)) : all, [
    ["Partition", (it) => it.id],
    ["Leader", (it) => it.leader],
    ["Replicas", (it) => it.replicas.join(", ")],
    ["Start", (it) => count(it.start), "number"],
    ["End", (it) => count(it.end), "number"],
    ["Records", (it) => count(held(it)), "number"],
  ]);
}

/**
 * Among the latest records of the fullest partitions.
 * @param {string} topic
 * @param {Api.Partition[]} all
 */
async function hotKeys(topic, all) {
  const fullest = all.toSorted((a, b) => held(b) - held(a)).slice(0, SAMPLED_PARTITIONS);
  const samples = fullest.map(async ({ id }) => {
    const { keys, records } = await call("FindHotKeys", { topic, partition: id });
    return keys.map((key) => ({ ...key, partition: id, share: key.records / records }));
  });
  return (await Promise.all(samples))
    .flat()
    .sort((a, b) => b.share - a.share)
    .slice(0, 5);
}

/** @param {Awaited<ReturnType<typeof hotKeys>>} keys */
function showKeys(keys) {
  return table(
    keys,
    [
      ["Key", (it) => excerpt(it.key), "wide"],
      ["Partition", (it) => it.partition, "number"],
      ["Share of its latest", (it) => bar(it.share, `${(100 * it.share).toFixed(1)}%`)],
      ["Size", (it) => size(it.bytes), "number"],
    ],
    { none: empty("No records yet") },
  );
}
