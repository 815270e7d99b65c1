// Makes a component of a bundle: the engine, with the bundle already loaded in its memory.

import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { componentize } from "@bytecodealliance/componentize-js";

import { IS_PACKAGE, SDK_FOLDER } from "./install.mjs";
import { Mistake } from "./mistake.mjs";

const WIT = join(SDK_FOLDER, IS_PACKAGE ? "wit" : "../wit", "function.wit");

/** @param {Awaited<ReturnType<typeof import("./bundle.mjs").bundle>>} bundled */
export async function makeComponent({ code, sourceLines }) {
  const witWorld = await readFile(WIT, "utf8").catch(() => {
    throw new Mistake(`the SDK is not complete: ${WIT} cannot be read`);
  });
  const folder = await mkdtemp(join(tmpdir(), "cauce-build-"));
  try {
    const sourcePath = join(folder, sourceLines.bundle);
    await writeFile(sourcePath, code);
    const { component } = await componentize({
      sourcePath,
      // As text, since `witPath` fails on Node.js 20.
      // @ts-expect-error The package's types leave it out.
      witWorld,
      // src/ambient.ts stands in for the first three.
      disableFeatures: ["stdio", "random", "clocks", "http", "fetch-event"],
    });
    return component;
  } catch (error) {
    throw explainLoadFailure(error, sourceLines) ?? error;
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/**
 * The engine runs the module's top level during the build, and prints what that throws among much else.
 *
 * @param {unknown} error
 * @param {import("../src/source-lines.ts").SourceLines} sourceLines
 */
function explainLoadFailure(error, { bundle, lines }) {
  if (!(error instanceof Error) || !error.message.startsWith("Failed to initialize component")) return undefined;
  const [, ...output] = error.message.split("\n").filter((line) => line.trim() !== "");
  const frames = [...error.message.matchAll(new RegExp(`@\\S*${bundle}:(\\d+)`, "g"))];
  const place = frames.map(([, line]) => lines[line]?.[0][1]).find((found) => found !== undefined);
  const thrown = output.find((line) => line.includes(`${bundle}:`))?.replace(/^\S+:\d+:\d+ /, "") ?? output.join("\n");
  return new Mistake(`${place === undefined ? "" : `${place}: `}the function failed to load: ${thrown}`);
}
