// What functions and other groups have in common: their state, lag and partitions.

import { call } from "../lib/api.js";
import { HISTORY_MS, timeChart } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { count, rate, sentence, short, span, word } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, card, columns, empty, faint, href, link, notice, stats, table } from "../lib/widgets.js";

const OBSTACLES_MAX = 3;

/** @param {Api.Group} group */
export const groupHref = ({ kind, name }) => href(kind === "GROUP_KIND_FUNCTION" ? "functions" : "groups", name);

/** @param {Api.Group} group */
export const groupLink = (group) => h("a", { href: groupHref(group) }, group.name);

/** @param {Api.GroupState} state */
export function stateBadge(state) {
  if (state === "GROUP_STATE_UNSPECIFIED") return badge("no answer", "bad");
  return badge(
    word(state),
    state === "GROUP_STATE_RUNNING" ? "good" : state === "GROUP_STATE_PAUSED" ? "bad" : "plain",
  );
}

/** @param {Api.GroupActivity} activity */
export const letterCount = ({ group, deadLetters, state }) =>
  deadLetters
    ? h("a", { class: "alarm", href: href("dead-letters", group.name) }, count(deadLetters))
    : faint(state === "GROUP_STATE_UNSPECIFIED" ? "unknown" : 0);

/** @type {import("../lib/widgets.js").Column<Api.GroupActivity>[]} */
export const PROGRESS_COLUMNS = [
  ["Rate", (it) => rate(it.recordRate), "number"],
  ["Lag", (it) => count(it.lag), "number"],
  ["Dead letters", letterCount, "number"],
];

/** @param {Api.GroupActivity} activity */
export function progressFigures(activity) {
  const { state, lag, recordRate, expiredUnread } = activity;
  return stats([
    ["State", stateBadge(state)],
    ["Processed", rate(recordRate)],
    ["Lag", count(lag)],
    ["Dead letters", letterCount(activity)],
    ["Expired unread", count(expiredUnread), expiredUnread ? "bad" : "plain"],
  ]);
}

/** @param {string} name */
export function progress(name) {
  return [
    live(
      () => call("GetActivity", { group: name, historyMs: HISTORY_MS }),
      ({ history }) =>
        columns(
          card(
            "Lag over time",
            timeChart("Lag", history, (it) => it.lag, short),
          ),
          card(
            "Records a second",
            timeChart("Records a second", history, (it) => it.recordRate, rate),
          ),
        ),
    ),
    live(
      () => call("DescribeGroup", { name }),
      (described) => [obstacles(described), members(described), partitions(described)],
    ),
  ];
}

/** @param {Api.DescribeGroupResponse} described */
function obstacles({ partitions }) {
  const causes = [
    ...Map.groupBy(
      partitions.filter((it) => it.stuck),
      (it) => it.stuck ?? "",
    ),
  ].slice(0, OBSTACLES_MAX);
  return causes.map(([why, stuck]) =>
    notice(
      "warn",
      stuck.length > 1 ? `${stuck.length} partitions are waiting` : `Partition ${stuck[0].partition} is waiting`,
      sentence(why),
    ),
  );
}

/** @param {Api.DescribeGroupResponse} described */
function members({ group, members }) {
  if (group.kind !== "GROUP_KIND_CONSUMERS") return null;
  const none = empty("No members", "Its offsets are kept until one joins.");
  return card(
    "Members",
    table(
      members,
      [
        ["Member", (it) => it.name],
        ["Topic", (it) => it.topic],
        ["Partitions", (it) => it.partitions, "number"],
      ],
      { none },
    ),
  );
}

/** @param {Api.DescribeGroupResponse} described */
function partitions({ group, partitions }) {
  const isOfMembers = group.kind === "GROUP_KIND_CONSUMERS";
  return card(
    "Partitions",
    table(partitions.length > 24 ? partitions.toSorted((a, b) => b.lag - a.lag) : partitions, [
      ["Topic", (it) => link(it.topic, "topics", it.topic)],
      ["Partition", (it) => [it.partition, " ", it.stuck && badge(it.paused ? "paused" : "waiting", "warn")]],
      [isOfMembers ? "Member" : "Broker", (it) => (isOfMembers ? (it.member ?? faint("none")) : it.broker)],
      ["Offset", (it) => count(it.offset), "number"],
      ["End", (it) => count(it.end), "number"],
      ["Lag", (it) => count(it.lag), "number"],
      ["Oldest waiting", (it) => (it.lag ? span(it.lagMs) : faint("none")), "number"],
    ]),
  );
}
