// node tour.js LINK TOPIC FUNCTION GROUP SUBJECT [FOLDER]
// Loads every page, and prints how long each took as a line of JSON. With a folder, it also saves pictures of them there.

import { join } from "node:path";
import { LOADED, everyPage, launch, open, visit } from "./browser.js";

const [link, topic, fn, group, subject, folder] = process.argv.slice(2);
const browser = await launch();
try {
  const { page, complaints } = await open(browser, link);
  // The page notes the time itself, since the driver looks only every half second once it has waited a little.
  await page.addInitScript((selector) => {
    const note = () => (window.loadedAt ??= document.querySelector(selector) ? performance.now() : undefined);
    new MutationObserver(note).observe(document, { subtree: true, childList: true, attributes: true });
  }, LOADED);
  for (const path of everyPage({ topic, fn, group, subject })) {
    await visit(page, path);
    const seconds = (await page.evaluate(() => window.loadedAt)) / 1000;
    const problems = [...complaints.splice(0), ...(await page.getByRole("alert").allTextContents())];
    console.log(JSON.stringify({ page: path || "overview", seconds, problems }));
    for (const colorScheme of folder ? ["dark", "light"] : []) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: join(folder, `${path.replaceAll("/", "-") || "overview"}.${colorScheme}.png`) });
    }
  }
} finally {
  await browser.close();
}
