// The graph of topics, functions and groups.

import { call } from "../lib/api.js";
import { h, svg } from "../lib/dom.js";
import { counted, rate, short, size, word } from "../lib/format.js";
import { nameFilter } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { card, empty, heading, href, link } from "../lib/widgets.js";
import { groupHref } from "./progress.js";

/**
 * @typedef {object} Box
 * @property {string} kind
 * @property {string} name
 * @property {string} href
 * @property {string} figures
 * @property {string} trouble
 * @property {number} rate
 * @property {number} column
 * @property {number} row
 */
/** @typedef {{ from: Box, to: Box, isTable?: boolean }} Arrow */

const BOXES_MAX = 300;
const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [176, 78, 224, 102, 6];

export function flow() {
  const filter = nameFilter();
  const load = () => Promise.all([call("GetActivity"), call("ListFunctions")]);
  return [
    heading("Flow", { about: "Where records go, how fast, and who is behind.", actions: filter.box }),
    live(load, ([activity, { functions }]) => {
      const { boxes, arrows } = graph(activity, functions);
      const chosen = withNeighbours(
        boxes.filter((box) => filter.matches(box.name)),
        arrows,
      );
      if (chosen.length === 0)
        return card(
          "",
          empty(
            "Nothing to show",
            "Topics appear here with the ",
            link("functions", "functions"),
            " and groups that use them.",
          ),
        );
      const shown = new Set(chosen.slice(0, BOXES_MAX));
      const rest =
        chosen.length > BOXES_MAX &&
        h("p", { class: "faint" }, `These are ${BOXES_MAX} of ${chosen.length}: filter by name for the rest.`);
      return card(
        "",
        draw(
          [...shown],
          arrows.filter(({ from, to }) => shown.has(from) && shown.has(to)),
        ),
        rest,
      );
    }),
  ];
}

/**
 * @param {Api.Activity} activity
 * @param {Api.Function[]} functions
 */
function graph(activity, functions) {
  /** @type {Map<string, Box>} */
  const topics = new Map();
  for (const {
    topic: { name },
    recordRate,
    bytes,
  } of activity.topics) {
    const figures = `${rate(recordRate)} · ${size(bytes)}`;
    topics.set(name, {
      kind: "topic",
      name,
      href: href("topics", name),
      figures,
      trouble: "",
      rate: recordRate,
      column: 0,
      row: 0,
    });
  }
  /** @type {Arrow[]} */
  const arrows = [];
  const deployed = new Map(functions.map((it) => [it.name, it]));
  const read = new Set(activity.groups.flatMap(({ group }) => group.topics));
  const groups = activity.groups.map(({ group, state, lag, deadLetters, recordRate }) => {
    const halt = { GROUP_STATE_PAUSED: "paused", GROUP_STATE_UNSPECIFIED: "no answer" }[/** @type {string} */ (state)];
    const [figures, trouble] = [
      `${rate(recordRate)} · lag ${short(lag)}`,
      halt ?? (deadLetters ? counted(deadLetters, "dead letter") : ""),
    ];
    const box = {
      kind: word(group.kind),
      name: group.name,
      href: groupHref(group),
      figures,
      trouble,
      rate: recordRate,
      column: 0,
      row: 0,
    };
    /** @param {string[]} names */
    const known = (names = []) => names.flatMap((name) => topics.get(name) ?? []);
    const written = [
      ...(deployed.get(group.name)?.outputs ?? []),
      ...(read.has(group.deadLetterTopic) ? [group.deadLetterTopic] : []),
    ];
    arrows.push(
      ...known(group.topics).map((from) => ({ from, to: box })),
      ...known(written).map((to) => ({ from: box, to })),
    );
    arrows.push(...known(deployed.get(group.name)?.tables).map((from) => ({ from, to: box, isTable: true })));
    return box;
  });
  const used = new Set(arrows.flatMap(({ from, to }) => [from, to]));
  const idle = [...topics.values()].filter((box) => !used.has(box) && !box.name.startsWith("__"));
  return { boxes: [...new Set([...used, ...groups, ...idle])], arrows };
}

