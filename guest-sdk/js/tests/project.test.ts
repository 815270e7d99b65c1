// A project as `cauce function new` lays it out.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import {
  cpSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { after, test } from "node:test";

import { locateInBundle } from "../src/source-lines.ts";
import { bundle } from "../tools/bundle.mjs";
import { SDK_FOLDER } from "../tools/install.mjs";

const project = realpathSync(mkdtempSync(join(tmpdir(), "cauce project ")));
after(() => rmSync(project, { recursive: true }));

const isShipped = (path: string) => !/^(tests|template|node_modules)/.test(relative(SDK_FOLDER, path));
cpSync(SDK_FOLDER, join(project, "cauce-sdk/js"), { recursive: true, filter: isShipped });
symlinkSync(join(SDK_FOLDER, "node_modules"), join(project, "cauce-sdk/js/node_modules"));
cpSync(join(SDK_FOLDER, "template"), project, { recursive: true });
cpSync(join(SDK_FOLDER, "../../examples/functions-js/velocity.js"), join(project, "function.js"));

function run(command: string, ...args: string[]) {
  // With this variable, a test runner would take itself for a child of ours, and run nothing.
  const env = { ...process.env, NODE_TEST_CONTEXT: undefined };
  return spawnSync(command, args, { cwd: project, env, encoding: "utf8" });
}

function write(name: string, text: string): string {
  writeFileSync(join(project, name), text);
  return join(project, name);
}

test("the template's tests pass", () => {
  const { status, stdout } = run("npm", "test");
  assert.equal(status, 0, stdout);
  assert.match(stdout, /pass 2\n/);
});

test("a mistake is one line, with no stack trace", () => {
  const mistakes: [source: string, message: RegExp][] = [
    ["\nlet = ;", /^error: wrong.js:2:\d+: /],
    ["export const f = 1;", /^error: wrong.js has no default export/],
    ['import "node:fs"; export default 1;', /^error: wrong.js:1:8: .*does not run in Node.js/],
    ['import "left-out"; export default 1;', /^error: wrong.js:1:8: Could not resolve "left-out"/],
  ];
  for (const [source, message] of mistakes) {
    write("wrong.js", source);
    const { status, stderr } = run("node", "cauce-sdk/js/build.mjs", "wrong.js", "out.wasm");
    assert.equal(status, 1);
    assert.match(stderr, message);
    assert.equal(stderr.trim().split("\n").length, 1, stderr);
  }
  assert.match(run("node", "cauce-sdk/js/build.mjs", "absent.js", "out.wasm").stderr, /^error: there is no file/);
  assert.match(run("node", "cauce-sdk/js/build.mjs", "function.js").stderr, /^error: usage/);
});

test("a bundle holds the project's packages, and leads back to the project's own lines", async () => {
  mkdirSync(join(project, "node_modules/helper"), { recursive: true });
  write("node_modules/helper/package.json", "{}");
  write("node_modules/helper/index.js", "exports.help = () => 'from the package';");
  const app = write(
    "app.ts",
    "import { help } from 'helper';\n\ntype N = number;\nexport default [help(), 'own' as N];",
  );

  const { code, sourceLines } = await bundle(app);
  const frameOf = (text: string) =>
    `f@${sourceLines.bundle}:${code.split("\n").findIndex((line) => line.includes(text)) + 1}:20\n`;
  assert.ok(code.includes("from the package"));
  const stack = frameOf("from the package") + frameOf("must be a function") + frameOf('"own"');
  assert.equal(locateInBundle(sourceLines, stack), "app.ts:4");
});

test("the lock file names no registry", () => {
  assert.doesNotMatch(readFileSync(join(SDK_FOLDER, "package-lock.json"), "utf8"), /"resolved"/);
});
