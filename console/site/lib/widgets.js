// The pieces that pages are made of.

import { h } from "./dom.js";
import { count } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */
/**
 * @template Row
 * @typedef {[title: string, cell: (row: Row) => Child, style?: "number" | "wide" | "actions"]} Column
 */

const ROWS_MAX = 200;

/** @param {(string | number)[]} parts */
export const href = (...parts) => "#/" + parts.map(encodeURIComponent).join("/");

/**
 * @param {Child} text
 * @param {(string | number)[]} parts
 */
export const link = (text, ...parts) => h("a", { href: href(...parts) }, text);

/** @param {string[]} names */
export const topicLinks = (names) =>
  names.length
    ? h(
        "span",
        { class: "list" },
        names.map((name) => link(name, "topics", name)),
      )
    : faint("none");

/** @param {Child} text */
export const faint = (text) => h("span", { class: "faint" }, text);

/** @param {Child} text */
export const code = (text) => h("code", {}, text);

/**
 * @param {string} text
 * @param {Tone} tone
 */
export const badge = (text, tone) => h("span", { class: `badge ${tone}` }, text);

/**
 * @param {string} text
 * @param {() => unknown} onclick
 */
export const button = (text, onclick, style = "") => h("button", { type: "button", class: style, onclick }, text);

/**
 * @param {string} text
 * @param {string[]} parts
 */
export const linkButton = (text, ...parts) => h("a", { class: "button primary", href: href(...parts) }, text);

/**
 * @param {string} title
 * @param {{ parent?: [string, string], about?: Child, actions?: Child }} options
 */
export function heading(title, { parent, about, actions } = {}) {
  const text = [
    parent && h("p", { class: "parent" }, link(...parent)),
    h("h1", { tabindex: -1 }, title),
    about && h("p", { class: "faint" }, about),
  ];
  return h("header", { class: "heading" }, h("div", {}, text), h("div", { class: "actions" }, actions));
}

/**
 * @param {string[]} base
 * @param {Record<string, string>} titles By the last part of each address. The first has none.
 * @param {string} current
 */
export function tabs(base, titles, current) {
  /** @param {[string, string]} tab */
  const tab = ([part, title]) =>
    h("a", { href: href(...base, ...(part ? [part] : [])), "aria-current": part === current && "page" }, title);
  return h("nav", { class: "tabs", "aria-label": "Sections" }, Object.entries(titles).map(tab));
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export const card = (title, ...children) => h("section", { class: "card" }, title && h("h2", {}, title), ...children);

/** @param {Child[]} children */
export const columns = (...children) => h("div", { class: "columns" }, ...children);

/** @param {[label: string, value: Child, tone?: Tone][]} items */
export function stats(items) {
  return h(
    "dl",
    { class: "stats" },
    items.map(([label, value, tone]) => h("div", { class: tone }, h("dt", {}, label), h("dd", {}, value))),
  );
}

/** @param {[string, Child][]} items */
export function facts(items) {
  return h(
    "dl",
    { class: "facts" },
    items.map(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]),
  );
}

/**
 * @param {string} title
 * @param {Child[]} advice
 */
export const empty = (title, ...advice) =>
  h("div", { class: "empty" }, h("strong", {}, title), advice.length > 0 && h("p", {}, ...advice));

/**
 * @param {Tone} tone
 * @param {string} title
 * @param {Child[]} detail
 */
export const notice = (tone, title, ...detail) =>
  h("div", { class: `notice ${tone}` }, h("strong", {}, title), h("span", {}, ...detail));

/**
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 * @param {{ none?: Child, key?: (row: Row) => string }} options
 */
export function table(rows, columns, { none = empty("Nothing here"), key } = {}) {
  if (rows.length === 0) return none;
  const titles = columns.map(([title, , style]) =>
    h("th", { scope: "col", class: style }, style === "actions" ? h("span", { class: "unseen" }, title) : title),
  );
  /** @param {Row} row */
  const line = (row) =>
    h(
      "tr",
      { "data-key": key?.(row) },
      columns.map(([, cell, style]) => h("td", { class: style }, cell(row))),
    );
  return [
    h(
      "div",
      { class: "scroll", tabindex: 0 },
      h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows.slice(0, ROWS_MAX).map(line))),
    ),
    rows.length > ROWS_MAX && h("p", { class: "faint" }, `These are the first ${ROWS_MAX} of ${count(rows.length)}.`),
  ];
}

/**
 * @param {number} share From 0 to 1.
 * @param {string} label
 * @param {Tone} tone
 */
export function bar(share, label, tone = "plain") {
  return h(
    "span",
    { class: "bar" },
    h("progress", { class: tone, value: share || 0, max: 1, "aria-label": label }),
    label,
  );
}
