import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { indented, time } from "../lib/format.js";
import { nameFilter } from "../lib/forms.js";
import { SELDOM_MS, live } from "../lib/live.js";
import { card, code, empty, facts, heading, link, table, tabs } from "../lib/widgets.js";

/** @type {Record<string, string>} */
const FORMATS = { SCHEMA_FORMAT_JSON: "JSON Schema", SCHEMA_FORMAT_AVRO: "Avro", SCHEMA_FORMAT_PROTOBUF: "Protobuf" };

export function schemas(subject = "", version = "") {
  return subject
    ? [
        heading(subject, { parent: ["Schemas", "schemas"] }),
        live(() => load(subject, Number(version)), view, SELDOM_MS),
      ]
    : list();
}

/** @param {string} [subject] */
async function subjects(subject) {
  const { subjects, compatibility } = await call("ListSubjects", { subject });
  return subjects
    .map((it) => ({
      name: it.name,
      versions: it.versions.filter((version) => !version.deleted).reverse(),
      rule: (it.compatibility === "COMPATIBILITY_UNSPECIFIED" ? compatibility : it.compatibility)
        .toLowerCase()
        .split("_")
        .slice(1)
        .join(" "),
    }))
    .filter((it) => it.versions.length > 0);
}

function list() {
  const filter = nameFilter();
  const none = () =>
    filter.box.value
      ? empty("No subject has that in its name")
      : empty("No schemas yet", "Hold a topic to one with ", code("cauce schema register TOPIC FILE"), ".");
  return [
    heading("Schemas", { actions: filter.box }),
    live(
      subjects,
      (all) =>
        card(
          "",
          table(
            all.filter((it) => filter.matches(it.name)),
            [
              ["Subject", (it) => link(it.name, "schemas", it.name)],
              ["Compatibility", (it) => it.rule],
              ["Last changed, UTC", (it) => time(it.versions[0].registeredAt)],
              ["Version", (it) => it.versions[0].version, "number"],
            ],
            { none: none(), key: (it) => it.name },
          ),
        ),
      SELDOM_MS,
    ),
  ];
}

/**
 * @param {string} name
 * @param {number} wanted 0 for the latest.
 */
async function load(name, wanted) {
  const [subject] = await subjects(name);
  const version = subject?.versions.find((it) => !wanted || it.version === wanted);
  if (!version) throw new Error("there is no such schema that you may see");
  return { subject, version, schema: (await call("GetSchema", { id: version.id })).schema };
}

/** @param {Awaited<ReturnType<typeof load>>} loaded */
function view({ subject, version, schema }) {
  const references = schema.references.map((it) => link(it.name, "schemas", it.subject, it.version));
  return [
    tabs(
      ["schemas", subject.name],
      Object.fromEntries(subject.versions.slice(0, 12).map((it) => [it.version, `Version ${it.version}`])),
      String(version.version),
    ),
    card(
      "",
      facts([
        ["Format", FORMATS[schema.format]],
        ["Id", version.id],
        ["Registered", `${time(version.registeredAt)} UTC`],
        ["Compatibility", subject.rule],
        ["Refers to", references.length ? h("span", { class: "list" }, references) : "nothing"],
      ]),
      h("pre", { tabindex: 0 }, indented(schema.text)),
    ),
  ];
}
