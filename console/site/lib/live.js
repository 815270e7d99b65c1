// A part of a page that loads itself, and stays current for as long as it is shown.

import { Problem } from "./api.js";
import { h, update } from "./dom.js";
import { sentence } from "./format.js";

const INTERVAL_MS = 2000;
/** For what changes only when somebody changes it. */
export const SELDOM_MS = 30_000;

const changes = new EventTarget();

/** Call it after any change, so that all that is shown is loaded again. */
export function refresh() {
  changes.dispatchEvent(new Event("change"));
}

/**
 * @template Data
 * @param {() => Promise<Data>} load
 * @param {(data: Data) => import("./dom.js").Child} view It must hold no form, and no other live part.
 */
export function live(load, view, intervalMs = INTERVAL_MS) {
  const [notice, content] = [h("div"), h("div", { class: "stack" }, loading())];
  const part = h("div", { class: "live", "aria-busy": "true" }, notice, content);
  let hasData = false;
  let isStale = false;
  const markStale = () => (isStale = true);
  changes.addEventListener("change", markStale);
  (async () => {
    do {
      isStale = false;
      try {
        update(content, view(await load()));
        update(notice);
        hasData = true;
      } catch (error) {
        update(notice, failure(error, hasData));
        if (!hasData) update(content);
        // Each refusal is entered in the audit trail.
        if (error instanceof Problem && error.status === 403) break;
      } finally {
        part.removeAttribute("aria-busy");
      }
      if (!isStale) await pause(intervalMs);
      while (document.hidden && part.isConnected) await pause(INTERVAL_MS / 4);
    } while (part.isConnected);
    changes.removeEventListener("change", markStale);
  })();
  return part;
}

export function loading() {
  return h("p", { class: "loading" }, "Loading…");
}

/**
 * @param {unknown} error
 * @param {boolean} isOutdated Whether older data is still shown.
 */
export function failure(error, isOutdated = false) {
  const titles = { 403: "You may not do or see this", 404: "Not found" };
  const status = /** @type {403 | 404} */ (error instanceof Problem ? error.status : 0);
  const title = isOutdated ? "This may be out of date" : (titles[status] ?? "That did not work");
  const detail = sentence(error instanceof Error ? error.message : String(error));
  return h("div", { class: "notice bad", role: "alert" }, h("strong", {}, title), h("span", {}, detail));
}

/**
 * A change ends it early.
 * @param {number} milliseconds
 */
function pause(milliseconds) {
  return new Promise((done) => {
    const end = () => {
      clearTimeout(timer);
      changes.removeEventListener("change", end);
      done(null);
    };
    const timer = setTimeout(end, milliseconds);
    changes.addEventListener("change", end);
  });
}
