// How a candidate's outputs differ from those of the function that it follows.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, counted, sentence, sum, word } from "../lib/format.js";
import { ask, checkbox, reasonField } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { excerpt, whole } from "../lib/record.js";
import { may } from "../lib/session.js";
import { badge, button, card, code, empty, faint, notice, stats, table } from "../lib/widgets.js";

/** @param {string} name */
export function shadow(name) {
  const load = async () =>
    (await call("DescribeFunction", { name })).function.hasShadow ? call("DiffShadow", { name }) : null;
  const none = () =>
    card(
      "",
      empty(
        "It has no shadow",
        "Try a change on live traffic with ",
        code(`cauce function shadow ${name} NEW.wasm`),
        ".",
      ),
    );
  return live(load, (found) => (found ? view(name, found) : none()));
}

/**
 * @param {string} name
 * @param {Api.Shadow} shadow
 */
function view(
  name,
  { comparison: { inputs, same, added, dropped, changed, failed, examples }, tasks, function: candidate },
) {
  const stopped = tasks.find((task) => task.stopped)?.stopped;
  const settings = Object.entries(candidate.settings)
    .sort()
    .map((pair) => ` ${pair.join("=")}`);
  const about = h(
    "span",
    {},
    "Module ",
    code([candidate.moduleSha256.slice(0, 12), settings]),
    ` has followed ${counted(inputs, "record")}, and is ${count(sum(tasks, (it) => it.behind))} behind.`,
  );
  const actions = may("manage", "function", name) && [
    button("Drop", () => drop(name)),
    button("Promote", () => promote(name, failed), "primary"),
  ];
  /** @param {Api.Output | undefined} output */
  const value = (output) => (output ? whole(output.record.value) : faint("nothing"));
  return [
    stopped && notice("bad", "It has stopped", sentence(stopped)),
    card("", h("div", { class: "actions spread" }, about, h("div", { class: "actions" }, actions))),
    stats([
      ["Outputs alike", count(same)],
      ["Added", count(added)],
      ["Dropped", count(dropped)],
      ["Changed", count(changed)],
      ["Failed", count(failed), failed ? "bad" : "plain"],
    ]),
    card(
      "Examples",
      table(
        examples,
        [
          ["Difference", (it) => badge(word(it.kind), it.error ? "bad" : "warn")],
          ["Input", (it) => (it.offset === undefined ? "a timer" : `${it.topic} ${it.partition}:${it.offset}`)],
          ["Key", (it) => excerpt((it.before ?? it.after)?.record.key)],
          ["The function", (it) => value(it.before)],
          ["The shadow", (it) => (it.error ? h("code", { class: "wrapped" }, it.error) : value(it.after))],
        ],
        { none: empty("No differences so far") },
      ),
    ),
  ];
}

/**
 * @param {string} name
 * @param {number} failed
 */
function promote(name, failed) {
  const run = ({ force = "", reason = "" }) =>
    call("PromoteShadow", { name, force: !!force }, reason).then((it) => `Deployed version ${it.function.version}.`);
  const effect = h("p", {}, "The shadow, with its state, becomes the next version. No output is missed or repeated.");
  ask(
    "Promote the shadow?",
    { submit: "Promote", run },
    effect,
    failed > 0 && checkbox("force", `Although its state lacks ${counted(failed, "event")}`),
    reasonField(),
  );
}

/** @param {string} name */
function drop(name) {
  const run = ({ reason = "" }) => call("DropShadow", { name }, reason).then(() => "Dropped the shadow.");
  ask(
    "Drop the shadow?",
    { submit: "Drop", isDangerous: true, run },
    h("p", {}, "Its state and this comparison are deleted."),
    reasonField(),
  );
}
