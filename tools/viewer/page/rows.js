// The rows of the timeline, in their groups. Only those on the screen are drawn.

import { Chart } from "page/charts.js";
import { Lanes } from "page/lanes.js";
import { tipFor } from "page/paint.js";
import { byId, element } from "page/text.js";
import { timeAt, view } from "page/view.js";

const GROUPS = [
  "Gaps and losses", "CPU", "Inferences and regions", "Accelerators", "Power", "Memory", "PMU and kernel events",
  "Temperature", "Voltage and current", "Other counters",
];
const FOLDED = ["Voltage and current"];

/** @type {Map<string, Chart>} */
export const charts = new Map();
/** @type {Map<string, Lanes>} */
export const spanRows = new Map();
/** @type {Map<Element, {row: Chart | Lanes, isOnScreen: boolean, isDrawn: boolean}>} */
export const byCanvas = new Map();

const onScreen = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    const shown = byCanvas.get(target);
    if (shown) shown.isOnScreen = isIntersecting;
  }
  drawRows(false);
});

/** @param {boolean} hasChanged */
export function drawRows(hasChanged) {
  for (const shown of byCanvas.values()) {
    if (hasChanged) shown.isDrawn = false;
    if (!shown.isOnScreen || shown.isDrawn) continue;
    shown.isDrawn = true;
    shown.row.draw();
  }
}

/** @param {string} name */
function groupNamed(name) {
  const id = `group-${GROUPS.indexOf(name)}`;
  if (!byId(id)) {
    const group = element("details", { id, open: !FOLDED.includes(name) }, element("summary", {}, name));
    const later = [...byId("groups").children].find((other) => other.id > id);
    byId("groups").insertBefore(group, later ?? null);
  }
  return byId(id);
}

/**
 * @template {Chart | Lanes} Row
 * @param {Map<string, Row>} rows @param {string} key @param {string} group @param {() => Row} make
 */
function rowFor(rows, key, group, make) {
  const known = rows.get(key);
  if (known) return known;
  const row = make();
  rows.set(key, row);
  byCanvas.set(row.canvas, { row, isOnScreen: false, isDrawn: false });
  row.canvas.style.height = `${row.canvas.height}px`;
  groupNamed(group).append(element("div", { className: "row" }, row.heading, row.canvas));
  onScreen.observe(row.canvas);
  tipFor(row.canvas, (event) => row.describe(timeAt(event), event));
  return row;
}

/** @param {Spans} spans */
const rowOfSpans = (spans) => rowFor(spanRows, spans.key, spans.group, () => new Lanes(spans));

/** @param {Scene} scene */
export function addToRows({ lines, spans }) {
  for (const line of lines) {
    const key = JSON.stringify([line.group, line.chart, line.unit]);
    rowFor(charts, key, line.group, () => new Chart(line, () => drawRows(true))).add(line);
  }
  for (const each of spans) rowOfSpans(each).add(each);
}

export function showGaps() {
  const { gaps } = view;
  spanRows.get("Gaps")?.track.keep(() => false);
  if (!gaps.length) return;
  /** @type {Spans} */
  const spans = {
    kind: "trouble",
    key: "Gaps",
    group: GROUPS[0],
    chart: "Gaps",
    start: Float64Array.from(gaps, (gap) => gap.start),
    length: Float64Array.from(gaps, (gap) => Math.max((gap.end ?? view.end) - gap.start, 0)),
    label: Int32Array.from(gaps.keys()),
    labels: gaps.map((gap) => [gap.counter, `${gap.counter}: ${gap.reason}`]),
    network: null,
  };
  rowOfSpans(spans).add(spans);
}

/** Drops what has left a live board's window. */
export function forgetOldRows() {
  for (const rows of [charts, spanRows]) {
    for (const [key, row] of rows) {
      if (row.forget()) continue;
      onScreen.unobserve(row.canvas);
      byCanvas.delete(row.canvas);
      row.canvas.parentElement?.remove();
      rows.delete(key);
    }
  }
}