/**
 * @param {Box[]} boxes
 * @param {Arrow[]} arrows
 */
function withNeighbours(boxes, arrows) {
  const chosen = new Set(boxes);
  return [
    ...new Set([...boxes, ...arrows.flatMap(({ from, to }) => (chosen.has(from) || chosen.has(to) ? [from, to] : []))]),
  ];
}

/**
 * Puts each box to the right of all that it reads, and level with them where there is room. Only a table can close a cycle.
 * @param {Box[]} boxes
 * @param {Arrow[]} arrows
 */
function arrange(boxes, arrows) {
  const flows = arrows.filter((arrow) => !arrow.isTable);
  for (let round = 0; round < boxes.length; round++) {
    const backward = flows.filter(({ from, to }) => to.column <= from.column);
    if (backward.length === 0) break;
    backward.forEach(({ from, to }) => (to.column = Math.max(to.column, from.column + 1)));
  }
  /**
   * Each source gets as many rows as its descendants take.
   * @param {Box} box
   * @param {number} row
   */
  const place = (box, row) => {
    placed.add(box);
    box.row = row;
    let next = row;
    for (const { to } of flows.filter((arrow) => arrow.from === box)) {
      if (!placed.has(to)) next = place(to, next);
    }
    return Math.max(next, row + 1);
  };
  const placed = new Set();
  boxes.filter((box) => box.column === 0).reduce((row, box) => place(box, row), 0);
}

/**
 * @param {Box[]} boxes
 * @param {Arrow[]} arrows
 */
function draw(boxes, arrows) {
  arrange(boxes, arrows);
  const width = 2 * MARGIN + WIDTH + ACROSS * Math.max(...boxes.map((box) => box.column));
  const height = 2 * MARGIN + HEIGHT + DOWN * Math.max(...boxes.map((box) => box.row));
  const head = svg(
    "marker",
    { id: "head", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 5, markerHeight: 5 },
    svg("path", { d: "M0 0L8 4L0 8z" }),
  );
  const picture = svg(
    "svg",
    { class: "flow", width, height, viewBox: `${-MARGIN} ${-MARGIN} ${width} ${height}` },
    head,
    arrows.map(drawArrow),
    boxes.map(drawBox),
  );
  return h("div", { class: "scroll" }, picture);
}

/** @param {Arrow} arrow */
function drawArrow({ from, to, isTable }) {
  const [x1, y1, x2, y2] = [
    from.column * ACROSS + WIDTH,
    from.row * DOWN + HEIGHT / 2,
    to.column * ACROSS - 2,
    to.row * DOWN + HEIGHT / 2,
  ];
  // It turns in the last gap, so that a long one runs along its own row.
  const turn = Math.max(x1, x2 - (ACROSS - WIDTH));
  const d = `M${x1} ${y1}H${turn}C${turn + 30} ${y1} ${x2 - 30} ${y2} ${x2} ${y2}`;
  return svg("path", {
    class: `arrow ${isTable ? "table" : to.rate > 0 ? "busy" : ""}`,
    d,
    "marker-end": "url(#head)",
  });
}

/** @param {Box} box */
function drawBox({ kind, name, href, figures, trouble, column, row }) {
  const label = `${kind} ${name}: ${figures} ${trouble}`;
  return svg(
    "a",
    {
      href,
      class: `box ${kind} ${trouble && "troubled"}`,
      transform: `translate(${column * ACROSS} ${row * DOWN})`,
      "aria-label": label,
      "data-key": href,
    },
    svg("title", {}, label),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: kind === "topic" ? 4 : 14 }),
    svg("text", { class: "kind", x: 12, y: 20 }, kind),
    svg("text", { class: "trouble", x: WIDTH - 12, y: 20 }, trouble),
    svg("text", { class: "name", x: 12, y: 42 }, name.length > 20 ? `${name.slice(0, 19)}…` : name),
    svg("text", { class: "figures", x: 12, y: 63 }, figures),
  );
}
