import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, counted, time, word } from "../lib/format.js";
import { ask, field, input, reasonField } from "../lib/forms.js";
import { live, refresh } from "../lib/live.js";
import { excerpt, inspect } from "../lib/record.js";
import { may } from "../lib/session.js";
import { badge, button, card, empty, heading, link, table } from "../lib/widgets.js";
import { letterCount, stateBadge } from "./progress.js";

/** @typedef {Api.Given<Api.DeadLetterFilter>} Filter */

const LETTERS_MAX = 50;
/** A summary reads every letter. */
const INTERVAL_MS = 5000;

export function deadLetters(group = "") {
  return group ? [heading(group, { parent: ["Dead letters", "dead-letters"] }), causes(group)] : list();
}

function list() {
  /** @param {Api.Activity} activity */
  const view = ({ groups }) =>
    card(
      "",
      table(
        groups.filter((it) => it.deadLetters > 0 || it.state === "GROUP_STATE_UNSPECIFIED"),
        [
          ["Group", ({ group }) => link(group.name, "dead-letters", group.name)],
          ["Kind", ({ group }) => word(group.kind)],
          ["State", (it) => stateBadge(it.state)],
          ["Unresolved", letterCount, "number"],
        ],
        {
          none: empty(
            "No dead letters",
            "A record that is rejected, or fails at every attempt, waits here to be replayed or discarded.",
          ),
          key: ({ group }) => group.name,
        },
      ),
    );
  return [heading("Dead letters"), live(() => call("GetActivity"), view)];
}

/**
 * A group's dead letters by error, and those of the error that is chosen.
 * @param {string} group
 */
export function causes(group) {
  /** @type {string | undefined} */
  let chosen;
  /** @param {string} [cause] */
  const choose = (cause) => {
    chosen = cause;
    refresh();
  };
  const load = () => Promise.all([call("SummarizeDeadLetters", { group }), firstLetters(group, { cause: chosen })]);
  /** @param {[Api.SummarizeDeadLettersResponse, Api.DeadLetter[]]} loaded */
  const view = ([{ count: total, causes, discards }, letters]) => {
    // What has failed since this was shown has not been looked at.
    const until = 1 + Math.max(...causes.map((it) => it.lastAt));
    const all = h(
      "div",
      { class: "actions spread" },
      h("h2", {}, `${counted(total, "dead letter")}, by error`),
      h("div", { class: "actions" }, remedies(group, { until }, total, " all")),
    );
    const byError = table(
      causes,
      [
        ["Letters", (it) => count(it.count), "number"],
        ["Error", ({ example }) => button(example.error, () => choose(example.error), "link wrapped"), "wide"],
        ["First, UTC", (it) => time(it.firstAt)],
        ["Last", (it) => time(it.lastAt)],
        ["Actions", (it) => remedies(group, { cause: it.example.error, until: it.lastAt + 1 }, it.count), "actions"],
      ],
      { key: (it) => it.example.error.replace(/\d/g, "") },
    );
    const title = h(
      "div",
      { class: "actions spread" },
      h("h2", {}, chosen ? "The first letters with that error" : "The first letters"),
      chosen && button("Show all", () => choose()),
    );
    return [
      total === 0
        ? card("", empty("No dead letters", "Every record has taken effect, or has been resolved."))
        : [card("", all, byError), card("", title, listLetters(group, letters))],
      discards.length > 0 &&
        card(
          "Discarded",
          table(discards, [
            ["Time, UTC", (it) => time(it.time)],
            ["Letters", (it) => count(it.count), "number"],
            ["Reason", (it) => h("span", { class: "wrapped" }, it.reason), "wide"],
          ]),
        ),
    ];
  };
  return live(load, view, INTERVAL_MS);
}

/**
 * @param {string} group
 * @param {Filter} filter
 */
async function firstLetters(group, filter) {
  /** @type {Api.DeadLetter[]} */
  const letters = [];
  let pageToken = "";
  do {
    const page = await call("ListDeadLetters", { group, filter, pageToken });
    letters.push(...page.deadLetters.slice(0, LETTERS_MAX - letters.length));
    pageToken = page.nextPageToken;
  } while (pageToken && letters.length < LETTERS_MAX);
  return letters;
}

/**
 * @param {string} group
 * @param {Api.DeadLetter[]} letters
 */
function listLetters(group, letters) {
  /** @param {Api.DeadLetter} it */
  const place = (it) => `${it.topic} ${it.partition}:${it.record.offset}`;
  /** @param {Api.DeadLetter} it */
  const open = (it) =>
    inspect(`Dead letter ${place(it)}`, it.record, [
      ["Error", h("pre", { tabindex: 0 }, it.error)],
      [
        "Failed",
        `${time(it.failedAt)} UTC, after ${counted(it.attempts, "attempt")}${it.version ? ` by version ${it.version}` : ""}`,
      ],
      ["Replays that failed", it.replaysFailed],
    ]);
  /** @param {Api.DeadLetter} it */
  const only = ({ topic, partition, record: { offset } }) => ({
    topic,
    partition,
    offsetMin: offset,
    offsetMax: offset,
  });
  return table(
    letters,
    [
      ["Record", (it) => button(place(it), () => open(it), "link")],
      ["Key", (it) => excerpt(it.record.key)],
      ["Value", (it) => excerpt(it.record.value), "wide"],
      ["Failed, UTC", (it) => (it.replaying ? badge("replaying", "warn") : time(it.failedAt))],
      ["Actions", (it) => remedies(group, only(it), 1), "actions"],
    ],
    { key: place, none: empty("None is left with that error") },
  );
}

/**
 * @param {string} group
 * @param {Filter} filter
 * @param {number} number How many it chooses.
 */
function remedies(group, filter, number, which = "") {
  if (!may("write", "function", group) && !may("write", "group", group)) return null;
  const letters = counted(number, "dead letter");
  const replay = () => {
    const run = ({ reason = "" }) =>
      call("ReplayDeadLetters", { group, filter }, reason).then(
        (it) => `Replaying ${counted(it.count, "dead letter")}.`,
      );
    ask(
      `Replay ${letters}?`,
      { submit: "Replay", run },
      h("p", {}, `Only ${group} gets them again. One that fails again stays a dead letter.`),
      reasonField(),
    );
  };
  const discard = () => {
    const run = ({ reason = "" }) =>
      call("DiscardDeadLetters", { group, filter, reason }).then(
        (it) => `Discarded ${counted(it.count, "dead letter")}.`,
      );
    const reason = field("Reason", input("reason", { required: true, maxlength: 500 }), "It is kept on record.");
    ask(
      `Discard ${letters}?`,
      { submit: "Discard", isDangerous: true, run },
      h("p", {}, "They will never take effect."),
      reason,
    );
  };
  return [button(`Discard${which}`, discard), button(`Replay${which}`, replay, which && "primary")];
}
