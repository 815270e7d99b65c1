import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, sum } from "../lib/format.js";
import { ask, dialog, field, form, input, onlyWith, reasonField, select, utc } from "../lib/forms.js";
import { button } from "../lib/widgets.js";

/**
 * Asks where to, and then shows what that would do before it does it.
 * @param {string} name
 */
export function rewind(name) {
  const to = select("to", [
    ["earliest", "The oldest record"],
    ["time", "A time"],
    ["offset", "An offset"],
    ["latest", "The end, skipping what is unread"],
  ]);
  /** @param {import("../lib/forms.js").Values} values */
  const run = async ({ to, time, offset, topic, partition }) => {
    /** @type {Api.Given<Api.ResetGroupRequest>} */
    const place = { time: { timestamp: utc(time) }, offset: { offset: Number(offset) } }[to] ?? {
      edge: to === "latest" ? "EDGE_LATEST" : "EDGE_EARLIEST",
    };
    const request = { name, ...place, topic: topic || undefined, partition: partition ? Number(partition) : undefined };
    const preview = await call("ResetGroup", { ...request, dryRun: true });
    opened.close();
    confirm(request, preview);
  };
  const fields = [
    field("Go on from", to),
    onlyWith(to, "time", field("Time, UTC", input("time", { type: "datetime-local", step: 1, required: true }))),
    onlyWith(to, "offset", field("Offset", input("offset", { type: "number", min: 0, required: true }))),
    h(
      "div",
      { class: "row" },
      field("Topic", input("topic", { placeholder: "all" })),
      field("Partition", input("partition", { type: "number", min: 0, placeholder: "all" })),
    ),
  ];
  const opened = dialog(
    `Rewind ${name}`,
    form({ submit: "Preview", others: button("Cancel", () => opened.close()), run }, fields),
  );
}

/**
 * @param {Api.Given<Api.ResetGroupRequest>} request
 * @param {Api.ResetGroupResponse} preview
 */
function confirm(request, { partitions, stateful, deadLettersSuperseded }) {
  const [again, skipped] = [1, -1].map((sign) =>
    counted(
      sum(partitions, (it) => Math.max(0, sign * (it.before - it.after))),
      "record",
    ),
  );
  const choice = select("state", [
    ["", "Choose…"],
    ["STATE_CHOICE_CLEAR", "Clear it"],
    ["STATE_CHOICE_KEEP", "Keep it, and count those records twice"],
  ]);
  choice.required = true;
  /** @param {import("../lib/forms.js").Values} values */
  const run = async ({ state, reason }) => {
    await call("ResetGroup", { ...request, state: /** @type {Api.StateChoice | undefined} */ (state) }, reason);
    return `Moved ${request.name}.`;
  };
  ask(
    `Rewind ${request.name}?`,
    { submit: "Rewind", isDangerous: true, run },
    h(
      "p",
      {},
      `In ${counted(partitions.length, "partition")}, it will read ${again} again and skip ${skipped}. What it has already done with them stays done.`,
    ),
    deadLettersSuperseded > 0 &&
      h("p", {}, `${counted(deadLettersSuperseded, "dead letter")} will be dropped, to be read again.`),
    stateful && field("Its state", choice),
    reasonField(),
  );
}
