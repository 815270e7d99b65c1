#!/usr/bin/env node
// Builds a function: node build.mjs APP.js|APP.ts OUT.wasm

import { existsSync, statSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { dirname } from "node:path";

import { installTools, IS_PACKAGE } from "./tools/install.mjs";
import { main, Mistake } from "./tools/mistake.mjs";

await main(async () => {
  const args = process.argv.slice(2);
  const [app, out] = args;
  const command = IS_PACKAGE ? "cauce-js-build" : "node build.mjs";
  if (args.length !== 2 || !out.endsWith(".wasm")) throw new Mistake(`usage: ${command} APP.js|APP.ts OUT.wasm`);
  if (!existsSync(app) || !statSync(app).isFile()) throw new Mistake(`there is no file ${app}`);

  installTools();
  const { bundle } = await import("./tools/bundle.mjs");
  const bundled = await bundle(app);
  const { makeComponent } = await import("./tools/componentize.mjs");
  const component = await makeComponent(bundled);

  try {
    await mkdir(dirname(out), { recursive: true });
    await writeFile(out, component);
  } catch (error) {
    throw new Mistake(`cannot write ${out}: ${/** @type {Error} */ (error).message}`);
  }
});
