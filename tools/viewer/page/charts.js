// A chart of counters. It goes from every value in a range to what fits the screen without losing an extreme.

import { COLOURS, GRID, TROUBLE, gridLines, paintBoxes, ticksWithin } from "page/paint.js";
import { Track } from "page/pieces.js";
import { firstAtOrAfter, forEachRun, stopAfter } from "page/sums.js";
import { element, inUnits, seconds } from "page/text.js";
import { LEFT, RIGHT, axis, isHeld, pixelOf, view } from "page/view.js";

/** @typedef {{x: number[], y: number[]}} Stroke An unbroken part of a line, in times and values. */
/** @typedef {{track: Track<Line>, colour: string, key: HTMLElement, isShown: boolean, strokes: Stroke[]}} Drawn */

const HEIGHT = 84;
const MARGIN = 6;
const PIXELS_PER_DOT = 8;
const FEW_VALUES = 128;
const TIP_DIGITS = 5;
const MOST_TICK_CHARACTERS = 16;

/** A live board sends a value or two at a time, and each segment has a cost. @param {Line} a @param {Line} b */
function joined(a, b) {
  const firstBreak = Number(b.starts[0] === a.end[a.end.length - 1]);
  return {
    ...b,
    end: Float64Array.of(...a.end, ...b.end),
    value: Float64Array.of(...a.value, ...b.value),
    breaks: Int32Array.of(...a.breaks, ...[...b.breaks].slice(firstBreak).map((place) => place + a.end.length)),
    starts: Float64Array.of(...a.starts, ...b.starts.slice(firstBreak)),
  };
}

/** With the nearest segment on each side. @param {Track<Line>} track @param {TimeRange} range */
function segmentsAround({ segments }, [from, to]) {
  const first = segments.findLastIndex(({ last }) => last < from);
  const last = segments.findIndex((segment) => segment.first > to);
  return segments.slice(Math.max(first, 0), last < 0 ? undefined : last + 1);
}

/** Of the values under one pixel: the first, the extremes and the last. @param {Track<Line>} track */
function strokesOf(track) {
  const [from, to] = view.range;
  const step = (to - from) / axis.pixels;
  /** @type {Stroke[]} */
  const strokes = [];
  let reached = -Infinity;
  /** @param {number} time @param {number} value */
  const add = (time, value) => {
    strokes[strokes.length - 1].x.push(time);
    strokes[strokes.length - 1].y.push(value);
  };
  for (const line of segmentsAround(track, view.range)) {
    const { end, value, scale, lead, then } = line;
    const before = Math.max(firstAtOrAfter(end, from) - 1, 0);
    forEachRun(line, before, stopAfter(line, to + (lead ?? 0)), (first, stop, start) => {
      if (Math.abs(start - reached) > step / 2) strokes.push({ x: [], y: [] });
      for (let index = first; index < stop; ) {
        const pixelEnd = from + (Math.floor((end[index] - from) / step) + 1) * step;
        const next = Math.min(Math.max(firstAtOrAfter(end, pixelEnd), index + 1), stop);
        let [lowest, highest] = [index, index];
        for (let other = index + 1; other < next; other++) {
          if (value[other] < value[lowest]) lowest = other;
          else if (value[other] > value[highest]) highest = other;
        }
        if (lead === null) add(index === first ? start : end[index - 1], value[index] * scale);
        for (const at of new Set([index, Math.min(lowest, highest), Math.max(lowest, highest), next - 1])) {
          add(end[at] - (lead ?? 0), value[at] * scale);
        }
        index = next;
      }
      reached = end[stop - 1];
    });
    if (then !== null && end === track.latest.end && reached === end[end.length - 1]) {
      for (const time of [reached, Math.max(view.end, reached)]) add(time, then * scale);
    }
  }
  return strokes.filter(({ x }) => x[0] <= to && x[x.length - 1] >= from).map(cutToRange);
}

