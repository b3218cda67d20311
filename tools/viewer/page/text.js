// Numbers and names as people read them. A name only ever becomes a text node, or goes through `forPlotly`.
"use strict";

const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Plotly reads some tags in its texts, links among them.
const forPlotly = (text) => text.replace(/[&<>]/g, (char) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[char]);

const shortened = (text, most) => (text.length > most ? `${text.slice(0, Math.max(most - 1, 0))}…` : text);

const PREFIXES = [[1e12, "T"], [1e9, "G"], [1e6, "M"], [1e3, "k"], [1, ""], [1e-3, "m"], [1e-6, "µ"], [1e-9, "n"]];

function inUnits(value, unit, digits = 3) {
  const isWhole = /^(B|Hz|)(\/s)?$/.test(unit);
  const isScaled = isWhole ? Math.abs(value) >= 1 : /^[sWJVA](\/s)?$/.test(unit) && value && !(unit === "s" && value >= 1);
  const [factor, prefix] = isScaled ? (PREFIXES.find(([step]) => Math.abs(value) >= step) ?? PREFIXES.at(-1)) : [1, ""];
  return `${Number((value / factor).toPrecision(digits))} ${prefix}${unit}`.trim();
}

const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)} %`;

function fillTable(table, headings, rows) {
  const row = (tag, cells) => element("tr", { title: cells.tip ?? cells[0] }, ...cells.map((cell) => element(tag, {}, cell)));
  table.replaceChildren(row("th", headings), ...rows.map((cells) => row("td", cells)));
  table.hidden = !rows.length;
}

function fillList(list, texts) {
  if (texts.join() !== list.dataset.texts) list.replaceChildren(...texts.map((text) => element("li", {}, text)));
  list.dataset.texts = texts.join();
}
