// The time axis that all rows share, and the gestures on it.

import { Lanes } from "page/lanes.js";
import { INK, gridLines, paintBoxes, ticksWithin } from "page/paint.js";
import { byCanvas } from "page/rows.js";
import { byId } from "page/text.js";
import { LEFT, RIGHT, axis, pause, pixelOf, select, showAll, timeAt, view, zoom } from "page/view.js";

const SHORTEST_DRAG_PIXELS = 4;
const PIXELS_PER_TICK = 100;

export function drawAxis() {
  const { left, width } = byId("groups").getBoundingClientRect();
  const pixels = Math.max(Math.floor(width) - LEFT - RIGHT, 50);
  const ticks = ticksWithin(view.range, Math.max(pixels / PIXELS_PER_TICK, 2));
  Object.assign(axis, { left, width: pixels + LEFT + RIGHT, pixels, ticks });
  const step = ticks[1] - ticks[0] || (view.range[1] - view.range[0]) / 10;
  const decimals = Math.max(9 - Math.floor(Math.log10(step * 1.01)), 0);
  const labels = ticks.map((time) => {
    const label = `${(time / 1e9).toFixed(decimals)} s`;
    const middle = Math.min(pixelOf(time), axis.width - 3 * label.length);
    return { x0: middle - 60, x1: middle + 60, y0: 2, y1: 16, label };
  });
  paintBoxes(/** @type {HTMLCanvasElement} */ (byId("axis")), axis.width, 22, [...labels, ...gridLines(17, 22, INK)]);
}

/** @param {Event} event */
const isOnPlot = ({ target }) => target instanceof Element && target.matches(".plot");

/** @param {PointerEvent} click */
function selectBox(click) {
  const row = click.target instanceof Element && byCanvas.get(click.target)?.row;
  const span = row instanceof Lanes && row.boxAt(timeAt(click), click)?.span;
  if (span && span.start < span.end) select(span.start, span.end);
}

/** One pointer drags a range or clicks a box, and a second turns that into a pinch. @param {PointerEvent} down */
function trackGesture(down) {
  const band = byId("band");
  const gesture = new AbortController();
  const options = { signal: gesture.signal };
  const downAt = timeAt(down); // now, since a page that follows moves on
  const fingers = new Map([[down.pointerId, down.clientX]]);
  /** @param {PointerEvent} event */
  const isDrag = (event) => Math.abs(event.clientX - down.clientX) >= SHORTEST_DRAG_PIXELS;
  const end = () => {
    gesture.abort();
    band.hidden = true;
  };
  addEventListener("pointerdown", (event) => fingers.set(event.pointerId, event.clientX), options);
  addEventListener("pointercancel", end, options);
  addEventListener("pointermove", (event) => {
    const [first, second] = fingers.values();
    fingers.set(event.pointerId, event.clientX);
    band.hidden = fingers.size > 1 || !isDrag(event);
    if (second !== undefined) {
      const [firstNow, secondNow] = fingers.values();
      const factor = Math.max(Math.abs(first - second), 20) / Math.max(Math.abs(firstNow - secondNow), 20);
      zoom(factor, timeAt({ clientX: (first + second) / 2 }));
    } else if (isDrag(event)) {
      if (view.isFollowing) pause();
      const start = axis.left + pixelOf(downAt);
      band.style.top = `${byId("axis").getBoundingClientRect().top}px`;
      band.style.left = `${Math.min(start, event.clientX)}px`;
      band.style.width = `${Math.abs(event.clientX - start)}px`;
    }
  }, options);
  addEventListener("pointerup", (up) => {
    end();
    if (fingers.size > 1) return;
    const [from, to] = [downAt, timeAt(up)].sort((a, b) => a - b);
    if (isDrag(up)) select(Math.max(from, view.range[0]), Math.min(to, view.range[1]));
    else selectBox(up);
  }, options);
}

export function listenForGestures() {
  const timeline = byId("timeline");
  timeline.addEventListener("dblclick", (event) => isOnPlot(event) && showAll());
  timeline.addEventListener("pointerdown", (down) => {
    if (isOnPlot(down) && down.isPrimary && !down.button) trackGesture(down);
  });
  timeline.addEventListener("wheel", (event) => {
    if (!(isOnPlot(event) && event.ctrlKey)) return;
    event.preventDefault();
    zoom(Math.exp(Math.max(Math.min(event.deltaY, 50), -50) / 120), timeAt(event));
  }, { passive: false });
}
