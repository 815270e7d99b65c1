// The record browser: seek, filter, and follow.

import { Problem, call } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { count, counted, size, time } from "../lib/format.js";
import { checkbox, field, input, onlyWith, select, utc, valuesOf } from "../lib/forms.js";
import { failure, loading } from "../lib/live.js";
import { excerpt, inspect } from "../lib/record.js";
import { may } from "../lib/session.js";
import { button, card, code, empty, table } from "../lib/widgets.js";

const PAGE = 50;
/** Older ones leave the page. */
const SHOWN_MAX = 200;
/** A filter looks this far back from the newest record, in turn, until it has found a page. */
const REACHES = [200, 2000, 20_000, 200_000];
const FILTERED_PAGE = 500;
const TAIL_MS = 1000;
/** Then it waits to be asked for more. */
const PAGES_MAX = 30;

/** @param {string} topic */
export function records(topic) {
  if (!may("read", "topic", topic))
    return card("", empty("You may not read this topic's records", "That takes ", code(`read:topic:${topic}`), "."));
  const from = select("from", [
    ["latest", "Newest"],
    ["earliest", "Oldest"],
    ["time", "A time"],
    ["offset", "An offset"],
  ]);
  const results = h("div", { class: "stack" });
  const controls = h(
    "form",
    { class: "row toolbar" },
    field("From", from),
    onlyWith(from, "time", field("Time, UTC", input("time", { type: "datetime-local", step: 1, required: true }))),
    onlyWith(from, "offset", field("Offset", input("offset", { type: "number", min: 0, required: true }))),
    field("Partition", input("partition", { type: "number", min: 0, placeholder: "all" })),
    field(
      "Contains",
      input("text", { type: "search", placeholder: "text in a key, value or header", maxlength: 250, class: "long" }),
    ),
    h("button", { class: "primary" }, "Search"),
    checkbox("tail", "Live tail"),
  );
  const search = () => {
    const shown = h("div", { class: "stack", "aria-busy": "true" }, loading());
    results.replaceChildren(shown);
    new Search(topic, valuesOf(controls), shown).more();
  };
  controls.onsubmit = (event) => {
    event.preventDefault();
    search();
  };
  controls.querySelector("[name=tail]")?.addEventListener("change", () => controls.requestSubmit());
  search();
  return card("", controls, results);
}

/** It ends when its element leaves the page. */
class Search {
  /** @type {Api.FoundRecord[]} */
  found = [];
  searched = 0;
  /** Passed over before the first record, and since. */
  older = 0;
  skipped = 0;
  isBusy = false;

  /**
   * @param {string} topic
   * @param {import("../lib/forms.js").Values} values
   * @param {HTMLElement} shown
   */
  constructor(topic, { from, time, offset, partition, text, tail }, shown) {
    this.shown = shown;
    this.follows = !!tail;
    this.isLatest = from === "latest";
    this.reaches = this.isLatest && text ? [...REACHES] : [];
    const recordsMax = this.reaches.length ? FILTERED_PAGE : PAGE;
    /** @type {Api.Given<Api.SearchRecordsRequest>} */
    this.query = { topic, text, partition: partition ? Number(partition) : undefined, recordsMax };
    const places = {
      latest: { latest: this.reaches.shift() ?? PAGE },
      time: { timestamp: utc(time) },
      offset: { offset: Number(offset) },
    };
    /** @type {Api.Given<Api.SearchRecordsRequest>} */
    this.place = places[/** @type {"time"} */ (from)] ?? {};
  }

  async more() {
    if (this.isBusy) return;
    this.isBusy = true;
    try {
      let [hasMore, found, pages] = [true, 0, 0];
      // The brokers read forwards, so the newest are known only at the end.
      while (
        hasMore &&
        (this.isLatest || found < PAGE) &&
        pages++ < PAGES_MAX &&
        (pages === 1 || this.shown.isConnected)
      ) {
        const page = await call("SearchRecords", { ...this.query, ...this.place });
        this.take(page);
        [hasMore, found] = [page.hasMore || this.reachFurther(), found + page.records.length];
      }
      this.show(hasMore);
    } catch (error) {
      this.follows &&= !(error instanceof Problem && [403, 404].includes(error.status));
      this.show(true, failure(error));
    }
    this.isBusy = false;
    if (this.follows) setTimeout(() => this.shown.isConnected && this.more(), TAIL_MS);
  }

  /** @param {Api.SearchRecordsResponse} page */
  take({ records, cursor, searched, skipped, hasMore }) {
    this.searched += searched;
    this[this.place.cursor ? "skipped" : "older"] += skipped;
    // A tail that has caught up stays so, even if the topic is too fast to show whole.
    this.place = { cursor, latest: this.follows && !hasMore ? (this.query.text ? REACHES[2] : PAGE) : undefined };
    this.found.push(...records);
    if (this.isLatest) this.found.sort((a, b) => (a.record.timestamp ?? 0) - (b.record.timestamp ?? 0));
    this.found = this.found.slice(-SHOWN_MAX);
  }

  /** Begins again further back, if that may find more. */
  reachFurther() {
    const latest = this.found.length < PAGE && this.older > 0 && this.reaches.shift();
    Object.assign(this, latest ? { place: { latest }, found: [], searched: 0, older: 0 } : { reaches: [] });
    return !!latest;
  }

  /**
   * @param {boolean} hasMore
   * @param {Node} [problem]
   */
  show(hasMore, problem) {
    const none =
      !problem &&
      empty(this.query.text ? "No record matches" : "No records here", this.follows && "Waiting for new ones.");
    const skipped = this.skipped > 0 ? ` Passed over ${count(this.skipped)}, which came too fast or expired.` : "";
    const older = this.older > 0 ? ` ${count(this.older)} older ones were not looked at.` : "";
    const summary = `Looked at ${counted(this.searched, "record")}${hasMore ? "." : ", up to the end."}${older}${skipped}`;
    this.shown.removeAttribute("aria-busy");
    update(
      this.shown,
      h("div", {}, problem),
      h("div", {}, list(this.isLatest || this.follows ? this.found.toReversed() : this.found, none)),
      h(
        "div",
        { class: "actions spread" },
        h("span", { class: "faint" }, summary),
        hasMore && !this.follows && button("Load more", () => this.more()),
      ),
    );
  }
}

/**
 * @param {Api.FoundRecord[]} found
 * @param {import("../lib/dom.js").Child} none
 */
function list(found, none) {
  /** @param {Api.FoundRecord} it */
  const place = ({ partition, record }) => `${partition}:${record.offset}`;
  /** @param {Api.FoundRecord} it */
  const open = (it) =>
    inspect(
      `Record ${place(it)}`,
      it.record,
      [["Size", size(it.bytes) + (it.isCut ? ", of which only the beginning is shown" : "")]],
      it.isCut,
    );
  return table(
    found,
    [
      ["Partition:offset", (it) => button(place(it), () => open(it), "link")],
      ["Time, UTC", (it) => time(it.record.timestamp, true)],
      ["Key", (it) => excerpt(it.record.key)],
      ["Value", (it) => excerpt(it.record.value), "wide"],
    ],
    { none, key: place },
  );
}
