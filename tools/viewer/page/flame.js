// The flame graph, with callers above what they call.

const FLAME_LEVEL_PIXELS = 17;
const FLAME_COLOURS = ["#f6c177", "#f4b063", "#f8d291", "#f2a47a", "#efbd8e"];
const KERNEL_COLOUR = "#b7cfe8";
const flame = {};

function showFlame(stacks, functions, all) {
  byId("flame-part").hidden = !all;
  Object.assign(flame, { stacks, functions, all, boxes: [] });
  if (all) drawFlame([]);
}

// `path` is the chain of calls that fills the width. Frames narrower than a pixel are not looked into.
function drawFlame(path) {
  const width = byId("flame-part").clientWidth;
  const sum = (stacks) => stacks.reduce((total, [, count]) => total + count, 0);
  const shown = flame.stacks.filter(([frames]) => path.every((frame, depth) => frames[depth] === frame));
  const pixelsPerSample = width / sum(shown);
  flame.boxes = [];
  for (const waiting = [[[], shown, 0]]; waiting.length; ) {
    const [chain, stacks, x0] = waiting.pop();
    const { name, module } = flame.functions[chain.at(-1)] ?? { name: "all", module: "" };
    const colour = module === "[kernel]" ? KERNEL_COLOUR : FLAME_COLOURS[name.length % FLAME_COLOURS.length];
    const [count, y0] = [sum(stacks), chain.length * FLAME_LEVEL_PIXELS];
    const place = { x0, x1: x0 + count * pixelsPerSample, y0, y1: y0 + FLAME_LEVEL_PIXELS - 1 };
    flame.boxes.push({ ...place, colour, label: name, ink: "#1c2430", module, chain, count });
    const callees = new Map();
    for (const stack of stacks) {
      const frame = stack[0][chain.length];
      if (frame !== undefined) (callees.get(frame) ?? callees.set(frame, []).get(frame)).push(stack);
    }
    let x = x0;
    for (const [frame, theirs, count] of [...callees].map((each) => [...each, sum(each[1])]).sort((a, b) => b[2] - a[2])) {
      if (count * pixelsPerSample >= 1) waiting.push([[...chain, frame], theirs, x]);
      x += count * pixelsPerSample;
    }
  }
  paintBoxes(byId("flame"), width, flame.boxes.reduce((most, box) => Math.max(most, box.y1), 0), flame.boxes);
}

const flameBoxAt = ({ offsetX: x, offsetY: y }) => flame.boxes.find((box) => box.x0 <= x && x < box.x1 && box.y0 <= y && y <= box.y1);

tipFor(byId("flame"), (event) => {
  const box = flameBoxAt(event);
  return box && [box.label, box.module, `${box.count} samples, ${percent(box.count, flame.all)}`].filter(Boolean).join("\n");
});
byId("flame").onclick = (event) => drawFlame(flameBoxAt(event)?.chain ?? []);
