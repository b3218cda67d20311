// The rows of the timeline. Only those on the screen are drawn.

const GROUPS = ["Gaps and losses", "CPU", "Inferences and regions", "Accelerators", "Power", "Memory", "PMU and kernel events", "Temperature", "Voltage and current", "Other counters"];
const FOLDED = ["Voltage and current"];
const LANE_PIXELS = 19;
const rows = new Map();

const onScreen = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) target.row.isOnScreen = isIntersecting;
  redraw();
});

function groupNamed(name) {
  const id = `group-${GROUPS.indexOf(name)}`;
  if (!byId(id)) {
    const group = element("details", { id, open: !FOLDED.includes(name) }, element("summary", {}, name));
    const later = [...byId("groups").children].find((other) => other.id > id);
    byId("groups").insertBefore(group, later ?? null);
  }
  return byId(id);
}

function rowFor(Kind, segment) {
  const key = JSON.stringify([segment.group, segment.chart, segment.unit]);
  if (!rows.has(key)) rows.set(key, new Kind(segment));
  return rows.get(key);
}

class Row {
  constructor({ group, chart }, tag, height) {
    this.title = chart;
    this.heading = element("div", { className: "heading" }, element("b", {}, chart));
    this.plot = element(tag, { className: "plot", row: this });
    this.plot.style.height = `${height}px`;
    this.node = element("div", { className: "row" }, this.heading, this.plot);
    groupNamed(group).append(this.node);
    onScreen.observe(this.plot);
    tipFor(this.plot, (event) => this.describe(timeAt(event), event));
  }

  remove() {
    onScreen.unobserve(this.plot);
    if (this.plot.layout) Plotly.purge(this.plot);
    this.node.remove();
  }
}

class ChartRow extends Row {
  static HEIGHT = 84;
  lines = new Map();

  constructor(segment) {
    super(segment, "div", ChartRow.HEIGHT);
    this.unit = segment.unit;
  }

  add(segment, pieceEnd) {
    if (!this.lines.has(segment.name)) {
      const line = Object.assign(new Track(), { colour: COLOURS[this.lines.size % COLOURS.length], isShown: true });
      line.key = element("button", { className: "key", title: `Hide or show ${segment.counter}` }, segment.name);
      line.key.style.setProperty("--colour", line.colour);
      line.key.onclick = () => {
        line.key.ariaPressed = line.isShown = !line.isShown;
        redraw(true);
      };
      this.heading.append(line.key);
      this.lines.set(segment.name, line);
    }
    this.lines.get(segment.name).add(segment, pieceEnd);
  }

  // Returns whether anything is left.
  forget(until) {
    for (const line of this.lines.values()) line.forget(until);
    return [...this.lines.values()].some((line) => line.segments.length);
  }

  draw() {
    const traces = [];
    const shapes = new Map();
    const { pixels } = axis;
    for (const [name, line] of this.lines) {
      const { counter, shape, value, scale } = line.latest;
      line.key.textContent = view.isFollowing ? `${name} ${inUnits(value.at(-1) * scale, this.unit, 4)}` : name;
      line.points = line.isShown ? visiblePoints(line, view.range, pixels) : null;
      if (!line.points) continue;
      const gaps = view.gaps.filter((gap) => gap.counter === counter && gap.end >= view.range[0] && gap.start <= view.range[1]);
      const { x, y, count } = { ...line.points, x: [...line.points.x], y: [...line.points.y] };
      breakAtGaps({ x, y }, gaps.map((gap) => gap.start));
      for (const { start, end } of gaps.slice(0, 50)) {
        const [x0, x1] = [Math.max(start, view.range[0]), Math.min(end, view.range[1])];
        shapes.set(`${x0} ${x1}`, { type: "rect", x0, x1, yref: "paper", y0: 0, y1: 1, fillcolor: TROUBLE, opacity: 0.12, line: { width: 0 } });
      }
      const style = { color: line.colour, width: 1.2, simplify: false, shape: count > pixels ? "linear" : shape };
      traces.push({ x, y, name: forPlotly(name), mode: count < pixels / 8 && !view.isFollowing ? "lines+markers" : "lines", line: style, marker: { size: 4 } });
    }
    const linear = { type: "linear", tickmode: "array", zeroline: false, gridcolor: GRID };
    plot(this.plot, traces, {
      width: axis.width,
      height: ChartRow.HEIGHT,
      margin: { l: LEFT, r: RIGHT, t: 6, b: 6, autoexpand: false },
      xaxis: { ...linear, range: [...view.range], tickvals: axis.ticks, showticklabels: false },
      yaxis: { ...linear, ...valueAxis(traces.flatMap((trace) => trace.y).filter((value) => value !== null), this.unit) },
      shapes: [...shapes.values()],
    });
  }

