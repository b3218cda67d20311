// The flame graph, with callers above what they call.

import { paintBoxes, tipFor } from "page/paint.js";
import { byId, counted, duration, percent } from "page/text.js";

/** @import { Box } from "page/paint.js" */
/** @import { Stack } from "page/sums.js" */
/** @typedef {{stacks: Stack[], symbols: Stacked["symbols"]}} Graph */

const LEVEL_PIXELS = 17;
const COLOURS = ["#f6c177", "#f4b063", "#f8d291", "#f2a47a", "#efbd8e"];
const MODULE_COLOURS = new Map([["[kernel]", "#b7cfe8"], ["[off CPU]", "#cdd3da"]]);

const canvas = /** @type {HTMLCanvasElement} */ (byId("flame"));
const offCpuBox = /** @type {HTMLInputElement} */ (byId("off-cpu"));
const flame = {
  isOffCpu: false,
  stacks: /** @type {Stack[]} */ ([]),
  symbols: /** @type {Samples["symbols"]} */ ([]),
  /** The chain of calls that fills the width. */
  path: /** @type {number[]} */ ([]),
  boxes: /** @type {(Box & {name: string, module: string, chain: number[], count: number})[]} */ ([]),
};

/** @param {Stack[]} stacks */
export const samplesIn = (stacks) => stacks.reduce((sum, { count }) => sum + count, 0);

/** @param {number[]} chain */
const stacksThrough = (chain) => flame.stacks.filter(({ frames }) => chain.every((each, at) => frames[at] === each));

/** @param {Graph} onCpu @param {Graph | null} offCpu Its stacks count nanoseconds. */
export function showFlame(onCpu, offCpu) {
  byId("flame-part").hidden = !onCpu.stacks.length && !offCpu?.stacks.length;
  byId("off-cpu-choice").hidden = !offCpu;
  offCpuBox.onchange = () => showFlame(onCpu, offCpu);
  const shown = (offCpuBox.checked && offCpu) || onCpu;
  Object.assign(flame, shown, { isOffCpu: shown === offCpu, path: [] });
  drawFlame();
}

/** The busiest first. @param {Stack[]} stacks @param {number} depth */
function calleesOf(stacks, depth) {
  /** @type {Map<number, {frame: number, stacks: Stack[], count: number}>} */
  const callees = new Map();
  for (const stack of stacks) {
    if (depth >= stack.frames.length) continue;
    const frame = stack.frames[depth];
    const callee = callees.get(frame) ?? { frame, stacks: [], count: 0 };
    callee.stacks.push(stack);
    callee.count += stack.count;
    callees.set(frame, callee);
  }
  return [...callees.values()].sort((a, b) => b.count - a.count);
}

/** Frames narrower than a pixel are not looked into. */
export function drawFlame() {
  flame.boxes = [];
  canvas.hidden = !flame.stacks.length;
  if (canvas.hidden) return;
  const width = byId("flame-part").clientWidth;
  const shown = stacksThrough(flame.path);
  const pixelsPerSample = width / samplesIn(shown);
  const waiting = [{ chain: /** @type {number[]} */ ([]), stacks: shown, x0: 0 }];
  for (const { chain, stacks, x0 } of waiting) {
    const [name, module] = flame.symbols[chain[chain.length - 1]] ?? ["all", ""];
    const label = name.replace(/(?<=[\w>])\(.*/, ""); // the tip has the parameters
    const colour = MODULE_COLOURS.get(module) ?? COLOURS[label.length % COLOURS.length];
    const [count, y0] = [samplesIn(stacks), chain.length * LEVEL_PIXELS];
    const place = { x0, x1: x0 + count * pixelsPerSample, y0, y1: y0 + LEVEL_PIXELS - 1 };
    flame.boxes.push({ ...place, colour, label, ink: "#1c2430", name, module, chain, count });
    let x = x0;
    for (const callee of calleesOf(stacks, chain.length)) {
      const pixels = callee.count * pixelsPerSample;
      if (pixels >= 1) waiting.push({ chain: [...chain, callee.frame], stacks: callee.stacks, x0: x });
      x += pixels;
    }
  }
  paintBoxes(canvas, width, flame.boxes.reduce((most, box) => Math.max(most, box.y1), 0), flame.boxes);
}

/** @param {MouseEvent} event */
function boxAt({ offsetX: x, offsetY: y }) {
  return flame.boxes.find((box) => box.x0 <= x && x < box.x1 && box.y0 <= y && y <= box.y1);
}

tipFor(canvas, (event) => {
  const box = boxAt(event);
  if (!box) return undefined;
  // The callers of the zoomed frame are drawn as wide as it is, but have samples of their own.
  const count = box.chain.length < flame.path.length ? samplesIn(stacksThrough(box.chain)) : box.count;
  const amount = flame.isOffCpu ? duration(count) : counted(count, "sample");
  const share = `${amount}, ${percent(count, samplesIn(flame.stacks))}`;
  return [box.name, box.module, share].filter(Boolean).join("\n");
});
canvas.addEventListener("click", (event) => {
  flame.path = boxAt(event)?.chain ?? [];
  drawFlame();
});
