// Lengths of time, written as the command line writes them.

const UNITS: [names: string, milliseconds: number][] = [
  ["ms msec millis", 1],
  ["s sec secs second seconds", 1000],
  ["m min mins minute minutes", 60_000],
  ["h hr hrs hour hours", 3_600_000],
  ["d day days", 86_400_000],
  ["w week weeks", 604_800_000],
];

/** The milliseconds in text such as `90s` or `1m 30s`. */
export function parseDuration(text: string): number {
  if (text.trim() === "0") return 0;
  let total = 0;
  const rest = text.replace(/(\d+(?:\.\d+)?)\s*([a-z]+)/g, (_, count: string, unit: string) => {
    total += Number(count) * (UNITS.find(([names]) => names.split(" ").includes(unit))?.[1] ?? NaN);
    return "";
  });
  if (rest === text || rest.trim() !== "" || !Number.isSafeInteger(Math.round(total))) {
    throw new Error("expected a duration in ms, s, m, h, d or w, such as 90s or 1m 30s");
  }
  return Math.round(total);
}
