// Joins a function, its packages and the SDK into the one module that a component holds.

import { realpathSync } from "node:fs";
import { dirname, join, relative, resolve, sep } from "node:path";

import { eachMapping, TraceMap } from "@jridgewell/trace-mapping";
import * as esbuild from "esbuild";

import { SDK_FOLDER } from "./install.mjs";
import { Mistake } from "./mistake.mjs";

/** @typedef {import("../src/source-lines.ts").SourceLines} SourceLines */

const BUNDLE = "cauce-bundle.js";
const ENTRY = "cauce-entry.js";
const SOURCES = join(SDK_FOLDER, "src");

/**
 * @param {string} app The function's file.
 * @returns {Promise<{ code: string, sourceLines: SourceLines }>}
 */
export async function bundle(app) {
  const path = realpathSync(app);
  const folder = dirname(path);
  const entry = `
    import { createHandler } from ${JSON.stringify(join(SOURCES, "component.ts"))};
    import definition from ${JSON.stringify(path)};
    export const handler = createHandler(definition, () => cauceSourceLines);`;

  const { outputFiles, warnings } = await esbuild
    .build({
      stdin: { contents: entry, sourcefile: ENTRY, resolveDir: folder },
      absWorkingDir: folder,
      outfile: BUNDLE,
      write: false,
      bundle: true,
      format: "esm",
      target: "es2023",
      // The engine has a web worker's globals, and none of Node's modules.
      platform: "browser",
      conditions: ["worker", "module"],
      alias: { cauce: join(SOURCES, "index.ts") },
      external: ["cauce:function/*"],
      sourcemap: "external",
      sourcesContent: false,
      logLevel: "silent",
    })
    .catch((/** @type {Error & { errors?: esbuild.Message[] }} */ failure) => {
      throw failure.errors ? new Mistake(failure.errors.map((error) => describe(error, app)).join("\n")) : failure;
    });
  for (const warning of warnings) console.error(`warning: ${describe(warning, app)}`);

  const [map, code] = [".map", ".js"].map((end) => outputFiles.find((file) => file.path.endsWith(end))?.text ?? "");
  const sourceLines = listSourceLines(map, folder);
  return { code: `${code}var cauceSourceLines = ${JSON.stringify(sourceLines)};\n`, sourceLines };
}

/**
 * @param {esbuild.Message} message
 * @param {string} app
 */
function describe({ text, location, notes }, app) {
  if (location?.file === ENTRY && text.includes('"default"')) {
    return `${app} has no default export: write \`export default defineFunction({ ... })\``;
  }
  if (location === null) return text;
  const isOfNode = notes.some((note) => note.text.includes("built into node"));
  const advice = isOfNode ? ": a function does not run in Node.js, and cannot use its modules" : "";
  const file = relative(".", resolve(dirname(app), location.file));
  return `${file}:${location.line}:${location.column + 1}: ${text}${advice}`;
}

/**
 * The little of a source map that an error message needs.
 *
 * @param {string} map
 * @param {string} folder
 * @returns {SourceLines}
 */
function listSourceLines(map, folder) {
  /** @type {Record<string, [number, string][]>} */
  const lines = {};
  eachMapping(new TraceMap(map), ({ source, originalLine, generatedLine, generatedColumn }) => {
    if (source === null) return;
    const file = decodeURIComponent(source);
    if (file === ENTRY || file.includes("node_modules/") || resolve(folder, file).startsWith(SOURCES + sep)) return;
    const places = (lines[generatedLine] ??= []);
    const place = `${file}:${originalLine}`;
    if (places.at(-1)?.[1] !== place) places.push([generatedColumn + 1, place]);
  });
  return { bundle: BUNDLE, lines };
}
