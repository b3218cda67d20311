// The time axis that all rows share, and the gestures on it.

const SHORTEST_DRAG_PIXELS = 4;
const axis = { left: 0, width: 0, pixels: 0, ticks: [] };

const pixelOf = (time) => LEFT + ((time - view.range[0]) / (view.range[1] - view.range[0])) * axis.pixels;
const timeAt = ({ clientX }) => view.range[0] + ((clientX - axis.left - LEFT) / axis.pixels) * (view.range[1] - view.range[0]);
const gridLines = (y0, y1, colour) => axis.ticks.map((time) => ({ x0: Math.round(pixelOf(time)), x1: Math.round(pixelOf(time)) + 1, y0, y1, colour }));

function drawAxis() {
  const { left, width } = byId("groups").getBoundingClientRect();
  const pixels = Math.max(Math.floor(width) - LEFT - RIGHT, 50);
  Object.assign(axis, { left, width: pixels + LEFT + RIGHT, pixels, ticks: ticksWithin(view.range, Math.max(pixels / 90, 2)) });
  const decimals = Math.max(-Math.floor(Math.log10((axis.ticks[1] - axis.ticks[0] || 1) * 1.01)), 0);
  const labels = axis.ticks.map((time) => ({ x0: pixelOf(time) - 55, x1: pixelOf(time) + 55, y0: 2, y1: 16, label: `${time.toFixed(decimals)} s` }));
  paintBoxes(byId("axis"), axis.width, 22, [...labels, ...gridLines(17, 22, INK)]);
}

function onPlots(kind, listener) {
  byId("timeline").addEventListener(kind, (event) => event.target.closest(".plot") && listener(event), { passive: false });
}

onPlots("dblclick", () => showAll());
onPlots("wheel", (event) => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  zoom(Math.exp(Math.max(Math.min(event.deltaY, 50), -50) / 120), timeAt(event));
});
onPlots("pointerdown", (down) => {
  if (down.button) return;
  const band = byId("band");
  const dragging = new AbortController();
  const listen = (kind, listener) => addEventListener(kind, listener, { signal: dragging.signal });
  const isDrag = (event) => Math.abs(event.clientX - down.clientX) >= SHORTEST_DRAG_PIXELS;
  const end = () => {
    dragging.abort();
    band.hidden = true;
  };
  listen("pointermove", (event) => {
    if (view.isFollowing && isDrag(event)) select(...view.range);
    band.hidden = !isDrag(event);
    const top = `${byId("axis").getBoundingClientRect().top}px`;
    Object.assign(band.style, { top, left: `${Math.min(down.clientX, event.clientX)}px`, width: `${Math.abs(event.clientX - down.clientX)}px` });
  });
  listen("pointercancel", end);
  listen("pointerup", (up) => {
    end();
    const [from, to] = [timeAt(down), timeAt(up)].sort((a, b) => a - b);
    if (isDrag(up)) select(Math.max(from, view.range[0]), Math.min(to, view.range[1]));
  });
});
