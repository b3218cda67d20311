// Each network's layers as a table, beside a graph of their connections that is coloured by their time.

import { paintBoxes } from "page/paint.js";
import { byId, counted, duration, element, percent, tableRow } from "page/text.js";

/** @import { Time } from "page/sums.js" */
/** @typedef {{spans: Spans, layers: Layer[], times: Map<string | number, Time>, timed: Time}} TimedNetwork */

const MOST_NETWORKS = 4;
const LAYER_PIXELS = 20; // as in page.css
const COLUMN_PIXELS = 14;
const MOST_COLUMNS = 8;
const MOST_IN_ORDER = 40; // layers, as in the report. With more the slowest come first, until the reader chooses
const MOST_IN_A_GRAPH = 500; // a canvas may not be much taller

const slowestFirst = /** @type {HTMLInputElement} */ (byId("slowest-first"));
/** @type {TimedNetwork[]} */
let shown = [];
let hasChosenOrder = false;

/** One layer a line, in execution order. It takes the column of an input with no later use. @param {Layer[]} layers */
function layerColumns(layers) {
  const lastUse = [...layers.keys()];
  layers.forEach(({ inputs }, index) => inputs.forEach((input) => (lastUse[input] = Math.max(lastUse[input], index))));
  /** @type {number[]} */
  const busyUntil = [];
  /** @type {number[]} */
  const columns = [];
  layers.forEach(({ inputs }, index) => {
    const inherited = inputs.filter((input) => input < index && lastUse[input] === index).map((at) => columns[at]);
    const free = busyUntil.findIndex((until) => until < index);
    columns[index] = inherited.length ? Math.min(...inherited) : free < 0 ? busyUntil.length : free;
    busyUntil[columns[index]] = lastUse[index];
  });
  return columns;
}

/** @param {Layer[]} layers @param {number[]} totals */
function graphOf(layers, totals) {
  const columns = layerColumns(layers);
  const count = Math.max(...columns) + 1;
  const spacing = COLUMN_PIXELS * Math.min(MOST_COLUMNS / count, 1);
  const x = columns.map((column) => COLUMN_PIXELS / 2 + column * spacing);
  const y = layers.map((_, index) => (index + 1.5) * LAYER_PIXELS); // below the table's headings
  const canvas = element("canvas");
  const pen = paintBoxes(canvas, (count - 1) * spacing + COLUMN_PIXELS + 4, (layers.length + 1) * LAYER_PIXELS, []);
  pen.strokeStyle = "#8793a5";
  layers.forEach(({ inputs }, index) => inputs.forEach((input) => {
    pen.moveTo(x[input], y[input]);
    pen.lineTo(x[input], Math.max(y[index] - 0.8 * LAYER_PIXELS, y[input]));
    pen.lineTo(x[index], y[index]);
  }));
  pen.stroke();
  const most = Math.max(...totals, 1);
  totals.forEach((total, index) => {
    pen.fillStyle = `hsl(${42 - (35 * total) / most} 90% ${92 - (52 * total) / most}%)`;
    pen.beginPath();
    pen.arc(x[index], y[index], 6, 0, 2 * Math.PI);
    pen.fill();
    pen.stroke();
  });
  return canvas;
}

/** @param {TimedNetwork} network */
function partsOf({ spans, layers, times, timed }) {
  const totals = layers.map((_, index) => times.get(index + 1)?.total ?? 0);
  const whole = spans.network?.isAllInLayers ? totals.reduce((sum, total) => sum + total, 0) : timed.total;
  const hasTypes = layers.some(({ type }) => type);
  const order = [...layers.keys()];
  if (slowestFirst.checked) order.sort((a, b) => totals[b] - totals[a]);
  const rows = order.map((index) => {
    const time = times.get(index + 1);
    const figures = time ? [duration(time.total / time.count), percent(time.total, whole)] : ["-", "-"];
    const { type, backend } = layers[index];
    return tableRow("td", [spans.labels[index + 1][1], ...(hasTypes ? [type] : []), backend, ...figures]);
  });
  const headings = tableRow("th", ["Layer", ...(hasTypes ? ["Operator"] : []), "Backend", "Mean", "Share"]);
  const table = element("table", { className: "layers" }, headings, ...rows);
  return slowestFirst.checked || layers.length > MOST_IN_A_GRAPH ? [table] : [graphOf(layers, totals), table];
}

/** @param {TimedNetwork} network */
function titleOf({ spans, times, timed }) {
  const inferences = times.get(0)?.count ?? 0;
  const some = `, with layers timed in ${timed.count.toLocaleString("en")} of ${counted(inferences, "inference")}`;
  return spans.chart + (timed.count < inferences ? some : "");
}

/** @param {TimedNetwork[]} networks */
export function showNetworks(networks) {
  shown = networks.filter(({ layers, times }) => times.size && layers.length);
  shown.sort((a, b) => (b.times.get(0)?.total ?? 0) - (a.times.get(0)?.total ?? 0));
  byId("networks-part").hidden = !shown.length;
  if (!hasChosenOrder && shown.some(({ layers }) => layers.length > MOST_IN_ORDER)) slowestFirst.checked = true;
  const leftOut = shown.length - MOST_NETWORKS;
  byId("more-networks").textContent = leftOut > 0 ? `Not shown: ${counted(leftOut, "network")} with less time.` : "";
  // The boxes stay, so that each keeps how far it was scrolled.
  const parts = byId("networks");
  while (parts.children.length > shown.length) parts.lastElementChild?.remove();
  shown.slice(0, MOST_NETWORKS).forEach((network, index) => {
    if (!parts.children[index]) parts.append(element("div", {}, element("h3"), element("div", { className: "graph" })));
    const [title, graph] = parts.children[index].children;
    title.textContent = titleOf(network);
    graph.replaceChildren(...partsOf(network));
  });
}

slowestFirst.onchange = () => {
  hasChosenOrder = true;
  showNetworks(shown);
};
