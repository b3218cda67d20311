// Each network's layers as a graph, coloured by their time in the range.

const MOST_NETWORKS = 4;
const LAYER_PIXELS = 21;
const COLUMN_PIXELS = 14;

// One layer a line, in execution order. A layer takes the column of an input that has no later use.
function layerColumns(layers) {
  const lastUse = layers.map((_, index) => index);
  layers.forEach(([, inputs], index) => inputs.forEach((input) => (lastUse[input] = Math.max(lastUse[input], index))));
  const busyUntil = [];
  const columns = [];
  layers.forEach(([, inputs], index) => {
    const inherited = inputs.filter((input) => input < index && lastUse[input] === index).map((input) => columns[input]);
    const free = busyUntil.findIndex((until) => until < index);
    columns[index] = inherited.length ? Math.min(...inherited) : free < 0 ? busyUntil.length : free;
    busyUntil[columns[index]] = lastUse[index];
  });
  return columns;
}

function drawNetwork(div, { layers, labels }, times) {
  const columns = layerColumns(layers);
  const edges = { x: [], y: [], mode: "lines", line: { color: "#9aa5b5", width: 1.2 } };
  layers.forEach(([, inputs], index) => inputs.forEach((input) => {
    edges.x.push(columns[input], columns[input], columns[index], null);
    edges.y.push(input, Math.max(index - 0.8, input), index, null);
  }));
  const totals = layers.map((_, index) => times.get(index + 1)?.total ?? 0);
  const all = times.get(0)?.total ?? totals.reduce((sum, total) => sum + total, 0);
  const y = layers.map((_, index) => index);
  const colorscale = [[0, "#fff3d6"], [0.5, "#f59a3c"], [1, "#b3200e"]];
  const marker = { size: 14, color: totals, colorscale, cmin: 0, cmax: Math.max(...totals, 1e-9), line: { color: "#7c8798", width: 1 } };
  const [first, last] = [Math.max(...columns) + 1, div.clientWidth / COLUMN_PIXELS - 1];
  const texts = (x, textposition, describe) => ({ x: y.map(() => x), y, mode: "text", textposition, text: y.map(describe).map(forPlotly) });
  const figures = (index) => {
    const time = times.get(index + 1);
    return time ? `${layers[index][0]} · ${inUnits(time.total / time.count, "s")} · ${percent(time.total, all)}` : "";
  };
  const names = (index) => shortened(labels[index + 1][1], Math.max((last - first) * 2 - 26, 8));
  const traces = [edges, { x: columns, y, mode: "markers", marker }, texts(first, "middle right", names), texts(last, "middle left", figures)];
  const axes = { xaxis: { visible: false, range: [-1, last] }, yaxis: { visible: false, range: [layers.length - 0.5, -0.5] } };
  const font = { ...FONT, size: 12, color: "#1c2430" };
  plot(div, traces, { width: div.clientWidth, height: layers.length * LAYER_PIXELS, font, ...axes });
  div.names = labels.slice(1).map((label) => label[1]);
}

function showNetworks(networks) {
  const busiest = networks.filter(([row, times]) => times.size && row.track.latest.layers.length);
  busiest.sort((a, b) => (b[1].get(0)?.total ?? 0) - (a[1].get(0)?.total ?? 0));
  const parts = byId("networks");
  while (parts.children.length > busiest.length) {
    Plotly.purge(parts.lastChild.querySelector(".layers"));
    parts.lastChild.remove();
  }
  busiest.slice(0, MOST_NETWORKS).forEach(([row, times], index) => {
    if (!parts.children[index]) {
      const div = element("div", { className: "layers" });
      tipFor(div, (event) => div.names[Math.floor((event.clientY - div.getBoundingClientRect().top) / LAYER_PIXELS)]);
      parts.append(element("div", {}, element("h3"), element("div", { className: "graph" }, div)));
    }
    parts.children[index].firstChild.textContent = row.title;
    drawNetwork(parts.children[index].querySelector(".layers"), row.track.latest, times);
  });
}
