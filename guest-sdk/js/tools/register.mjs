// For `node --import`.

import { register } from "node:module";

register("./hooks.mjs", import.meta.url);
