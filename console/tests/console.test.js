// The console against three real brokers. `scripts/test` runs it, with CAUCE and CAUCE_GUESTS set.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import axe from "axe-core";
import { everyPage, launch, loaded, open, visit } from "../tools/browser.js";

const MARKUP = `<script>alert(1)</script><img src=x onerror="alert(2)">`;

const dir = mkdtempSync(join(tmpdir(), "cauce-console-"));
const guest = (name) => join(process.env.CAUCE_GUESTS, `${name}.wasm`);
let browser, cluster;

function cauce(line, { input, more = [] } = {}) {
  const env = { ...process.env, CAUCE_CONTEXT: join(dir, "context.toml") };
  const options = { env, input, cwd: dir, encoding: "utf8", stdio: "pipe" };
  const printed = execFileSync(process.env.CAUCE, [...line.split(" "), ...more, "--json"], options);
  return printed
    .split("\n")
    .filter(Boolean)
    .map((json) => JSON.parse(json));
}

const produce = (topic, records) =>
  cauce(`produce ${topic} --records -`, { input: records.map((it) => JSON.stringify(it)).join("\n") });
const values = (topic) => cauce(`consume ${topic} --until-end`).map((record) => record.value);

/** A test in a window of its own, which must have nothing to complain of. */
function browse(name, steps, link = () => cluster.console) {
  test(name, async () => {
    const { page, complaints } = await open(browser, link());
    try {
      await steps(page);
    } catch (error) {
      console.log(await page.locator("body").innerText());
      throw error;
    } finally {
      await page.context().close();
    }
    assert.deepEqual(complaints, []);
  });
}

const press = (scope, name) => scope.getByRole("button", { name, exact: true }).click();
const follow = (scope, name) => scope.getByRole("link", { name, exact: true }).click();
const see = (scope, text) => scope.getByText(text).first().waitFor();
const type = (scope, label, text) => scope.getByLabel(label, { exact: true }).fill(text);

before(async () => {
  [cluster] = cauce("dev up --dir .");
  browser = await launch();
  ["payments", "totals"].forEach((topic) => cauce(`topic create ${topic}`));
  writeFileSync(join(dir, "any.json"), JSON.stringify({ description: MARKUP }));
  cauce("schema register totals any.json");
  cauce("function deploy sum --input payments --output totals --set field=cents", { more: [guest("running-total")] });
  cauce("group create ledger --topic payments");
  const payment = (n) => ({
    key: n % 2 ? "hot" : `card-${n}`,
    timestamp: n * 60_000,
    value: `{"cents":${n},"id":1234567890123456789${n}}`,
  });
  produce("payments", [...Array(120).keys()].map(payment));
  produce("payments", [{ key: "bad", value: "{}" }]);
  cauce("group wait sum");
});

after(async () => {
  await browser?.close();
  cauce("dev down --dir .");
  rmSync(dir, { recursive: true });
});

