// A quantity over time, and bars side by side.

import { h, svg } from "./dom.js";
import { time } from "./format.js";
import { empty } from "./widgets.js";

export const HISTORY_MS = 3_600_000;
/** Longer histories are shown by the greatest value of each stretch. */
const POINTS_MAX = 180;

/**
 * @param {string} label
 * @param {Api.ActivityPoint[]} history
 * @param {(point: Api.ActivityPoint) => number} valueOf
 * @param {(value: number) => string} show
 */
export function timeChart(label, history, valueOf, show) {
  if (history.length < 2)
    return empty("No history yet", "A broker takes a reading every 5 seconds, and keeps an hour of them.");
  const [first, last] = [history[0].time, history[history.length - 1].time];
  const stride = Math.ceil(history.length / POINTS_MAX);
  const points = [];
  for (let at = (history.length - 1) % stride; at < history.length; at += stride) {
    const value = Math.max(...history.slice(Math.max(0, at + 1 - stride), at + 1).map(valueOf));
    points.push({ time: history[at].time, value, x: (100 * (history[at].time - first)) / (last - first) });
  }
  const peak = Math.max(...points.map((point) => point.value));
  const top = roundUp(peak);
  const line = points.map(({ x, value }) => `${x.toFixed(2)},${(100 - (100 * value) / top).toFixed(2)}`).join(" ");
  const width = 100 / points.length;
  const plot = [
    [0, 50, 100].map((y) => svg("line", { class: "grid", x1: 0, x2: 100, y1: y, y2: y })),
    svg("polygon", { class: "area", points: `${points[0].x},100 ${line} 100,100` }),
    svg("polyline", { class: "line", points: line }),
    points.map((it) =>
      svg(
        "rect",
        { class: "probe", x: it.x - width / 2, width, height: 100 },
        svg("title", {}, `${show(it.value)} at ${clock(it.time)}`),
      ),
    ),
  ];
  const summary = `${label}: ${show(valueOf(history[history.length - 1]))} now, and at most ${show(peak)}`;
  return frame(summary, plot, [top, top / 2, 0].map(show), [
    clock(first),
    clock((first + last) / 2),
    `${clock(last)} UTC`,
  ]);
}

/**
 * @param {string} label
 * @param {number[]} values By partition.
 * @param {(value: number) => string} show
 */
export function partitionChart(label, values, show) {
  const [top, width] = [roundUp(Math.max(...values)), 100 / values.length];
  const gap = values.length > 100 ? 0 : 0.2 * width;
  const bars = values.map((value, at) => {
    const [x, height] = [at * width + gap / 2, (100 * value) / top];
    return svg(
      "rect",
      { class: "column", x, y: 100 - height, width: width - gap, height },
      svg("title", {}, `Partition ${at}: ${show(value)}`),
    );
  });
  const grid = [0, 50, 100].map((y) => svg("line", { class: "grid", x1: 0, x2: 100, y1: y, y2: y }));
  const names = values.length <= 24 ? values.map((_, at) => String(at)) : ["0", String(values.length - 1)];
  return frame(label, [grid, bars], [top, top / 2, 0].map(show), names, values.length <= 24);
}

/**
 * @param {string} summary
 * @param {import("./dom.js").Child} plot
 * @param {string[]} heights
 * @param {string[]} places
 */
function frame(summary, plot, heights, places, arePlacesCentred = false) {
  return h(
    "div",
    { class: "chart", role: "img", "aria-label": summary },
    h(
      "div",
      { class: "heights" },
      heights.map((text) => h("span", {}, text)),
    ),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, plot),
    h(
      "div",
      { class: arePlacesCentred ? "places centred" : "places" },
      places.map((text) => h("span", {}, text)),
    ),
  );
}

/**
 * To a number whose half is round too.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return unit * ([2, 4, 6, 8, 10].find((step) => step * unit >= value) ?? 10);
}

/** @param {number} milliseconds */
const clock = (milliseconds) => time(milliseconds).slice(11);
