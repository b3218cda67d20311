// The selected range in figures: its energy, the times of its regions and inferences, and its hottest functions.

const MOST_TABLE_ROWS = 10;

// Adds up the model's stretches: each value stands for a length of time, which ends `lead` after the value's own.
function energyWithin(line, [from, to]) {
  let [joules, covered] = [0, 0];
  for (const { time, value, held = value, scale, lengths, lead } of line.segments) {
    for (let index = firstAtOrAfter(time, from - lead); index < time.length; index++) {
      const end = time[index] + lead;
      const start = end - lengths[lengths.length > 1 ? index : 0];
      if (start > to) break;
      const inside = Math.min(end, to) - Math.max(start, from);
      joules += inside * held[index] * scale;
      covered += inside;
    }
  }
  return [joules, covered];
}

function showEnergy(range) {
  const lines = [...rows.values()].flatMap((row) => [...(row.lines ?? [])]).filter(([, line]) => line.latest.lengths);
  fillTable(byId("energy"), ["Rail", "Energy", "Mean", "Measured"], lines.map(([name, line]) => {
    const [joules, covered] = energyWithin(line, range);
    const figures = covered > 0 ? [inUnits(joules, "J", 4), inUnits(joules / covered, "W", 4)] : ["-", "-"];
    return [name, ...figures, percent(covered, range[1] - range[0])];
  }));
}

// Of the spans that lie wholly in the range. A network's labels go by their place, as layers may share a name.
function timesWithin(track, range) {
  const times = new Map();
  forEachSpan(track, range, (start, end, label, { labels, layers }) => {
    if (start < range[0] || end > range[1]) return;
    const key = layers ? label : labels[label][1];
    if (!times.has(key)) times.set(key, { count: 0, total: 0 });
    const time = times.get(key);
    time.count++;
    time.total += end - start;
  });
  return times;
}

function showTimes(range) {
  const entries = [];
  const networks = [];
  for (const row of [...rows.values()].filter((each) => each.track?.latest.timed)) {
    const times = timesWithin(row.track, range);
    if (row.track.latest.layers) {
      if (times.has(0)) entries.push([row.title, times.get(0)]);
      networks.push([row, times]);
    } else {
      for (const entry of times) entries.push(entry);
    }
  }
  entries.sort((a, b) => b[1].total - a[1].total);
  const cells = ([name, { count, total }]) => [name, count.toLocaleString("en"), inUnits(total / count, "s"), inUnits(total, "s")];
  fillTable(byId("times"), ["Inference or region", "Calls", "Mean", "Total"], entries.slice(0, MOST_TABLE_ROWS).map(cells));
  showNetworks(networks);
}

// Each call stack that was sampled in the range, outermost first, with its number of samples.
function stacksWithin({ time, stack, frames, starts }, [from, to]) {
  const counts = new Uint32Array(starts.length - 1);
  for (let index = 0; index < time.length; index++) if (time[index] >= from && time[index] <= to) counts[stack[index]]++;
  const stacks = [];
  counts.forEach((count, number) => count && stacks.push([frames.subarray(starts[number], starts[number + 1]), count]));
  return stacks;
}

function showFunctions(samples, range, whyNone) {
  const stacks = samples ? stacksWithin(samples, range) : [];
  const functions = (samples?.symbols ?? []).map(([name, module]) => ({ name, module, self: 0, total: 0 }));
  let all = 0;
  for (const [frames, count] of stacks) {
    all += count;
    if (frames.length) functions[frames.at(-1)].self += count;
    for (const frame of frames) {
      if (functions[frame].countedIn !== frames) functions[frame].total += count; // recursion counts once
      functions[frame].countedIn = frames;
    }
  }
  const hottest = functions.filter((each) => each.self).sort((a, b) => b.self - a.self).slice(0, MOST_TABLE_ROWS);
  const cells = (each) => Object.assign([each.name, percent(each.self, all), percent(each.total, all)], { tip: `${each.name}\n${each.module}` });
  fillTable(byId("functions"), [`Function (${all.toLocaleString("en")} samples)`, "Self", "Total"], hottest.map(cells));
  byId("samples").textContent = all ? "" : (whyNone ?? "No samples in this range.");
  showFlame(stacks, functions, all);
}