browse("a topic is created, a function deployed, and its dead letter found and replayed", async (page) => {
  assert.ok(!page.url().includes("token"));
  await follow(page, "Topics");
  await follow(page, "Create topic");
  await type(page, "Name", "no spaces");
  await type(page, "Records a second", "100000");
  await press(page, "Use 6");
  await press(page, "Create topic");
  await see(page.getByRole("alert"), "letters");
  await page.getByLabel("Keep only the latest").check();
  assert.equal(await page.getByLabel("Retention").inputValue(), "-1");
  await type(page, "Name", "orders");
  await press(page, "Create topic");
  await see(page, "No records here");
  assert.equal(cauce("topic describe orders")[0].partition_count, 6);

  cauce("topic create shipped");
  await follow(page, "Functions");
  await follow(page, "Deploy function");
  await type(page, "Name", "ship");
  await page.getByLabel("Module").setInputFiles(guest("misbehave"));
  await type(page, "Input topics", "orders");
  await type(page, "Output topics", "shipped");
  await press(page, "Deploy");
  await see(page, "Deployed ship, version 1");

  const refused = '{"do":"reject"}';
  produce("orders", [
    { key: "a", value: "fine" },
    { key: "b", value: refused },
    { key: "c", value: '{"do":"panic","times":9}' },
  ]);
  cauce("group wait ship");
  await follow(page, "Overview");
  await follow(page, "2 dead letters");
  await page.getByRole("button", { name: /told to reject/ }).click();
  await see(page, "The first letters with that error");
  await page.getByRole("button", { name: /^orders \d:\d/ }).click();
  await see(page.getByRole("dialog"), '"do": "reject"');
  await page.keyboard.press("Escape");

  await visit(page, "deploy/ship");
  await type(page, "Settings", "obey=false");
  await press(page, "Upgrade");
  await follow(page, "Errors");
  await press(page.getByRole("row", { name: /told to reject/ }), "Replay");
  await type(page, "Reason", "Käufer hat bestätigt");
  await press(page.getByRole("dialog"), "Replay");
  await see(page, "1 dead letter, by error");
  cauce("group wait ship");
  assert.deepEqual(values("shipped").sort(), ["fine", refused]);
  assert.equal(cauce("audit list").at(-1).reason, "Käufer hat bestätigt");

  await press(page, "Discard all");
  await type(page, "Reason", "a test");
  await press(page.getByRole("dialog"), "Discard");
  await see(page, "No dead letters");
  assert.equal(cauce("group describe ship")[0].dead_letters_discarded, 1);
});

browse("markup stays text wherever users put it", async (page) => {
  cauce("topic create hostile --partitions 1", { more: ["--reason", MARKUP] });
  cauce("topic create tamed");
  cauce("function deploy wary --input hostile --output tamed", {
    more: [guest("running-total"), "--set", `field=${MARKUP}`],
  });
  const record = (value) => ({ key: MARKUP, value, headers: [[MARKUP, MARKUP]] });
  produce("hostile", [record(MARKUP), record("{}"), record(JSON.stringify({ [MARKUP]: 1 }))]);
  cauce("group wait wary");
  const places = [
    "topics/hostile",
    "topics/hostile/partitions",
    "dead-letters/wary",
    "functions/wary/state",
    "functions/wary/versions",
  ];
  for (const path of [...places, "schemas/totals-value", "audit", `topics/${encodeURIComponent(MARKUP)}`]) {
    await visit(page, path);
    await see(page, "<script>alert(1)</script>");
    assert.equal(await page.locator("main script, main img").count(), 0, path);
  }
  await visit(page, "topics/hostile");
  await press(page, "0:0");
  assert.deepEqual(await page.locator("dialog pre").allTextContents(), [MARKUP, MARKUP, MARKUP]);
  assert.equal(await page.locator("dialog script, dialog img").count(), 0);
});

browse("records are sought, filtered and followed, and keep their digits", async (page) => {
  const rows = page.locator("tbody tr");
  await visit(page, "topics/payments");
  assert.equal(await rows.count(), 50);
  await type(page, "Contains", "CARD-118");
  await press(page, "Search");
  await see(page, "Looked at 121 records");
  await rows.getByRole("button").click();
  await see(page.getByRole("dialog"), '"id": 1234567890123456789118');
  await press(page, "Close");

  await type(page, "Contains", "");
  await page.getByLabel("From").selectOption("time");
  await type(page, "Time, UTC", "1970-01-01T01:00");
  await press(page, "Search");
  await press(page, "Load more");
  await see(page, "up to the end");
  assert.equal(await rows.count(), 61);

  await page.getByLabel("From").selectOption("latest");
  await page.getByLabel("Live tail").check();
  await loaded(page);
  produce("payments", [{ key: "newest", value: '{"cents":1}' }]);
  await see(rows.first(), "newest");
  await follow(page, "Partitions");
  await see(page.getByRole("row").nth(1), "hot");
});

