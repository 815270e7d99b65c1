// How a function fails an event.

/** The event itself is wrong, and would fail every time. It becomes a dead letter at once. */
export class Reject extends Error {
  override name = "Reject";
}

/** Another attempt at the event may succeed. Any other exception means the same, but reads as a bug. */
export class Retry extends Error {
  override name = "Retry";
}

/** Finds the innermost `file:line` of the function's own code in a stack trace. */
export type Locate = (stack: string) => string | undefined;

export function messageOf(thrown: unknown): string {
  return thrown instanceof Error ? thrown.message : show(thrown);
}

/** A verdict speaks for itself. Anything else is a bug, which its type and place help to find. */
export function explain(thrown: unknown, locate: Locate): string {
  if (thrown instanceof Reject || thrown instanceof Retry) return thrown.message;
  const place = thrown instanceof Error ? locate(thrown.stack ?? "") : undefined;
  return place === undefined ? show(thrown) : `${show(thrown)} (at ${place})`;
}

/** Any value as text. It never throws, since it serves logs and failures. */
export function show(value: unknown): string {
  try {
    if (value === undefined || value instanceof Error) return String(value);
    return typeof value === "object" ? JSON.stringify(value, showField) : (value as string | number).toString();
  } catch {
    return Object.prototype.toString.call(value);
  }
}

function showField(_: string, value: unknown): unknown {
  if (value instanceof Map || value instanceof Set || value instanceof Uint8Array) return [...value];
  return typeof value === "bigint" || value instanceof Error ? value.toString() : value;
}
