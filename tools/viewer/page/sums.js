// The figures of a range. The model has decided what each value and each span stands for; these only add them up.
// A moment at a range's start is inside it, and one at its end is not, as in apc/model/selection.py.

/** @import { Track } from "page/pieces.js" */
/** @typedef {{count: number, total: number}} Time */
/** @typedef {{frames: Numbers, running: number, count: number}} Stack */
/** @typedef {{name: string, module: string, self: number, total: number}} Tally */

const MOST_RECENT = 10_000;

/** @param {Numbers | number[]} sorted @param {number} wanted */
export function firstAtOrAfter(sorted, wanted) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * Visits the values from `first` up to `stop` in unbroken runs, each with the start of its first value.
 * @param {Line} line @param {number} first @param {number} stop
 * @param {(first: number, stop: number, start: number) => void} visit
 */
export function forEachRun({ end, breaks, starts }, first, stop, visit) {
  for (let run = firstAtOrAfter(breaks, first + 1) - 1; first < stop; run++) {
    const next = Math.min(breaks[run + 1] ?? stop, stop);
    visit(first, next, breaks[run] === first ? starts[run] : end[first - 1]);
    first = next;
  }
}

/** The place after the last value that can stand for a time before `to`. @param {Line} line @param {number} to */
export function stopAfter({ end, breaks, then }, to) {
  const mayOverlap = then !== null && breaks.length > 1;
  return mayOverlap ? end.length : Math.min(firstAtOrAfter(end, to) + 1, end.length);
}

/** The joules, and the nanoseconds that have readings. @param {Track<Line>} track @param {TimeRange} range */
export function energyWithin(track, [from, to]) {
  let [joules, covered] = [0, 0];
  for (const line of track.touching([from, to])) {
    const { end, value, scale } = line;
    forEachRun(line, firstAtOrAfter(end, from), stopAfter(line, to), (first, stop, start) => {
      const began = Math.min(Math.max(start, from), to);
      let [sum, reached] = [0, began];
      for (let index = first; index < stop; index++) {
        const until = end[index] < to ? end[index] : to;
        sum += (until - reached) * value[index];
        reached = until;
      }
      joules += (sum * scale) / 1e9;
      covered += reached - began;
    });
  }
  return { joules, covered };
}

/**
 * Of the calls that lie wholly in the range: regions by name, and a network's by the place of their label.
 * @param {Track<Spans>} track @param {TimeRange} range
 * @param {number} [cold] The start of an inference whose layers do not count.
 */
export function timesWithin(track, [from, to], cold) {
  /** @type {Map<string | number, Time>} */
  const times = new Map();
  for (const { start, length, label, labels, network } of track.touching([from, to])) {
    const [callStart, callLength] = network ? [network.inferenceStart, network.inferenceLength] : [start, length];
    const [counts, totals] = [new Float64Array(labels.length), new Float64Array(labels.length)];
    for (let index = 0; index < start.length; index++) {
      if (callStart[index] < from || callStart[index] >= to || callStart[index] + callLength[index] > to) continue;
      if (callStart[index] === cold && label[index]) continue;
      counts[label[index]]++;
      totals[label[index]] += length[index];
    }
    counts.forEach((count, place) => {
      const key = network ? place : labels[place][1];
      const before = times.get(key) ?? { count: 0, total: 0 };
      if (count) times.set(key, { count: before.count + count, total: before.total + totals[place] });
    });
  }
  return times;
}

/**
 * The inferences in the range whose layers count. Where only some were timed, a cold first one cannot stand for the
 * rest, as in apc/model/calls.py.
 * @param {Track<Spans>} track @param {TimeRange} range @returns {Time & {cold?: number}}
 */
export function timedInferences(track, [from, to]) {
  const timed = { count: 0, total: 0 };
  const recent = new Set(); // of their starts, since threads mix their layers
  let [inferences, first, firstLength] = [0, Infinity, 0];
  let firstTimed = Infinity;
  for (const { label, network } of track.touching([from, to])) {
    for (let index = 0, last = -1; network && index < label.length; index++) {
      const [start, length] = [network.inferenceStart[index], network.inferenceLength[index]];
      if (start < from || start >= to || start + length > to) continue;
      if (start < first) [first, firstLength] = [start, length];
      if (!label[index]) inferences++;
      if (!label[index] || start === last || recent.has((last = start))) continue;
      if (recent.size >= MOST_RECENT) recent.clear();
      recent.add(start);
      [timed.count, timed.total, firstTimed] = [timed.count + 1, timed.total + length, Math.min(firstTimed, start)];
    }
  }
  if (firstTimed !== first || timed.count < 2 || timed.count === inferences) return timed;
  return { count: timed.count - 1, total: timed.total - firstLength, cold: first };
}

/** Each call stack that was sampled in the range, outermost first. @param {Stacked} samples @param {TimeRange} range */
export function stacksWithin({ time, stack, frames, starts, running }, [from, to]) {
  const counts = new Uint32Array(starts.length - 1);
  for (let index = 0; index < time.length; index++) if (time[index] >= from && time[index] < to) counts[stack[index]]++;
  return countedStacks(counts, frames, starts, running);
}

/** The same for waits, which count by their nanoseconds in the range. @param {Waits} waits @param {TimeRange} range */
export function waitsWithin({ time, length, stack, frames, starts, running }, [from, to]) {
  const counts = new Float64Array(starts.length - 1);
  for (let index = 0; index < time.length; index++) {
    counts[stack[index]] += Math.max(Math.min(time[index] + length[index], to) - Math.max(time[index], from), 0);
  }
  return countedStacks(counts, frames, starts, running);
}

/**
 * @param {Uint32Array | Float64Array} counts
 * @param {Numbers} frames @param {Numbers} starts @param {Numbers} running
 */
function countedStacks(counts, frames, starts, running) {
  /** @type {Stack[]} */
  const stacks = [];
  counts.forEach((count, at) => {
    if (count) stacks.push({ frames: frames.subarray(starts[at], starts[at + 1]), running: running[at], count });
  });
  return stacks;
}

/** One for each symbol. @param {Stack[]} stacks @param {Samples["symbols"]} symbols @returns {Tally[]} */
export function tallies(stacks, symbols) {
  const functions = symbols.map(([name, module]) => ({ name, module, self: 0, total: 0 }));
  const countedIn = new Int32Array(symbols.length).fill(-1); // recursion counts once
  stacks.forEach(({ frames, running, count }, place) => {
    if (running >= 0) functions[running].self += count;
    for (const frame of frames) {
      if (countedIn[frame] !== place) functions[frame].total += count;
      countedIn[frame] = place;
    }
  });
  return functions;
}
