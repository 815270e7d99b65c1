import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, time } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, card, code, faint, heading, href, table } from "../lib/widgets.js";

const PAGE = 100;
const INTERVAL_MS = 5000;

/** @param {string} upTo The last sequence to show. Without one, the newest. */
export function audit(upTo = "") {
  const load = async () => {
    const { last } = await call("ListAuditEntries", { from: Number.MAX_SAFE_INTEGER });
    const to = Math.min(Number(upTo) || last, last);
    const first = Math.max(1, to - PAGE + 1);
    /** @type {Api.AuditEntry[]} */
    const entries = [];
    // A page is also cut by size.
    for (let pages = 0; first + entries.length <= to && pages < PAGE; pages++) {
      entries.push(...(await call("ListAuditEntries", { from: first + entries.length })).entries);
    }
    return { entries: entries.filter((it) => it.sequence <= to).reverse(), first, to, last };
  };
  /** @param {Awaited<ReturnType<typeof load>>} page */
  const view = ({ entries, first, to, last }) =>
    card(
      "",
      table(
        entries,
        [
          ["Entry", (it) => it.sequence, "number"],
          ["Time, UTC", (it) => time(it.time)],
          ["User", (it) => h("span", { title: `${it.credential} ${it.address}` }, it.user || faint("the cluster"))],
          [
            "Action",
            (it) =>
              h(
                "span",
                { class: "list" },
                it.action.replaceAll("_", " "),
                it.refusals > 0 && badge(it.refusals > 1 ? `refused ${count(it.refusals)} times` : "refused", "bad"),
              ),
          ],
          [
            "Detail",
            (it) =>
              h(
                "span",
                { class: "wrapped" },
                it.detail,
                it.reason && h("div", { class: "faint" }, `Reason: ${it.reason}`),
              ),
            "wide",
          ],
        ],
        { key: (it) => String(it.sequence) },
      ),
      h(
        "div",
        { class: "actions spread" },
        faint(`Entries ${count(first)} to ${count(to)} of ${count(last)}.`),
        h(
          "div",
          { class: "actions" },
          to < last && h("a", { class: "button", href: href("audit", to + PAGE) }, "Newer"),
          first > 1 && h("a", { class: "button", href: href("audit", first - 1) }, "Older"),
        ),
      ),
    );
  return [
    heading("Audit trail", {
      about: ["Every change and every refusal, the newest first. ", code("cauce audit verify"), " checks its hashes."],
    }),
    live(load, view, INTERVAL_MS),
  ];
}
