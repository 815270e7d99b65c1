// Numbers, sizes, times and names in words.

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const SIZES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
export const DAY_MS = 86_400_000;
/** @type {[string, number][]} */
const SPANS = [
  ["d", DAY_MS],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
  ["ms", 1],
];

/** @param {number} number */
export const count = (number) => WHOLE.format(number);

/** @param {number} number */
export const short = (number) => SHORT.format(Math.round(number * 10) / 10);

/** @param {number} perSecond */
export const rate = (perSecond) => `${short(perSecond)}/s`;

/**
 * @param {number} number
 * @param {string} noun
 */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.max(0, Math.min(SIZES.length - 1, Math.floor(Math.log2(bytes) / 10)));
  const amount = bytes / 1024 ** power;
  return `${Number(amount.toFixed(power > 0 && amount < 100 ? 1 : 0))} ${SIZES[power]}`;
}

/** @param {number} milliseconds Negative for ever. */
export function span(milliseconds) {
  const [name, unit] = SPANS.find(([, unit]) => milliseconds >= unit) ?? ["s", 1];
  return milliseconds < 0 ? "for ever" : `${Number((milliseconds / unit).toFixed(1)).toLocaleString("en-US")} ${name}`;
}

/**
 * In UTC, as everywhere in Cauce.
 * @param {number | undefined} milliseconds
 */
export function time(milliseconds, precise = false) {
  const date = new Date(milliseconds ?? NaN);
  return isNaN(date.getTime())
    ? String(milliseconds ?? "")
    : date
        .toISOString()
        .replace("T", " ")
        .slice(0, precise ? -1 : -5);
}

/**
 * `BROKER_STATE_ACTIVE` as `active`.
 * @param {string} name
 */
export const word = (name) => name.slice(name.lastIndexOf("_") + 1).toLowerCase();

/**
 * The brokers' messages begin in lower case.
 * @param {string} message
 */
export const sentence = (message) =>
  message.charAt(0).toUpperCase() + message.slice(1) + (/[.?]$/.test(message) ? "" : ".");

/**
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => number} part
 */
export const sum = (items, part) => items.reduce((total, item) => total + part(item), 0);

/**
 * Lays out JSON without parsing its numbers, which would change long ones. Any other text stays as it is.
 * @param {string} text
 */
export function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = () => "\n" + "  ".repeat(Math.min(depth, 20));
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    depth += { "{": 1, "[": 1, "}": -1, "]": -1 }[token] ?? 0;
    if (["{", "[", ","].includes(token)) return token + line();
    if (["}", "]"].includes(token)) return line() + token;
    return token === ":" ? ": " : token.trim();
  });
}