/** @param {Stroke} stroke @returns {Stroke} */
function cutToRange({ x, y }) {
  const [from, to] = view.range;
  const [first, stop] = [firstAtOrAfter(x, from), firstAtOrAfter(x, to + 0.5)];
  /** @param {number} next @param {number} time */
  const between = (next, time) => y[next] - ((y[next] - y[next - 1]) * (x[next] - time)) / (x[next] - x[next - 1]);
  const cut = { x: x.slice(first, stop), y: y.slice(first, stop) };
  if (first > 0) {
    cut.x.unshift(from);
    cut.y.unshift(between(first, from));
  }
  if (stop < x.length) {
    cut.x.push(to);
    cut.y.push(between(stop, to));
  }
  return cut;
}

/** What was measured at this time. @param {Track<Line>} track @param {number} time */
function readingAt(track, time) {
  const { unit, then, scale, end: latestEnds } = track.latest;
  const since = latestEnds[latestEnds.length - 1];
  if (then !== null && time >= since) return `${inUnits(then * scale, unit, TIP_DIGITS)} since ${seconds(since)} s`;
  let text = "not measured";
  for (const line of track.touching([time, time])) {
    const { end, value, lead } = line;
    forEachRun(line, firstAtOrAfter(end, time), firstAtOrAfter(end, time) + 1, (index, _, start) => {
      if (start > time) return;
      const isPreviousNearer = lead === 0 && start === end[index - 1] && time - start < end[index] - time;
      const at = index - Number(isPreviousNearer);
      const when = lead === null ? `from ${seconds(start)} to ${seconds(end[at])}` : `at ${seconds(end[at] - lead)}`;
      text = `${inUnits(value[at] * scale, unit, TIP_DIGITS)} ${when} s`;
    });
  }
  return text;
}

/** Null if the counter has stopped. @param {Line} line */
function presentValue({ counter, end, value, scale, then, fresh }) {
  if (view.gaps.some((gap) => gap.counter === counter && gap.end === null)) return null;
  if (then !== null) return then * scale;
  return view.end - end[end.length - 1] > fresh ? null : value[value.length - 1] * scale;
}

