#!/usr/bin/env node
// `node --test`, with the same arguments, but able to import "cauce", "cauce/harness" and TypeScript.

import { spawnSync } from "node:child_process";

import { installTools } from "./tools/install.mjs";
import { main } from "./tools/mistake.mjs";

await main(async () => {
  installTools();
  const register = new URL("tools/register.mjs", import.meta.url).href;
  const args = ["--enable-source-maps", "--import", register, "--test", ...process.argv.slice(2)];
  process.exitCode = spawnSync(process.execPath, args, { stdio: "inherit" }).status ?? 1;
});
