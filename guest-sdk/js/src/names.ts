import { Reject } from "./verdicts.ts";

/** The number that the broker knows an input, an output or a table by. */
export function placeOf(kind: "input" | "output" | "table", names: readonly string[], name: string): number {
  const place = names.indexOf(name);
  if (place < 0) {
    const others = names.length === 0 ? "none" : names.join(", ");
    // As the broker would, were it given a number that it does not know.
    throw new Reject(`it needs the ${kind} ${JSON.stringify(name)}, and the deployment has ${others}`);
  }
  return place;
}
