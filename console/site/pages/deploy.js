// Uploading a function, or a new version of one.

import { call, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { field, form, input, reasonField, select, toast } from "../lib/forms.js";
import { failure, loading } from "../lib/live.js";
import { session } from "../lib/session.js";
import { card, heading, href } from "../lib/widgets.js";

const MODULE_BYTES_MAX = 64 << 20;

export function deploy(name = "") {
  const content = h("div", { "aria-busy": "true" }, loading());
  Promise.all([call("ListTopics"), name ? call("DescribeFunction", { name }) : null])
    .then(([{ topics }, described]) => deployment(topics, described?.function), failure)
    .then((made) => content.replaceWith(made));
  return [
    heading(name ? `Upgrade ${name}` : "Deploy a function", { parent: ["Functions", "functions"] }),
    h("div", { class: "narrow" }, card("", content)),
  ];
}

/**
 * @param {Api.Topic[]} topics
 * @param {Api.Function} [present]
 */
function deployment(topics, present) {
  const module = input("module", { type: "file", accept: ".wasm", required: !present });
  const settings = Object.entries(present?.settings ?? {}).sort();
  // One with a line break cannot be edited here, and so is left as it is.
  const editable = settings.filter((pair) => !/[\r\n]/.test(pair.join()));
  /** @param {import("../lib/forms.js").Values} values */
  const run = async ({ name = present?.name ?? "", inputs, outputs, settings, from, attempts, reason }) => {
    if (!present && (await call("ListFunctions")).functions.some((it) => it.name === name)) {
      throw new Error(`there is a function ${name} already: choose another name, or upgrade that one from its page`);
    }
    const properties = {
      module: await inBase64(module.files?.[0]),
      inputs: list(inputs),
      outputs: list(outputs),
      from,
      settings: { ...Object.fromEntries(editable.map(([name]) => [name, null])), ...pairs(settings) },
      retries: attempts ? { attemptsMax: Number(attempts) } : undefined,
    };
    const path = ["", "clusters", session.cluster, "functions", name].map(encodeURIComponent).join("/");
    toast(`Deployed ${name}, version ${(await request("PUT", path, { properties }, reason)).metadata.version}.`);
    location.hash = href("functions", name);
  };
  const outputs = present?.outputs.map((topic, at) =>
    present.outputNames[at] === topic ? topic : `${present.outputNames[at]}=${topic}`,
  );
  return form(
    { submit: present ? "Upgrade" : "Deploy", run },
    !present && field("Name", input("name", { required: true, maxlength: 249 })),
    field(
      "Module",
      module,
      present ? "Leave it empty to keep the one that runs." : "The .wasm file that its build leaves.",
    ),
    h(
      "datalist",
      { id: "topics" },
      topics.map(({ name }) => h("option", { value: name })),
    ),
    !present &&
      field(
        "Input topics",
        input("inputs", { required: true, list: "topics" }),
        "Separated by commas. Write NAME=TOPIC if the code calls one something else.",
      ),
    field("Output topics", input("outputs", { list: "topics", value: outputs?.join(", ") })),
    field(
      "Settings",
      h(
        "textarea",
        { name: "settings", rows: 4, spellcheck: "false" },
        editable.map((pair) => pair.join("=")).join("\n"),
      ),
      "One KEY=VALUE on each line.",
    ),
    h(
      "div",
      { class: "row" },
      !present &&
        field(
          "Begin at",
          select("from", [
            ["earliest", "The oldest record"],
            ["latest", "The next record"],
          ]),
        ),
      field(
        "Attempts for each record",
        input("attempts", { type: "number", min: 1, placeholder: present?.retries.attemptsMax ?? 5 }),
      ),
    ),
    reasonField(),
  );
}

const list = (text = "") => text.split(/[\s,]+/).filter(Boolean);

/** @param {string} text */
function pairs(text) {
  const lines = text.split(/\r?\n/).filter((line) => line.trim());
  const bad = lines.find((line) => !/^\s*[^=\s][^=]*=/.test(line));
  if (bad) throw new Error(`the setting "${bad}" is not KEY=VALUE`);
  return Object.fromEntries(
    lines.map((line) => [line.slice(0, line.indexOf("=")).trim(), line.slice(line.indexOf("=") + 1)]),
  );
}

/**
 * @param {File} [file]
 * @returns {Promise<string>}
 */
async function inBase64(file) {
  if (!file) return "";
  if (file.size === 0 || file.size > MODULE_BYTES_MAX)
    throw new Error("a module is from 1 byte to 64 MiB: build it again, for release");
  const reader = new FileReader();
  await new Promise((done, failed) =>
    Object.assign(reader, { onload: done, onerror: () => failed(reader.error) }).readAsDataURL(file),
  );
  return String(reader.result).split(",")[1];
}
