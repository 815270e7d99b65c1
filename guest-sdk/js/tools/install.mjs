// Installs the pinned tools on first use. It can import nothing that it installs.

import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { Mistake } from "./mistake.mjs";

export const SDK_FOLDER = fileURLToPath(new URL("..", import.meta.url));
/** Whether this is the npm package, which holds the WIT, and whose tools were installed with it. */
export const IS_PACKAGE = existsSync(join(SDK_FOLDER, "wit"));

export function installTools() {
  const [major, minor] = process.versions.node.split(".").map(Number);
  if (major < 20 || (major === 20 && minor < 19)) {
    throw new Mistake(`the SDK needs Node.js 20.19 or later, and this is ${process.versions.node}`);
  }
  if (IS_PACKAGE || areInstalled()) return;

  console.error("Installing the JavaScript SDK's tools. This is needed only once.");
  const { error, status } = spawnSync("npm ci --omit=dev --ignore-scripts --no-audit --no-fund --loglevel=error", {
    cwd: SDK_FOLDER,
    stdio: ["ignore", process.stderr, process.stderr],
    shell: true, // On Windows, npm is a batch file.
  });
  if (error || status !== 0) throw new Mistake(`could not install the tools: \`npm ci\` failed in ${SDK_FOLDER}`);
}

function areInstalled() {
  try {
    // npm writes this file last, so an install that was interrupted has none.
    const { packages } = readJson("node_modules/.package-lock.json");
    const pinned = Object.entries(readJson("package.json").dependencies);
    return pinned.every(([name, version]) => packages[`node_modules/${name}`]?.version === version);
  } catch {
    return false;
  }
}

/** @param {string} file */
function readJson(file) {
  return JSON.parse(readFileSync(join(SDK_FOLDER, file), "utf8"));
}
