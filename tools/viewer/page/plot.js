// What all the plots share: colours, the time axis, and the tip under the pointer.

const COLOURS = ["#2f6fb7", "#e07b1a", "#2e9458", "#c8433b", "#8460b8", "#1a9aa8", "#b8931a", "#c4569d", "#7a6a58", "#6b8e23"];
const TROUBLE = "#d92d20";
const [LEFT, RIGHT] = [92, 8];
const CONFIG = { displayModeBar: false, doubleClick: false, showTips: false, showAxisDragHandles: false };
const FONT = { family: "system-ui, sans-serif", size: 11, color: "#46536a" };

function colourOf(text) {
  let hash = 0;
  for (const char of text) hash = (hash * 31 + char.codePointAt(0)) % 1000003;
  return COLOURS[hash % COLOURS.length];
}

function plainLayout(div, height, more) {
  const clear = "rgba(0,0,0,0)";
  const margin = { l: 0, r: 0, t: 0, b: 0 };
  return { width: div.clientWidth, height, margin, font: FONT, showlegend: false, paper_bgcolor: clear, plot_bgcolor: clear, ...more };
}

const plotWidth = (div) => Math.max(div.clientWidth - LEFT - RIGHT, 50);

function plotOverTime(div, traces, height, { xaxis, yaxis, margin, shapes = [] }) {
  const isNew = !div.layout;
  const layout = plainLayout(div, height, {
    margin: { l: LEFT, r: RIGHT, t: 6, b: 6, autoexpand: false, ...margin },
    xaxis: { type: "linear", range: [...view.range], showticklabels: false, zeroline: false, gridcolor: "#e8ebf0", nticks: 10, ...xaxis },
    yaxis: { type: "linear", fixedrange: true, zeroline: false, gridcolor: "#e8ebf0", ...yaxis },
    hovermode: false,
    dragmode: "zoom",
    shapes,
  });
  Plotly.react(div, traces, layout, CONFIG);
  if (!isNew) return;
  div.on("plotly_relayout", (change) => "xaxis.range[0]" in change && select(change["xaxis.range[0]"], change["xaxis.range[1]"]));
  div.on("plotly_doubleclick", showAll);
  div.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    zoom(Math.exp(Math.max(Math.min(event.deltaY, 50), -50) / 120), timeAt(div, event));
  }, { passive: false });
}

function valueAxis(values, unit) {
  const start = unit === "°C" ? (values[0] ?? 0) : 0;
  const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((best, value) => pick(best, value), start));
  const span = high - low || 1;
  const decade = 10 ** Math.floor(Math.log10(span / 3));
  const step = decade * [1, 2, 5, 10].find((factor) => decade * factor >= span / 3);
  const tickvals = [0, 1, 2, 3].map((index) => (Math.ceil(low / step) + index) * step);
  const ticktext = tickvals.map((value) => forPlotly(inUnits(value, unit, 4)));
  return { range: [low - span * 0.05, low + span * 1.07], tickmode: "array", tickvals, ticktext };
}

function timeAt(div, event) {
  const [from, to] = view.range;
  return from + ((event.clientX - div.getBoundingClientRect().left - LEFT) / plotWidth(div)) * (to - from);
}

function tipFor(div, describe) {
  const tip = byId("tip");
  div.addEventListener("mouseleave", () => (tip.hidden = true));
  div.addEventListener("mousemove", (event) => {
    tip.textContent = describe(event) ?? "";
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 4)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
  });
}

// Boxes of x0, x1, y0, y1, colour and label, as one path for each colour: bars would be an element each.
function boxTraces(boxes, pixelsPerUnit, textColour) {
  const paths = new Map();
  const labels = { x: [], y: [], text: [], mode: "text", textfont: { color: textColour, size: 11 } };
  for (const { x0, x1, y0, y1, colour, label } of boxes) {
    if (!paths.has(colour)) paths.set(colour, { x: [], y: [], mode: "none", fill: "toself", fillcolor: colour });
    const right = (x1 - x0) * pixelsPerUnit > 5 ? x1 - 1 / pixelsPerUnit : x1;
    paths.get(colour).x.push(x0, x0, right, right, null);
    paths.get(colour).y.push(y0, y1, y1, y0, null);
    const characters = Math.floor(((x1 - x0) * pixelsPerUnit - 4) / 6.8);
    if (characters < Math.min(label.length, 4) || !label) continue;
    labels.x.push((x0 + x1) / 2);
    labels.y.push((y0 + y1) / 2);
    labels.text.push(forPlotly(shortened(label, characters)));
  }
  return [...paths.values(), labels];
}
