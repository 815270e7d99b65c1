// What `import ... from "cauce"` gives.
//
// A component runs this code in an interpreter, where a `for...of` or a spread costs as much as parsing several small
// records. So code that runs for each event loops by index, and decodes only what the function asks for.

export type { Context, Message } from "./context.ts";
export { defineFunction, type Definition } from "./definition.ts";
export type { MapKey, Part } from "./entry-name.ts";
export type { Bounds, OrderedMap } from "./ordered-map.ts";
export { setting, type Setting } from "./settings.ts";
export { json, raw, tombstone, type Decoder, type RawValue } from "./values.ts";
export { Reject, Retry } from "./verdicts.ts";