/** The lowest and the highest value that the chart has room for. @param {Stroke[]} strokes @param {string} unit */
function valueRange(strokes, unit) {
  let low = unit === "°C" ? (strokes[0]?.y[0] ?? 0) : 0;
  let high = low;
  for (const { y } of strokes) {
    for (const value of y) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  const span = high - low || 1;
  return [low - span * 0.05, low + span * 1.07];
}

export class Chart {
  /** @type {Map<string, Drawn>} */
  lines = new Map();
  canvas = element("canvas", { className: "plot", height: HEIGHT });

  /** @param {Line} line @param {() => void} redraw */
  constructor({ chart, unit }, redraw) {
    this.heading = element("div", { className: "heading" }, element("b", {}, chart));
    this.unit = unit;
    this.redraw = redraw;
  }

  /** @param {Line} line */
  add(line) {
    const { track } = this.lines.get(line.name) ?? this.#newLine(line);
    const previous = track.segments.at(-1);
    if (previous && previous.end.length + line.end.length <= FEW_VALUES) {
      line = joined(previous, line);
      track.segments.pop();
    }
    track.add(line, line.starts.reduce((a, b) => Math.min(a, b)), line.end[line.end.length - 1]);
  }

  /** @param {Line} line */
  #newLine(line) {
    const key = element("button", { className: "key", title: `Hide or show ${line.counter}` }, line.name);
    const colour = COLOURS[this.lines.size % COLOURS.length];
    /** @type {Drawn} */
    const drawn = { track: new Track(line), colour, key, isShown: true, strokes: [] };
    key.style.setProperty("--colour", colour);
    key.onclick = () => {
      drawn.isShown = !drawn.isShown;
      key.ariaPressed = String(drawn.isShown);
      this.redraw();
    };
    this.heading.append(key);
    this.lines.set(line.name, drawn);
    return drawn;
  }

  /** Returns whether anything is left. A level that was set long ago still holds. */
  forget() {
    const tracks = [...this.lines.values()].map(({ track }) => track);
    for (const track of tracks) {
      const { then, end } = track.latest;
      track.keep((first, last) => isHeld(first, last) || (then !== null && last === end[end.length - 1]));
    }
    return tracks.some((track) => track.segments.length);
  }

  draw() {
    for (const [name, line] of this.lines) {
      const present = view.isFollowing ? `: ${inUnits(presentValue(line.track.latest), this.unit)}` : "";
      line.key.textContent = name + present;
      line.strokes = line.isShown ? strokesOf(line.track) : [];
    }
    const [low, high] = valueRange([...this.lines.values()].flatMap((line) => line.strokes), this.unit);
    /** @param {number} value */
    const heightOf = (value) => HEIGHT - MARGIN - ((value - low) / (high - low)) * (HEIGHT - 2 * MARGIN);
    const levels = ticksWithin([low, high], 3.5);
    // A number is never cut, so its box reaches beyond the canvas, and long ones go without their unit.
    const hasRoom = levels.every((value) => inUnits(value, this.unit, TIP_DIGITS).length <= MOST_TICK_CHARACTERS);
    const ticks = levels.flatMap((value) => {
      const [y, label] = [Math.round(heightOf(value)), inUnits(value, hasRoom ? this.unit : "", TIP_DIGITS)];
      return [
        { x0: LEFT, x1: axis.width - RIGHT, y0: y, y1: y + 1, colour: GRID },
        { x0: -LEFT, x1: LEFT, y0: y - 7, y1: y + 6, label, align: /** @type {const} */ ("right") },
      ];
    });
    const boxes = [...gridLines(MARGIN, HEIGHT - MARGIN, GRID), ...ticks, ...this.#gapBoxes()];
    const pen = paintBoxes(this.canvas, axis.width, HEIGHT, boxes);
    pen.lineWidth = 1.2;
    pen.lineJoin = "bevel";
    for (const { track, colour, strokes } of this.lines.values()) {
      const points = strokes.reduce((sum, { x }) => sum + x.length, 0);
      const hasDots = track.latest.lead !== null && !view.isFollowing && points < axis.pixels / PIXELS_PER_DOT;
      pen.strokeStyle = pen.fillStyle = colour;
      pen.beginPath();
      for (const { x, y } of strokes) {
        const isTooShortToSee = pixelOf(x[x.length - 1]) - pixelOf(x[0]) < 2;
        pen.moveTo(pixelOf(x[0]), heightOf(y[0]));
        x.forEach((time, index) => {
          const [left, top] = [pixelOf(time), heightOf(y[index])];
          pen.lineTo(left, top);
          if ((hasDots || isTooShortToSee) && !view.range.includes(time)) pen.fillRect(left - 1.5, top - 1.5, 3, 3);
        });
      }
      pen.stroke();
    }
  }

  #gapBoxes() {
    const [from, to] = view.range;
    const counters = new Set([...this.lines.values()].map(({ track }) => track.latest.counter));
    const boxes = new Map(); // counters that fail together share a box
    for (const { counter, start, end } of view.gaps) {
      const [x0, x1] = [Math.max(start, from), Math.min(end ?? view.end, to)].map(pixelOf).map(Math.round);
      const box = { x0, x1, y0: MARGIN, y1: HEIGHT - MARGIN, colour: `${TROUBLE}20` };
      if (counters.has(counter) && x0 < x1) boxes.set(`${x0} ${x1}`, box);
    }
    return boxes.values();
  }

  /** @param {number} time */
  describe(time) {
    if (time < view.range[0] || time > view.range[1]) return undefined;
    const shown = [...this.lines].filter(([, line]) => line.isShown);
    return shown.map(([name, { track }]) => `${name}: ${readingAt(track, time)}`).join("\n");
  }
}
