// The panel that describes the selected range: its energy, the times of its calls, and its hottest functions.

import { samplesIn, showFlame } from "page/flame.js";
import { showNetworks } from "page/layers.js";
import { fetchedSamples } from "page/pieces.js";
import { charts, spanRows } from "page/rows.js";
import { energyWithin, stacksWithin, tallies, timedInferences, timesWithin, waitsWithin } from "page/sums.js";
import { byId, counted, duration, fillTable, inUnits, percent, seconds, tableRow } from "page/text.js";
import { countedRange, view } from "page/view.js";

/** @import { Time } from "page/sums.js" */

/** The last samples that a live board gave, which it may since have forgotten. */
let asked = { range: /** @type {TimeRange} */ ([0, 0]), samples: /** @type {Samples | null} */ (null), start: 0 };

/** @param {TimeRange} range */
function showEnergy(range) {
  const tracks = [...charts.values()].flatMap((chart) => [...chart.lines.values()].map((line) => line.track));
  const length = view.range[1] - view.range[0];
  const rails = tracks.filter((track) => track.latest.isPower);
  fillTable(byId("energy"), ["Rail", "Energy", "Mean", "Measured"], rails, (track) => {
    const { joules, covered } = energyWithin(track, range);
    const figures = covered > 0 ? [inUnits(joules, "J"), inUnits(joules / (covered / 1e9), "W")] : ["-", "-"];
    return tableRow("td", [track.latest.name, ...figures, percent(Math.min(covered, length), length)]);
  });
}

/** @param {TimeRange} range */
function showTimes(range) {
  /** @type {[string | number, Time][]} */
  let calls = [];
  const networks = [];
  for (const { track } of spanRows.values()) {
    const { kind, chart, network } = track.latest;
    if (kind === "region") calls = [...calls, ...timesWithin(track, range)];
    if (!network) continue;
    const timed = timedInferences(track, range);
    const times = timesWithin(track, range, timed.cold);
    const inferences = times.get(0);
    if (inferences) calls.push([chart, inferences]);
    networks.push({ spans: track.latest, layers: network.layers, times, timed });
  }
  calls.sort((a, b) => b[1].total - a[1].total);
  fillTable(byId("times"), ["Inference or region", "Calls", "Mean", "Total"], calls, ([name, { count, total }]) =>
    tableRow("td", [String(name), count.toLocaleString("en"), inUnits(total / 1e9 / count, "s"), duration(total)]));
  showNetworks(networks);
}

/** @param {TimeRange} range */
function hasLostRecords([from, to]) {
  return spanRows.get("Losses")?.track.segments.some(({ start, length, label, labels }) =>
    start.some((time, at) => labels[label[at]][0] === "loss" && time < to && time + length[at] >= from));
}

const CUT = "[missing callers]"; // a mark in a stack, and no function

/** @param {Samples | null} samples @param {TimeRange} range @param {string} [remark] */
function showFunctions(samples, range, remark) {
  const stacks = samples ? stacksWithin(samples, range) : [];
  const all = samplesIn(stacks);
  const native = samples?.native ? stacksWithin(samples.native, range) : stacks;
  const functions = tallies(native, samples?.symbols ?? []).filter((each) => each.total && each.module !== CUT);
  functions.sort((a, b) => b.self - a.self || b.total - a.total);
  fillTable(byId("functions"), [`Function (${counted(all, "sample")})`, "Self", "Total"], functions, (each) =>
    tableRow("td", [each.name, percent(each.self, all), percent(each.total, all)], `${each.name}\n${each.module}`));
  const loss = hasLostRecords(range) ? "Perf records were lost in this range, so samples are missing." : "";
  byId("samples").textContent = remark ?? (loss || (all ? "" : "No samples in this range."));
  const waits = samples?.waits && { stacks: waitsWithin(samples.waits, range), symbols: samples.waits.symbols };
  showFlame({ stacks, symbols: samples?.symbols ?? [] }, waits ?? null);
}

/** @param {TimeRange} range */
async function showLiveFunctions(range) {
  const shown = view.range;
  if (view.isFollowing) return showFunctions(null, range, "Pause or select a range to see its functions.");
  const wasAsked = asked.range[0] <= shown[0] && shown[1] <= asked.range[1];
  if (!(wasAsked && shown[0] < view.start)) {
    showFunctions(null, range, "Asking for function names…");
    try {
      const answer = await fetchedSamples(range);
      if (shown !== view.range) return;
      asked = { ...answer, range: shown };
    } catch (error) {
      if (shown === view.range) showFunctions(null, range, `No functions: ${/** @type {Error} */ (error).message}`);
      return;
    }
  }
  const forgotten = `The samples before ${seconds(asked.start)} s are no longer held.`;
  showFunctions(asked.samples, range, shown[0] < asked.start ? forgotten : undefined);
}

/** @param {Samples | null} samples Those of a saved capture. */
export function showFigures(samples) {
  const [[from, to], range] = [view.range, countedRange()];
  const length = duration(to - from);
  const title = view.isFollowing ? `The last ${length}` : `${length}, from ${seconds(from)} to ${seconds(to)} s`;
  byId("range").textContent = title;
  showEnergy(range);
  showTimes(range);
  if (samples) showFunctions(samples, range);
  else showLiveFunctions(range);
}
