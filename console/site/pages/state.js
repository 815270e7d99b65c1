import { call, toBase64 } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { checkbox, field, input, valuesOf } from "../lib/forms.js";
import { SELDOM_MS, live } from "../lib/live.js";
import { excerpt } from "../lib/record.js";
import { card, empty, table } from "../lib/widgets.js";

/** @param {string} name */
export function state(name) {
  const results = h("div");
  const controls = h(
    "form",
    { class: "row toolbar" },
    field("Key", input("key", { type: "search", placeholder: "all keys", class: "long" })),
    h("button", { class: "primary" }, "Look up"),
    checkbox("prefix", "Keys that begin with it"),
  );
  const lookUp = () => {
    const { key, prefix } = valuesOf(controls);
    const load = () =>
      key && !prefix
        ? call("GetState", { function: name, key: toBase64(key) })
        : call("ScanState", { function: name, prefix: toBase64(key) });
    results.replaceChildren(live(load, (page) => view(page, key), SELDOM_MS));
  };
  controls.onsubmit = (event) => {
    event.preventDefault();
    lookUp();
  };
  lookUp();
  return card("", controls, results);
}

/**
 * @param {Api.StatePage} page
 * @param {string} key
 */
function view({ items, nextPageToken }, key) {
  return [
    table(
      items,
      [
        ["Key", (it) => excerpt(it.key)],
        ["Partition", (it) => it.partition],
        ["Kind", ({ timer, entry }) => (timer ? `timer ${timer.name}` : entry ? `entry ${entry.nameJson}` : "value")],
        [
          "State",
          ({ value, timer, entry }) =>
            timer
              ? `due ${time(timer.due, true)} UTC, ${timer.isWall ? "by the wall clock" : "in event time"}`
              : h("code", { class: "wrapped" }, (value ?? entry)?.json),
          "wide",
        ],
      ],
      { none: empty(key ? "It has no state for that" : "It has no state") },
    ),
    nextPageToken && h("p", { class: "faint" }, "There is more: give a key, or its beginning."),
  ];
}
