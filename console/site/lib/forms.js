// Fields, forms, and dialogs that ask before a change.

import { h, update } from "./dom.js";
import { failure, refresh } from "./live.js";
import { button } from "./widgets.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {Record<string, string>} Values */

const TOAST_MS = 6000;

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [hint]
 */
export function field(label, control, hint) {
  const id = crypto.randomUUID();
  control.id = id;
  if (hint) control.setAttribute("aria-describedby", `${id}-hint`);
  return h(
    "div",
    { class: "field" },
    h("label", { for: id }, label),
    control,
    hint && h("small", { id: `${id}-hint` }, hint),
  );
}

/**
 * @param {string} name
 * @param {import("./dom.js").Attributes} attributes
 */
export const input = (name, attributes = {}) =>
  h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes });

/**
 * @param {string} name
 * @param {[value: string, title: string][]} options
 * @param {string} [chosen]
 */
export function select(name, options, chosen) {
  return h(
    "select",
    { name },
    options.map(([value, title]) => h("option", { value, selected: value === chosen }, title)),
  );
}

/**
 * @param {string} name
 * @param {string} label
 */
export const checkbox = (name, label) => h("label", { class: "check" }, input(name, { type: "checkbox" }), label);

export const reasonField = () =>
  field("Reason", input("reason", { maxlength: 500 }), "Optional. It goes into the audit trail.");

/** @param {HTMLFormElement} form */
export const valuesOf = (form) => /** @type {Values} */ (Object.fromEntries(new FormData(form)));

/** @param {string} text Of a field for a date and time, which is taken as UTC. */
export const utc = (text) => Date.parse(`${text}Z`);

/**
 * A field that is there only while a choice is made.
 * @param {HTMLSelectElement} choice
 * @param {string} value
 * @param {HTMLElement} part
 */
export function onlyWith(choice, value, part) {
  const follow = () => {
    part.hidden = choice.value !== value;
    part.querySelector("input")?.toggleAttribute("disabled", part.hidden);
  };
  choice.addEventListener("change", follow);
  follow();
  return part;
}

/**
 * It shows a failure in place, and cannot be sent twice at once.
 * @param {{ submit: string, style?: string, others?: Child, run: (values: Values) => Promise<unknown> }} options
 * @param {Child[]} fields
 */
export function form({ submit, style = "primary", others, run }, ...fields) {
  const [problem, send] = [h("div"), h("button", { class: style }, submit)];
  const made = h("form", { class: "stack" }, ...fields, problem, h("div", { class: "actions" }, others, send));
  made.onsubmit = async (event) => {
    event.preventDefault();
    if (send.ariaDisabled) return;
    send.ariaDisabled = "true";
    update(problem);
    await run(valuesOf(made)).catch((error) => update(problem, failure(error)));
    send.ariaDisabled = null;
  };
  return made;
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function dialog(title, ...children) {
  const made = h("dialog", { "aria-label": title }, h("h2", {}, title), ...children);
  made.onclose = () => made.remove();
  document.body.append(made);
  made.showModal();
  return made;
}

/**
 * @param {string} title
 * @param {{ submit: string, isDangerous?: boolean, run: (values: Values) => Promise<string> }} options `run` says what it has done.
 * @param {Child[]} children
 */
export function ask(title, { submit, isDangerous, run }, ...children) {
  /** @param {Values} values */
  const finish = async (values) => {
    toast(await run(values));
    opened.close();
    refresh();
  };
  const others = button("Cancel", () => opened.close());
  const opened = dialog(
    title,
    form({ submit, style: isDangerous ? "danger" : "primary", others, run: finish }, ...children),
  );
  return opened;
}

/**
 * @param {string} kind
 * @param {string} name
 * @param {string} consequence
 * @param {(reason: string) => Promise<unknown>} remove
 */
export function askToDelete(kind, name, consequence, remove) {
  /** @param {Values} values */
  const run = async ({ typed, reason }) => {
    if (typed !== name) throw new Error("that is not its name");
    await remove(reason);
    location.hash = `#/${kind}s`;
    return `Deleted ${kind} ${name}.`;
  };
  const fields = [h("p", {}, consequence), field("Type its name", input("typed", { required: true })), reasonField()];
  ask(`Delete ${kind} ${name}?`, { submit: "Delete", isDangerous: true, run }, fields);
}

/** @param {string} text */
export function toast(text) {
  const shown = h("p", {}, text);
  document.getElementById("toasts")?.append(shown);
  setTimeout(() => shown.remove(), TOAST_MS);
}

/** A search box for a list, which loads the list again as it changes. */
export function nameFilter() {
  const box = input("filter", { type: "search", placeholder: "Filter by name", "aria-label": "Filter by name" });
  let timer = 0;
  box.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(refresh, 150);
  };
  /** @param {string} name */
  const matches = (name) => name.toLowerCase().includes(box.value.trim().toLowerCase());
  return { box, matches };
}
