import { call } from "../lib/api.js";
import { HISTORY_MS, timeChart } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { count, rate, size, span } from "../lib/format.js";
import { askToDelete, nameFilter } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { may } from "../lib/session.js";
import {
  badge,
  button,
  card,
  columns,
  empty,
  facts,
  heading,
  link,
  linkButton,
  stats,
  table,
  tabs,
} from "../lib/widgets.js";
import { partitions } from "./partitions.js";
import { records } from "./records.js";

export function topics(name = "", tab = "") {
  if (!name) return list();
  const consequence = "All its records go for good, and the functions that use it are paused.";
  const remove = () => askToDelete("topic", name, consequence, (reason) => call("DeleteTopic", { name }, reason));
  return [
    heading(name, { parent: ["Topics", "topics"], actions: may("manage", "topic", name) && button("Delete", remove) }),
    live(
      () => call("GetActivity", { topic: name }),
      ({ topics: [topic] }) => figures(topic),
    ),
    tabs(["topics", name], { "": "Records", partitions: "Partitions", details: "Traffic and settings" }, tab),
    tab === "partitions" ? partitions(name) : tab === "details" ? details(name) : records(name),
  ];
}

function list() {
  const filter = nameFilter();
  /** @param {Api.Activity} activity */
  const view = (activity) => {
    const shown = activity.topics.filter(
      ({ topic }) => filter.matches(topic.name) && (filter.box.value || !topic.name.startsWith("__")),
    );
    const none = filter.box.value
      ? empty("No topic has that in its name")
      : empty("No topics yet", "A topic is a named, partitioned log of records.");
    return card(
      "",
      table(
        shown,
        [
          ["Name", ({ topic }) => h("span", { class: "list" }, link(topic.name, "topics", topic.name), traits(topic))],
          ["Partitions", ({ topic }) => count(topic.partitions), "number"],
          ["Replicas", ({ topic }) => topic.replicas, "number"],
          ["Retention", ({ topic }) => span(topic.retentionMs), "number"],
          ["Records", (it) => (it.isComplete ? count(it.records) : badge("unavailable", "bad")), "number"],
          ["Size", (it) => size(it.bytes), "number"],
          ["Rate", (it) => rate(it.recordRate), "number"],
        ],
        { none, key: ({ topic }) => topic.name },
      ),
    );
  };
  return [
    heading("Topics", { actions: [filter.box, may("manage", "topic") && linkButton("Create topic", "new-topic")] }),
    live(() => call("GetActivity"), view),
  ];
}

/** @param {Api.Topic} topic */
function traits({ compact, archive, hasSchema }) {
  return [compact && "compacted", archive && "archived", hasSchema && "schema"].map(
    (trait) => trait && badge(trait, "plain"),
  );
}

/** @param {Api.TopicActivity} activity */
function figures({ topic, records, bytes, recordRate }) {
  return stats([
    ["Records", count(records)],
    ["Size, one replica", size(bytes)],
    ["Records in", rate(recordRate)],
    ["Partitions", count(topic.partitions)],
    ["Retention", span(topic.retentionMs)],
  ]);
}

/** @param {string} name */
function details(name) {
  return live(
    () => call("GetActivity", { topic: name, historyMs: HISTORY_MS }),
    ({ topics: [{ topic }], history }) => [
      columns(
        card(
          "Records a second",
          timeChart("Records a second", history, (it) => it.recordRate, rate),
        ),
        card(
          "Kilobytes a second",
          timeChart("Kilobytes a second", history, (it) => it.byteRate / 1000, rate),
        ),
      ),
      card(
        "Settings",
        facts([
          ["Replicas", topic.replicas],
          [
            "Retention",
            span(topic.retentionMs) + (topic.retentionBytes < 0 ? "" : `, up to ${size(topic.retentionBytes)}`),
          ],
          [
            "Compaction",
            topic.compact
              ? `after ${span(topic.compactionLagMs)}, keeping tombstones for ${span(topic.tombstoneRetentionMs)}`
              : "off",
          ],
          [
            "Archive",
            topic.archive ? `within ${span(topic.archiveIntervalMs)}, kept ${span(topic.archiveRetentionMs)}` : "off",
          ],
          ["Schema", topic.hasSchema ? link("registered", "schemas") : "none"],
          ["Segments", size(topic.segmentBytes)],
          ["Ids are remembered", span(topic.idWindowMs)],
          ["On a full disk", topic.dropWhenFull ? "drops its oldest records" : "refuses producers"],
          ["Misplaced keys", topic.refuseMisplaced ? "refused" : "counted"],
        ]),
      ),
    ],
  );
}
