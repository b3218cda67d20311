// Charts are Plotly's. Boxes are painted directly, since there are thousands of them in each update.

const COLOURS = ["#2f6fb7", "#e07b1a", "#2e9458", "#c8433b", "#8460b8", "#1a9aa8", "#b8931a", "#c4569d", "#7a6a58", "#6b8e23"];
const [TROUBLE, GRID, INK] = ["#d92d20", "#e8ebf0", "#46536a"];
const [LEFT, RIGHT] = [96, 12];
const FONT = { family: "system-ui, sans-serif", size: 11, color: INK };
const PIXELS_PER_CHARACTER = 6.8;

function colourOf(text) {
  let hash = 0;
  for (const char of text) hash = (hash * 31 + char.codePointAt(0)) % 1000003;
  return COLOURS[hash % COLOURS.length];
}

function plot(div, traces, layout) {
  const clear = "rgba(0,0,0,0)";
  const plain = { margin: { l: 0, r: 0, t: 0, b: 0 }, font: FONT, showlegend: false, paper_bgcolor: clear, plot_bgcolor: clear };
  Plotly.react(div, traces, { ...plain, ...layout }, { staticPlot: true });
}

// Round numbers, about `most` of them.
function ticksWithin([low, high], most) {
  const decade = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = decade * ([1, 2, 5].find((factor) => decade * factor >= (high - low) / most) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

function valueAxis(values, unit) {
  const start = unit === "°C" ? (values[0] ?? 0) : 0;
  const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((best, value) => pick(best, value), start));
  const span = high - low || 1;
  const range = [low - span * 0.05, low + span * 1.07];
  const tickvals = ticksWithin(range, 3.5);
  return { range, tickvals, ticktext: tickvals.map((value) => forPlotly(`${inUnits(value, unit, 4)} `)) };
}

// A box has x0, x1, y0 and y1 in pixels, and may have a colour and a label. The labels are also the canvas's text.
function paintBoxes(canvas, width, height, boxes) {
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: `${FONT.size}px ${FONT.family}`, textBaseline: "middle" });
  const labels = [];
  for (const { x0, x1, y0, y1, colour, label = "", ink = INK, align = "center" } of boxes) {
    pen.fillStyle = colour ?? "transparent";
    pen.fillRect(x0, y0, x1 - x0 - (x1 - x0 > 5), y1 - y0);
    const room = Math.floor((x1 - x0 - 4) / PIXELS_PER_CHARACTER);
    if (!label || room < Math.min(label.length, 4)) continue;
    labels.push(shortened(label, room));
    Object.assign(pen, { fillStyle: ink, textAlign: align });
    pen.fillText(labels.at(-1), align === "right" ? x1 - 4 : (x0 + x1) / 2, (y0 + y1) / 2 + 1, x1 - x0 - 4);
  }
  canvas.textContent = labels.join("\n");
}

function tipFor(target, describe) {
  const tip = byId("tip");
  target.addEventListener("mouseleave", () => (tip.hidden = true));
  target.addEventListener("mousemove", (event) => {
    tip.textContent = describe(event) ?? "";
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 4)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
  });
}
