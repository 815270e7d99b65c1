// Drives the console in headless Chromium.

import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

export const LOADED = "main:not(:has([aria-busy]))";

/** It only ends a run that has failed. */
const PATIENCE_MS = 60_000;

export function launch() {
  const executablePath = process.env.CAUCE_CHROMIUM || execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({
    executablePath,
    args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"],
  });
}

/** A new window, signed in if the link has a token. `complaints` gets what a page must never cause. */
export async function open(browser, link, options = {}) {
  const context = await browser.newContext({
    ignoreHTTPSErrors: true,
    viewport: { width: 1360, height: 800 },
    ...options,
  });
  context.setDefaultTimeout(PATIENCE_MS);
  const [page, complaints] = [await context.newPage(), []];
  page.on("pageerror", (error) => complaints.push(error.stack));
  page.on("dialog", (dialog) => complaints.push(`a script ran: ${dialog.message()}`));
  page.on(
    "console",
    (message) => /Content Security Policy|Trusted/.test(message.text()) && complaints.push(message.text()),
  );
  page.on(
    "request",
    (request) => new URL(request.url()).origin === new URL(link).origin || complaints.push(request.url()),
  );
  await page.goto(link);
  await loaded(page);
  return { page, complaints };
}

/** Loads the console afresh at an address such as `topics/payments`. */
export async function visit(page, path) {
  await page.evaluate((path) => history.replaceState(null, "", `#/${path}`), path);
  await page.reload({ waitUntil: "commit" });
  await loaded(page);
}

export async function loaded(page) {
  await page.locator(LOADED).waitFor();
}

/** The address of every page, for these things. */
export function everyPage({ topic, fn, group, subject }) {
  return [
    ...["", "flow", "functions", "deploy", `deploy/${fn}`, "topics", "new-topic", "groups", `groups/${group}`],
    ...["", "/errors", "/logs", "/state", "/versions", "/shadow"].map((tab) => `functions/${fn}${tab}`),
    ...["", "/partitions", "/details"].map((tab) => `topics/${topic}${tab}`),
    ...["dead-letters", `dead-letters/${fn}`, "schemas", `schemas/${subject}`, "users", "certificates", "audit"],
  ];
}
