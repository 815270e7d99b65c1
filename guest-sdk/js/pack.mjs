// Lays out the npm package in a new folder, for `npm pack`: node pack.mjs VERSION FOLDER

import { execFileSync } from "node:child_process";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join, resolve } from "node:path";

import { SDK_FOLDER } from "./tools/install.mjs";

const SHIPPED = ["README.md", "build.mjs", "run-tests.mjs", "src", "template", "tools", "../wit", "../../LICENSE"];
const JCO = "@bytecodealliance/jco";

const version = process.argv[2];
const folder = resolve(process.argv[3]);
for (const path of SHIPPED) cpSync(join(SDK_FOLDER, path), join(folder, basename(path)), { recursive: true });

// A component is bundled from src/, but Node.js and editors get JavaScript and declarations.
const config = {
  extends: join(SDK_FOLDER, "tsconfig.json"),
  compilerOptions: {
    noEmit: false,
    noCheck: true,
    declaration: true,
    rewriteRelativeImportExtensions: true,
    typeRoots: [join(SDK_FOLDER, "node_modules/@types")],
    rootDir: "src",
    outDir: "dist",
  },
  include: [],
  files: ["src/index.ts", "src/harness/index.ts"],
};
writeFileSync(join(folder, "tsconfig.json"), JSON.stringify(config));
execFileSync(join(SDK_FOLDER, "node_modules/.bin/tsc"), { cwd: folder, stdio: "inherit" });

const ours = JSON.parse(readFileSync(join(SDK_FOLDER, "package.json"), "utf8"));
const manifest = {
  name: ours.name,
  version,
  description: ours.description,
  license: "Apache-2.0",
  type: ours.type,
  engines: ours.engines,
  exports: { ".": "./dist/index.js", "./harness": "./dist/harness/index.js" },
  bin: { "cauce-js-build": "build.mjs", "cauce-js-test": "run-tests.mjs" },
  files: ["dist", ...SHIPPED.map((path) => basename(path))],
  // npm ignores the overrides of a dependency, but gives componentize-js a version that is there already.
  dependencies: { ...ours.dependencies, [JCO]: ours.overrides[JCO]["."] },
};
writeFileSync(join(folder, "package.json"), `${JSON.stringify(manifest, null, 2)}\n`);
