// Signs in, and shows the page that the address names.

import { request } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { button, empty, heading, href, link } from "./lib/widgets.js";
import { findToken, may, session, signOut, token } from "./lib/session.js";
import { audit } from "./pages/audit.js";
import { certificates } from "./pages/certificates.js";
import { deadLetters } from "./pages/dead-letters.js";
import { deploy } from "./pages/deploy.js";
import { flow } from "./pages/flow.js";
import { functions } from "./pages/functions.js";
import { groups } from "./pages/groups.js";
import { newTopic } from "./pages/new-topic.js";
import { overview } from "./pages/overview.js";
import { schemas } from "./pages/schemas.js";
import { signIn } from "./pages/sign-in.js";
import { topics } from "./pages/topics.js";
import { users } from "./pages/users.js";

/** @typedef {(...parts: string[]) => import("./lib/dom.js").Child} Page */

/** @type {[part: string, title: string, page: Page, isOffered?: () => boolean][]} */
const SECTIONS = [
  ["", "Overview", overview],
  ["flow", "Flow", flow],
  ["functions", "Functions", functions],
  ["topics", "Topics", topics],
  ["groups", "Groups", groups],
  ["dead-letters", "Dead letters", deadLetters],
  ["schemas", "Schemas", schemas],
  ["users", "Users", users],
  ["certificates", "Certificates", certificates, () => may("any", "cluster")],
  ["audit", "Audit trail", audit, () => may("read", "cluster")],
];
/** @type {Map<string, [section: string, page: Page]>} */
const FORMS = new Map([
  ["new-topic", ["topics", newTopic]],
  ["deploy", ["functions", deploy]],
]);

const app = /** @type {HTMLElement} */ (document.getElementById("app"));

async function start() {
  await findToken();
  try {
    if (!token()) return showSignIn("");
    Object.assign(session, await request("GET", "/console-api/session"));
    show();
  } catch (error) {
    showSignIn(error instanceof Error ? error.message : "");
  }
}

/** @param {string} why */
function showSignIn(why) {
  closeDialogs();
  session.user = "";
  document.title = "Sign in · Cauce";
  app.replaceChildren(signIn(why, start));
  app.querySelector("input")?.focus();
}

function show() {
  const [part = "", ...rest] = location.hash.slice(2).split("/").map(decoded);
  const [section, page] = FORMS.get(part) ?? [part, SECTIONS.find(([name]) => name === part)?.[2] ?? missing];
  const [wasInTabs, main] = [
    document.activeElement?.closest(".tabs"),
    h("main", { class: "stack", tabindex: -1 }, page(...rest)),
  ];
  closeDialogs();
  app.replaceChildren(
    button("Skip to the page", () => main.focus(), "skip"),
    sidebar(section),
    main,
  );
  const title = main.querySelector("h1");
  document.title = `${title?.textContent} · ${session.cluster} · Cauce`;
  const next = (wasInTabs && main.querySelector(".tabs [aria-current]")) || title;
  if (next instanceof HTMLElement) next.focus();
}

/** @param {string} current */
function sidebar(current) {
  const offered = SECTIONS.filter(([, , , isOffered]) => isOffered?.() ?? true);
  return h(
    "aside",
    {},
    h(
      "div",
      { class: "brand" },
      h("img", { src: "icon.svg", alt: "" }),
      h("div", {}, h("strong", {}, "Cauce"), h("small", {}, `${session.cluster} · ${session.version}`)),
    ),
    h(
      "nav",
      { "aria-label": "Pages" },
      offered.map(([part, title]) => h("a", { href: href(part), "aria-current": part === current && "page" }, title)),
    ),
    h(
      "footer",
      {},
      h("small", {}, "Signed in as ", h("strong", {}, session.user)),
      h("div", { class: "actions" }, button("Theme", switchTheme), button("Sign out", signOut)),
    ),
  );
}

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
}

function missing() {
  return [heading("Not found"), empty("There is no such page", link("Go to the overview", ""))];
}

/** @param {string} part */
function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function closeDialogs() {
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
}

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
addEventListener("signed-out", (event) => showSignIn(/** @type {CustomEvent<string>} */ (event).detail));
addEventListener("hashchange", () => (session.user && !location.hash.startsWith("#token=") ? show() : start()));
start();
