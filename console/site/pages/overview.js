import { call } from "../lib/api.js";
import { HISTORY_MS, timeChart } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { DAY_MS, count, counted, rate, sentence, size, sum, word } from "../lib/format.js";
import { live } from "../lib/live.js";
import { may } from "../lib/session.js";
import { badge, bar, card, code, columns, faint, heading, link, stats, table } from "../lib/widgets.js";
import { groupLink } from "./progress.js";

/** @typedef {[tone: "bad" | "warn", text: import("../lib/dom.js").Child]} Concern */

const CONCERNS_MAX = 12;
/** A group is behind when its lag would take it this long. */
const BEHIND_SECONDS = 30;

export function overview() {
  const seesCluster = may("any", "cluster");
  /** @type {Promise<Api.Certificate[]> | undefined} */
  let expiring;
  const load = async () => {
    // It needs a majority, which the rest must not wait for.
    expiring ??= seesCluster
      ? call("ListCertificates", { expiringMs: 30 * DAY_MS }).then(
          (it) => it.certificates,
          () => [],
        )
      : Promise.resolve([]);
    const [activity, status] = await Promise.all([
      call("GetActivity", { historyMs: HISTORY_MS }),
      seesCluster ? call("GetClusterStatus") : null,
    ]);
    return { activity, status, certificates: status?.unavailable ? [] : await expiring };
  };
  return [heading("Overview"), live(load, view)];
}

/** @param {{ activity: Api.Activity, status: Api.ClusterStatus | null, certificates: Api.Certificate[] }} data */
function view({ activity, status, certificates }) {
  const { topics, groups, history } = activity;
  const letters = sum(groups, (it) => it.deadLetters);
  const concerns = [...ofCluster(status, certificates), ...groups.flatMap(ofGroup), ...topics.flatMap(ofTopic)];
  concerns.sort(([a], [b]) => a.localeCompare(b));
  const shown = concerns.slice(0, CONCERNS_MAX).map(([tone, text]) => h("li", { class: tone }, h("span", {}, text)));
  const more =
    concerns.length > CONCERNS_MAX && h("li", {}, faint(`And ${count(concerns.length - CONCERNS_MAX)} more.`));
  return [
    stats([
      ["Records in", rate(sum(topics, (it) => it.recordRate))],
      ["Bytes in", `${size(sum(topics, (it) => it.byteRate))}/s`],
      ["Stored, one replica", size(sum(topics, (it) => it.bytes))],
      ["Lag", count(sum(groups, (it) => it.lag))],
      ["Dead letters", count(letters), letters > 0 ? "bad" : "plain"],
    ]),
    columns(
      card(
        "Needs attention",
        h(
          "ul",
          { class: "concerns" },
          shown.length ? [shown, more] : h("li", { class: "good" }, "Nothing. All is well."),
        ),
      ),
      card(
        "Records a second",
        timeChart("Records a second", history, (it) => it.recordRate, rate),
      ),
    ),
    status && card("Brokers", h("p", { class: "faint" }, outlook(status)), brokers(status)),
  ];
}

/**
 * @param {Api.ClusterStatus | null} status
 * @param {Api.Certificate[]} certificates
 * @returns {Concern[]}
 */
function ofCluster(status, certificates) {
  const problems = status?.problems ?? [];
  /** @type {Concern[]} */
  const concerns = problems.slice(0, 4).map((problem) => ["bad", sentence(problem)]);
  if (problems.length > 4)
    concerns.push([
      "bad",
      [
        `${status?.unavailable} Raft groups are unavailable and ${status?.degraded} degraded: `,
        code("cauce cluster status"),
        " lists them.",
      ],
    ]);
  if (certificates.length)
    concerns.push([
      "warn",
      [link(counted(certificates.length, "certificate"), "certificates"), " will expire within 30 days."],
    ]);
  return concerns;
}

/**
 * @param {Api.GroupActivity} activity
 * @returns {Concern[]}
 */
function ofGroup({ group, state, deadLetters, expiredUnread, lag, recordRate }) {
  /** @type {[boolean, ...Concern][]} */
  const cases = [
    [state === "GROUP_STATE_PAUSED", "bad", " is paused."],
    [state === "GROUP_STATE_UNSPECIFIED", "bad", " does not answer."],
    [deadLetters > 0, "bad", [" has ", link(counted(deadLetters, "dead letter"), "dead-letters", group.name), "."]],
    [expiredUnread > 0, "warn", ` has missed ${counted(expiredUnread, "record")} that expired unread.`],
    [
      state !== "GROUP_STATE_PAUSED" && lag > Math.max(1000, BEHIND_SECONDS * recordRate),
      "warn",
      ` is ${counted(lag, "record")} behind.`,
    ],
  ];
  return cases.filter(([holds]) => holds).map(([, tone, text]) => [tone, h("span", {}, groupLink(group), text)]);
}

/**
 * @param {Api.TopicActivity} activity
 * @returns {Concern[]}
 */
function ofTopic({ topic: { name }, misplaced }) {
  return misplaced > 0
    ? [
        [
          "warn",
          [
            link(name, "topics", name, "partitions"),
            ` has ${counted(misplaced, "record")} outside their key's partition.`,
          ],
        ],
      ]
    : [];
}

/** @param {Api.ClusterStatus} status */
function outlook({ unavailable, failuresTolerated, moving }) {
  const spare =
    ["One more failure can stop writes.", "Any one broker may fail."][failuresTolerated] ??
    `Any ${failuresTolerated} brokers may fail.`;
  return (
    (unavailable ? "Some partitions or tasks take no writes now." : spare) +
    (moving ? ` ${count(moving)} partitions and tasks are moving.` : "")
  );
}

/** @param {Api.ClusterStatus} status */
function brokers(status) {
  /** @param {Api.BrokerStatus} it */
  const disk = ({ disk, diskBytes, diskBytesFree }) => {
    const tone = disk === "DISK_STATE_OK" ? "plain" : disk === "DISK_STATE_LOW" ? "warn" : "bad";
    return (
      diskBytes > 0 && bar(1 - diskBytesFree / diskBytes, `${size(diskBytesFree)} free of ${size(diskBytes)}`, tone)
    );
  };
  return table(status.brokers, [
    ["Broker", ({ broker }) => h("strong", {}, broker.id)],
    [
      "State",
      ({ broker }) =>
        broker.reachable
          ? badge(word(broker.state), broker.state === "BROKER_STATE_ACTIVE" ? "good" : "warn")
          : badge("down", "bad"),
    ],
    ["Address", ({ broker }) => code(broker.address)],
    ["Version", (it) => it.version],
    ["Disk", disk],
    ["Replicas", (it) => count(it.replicas), "number"],
    ["Leads", (it) => count(it.leaders), "number"],
  ]);
}
