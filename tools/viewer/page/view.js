// The range on show, everything that changes it, and where its times are on the screen.

const FOLLOWED_NS = 20e9;
const SHORTEST_ZOOM_NS = 1000;

export const [LEFT, RIGHT] = [96, 12];

export const view = {
  start: 0,
  end: 0,
  limits: /** @type {TimeRange} */ ([0, 0]),
  range: /** @type {TimeRange} */ ([0, 1e9]),
  /** A paused range whose data stays, though a live board's window has moved on. */
  kept: /** @type {TimeRange | null} */ (null),
  gaps: /** @type {Gap[]} */ ([]),
  isLive: false,
  isFollowing: false,
  onChange: () => {},
};

export const axis = { left: 0, width: 0, pixels: 0, ticks: /** @type {number[]} */ ([]) };

/** @param {number} time */
export const pixelOf = (time) => LEFT + ((time - view.range[0]) / (view.range[1] - view.range[0])) * axis.pixels;

/** @param {{clientX: number}} pointer */
export function timeAt({ clientX }) {
  return view.range[0] + ((clientX - axis.left - LEFT) / axis.pixels) * (view.range[1] - view.range[0]);
}

/** The stretch around this time that the page has data for. @param {number} time @returns {TimeRange} */
function heldAround(time) {
  const { start, end, kept } = view;
  if (!kept || time >= start) return [start, end];
  return [kept[0], kept[1] < start ? kept[1] : end];
}

/** @param {number} first @param {number} last */
export function isHeld(first, last) {
  return last >= view.start || Boolean(view.kept && last >= view.kept[0] && first <= view.kept[1]);
}

/** The range that the figures are of. @returns {TimeRange} */
export function countedRange() {
  const { range: [from, to], start, end, limits } = view;
  return [from === start ? limits[0] : from, to >= end ? limits[1] : to];
}

/** Cut to the capture. A range with nothing left changes nothing. @param {number} from @param {number} to */
export function select(from, to) {
  const [earliest, latest] = heldAround(from);
  const [start, end] = [Math.max(Math.round(from), earliest), Math.min(Math.round(to), latest)];
  if (start < end) view.range = [start, end];
  view.isFollowing = false;
  view.onChange();
}

/** As far as it can go while it keeps its length. @param {number} from @param {number} length */
function moveTo(from, length) {
  const [earliest, latest] = heldAround(view.range[0]);
  const start = Math.max(Math.min(from, latest - length), earliest);
  select(start, start + length);
}

export const pause = () => select(...view.range);

export const showAll = () => select(view.start, view.end);

/** @param {number} factor */
export function zoom(factor, around = (view.range[0] + view.range[1]) / 2) {
  const [from, to] = view.range;
  const length = Math.max((to - from) * factor, SHORTEST_ZOOM_NS);
  moveTo(around - ((around - from) * length) / (to - from), length);
}

/** @param {number} share */
export function pan(share) {
  const [from, to] = view.range;
  moveTo(from + share * (to - from), to - from);
}

export function follow() {
  const start = Math.max(view.end - FOLLOWED_NS, view.start);
  view.range = [start, Math.max(view.end, start + 1e9)];
  view.isFollowing = true;
  view.onChange();
}

/** @param {Scene} scene */
export function advance({ start, end, limits, gaps, isLive }) {
  const { range, kept } = view;
  if (view.isFollowing || !view.end || range[0] >= start) view.kept = null;
  else if (!kept || range[0] < kept[0] || range[1] > kept[1]) view.kept = range;
  Object.assign(view, { start, end, limits, isLive });
  // Gaps change as they close, so each piece lists all that are in its window.
  const older = view.gaps.filter((gap) => gap.end !== null && gap.end < start && isHeld(gap.start, gap.end));
  view.gaps = [...older, ...gaps];
}
