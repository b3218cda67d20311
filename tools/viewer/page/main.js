// Takes the pieces as they come, and ties the controls and the address to the range.

import { drawAxis, listenForGestures } from "page/axis.js";
import { showFigures } from "page/figures.js";
import { drawFlame } from "page/flame.js";
import { arrivingPieces } from "page/pieces.js";
import { addToRows, drawRows, forgetOldRows, showGaps } from "page/rows.js";
import { byId, duration, element, fillList, seconds } from "page/text.js";
import { advance, follow, pan, pause, select, showAll, view, zoom } from "page/view.js";

const FIGURES_AFTER_MS = 100;
const FOLLOWED_FIGURES_EVERY_MS = 1000;
const SILENT_AFTER_MS = 3000;

const ends = ["from", "to"].map((id) => /** @type {HTMLInputElement} */ (byId(id)));
const pending = { frame: 0, figures: 0, silence: 0, drawMs: 0 };
/** @type {Scene | null} */
let latest = null;

function draw() {
  const began = performance.now();
  cancelAnimationFrame(pending.frame);
  pending.frame = 0;
  byId("follow").textContent = view.isFollowing ? "Pause" : "Follow";
  drawAxis();
  drawRows(true);
  pending.drawMs = performance.now() - began;
}

function redraw() {
  pending.frame ||= requestAnimationFrame(draw);
}

function showRange() {
  pending.figures = 0;
  const [from, to] = view.range;
  const isAll = view.isFollowing || (from === view.start && to === view.end);
  history.replaceState(null, "", isAll ? location.href.split("#")[0] : `#from=${seconds(from)}&to=${seconds(to)}`);
  showFigures(latest?.samples ?? null);
}

view.onChange = () => {
  ends.forEach((input, end) => {
    if (!(view.isFollowing && input === document.activeElement)) input.value = seconds(view.range[end]);
  });
  redraw();
  if (view.isFollowing && pending.figures) return;
  clearTimeout(pending.figures);
  pending.figures = setTimeout(showRange, view.isFollowing ? FOLLOWED_FIGURES_EVERY_MS : FIGURES_AFTER_MS);
};

/** Returns whether the address has a range. @param {string} address */
function selectAsAddressed(address) {
  const asked = new URLSearchParams(new URL(address).hash.slice(1));
  const [from, to] = [Number(asked.get("from") ?? 0) * 1e9, Number(asked.get("to") ?? Infinity) * 1e9];
  const hasRange = (asked.has("from") || asked.has("to")) && Math.max(from, view.start) < Math.min(to, view.end);
  if (hasRange) select(from, to);
  return hasRange;
}

/** An end that passes the other one takes it along. @param {number} end */
function takeTyped(end) {
  const [[from, to], typed] = [view.range, ends[end].valueAsNumber * 1e9];
  if (end === 0) select(typed, typed < to ? to : typed + to - from);
  else select(typed > from ? from : typed - (to - from), typed);
}

/** @param {string} text */
function showState(text) {
  Object.assign(byId("state"), { textContent: text, className: text === "live" ? text : "" });
  byId("follow").hidden = !view.isLive;
}

/** @param {Scene} scene */
function showHeader({ name, facts, problems, warnings, report, isLive, samples, start, end }) {
  document.title = `${name} · pyagent`;
  byId("name").textContent = name;
  byId("facts").textContent = facts;
  fillList(byId("problems"), problems);
  fillList(byId("warnings"), warnings);
  byId("report").hidden = !report;
  byId("report-text").textContent = report;
  clearTimeout(pending.silence);
  if (!isLive) return showState(samples ? duration(end - start) : "ended");
  showState(end ? "live" : "waiting for the board");
  if (end) pending.silence = setTimeout(showState, SILENT_AFTER_MS, "no data from the board");
}

/** @param {Scene[]} pieces */
function take(pieces) {
  const isFirst = !latest;
  latest = pieces[pieces.length - 1];
  pieces.forEach(addToRows);
  advance(latest);
  showGaps();
  if (view.start && !latest.samples) forgetOldRows();
  showHeader(latest);
  const isAddressed = isFirst && selectAsAddressed(location.href);
  if (view.isFollowing || (isFirst && !isAddressed)) (view.isLive ? follow : showAll)();
  if (isFirst) draw();
}

byId("all").onclick = showAll;
byId("in").onclick = () => zoom(1 / 3);
byId("out").onclick = () => zoom(3);
byId("earlier").onclick = () => pan(-0.5);
byId("later").onclick = () => pan(0.5);
byId("follow").onclick = () => (view.isFollowing ? pause() : follow());
ends.forEach((input, end) => (input.onchange = () => takeTyped(end)));
// By the time of the event, `showRange` may have put the former range back into the address.
addEventListener("hashchange", (event) => selectAsAddressed(event.newURL) || showAll());
addEventListener("resize", () => {
  redraw();
  drawFlame();
});
listenForGestures();

try {
  for await (const pieces of arrivingPieces()) {
    take(pieces);
    // A slow machine gets fewer, larger updates, and time to answer the pointer between them.
    await new Promise((resolve) => setTimeout(resolve, Math.min(pending.drawMs, 1000)));
  }
} catch (error) {
  clearTimeout(pending.silence);
  view.isLive = false;
  if (view.isFollowing) pause();
  showState("stopped");
  byId("problems").append(element("li", {}, /** @type {Error} */ (error).message));
}
