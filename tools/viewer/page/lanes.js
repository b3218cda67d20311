// A row of spans, as boxes in lanes.

import { COLOURS, GRID, TROUBLE, colourOf, gridLines, paintBoxes } from "page/paint.js";
import { Track } from "page/pieces.js";
import { duration, element, seconds } from "page/text.js";
import { LEFT, axis, isHeld, pixelOf, view } from "page/view.js";

/**
 * A box stands for `count` spans, and is named after the longest.
 * @typedef {{start: number, end: number, text: string, colour: string | undefined}} Span
 * @typedef {{span: Span, from: number, to: number, count: number, height: number}} SpanBox
 * @typedef {{span: Span, count: number, filled: number, most: number}} Column
 * @typedef {{wide: SpanBox[], narrow: Column[]}} Lane
 */

const LANE_PIXELS = 19;
const COLUMN_PIXELS = 2;
const NEAR_PIXELS = 3;
const MOST_LANES = 12;
const MOST_LEVELS = 8; // of calls that overlap in one lane
const OTHER_LANES = "(others)";

/** The lanes with spans in the range, the fullest first, which puts callers above. @param {Spans[]} segments */
function lanesByTime(segments) {
  const [from, to] = view.range;
  /** @type {Map<string, number>} */
  const totals = new Map();
  for (const { start, length, label, labels } of segments) {
    const sums = new Float64Array(labels.length);
    for (let index = 0; index < start.length; index++) {
      const inside = Math.min(start[index] + length[index], to) - Math.max(start[index], from);
      if (inside >= 0) sums[label[index]] += inside + 1;
    }
    sums.forEach((sum, place) => sum && totals.set(labels[place][0], sum + (totals.get(labels[place][0]) ?? 0)));
  }
  return [...totals].sort((a, b) => b[1] - a[1]).map(([name]) => name);
}

/**
 * Spans too narrow to see share a box in each column.
 * @param {Spans[]} segments @param {(name: string) => Lane} laneNamed @param {number} step
 */
function fillLanes(segments, laneNamed, step) {
  const [from, to] = view.range;
  const lastColumn = Math.ceil((to - from) / step) - 1;
  for (const { start: starts, length, label: places, labels, network } of segments) {
    /** @type {Lane[]} */
    const lanes = [];
    /** @param {number} index @returns {Span} */
    const spanAt = (index) => ({
      start: starts[index],
      end: starts[index] + length[index],
      text: labels[places[index]][1],
      colour: network ? COLOURS[places[index] % COLOURS.length] : undefined,
    });
    for (let index = 0; index < starts.length; index++) {
      const start = starts[index];
      const end = start + length[index];
      if (end < from || start > to) continue;
      const lane = (lanes[places[index]] ??= laneNamed(labels[places[index]][0]));
      if (end - start >= 2 * step) {
        lane.wide.push({ span: spanAt(index), from: start, to: end, count: 1, height: 1 });
        continue;
      }
      const first = Math.max(Math.min(Math.floor((start - from) / step), lastColumn), 0);
      for (let at = first; at === first || (at <= lastColumn && from + at * step < end); at++) {
        const inside = Math.min(end, from + (at + 1) * step) - Math.max(start, from + at * step);
        const column = (lane.narrow[at] ??= { span: spanAt(index), count: 0, filled: 0, most: inside });
        column.count++;
        column.filled += inside;
        if (inside > column.most) Object.assign(column, { most: inside, span: spanAt(index) });
      }
    }
  }
}

/** Boxes that overlap, as calls in several threads do, go one below another. @param {Lane} lane @param {number} step */
function levelsOf({ wide, narrow }, step) {
  /** @type {SpanBox[][]} */
  const levels = [[]];
  for (const box of wide.sort((a, b) => a.from - b.from || b.to - a.to)) {
    const free = levels.find((level) => (level.at(-1)?.to ?? -Infinity) <= box.from);
    const last = levels[levels.length - 1].at(-1);
    if (free) free.push(box);
    else if (levels.length < MOST_LEVELS) levels.push([box]);
    else if (last) Object.assign(last, { count: last.count + 1, to: Math.max(last.to, box.to) });
  }
  narrow.forEach(({ span, count, filled }, column) => {
    const from = view.range[0] + column * step;
    const height = filled ? Math.min(Math.max(filled / step, 0.25), 1) : 1;
    levels[0].push({ span, from, to: from + step, count, height });
  });
  return levels;
}

