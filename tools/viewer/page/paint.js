// Painting on canvases, and the tip beside the pointer.

import { byId, shortened } from "page/text.js";
import { axis, pixelOf } from "page/view.js";

/**
 * In pixels.
 * @typedef {{x0: number, x1: number, y0: number, y1: number}} Place
 * @typedef {Place & {colour?: string, label?: string, ink?: string, align?: "center" | "right"}} Box
 */

export const COLOURS = [
  "#2f6fb7", "#e07b1a", "#2e9458", "#c8433b", "#8460b8", "#1a9aa8", "#b8931a", "#c4569d", "#7a6a58", "#6b8e23",
];
export const [TROUBLE, GRID, INK] = ["#d92d20", "#e8ebf0", "#46536a"];
const PIXELS_PER_CHARACTER = 6.4;

/** @param {string} text */
export function colourOf(text) {
  let hash = 0;
  for (let index = 0; index < text.length; index++) hash = (hash * 31 + text.charCodeAt(index)) % 1000003;
  return COLOURS[hash % COLOURS.length];
}

/** Round numbers, about `most` of them. @param {number[]} ends @param {number} most */
export function ticksWithin([low, high], most) {
  const decade = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = decade * ([1, 2, 5].find((factor) => decade * factor >= (high - low) / most) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

/** @param {number} y0 @param {number} y1 @param {string} colour @returns {Box[]} */
export function gridLines(y0, y1, colour) {
  return axis.ticks.map((time) => Math.round(pixelOf(time))).map((x) => ({ x0: x, x1: x + 1, y0, y1, colour }));
}

/**
 * Clears the canvas first, and returns its pen. The labels are also the canvas's text, for screen readers.
 * @param {HTMLCanvasElement} canvas @param {number} width @param {number} height @param {Box[]} boxes
 */
export function paintBoxes(canvas, width, height, boxes) {
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  const labels = [];
  for (const { x0, x1, y0, y1, colour, label = "", ink = INK, align = "center" } of boxes) {
    pen.fillStyle = colour ?? "transparent";
    pen.fillRect(x0, y0, x1 - x0 - Number(x1 - x0 > 5), y1 - y0);
    const room = Math.floor((x1 - x0 - 4) / PIXELS_PER_CHARACTER);
    if (!label || room < Math.min(label.length, 5)) continue;
    const text = shortened(label, room);
    labels.push(text);
    pen.fillStyle = ink;
    pen.textAlign = align;
    pen.fillText(text, align === "right" ? x1 - 4 : (x0 + x1) / 2, (y0 + y1) / 2 + 1, x1 - x0 - 4);
  }
  canvas.textContent = labels.join("\n");
  return pen;
}

/** @param {HTMLElement} target @param {(event: MouseEvent) => string | undefined} describe */
export function tipFor(target, describe) {
  const tip = byId("tip");
  target.addEventListener("mouseleave", () => (tip.hidden = true));
  target.addEventListener("mousemove", (event) => {
    tip.textContent = describe(event) ?? "";
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 4), 0)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
  });
}
