import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, time } from "../lib/format.js";
import { live } from "../lib/live.js";
import { card, empty, faint, table } from "../lib/widgets.js";

const LINES_MAX = 200;
const PAGES_MAX = 20;

/** @param {string} name */
export function logs(name) {
  /** @type {Api.LogLine[]} */
  let lines = [];
  let cursor = "";
  const load = async () => {
    for (let [pages, hasMore] = [0, true]; hasMore && pages < PAGES_MAX; pages++) {
      const page = await call("GetFunctionLogs", { name, cursor });
      lines = [...lines, ...page.lines].sort((a, b) => a.time - b.time).slice(-LINES_MAX);
      ({ cursor, hasMore } = page);
    }
    return lines.toReversed();
  };
  return card(
    "",
    live(load, (newest) =>
      table(
        newest,
        [
          ["Time, UTC", (it) => time(it.time, true)],
          ["Partition", (it) => it.partition],
          ["Version", (it) => it.version],
          [
            "Line",
            (it) =>
              it.dropped
                ? faint(`${counted(it.dropped, "line")} came too fast to keep`)
                : h("code", { class: "wrapped" }, it.text),
            "wide",
          ],
        ],
        { none: empty("It has printed nothing", "What a function prints appears here, the newest first.") },
      ),
    ),
  );
}