export class Lanes {
  canvas = element("canvas", { className: "plot", height: LANE_PIXELS });
  /** @type {string[]} */
  names = [];
  /** @type {{name: string, boxes: SpanBox[]}[]} */
  levels = [];

  /** @param {Spans} spans */
  constructor(spans) {
    this.heading = element("div", { className: "heading" }, element("b", {}, spans.chart));
    this.track = new Track(spans);
  }

  /** @param {Spans} spans */
  add(spans) {
    const { start, length } = spans;
    let [first, last] = [Infinity, -Infinity];
    for (let index = 0; index < start.length; index++) {
      first = Math.min(first, start[index], spans.network?.inferenceStart[index] ?? Infinity);
      last = Math.max(last, start[index] + length[index]);
    }
    this.track.add(spans, first, last);
  }

  /** Returns whether anything is left. */
  forget() {
    this.track.keep(isHeld);
    return this.track.segments.length > 0;
  }

  /** Lanes stay while there is room, so that rows do not jump as the range moves. @param {Spans[]} segments */
  #chooseLanes(segments) {
    const { kind } = this.track.latest;
    const needed = lanesByTime(segments);
    const names = [...new Set([...this.names, ...needed])];
    if (kind === "thread" || kind === "network") {
      return names.sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
    }
    if (needed.length > MOST_LANES) return [...needed.slice(0, MOST_LANES - 1), OTHER_LANES];
    if (names.length > MOST_LANES || names.includes(OTHER_LANES)) return needed;
    return names.length > this.names.length ? [...new Set([...needed, ...names])] : names;
  }

  draw() {
    const [from, to] = view.range;
    const step = ((to - from) / axis.pixels) * COLUMN_PIXELS;
    const segments = this.track.touching(view.range);
    this.names = this.#chooseLanes(segments);
    /** @type {Lane[]} */
    const lanes = this.names.map(() => ({ wide: [], narrow: [] }));
    fillLanes(segments, (name) => lanes[this.names.indexOf(name)] ?? lanes[lanes.length - 1], step);
    this.levels = lanes.flatMap((lane, at) => levelsOf(lane, step).map((boxes) => ({ name: this.names[at], boxes })));
    const isTrouble = this.track.latest.kind === "trouble";
    const boxes = this.levels.flatMap(({ name, boxes }, index) => {
      const y1 = (index + 1) * LANE_PIXELS;
      const label = this.levels[index - 1]?.name === name ? "" : name;
      return [
        { x0: 0, x1: LEFT, y0: y1 - LANE_PIXELS, y1, label, align: /** @type {const} */ ("right") },
        ...boxes.map((box) => ({
          x0: pixelOf(Math.max(box.from, from)),
          x1: pixelOf(Math.min(box.to, to)),
          y0: y1 - (LANE_PIXELS - 2) * box.height,
          y1,
          colour: isTrouble ? TROUBLE : (box.span.colour ?? colourOf(box.span.text)),
          label: box.span.text,
          ink: "#fff",
        })),
      ];
    });
    const height = Math.max(this.levels.length, 1) * LANE_PIXELS;
    paintBoxes(this.canvas, axis.width, height, [...gridLines(0, height, GRID), ...boxes]);
  }

  /** The box under the pointer, or else one that is near. @param {number} time @param {MouseEvent} event */
  boxAt(time, event) {
    let nearest = null;
    let distance = (NEAR_PIXELS * (view.range[1] - view.range[0])) / axis.pixels;
    for (const box of this.levels[Math.floor(event.offsetY / LANE_PIXELS)]?.boxes ?? []) {
      const away = Math.max(box.from - time, time - box.to, 0);
      if (away < distance) [nearest, distance] = [box, away];
    }
    return event.offsetX < LEFT - NEAR_PIXELS ? null : nearest;
  }

  /** @param {number} time @param {MouseEvent} event */
  describe(time, event) {
    const box = this.boxAt(time, event);
    if (!box) return this.levels[Math.floor(event.offsetY / LANE_PIXELS)]?.name;
    const { start, end, text } = box.span;
    if (box.count > 1) return `${text}, and ${(box.count - 1).toLocaleString("en")} more here`;
    if (start === end) return `${text}\nat ${seconds(start)} s`;
    return `${text}\n${duration(end - start)}, from ${seconds(start)} to ${seconds(end)} s`;
  }
}
