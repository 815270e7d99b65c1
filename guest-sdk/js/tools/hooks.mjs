// Module hooks that let Node.js load the SDK and a function as the build does.

import { readFile } from "node:fs/promises";

import { transform } from "esbuild";

/** @type {import("node:module").ResolveHook} */
export function resolve(specifier, context, next) {
  // From within the SDK, its name leads to the `exports` of its own package.json.
  const isSdk = specifier === "cauce" || specifier.startsWith("cauce/");
  return next(specifier, isSdk ? { ...context, parentURL: import.meta.url } : context);
}

/** @type {import("node:module").LoadHook} */
export async function load(url, context, next) {
  if (!url.startsWith("file:") || !/\.m?ts$/.test(url)) return next(url, context);
  const { code } = await transform(await readFile(new URL(url), "utf8"), {
    loader: "ts",
    format: "esm",
    target: "es2023",
    sourcefile: url,
    sourcemap: "inline",
  });
  return { format: "module", source: code, shortCircuit: true };
}