browse("a function's state, shadow and versions are shown and acted on", async (page) => {
  await visit(page, "functions/sum/state");
  await type(page, "Key", "hot");
  await press(page, "Look up");
  await see(page, '{"count":60,"total":3600}');

  cauce("function shadow sum --set field=other");
  produce("payments", [{ key: "new", value: '{"cents":5,"other":7}' }]);
  await follow(page, "Shadow");
  await see(page.getByRole("row", { name: /changed/ }), '"total": 7');
  await press(page, "Promote");
  await press(page.getByRole("dialog"), "Promote");
  await see(page, "It has no shadow");
  await follow(page, "Versions");
  await press(page, "Roll back");
  await press(page.getByRole("dialog"), "Roll back");
  await see(page, "Deployed version 3");
  assert.deepEqual(cauce("function describe sum")[0].settings, { field: "cents" });
});

browse("a group is moved by keyboard alone", async (page) => {
  const tabTo = async (name) => {
    for (let presses = 0; (await page.locator(":focus").allTextContents())[0] !== name; presses++) {
      assert.ok(presses < 60, `Tab never reaches ${name}`);
      await page.keyboard.press("Tab");
    }
    await page.keyboard.press("Enter");
  };
  await tabTo("Groups");
  await page.getByRole("link", { name: "ledger" }).waitFor();
  await tabTo("ledger");
  await see(page, "Lag over time");
  await tabTo("Rewind");
  await page.keyboard.press("End");
  await tabTo("Preview");
  await see(page.getByRole("dialog"), `skip ${cauce("group describe ledger")[0].lag} records`);
  await page.keyboard.press("Enter");
  await see(page, "Moved ledger");
  assert.equal(cauce("group describe ledger")[0].lag, 0);
});

browse("every page loads, and is accessible in light and dark", async (page) => {
  for (const [at, path] of everyPage({
    topic: "payments",
    fn: "sum",
    group: "ledger",
    subject: "totals-value",
  }).entries()) {
    await page.emulateMedia({ colorScheme: at % 2 ? "dark" : "light" });
    await visit(page, path);
    assert.deepEqual(await page.getByRole("alert").allTextContents(), [], path);
    await page.evaluate(axe.source);
    const { violations } = await page.evaluate(() =>
      window.axe.run({ runOnly: ["wcag2a", "wcag2aa"], preload: false }),
    );
    assert.deepEqual(
      violations.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`),
      [],
      path,
    );
  }
});

browse(
  "a user sees only what it may, and is signed out when its token is revoked",
  async (page) => {
    await page.getByRole("heading", { name: "Sign in" }).waitFor();
    cauce("user create ann");
    cauce("user grant ann read:topic:totals write:topic:payments");
    await type(page, "Token", "cauce_wrong");
    await press(page, "Sign in");
    await see(page.getByRole("alert"), "not one of this cluster");
    await type(page, "Token", cauce("token create --user ann --scope all")[0].secret);
    await press(page, "Sign in");
    await follow(page, "Topics");
    await see(page, "totals");
    assert.deepEqual(await page.locator("main a").allTextContents(), ["payments", "totals"]);
    assert.equal(await page.getByRole("link", { name: "Audit trail" }).count(), 0);
    await follow(page, "payments");
    await see(page, "You may not read this topic's records");
    await visit(page, "dead-letters/sum");
    await see(page.getByRole("alert"), "lacks the permission read:function:sum");

    const other = await page.context().newPage();
    await other.goto(page.url());
    await see(other, "Signed in as ann");
    await other.close();
    await visit(page, "");
    cauce("user revoke ann --force");
    await see(page.getByRole("alert"), "has been revoked");
  },
  () => new URL(cluster.console).origin,
);

browse(
  "it says when a broker is down, and when its own is",
  async (page) => {
    await see(page, "Any one broker may fail");
    const [own, other] = [true, false].map((isOwn) =>
      cluster.brokers.find((it) => page.url().includes(it.http) === isOwn),
    );
    process.kill(other.pid, "SIGKILL");
    await see(page, `Broker ${other.id} does not answer`);
    process.kill(own.pid, "SIGKILL");
    await see(page.getByRole("alert"), "This may be out of date");
    cauce("dev up --dir .");
    await see(page, "Any one broker may fail");
  },
  () => cauce("console")[0].link,
);
