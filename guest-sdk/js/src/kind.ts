/** What sort of value this is, in words that suit an error message. */
export function kindOf(value: unknown): string {
  if (value === null) return "null";
  if (value === undefined) return "nothing";
  if (typeof value !== "object") return `a ${typeof value}`;
  if (Array.isArray(value)) return "an array";
  return value instanceof Uint8Array ? "bytes" : "an object";
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return kindOf(value) === "an object";
}
