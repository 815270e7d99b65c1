// A record's bytes, for people to read.

import { fromBase64 } from "./api.js";
import { h } from "./dom.js";
import { indented, time } from "./format.js";
import { button, code, facts, faint } from "./widgets.js";
import { dialog } from "./forms.js";

const EXCERPT_LENGTH = 300;

/**
 * On one line.
 * @param {string | undefined} base64
 */
export function excerpt(base64) {
  if (!base64) return faint(base64 === undefined ? "none" : "empty");
  const text = fromBase64(base64.slice(0, 4 * EXCERPT_LENGTH), true);
  return h(
    "code",
    { class: "excerpt" },
    text === null ? [faint("base64 "), base64.slice(0, EXCERPT_LENGTH)] : text.slice(0, EXCERPT_LENGTH),
  );
}

/**
 * @param {string | undefined} base64
 * @param {boolean} isCut
 */
export function whole(base64, isCut = false) {
  if (!base64) return excerpt(base64);
  const text = fromBase64(base64, isCut);
  return h("pre", { tabindex: 0 }, text === null ? [faint("base64 "), base64] : indented(text));
}

/**
 * @param {string} title
 * @param {Api.Record} record
 * @param {[string, import("./dom.js").Child][]} more
 */
export function inspect(title, { key, value, headers, timestamp }, more, isCut = false) {
  const listed = headers.map((header) => h("div", {}, code(header.name), ": ", whole(header.value)));
  const shown = facts([
    ...more,
    ["Time", `${time(timestamp, true)} UTC`],
    ["Key", whole(key, isCut)],
    ["Value", whole(value, isCut)],
    ["Headers", listed.length ? listed : faint("none")],
  ]);
  const opened = dialog(
    title,
    shown,
    h(
      "div",
      { class: "actions" },
      button("Close", () => opened.close()),
    ),
  );
  opened.classList.add("wide");
}
