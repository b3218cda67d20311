// From every value in a range to what fits the screen, without losing an extreme.

function firstAtOrAfter(times, time) {
  let [low, high] = [0, times.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (times[middle] < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

// The lowest and the highest value under each pixel, and the nearest value outside each end.
function visiblePoints(track, [from, to], pixels) {
  const x = [];
  const y = [];
  const step = (to - from) / pixels;
  let [count, before, after, bucket] = [0, null, null, null];
  const close = () => {
    if (!bucket) return;
    const { low, high } = bucket;
    for (const [time, value] of low[0] === high[0] && low[1] === high[1] ? [low] : low[0] <= high[0] ? [low, high] : [high, low]) {
      x.push(time);
      y.push(value);
    }
  };
  for (const { time, value, scale } of track.segments) {
    let index = firstAtOrAfter(time, from);
    if (index) before = [time[index - 1], value[index - 1] * scale];
    while (index < time.length && time[index] <= to) {
      const pixel = Math.floor((time[index] - from) / step);
      const end = Math.max(firstAtOrAfter(time, Math.min(from + (pixel + 1) * step, to)), index + 1);
      let [lowest, highest] = [index, index];
      for (let other = index + 1; other < end; other++) {
        if (value[other] < value[lowest]) lowest = other;
        else if (value[other] > value[highest]) highest = other;
      }
      const [low, high] = [lowest, highest].map((at) => [time[at], value[at] * scale]);
      if (bucket?.pixel !== pixel) {
        close();
        bucket = { pixel, low, high };
      } else {
        if (low[1] < bucket.low[1]) bucket.low = low;
        if (high[1] > bucket.high[1]) bucket.high = high;
      }
      count += end - index;
      index = end;
    }
    if (index < time.length) after ??= [time[index], value[index] * scale];
  }
  close();
  if (before) [x, y].forEach((list, axis) => list.unshift(before[axis]));
  if (after) [x, y].forEach((list, axis) => list.push(after[axis]));
  return { x, y, count };
}

// A line does not cross a gap.
function breakAtGaps({ x, y }, gapStarts) {
  for (const at of [...new Set(gapStarts.map((start) => firstAtOrAfter(x, start + 1e-9)))].sort((a, b) => b - a)) {
    if (at === 0 || at === x.length) continue;
    x.splice(at, 0, x[at]);
    y.splice(at, 0, null);
  }
}

function forEachSpan(track, [from, to], visit) {
  for (const segment of track.segments) {
    if (segment.pieceEnd < from - 1) continue;
    const { start, length, label } = segment;
    for (let index = 0; index < start.length; index++) {
      const end = start[index] + length[index] / 1e9;
      if (end >= from && start[index] <= to) visit(start[index], end, label[index], segment);
    }
  }
}

const MOST_LANES = 12;
const OTHER_LANES = "(others)";

// Boxes to draw, by lane. Narrow spans share a box in each column, as high as they fill it and named by the longest.
function visibleBoxes(track, range, columns, mostLanes) {
  const [from, to] = range;
  const step = (to - from) / columns;
  const lanes = new Map();
  const laneOf = (name) => {
    if (!lanes.has(name) && lanes.size >= mostLanes) name = OTHER_LANES;
    if (!lanes.has(name)) lanes.set(name, { wide: new Map(), narrow: [] });
    return lanes.get(name);
  };
  let [current, lanesOfLabels] = [null, []];
  forEachSpan(track, range, (start, end, label, segment) => {
    if (segment !== current) [current, lanesOfLabels] = [segment, []];
    const lane = (lanesOfLabels[label] ??= laneOf(segment.labels[label][0]));
    const column = Math.max(Math.min(Math.floor((start - from) / step), Math.floor(columns) - 1), 0);
    const length = end - start;
    const [text, colour] = [segment.labels[label][1], segment.layers && COLOURS[label % COLOURS.length]];
    if (length >= 2 * step) {
      const rival = lane.wide.get(column);
      const box = { start, end, text, colour, count: 1 + (rival?.count ?? 0), height: 1 };
      lane.wide.set(column, rival?.end > end ? Object.assign(rival, { count: box.count }) : box);
      return;
    }
    for (let at = column; at === column || from + at * step < end; at++) {
      const box = (lane.narrow[at] ??= { count: 0, filled: 0, most: -1 });
      const inside = Math.min(end, from + (at + 1) * step) - Math.max(start, from + at * step);
      box.count++;
      box.filled += inside;
      if (inside > box.most) Object.assign(box, { most: inside, at: start, length, text, colour });
    }
  });
  const shared = (box, column) => {
    const start = from + column * step;
    return Object.assign(box, { start, end: start + step, height: box.filled ? Math.min(Math.max(box.filled / step, 0.25), 1) : 1 });
  };
  return new Map([...lanes].map(([name, lane]) => [name, [...lane.wide.values(), ...lane.narrow.map(shared).filter(Boolean)]]));
}
