// The range on show, and everything that changes it.

const FOLLOWED_S = 20;
const SHORTEST_S = 1e-6;
const FIGURES_EVERY_MS = 1000;
const view = { start: 0, end: 0, range: [0, 1], gaps: [], isLive: false, isFollowing: false, samples: null, revision: 0 };
const pending = { frame: 0, figures: 0, drawMs: 0 };

function select(from, to) {
  if (!(Number.isFinite(from) && Number.isFinite(to) && from < to)) return redraw(true);
  const length = Math.max(Math.min(to - from, view.end - view.start), SHORTEST_S);
  const start = Math.max(Math.min(from, view.end - length), view.start);
  Object.assign(view, { range: [start, start + length], isFollowing: false });
  redraw(true);
  showFiguresIn(100);
}

const showAll = () => select(view.start, Math.max(view.end, view.start + SHORTEST_S));

function zoom(factor, around = (view.range[0] + view.range[1]) / 2) {
  select(...view.range.map((time) => around + (time - around) * factor));
}

function pan(share) {
  select(...view.range.map((time) => time + share * (view.range[1] - view.range[0])));
}

function follow() {
  const start = Math.max(view.end - FOLLOWED_S, view.start);
  Object.assign(view, { range: [start, Math.max(view.end, start + 1)], isFollowing: true });
  redraw(true);
  if (!pending.figures) showFiguresIn(FIGURES_EVERY_MS);
}

function redraw(hasChanged = false) {
  view.revision += hasChanged;
  pending.frame ||= requestAnimationFrame(() => {
    pending.frame = 0;
    const began = performance.now();
    byId("follow").textContent = view.isFollowing ? "Pause" : "Follow";
    ["from", "to"].forEach((id, end) => document.activeElement !== byId(id) && (byId(id).value = Number(view.range[end].toFixed(7))));
    drawAxis();
    for (const row of rows.values()) {
      if (!row.isOnScreen || row.revision === view.revision) continue;
      row.revision = view.revision;
      row.draw();
    }
    pending.drawMs = performance.now() - began;
  });
}

function showFiguresIn(milliseconds) {
  clearTimeout(pending.figures);
  pending.figures = setTimeout(showFigures, milliseconds);
}

async function showFigures() {
  pending.figures = 0;
  const { range } = view;
  byId("range").textContent = `${view.isFollowing ? "The last" : "In these"} ${inUnits(range[1] - range[0], "s", 4)}`;
  showEnergy(range);
  showTimes(range);
  if (view.isFollowing) return showFunctions(null, range, "Pause or select a range to see its functions.");
  if (view.samples) return showFunctions(view.samples, range);
  showFunctions(null, range, "Asking for function names…");
  const [samples, problem] = await fetched(`samples?from=${range[0]}&to=${range[1]}`).then(
    ([, [piece]]) => [piece.samples],
    (error) => [null, `No functions: ${error.message}`],
  );
  if (range === view.range) showFunctions(samples, range, problem);
}

function take(pieces) {
  for (const piece of pieces) {
    for (const segment of piece.lines) rowFor(ChartRow, segment).add(segment, piece.end);
    for (const segment of piece.spans) rowFor(SpanRow, segment).add(segment, piece.end);
  }
  const latest = pieces.at(-1);
  const isFirst = byId("state").textContent === "loading";
  Object.assign(view, { start: latest.start ?? 0, end: latest.end, isLive: Boolean(latest.live), samples: latest.samples });
  showGaps(latest.gaps, latest.end);
  for (const [key, row] of view.start ? rows : []) {
    if (row.forget(view.start)) continue;
    row.remove();
    rows.delete(key);
  }
  document.title = `${latest.name} · pyagent`;
  byId("name").textContent = latest.name;
  byId("facts").textContent = latest.facts;
  showState(view.isLive ? "live" : latest.samples ? inUnits(latest.end, "s") : "ended");
  fillList(byId("problems"), latest.problems);
  fillList(byId("notes"), latest.notes);
  byId("report").hidden = !latest.report;
  byId("report").lastChild.textContent = latest.report ?? "";
  if (view.isLive && (isFirst || view.isFollowing)) follow();
  else if (isFirst || view.isFollowing) showAll();
}

function showState(text) {
  Object.assign(byId("state"), { textContent: text, className: text === "live" ? text : "" });
  byId("follow").hidden = text !== "live";
}

byId("all").onclick = showAll;
byId("out").onclick = () => zoom(3);
byId("earlier").onclick = () => pan(-0.5);
byId("later").onclick = () => pan(0.5);
byId("follow").onclick = () => (view.isFollowing ? select(...view.range) : follow());
byId("from").onchange = byId("to").onchange = ({ target }) => {
  const [from, to] = [byId("from").valueAsNumber, byId("to").valueAsNumber];
  const length = view.range[1] - view.range[0];
  if (from < to) select(from, to);
  else if (target.id === "from") select(from, from + length);
  else select(to - length, to);
};
addEventListener("resize", () => {
  redraw(true);
  showFiguresIn(200);
});

(async () => {
  try {
    for await (const pieces of arrivingPieces()) {
      take(pieces);
      // A slow machine gets fewer, larger updates, and time to answer the pointer between them.
      await new Promise((resolve) => setTimeout(resolve, Math.min(pending.drawMs, 1000)));
    }
  } catch (error) {
    showState("stopped");
    byId("problems").append(element("li", {}, `No more data: ${error.message}. Is pyagent view still running?`));
    throw error;
  }
})();
