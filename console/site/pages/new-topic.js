import { call } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { DAY_MS, count, sentence, size } from "../lib/format.js";
import { checkbox, field, form, input, reasonField, select, toast, valuesOf } from "../lib/forms.js";
import { failure, loading } from "../lib/live.js";
import { button, card, columns, facts, heading, href, notice } from "../lib/widgets.js";

/** @typedef {import("../lib/forms.js").Values} Values */

const TYPING_MS = 200;

export function newTopic() {
  const number = (name = "", attributes = {}) => input(name, { type: "number", min: 1, ...attributes });
  const partitions = number("partitions", { value: 3, max: 4096, required: true });
  const days = [1, 3, 7, 30, 90, 365].map(
    (days) => /** @type {[string, string]} */ ([String(days * DAY_MS), days === 1 ? "1 day" : `${days} days`]),
  );
  const shape = form(
    { submit: "Create topic", run: create },
    field("Name", input("name", { required: true, maxlength: 249 }), "Letters, digits, dots, hyphens and underscores."),
    h(
      "div",
      { class: "row" },
      field("Partitions", partitions, "Adding more later moves keys."),
      field("Replicas", number("replicas", { placeholder: "default" }), "3, or all of a smaller cluster."),
      field("Retention", select("retention", [...days, ["-1", "For ever"]], String(7 * DAY_MS))),
    ),
    checkbox("compact", "Keep only the latest record of each key"),
    checkbox("archive", "Copy records to the archive"),
    reasonField(),
  );
  const load = h(
    "form",
    { class: "row" },
    field("Records a second", number("rate", { value: 10 })),
    field("Bytes in a record", number("bytes", { value: 500, max: 1 << 20 })),
  );
  const advice = h("div", { class: "stack", "aria-live": "polite" }, loading());

  let [timer, turn] = [0, 0];
  const advise = async () => {
    const own = ++turn;
    /** @param {number} wanted */
    const adopt = (wanted) => {
      partitions.value = String(wanted);
      advise();
    };
    const shown = await sizing({ ...valuesOf(shape), ...valuesOf(load) }, adopt).catch(failure);
    if (own === turn) update(advice, shown);
  };
  // A compacted topic that expires loses each key that is not written again in time.
  shape.compact.addEventListener("change", () => (shape.retention.value = shape.compact.checked ? -1 : 7 * DAY_MS));
  shape.oninput = load.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(advise, TYPING_MS);
  };
  advise();
  return [
    heading("Create a topic", { parent: ["Topics", "topics"] }),
    columns(card("Shape", shape), card("Sizing", load, advice)),
  ];
}

/** @param {Values} values */
async function create({ name, partitions, replicas, retention, compact, archive, reason }) {
  const settings = {
    partitions: Number(partitions),
    replicas: Number(replicas) || undefined,
    retentionMs: Number(retention),
    compact: !!compact,
    archive: !!archive,
  };
  const { warnings } = await call("CreateTopic", { name, settings }, reason);
  [`Created topic ${name}.`, ...warnings.map(sentence)].forEach(toast);
  location.hash = href("topics", name);
}

/**
 * @param {Values} values
 * @param {(partitions: number) => void} adopt
 */
async function sizing(values, adopt) {
  const [isEndless, brokers] = [values.retention === "-1", (await call("DescribeCluster")).brokers.length];
  const replicas = Number(values.replicas) || Math.min(3, brokers);
  const [recordBytes, retentionMs] = [
    Math.round(Number(values.bytes)) || 1,
    isEndless ? 365 * DAY_MS : Number(values.retention),
  ];
  const plan = await call("PlanCapacity", {
    byteRate: Math.round(Number(values.rate) * recordBytes),
    recordBytes,
    retentionMs,
    replicas,
  });
  const [chosen, obstacles] = [Number(values.partitions), plan.outlook?.obstacles];
  const advised = Math.max(plan.partitions, Math.ceil(chosen / brokers) * brokers);
  const why =
    chosen < plan.partitions
      ? "A function gets one task for each, and might not keep up with this rate."
      : `They would not spread evenly over ${brokers} brokers.`;
  return [
    facts([
      [isEndless ? "Each year" : "Once retention is full", size(plan.rawBytes)],
      ["On the disks", `${size(plan.diskBytes)}, with replicas and up to ${Math.round(100 * plan.overhead)}% overhead`],
      ["Partitions", `at least ${count(plan.partitions)}`],
    ]),
    chosen < advised &&
      notice(
        "warn",
        "Choose more partitions",
        `${why} `,
        button(`Use ${advised}`, () => adopt(advised)),
      ),
    replicas < 3 &&
      notice("warn", "Few replicas", "With fewer than 3, losing one broker stops a partition or loses its records."),
    obstacles &&
      (obstacles.length
        ? notice("bad", "It does not fit", sentence(obstacles.join("; ")))
        : notice("good", "It fits", `The disks can take ${size(plan.outlook.spareBytes)} more.`)),
  ];
}