  describe(time) {
    const texts = [...this.lines].filter(([, line]) => line.points?.x.length).map(([name, { points: { x, y }, latest }]) => {
      const next = Math.min(firstAtOrAfter(x, time), x.length - 1);
      const isPrevious = next && { vh: false, hv: x[next] > time, linear: time - x[next - 1] < x[next] - time }[latest.shape];
      const index = isPrevious ? next - 1 : next;
      return `${name}: ${inUnits(y[index], this.unit, 5)} at ${x[index].toFixed(6)} s`;
    });
    return texts.join("\n");
  }
}

class SpanRow extends Row {
  track = new Track();
  lanes = [];

  constructor(segment) {
    super(segment, "canvas", LANE_PIXELS);
    this.isTrouble = segment.group === GROUPS[0];
    this.mostLanes = segment.group === "CPU" ? Infinity : MOST_LANES;
  }

  add(segment, pieceEnd) {
    this.track.add(segment, pieceEnd);
  }

  forget(until) {
    this.track.forget(until);
    return this.track.segments.length > 0;
  }

  draw() {
    const [from, to] = view.range;
    this.boxes = visibleBoxes(this.track, view.range, axis.pixels / 2, this.mostLanes);
    // Lanes stay while there is room for them, so that the rows below do not jump as the range moves.
    const kept = new Set([...this.lanes, ...this.boxes.keys()]);
    this.lanes = [...(kept.size > this.mostLanes + 1 ? this.boxes.keys() : kept)].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
    const boxes = this.lanes.flatMap((lane, index) => (this.boxes.get(lane) ?? []).map((box) => ({
      x0: pixelOf(Math.max(box.start, from)),
      x1: pixelOf(Math.min(box.end, to)),
      y0: (index + 1) * LANE_PIXELS - (LANE_PIXELS - 2) * box.height,
      y1: (index + 1) * LANE_PIXELS,
      colour: this.isTrouble ? TROUBLE : (box.colour ?? colourOf(box.text)),
      label: box.text,
      ink: "#fff",
    })));
    const names = this.lanes.map((label, index) => ({ x0: 0, x1: LEFT, y0: index * LANE_PIXELS, y1: (index + 1) * LANE_PIXELS, label, align: "right" }));
    const height = Math.max(this.lanes.length, 1) * LANE_PIXELS;
    paintBoxes(this.plot, axis.width, height, [...gridLines(0, height, GRID), ...names, ...boxes]);
  }

  describe(time, event) {
    const lane = this.lanes[Math.floor(event.offsetY / LANE_PIXELS)];
    const slack = 3 * (view.range[1] - view.range[0]) / axis.pixels;
    const box = this.boxes?.get(lane)?.find((each) => each.start - slack <= time && time <= each.end + slack);
    if (!box) return lane;
    if (box.count > 1) return `${box.text}, and ${box.count - 1} more here`;
    const length = box.length ?? box.end - box.start;
    return `${box.text}\n${length ? `${inUnits(length, "s", 4)} from` : "at"} ${(box.at ?? box.start).toFixed(6)} s`;
  }
}

// Gaps change as they close, so each piece lists all that are in view.
function showGaps(gaps, end) {
  view.gaps = gaps.map(([counter, reason, start, until]) => ({ counter, reason, start, end: until ?? end }));
  if (!gaps.length) return;
  const { track } = rowFor(SpanRow, { group: GROUPS[0], chart: "Gaps" });
  track.segments = [];
  track.add({
    start: view.gaps.map((gap) => gap.start),
    length: view.gaps.map((gap) => (gap.end - gap.start) * 1e9),
    label: view.gaps.map((_, index) => index),
    labels: view.gaps.map((gap) => [gap.counter, `${gap.counter}: ${gap.reason}`]),
  }, end);
}
