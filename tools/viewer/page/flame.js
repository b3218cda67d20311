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
  const div = byId("flame");
  const width = div.clientWidth;
  const sum = (stacks) => stacks.reduce((total, [, count]) => total + count, 0);
  const shown = flame.stacks.filter(([frames]) => path.every((frame, depth) => frames[depth] === frame));
  const pixelsPerSample = width / sum(shown);
  flame.boxes = [];
  for (const waiting = [[[], shown, 0]]; waiting.length; ) {
    const [chain, stacks, x0] = waiting.pop();
    const { name, module } = flame.functions[chain.at(-1)] ?? { name: "all", module: "" };
    const colour = module === "[kernel]" ? KERNEL_COLOUR : FLAME_COLOURS[name.length % FLAME_COLOURS.length];
    flame.boxes.push({ x0, x1: x0 + sum(stacks), y0: chain.length + 0.03, y1: chain.length + 0.97, colour, label: name, module, chain });
    const callees = new Map();
    for (const stack of stacks) {
      const frame = stack[0][chain.length];
      if (frame !== undefined) (callees.get(frame) ?? callees.set(frame, []).get(frame)).push(stack);
    }
    let x = x0;
    for (const [frame, theirs, count] of [...callees].map((each) => [...each, sum(each[1])]).sort((a, b) => b[2] - a[2])) {
      if (count * pixelsPerSample >= 1) waiting.push([[...chain, frame], theirs, x]);
      x += count;
    }
  }
  const levels = flame.boxes.reduce((most, box) => Math.max(most, box.chain.length + 1), 1);
  const axis = (range) => ({ visible: false, range });
  const layout = plainLayout(div, levels * FLAME_LEVEL_PIXELS, { xaxis: axis([0, sum(shown)]), yaxis: axis([levels, 0]) });
  Plotly.react(div, boxTraces(flame.boxes, pixelsPerSample, "#1c2430"), layout, { staticPlot: true });
}

function flameBoxAt(event) {
  const { left, top, width } = byId("flame").getBoundingClientRect();
  const x = ((event.clientX - left) / width) * flame.boxes[0].x1;
  const depth = Math.floor((event.clientY - top) / FLAME_LEVEL_PIXELS);
  return flame.boxes.find((box) => box.chain.length === depth && box.x0 <= x && x < box.x1);
}

tipFor(byId("flame"), (event) => {
  const box = flameBoxAt(event);
  return box && [box.label, box.module, `${box.x1 - box.x0} samples, ${percent(box.x1 - box.x0, flame.all)}`].filter(Boolean).join("\n");
});
byId("flame").onclick = (event) => drawFlame(flameBoxAt(event)?.chain ?? []);
