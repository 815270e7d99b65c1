// Leads from a stack trace of the bundle back to the function's own source.

/** Made by tools/bundle.mjs. It leaves out the SDK and packages, since the user's own line is the one to look at. */
export interface SourceLines {
  /** The bundle's name in a stack trace. */
  readonly bundle: string;
  /** For a line of the bundle: each column from which it stands for another `file:line`. All count from 1. */
  readonly lines: Readonly<Record<string, readonly (readonly [column: number, place: string])[] | undefined>>;
}

export function locateInBundle({ bundle, lines }: SourceLines, stack: string): string | undefined {
  for (const frame of stack.split(`${bundle}:`).slice(1)) {
    const [line, column] = frame.split(":", 2).map((text) => parseInt(text, 10));
    const places = lines[line];
    if (places) return (places.findLast(([start]) => start <= column) ?? places[0])[1];
  }
  return undefined;
}
