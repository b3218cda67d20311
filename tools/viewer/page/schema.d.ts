// What the page is told; ../schema.py says what each field means. Times and lengths are nanoseconds.

type Numbers = Int8Array | Int16Array | Int32Array | Float32Array | Float64Array;
type TimeRange = [from: number, to: number];

interface Line {
  group: string;
  chart: string;
  counter: string;
  name: string;
  unit: string;
  end: Float64Array;
  value: Numbers;
  scale: number;
  breaks: Numbers;
  starts: Float64Array;
  lead: number | null;
  then: number | null;
  fresh: number;
  isPower: boolean;
}

interface Layer {
  type: string;
  backend: string;
  inputs: number[];
}

interface Network {
  layers: Layer[];
  isAllInLayers: boolean;
  inferenceStart: Float64Array;
  inferenceLength: Numbers;
}

interface Spans {
  kind: "trouble" | "thread" | "region" | "network" | "marker";
  key: string;
  group: string;
  chart: string;
  start: Float64Array;
  length: Numbers;
  label: Numbers;
  labels: [lane: string, text: string][];
  network: Network | null;
}

interface Gap {
  counter: string;
  reason: string;
  start: number;
  end: number | null;
}

interface Stacked {
  time: Float64Array;
  stack: Numbers;
  starts: Numbers;
  frames: Numbers;
  running: Numbers;
  symbols: [name: string, module: string][];
}

interface Waits extends Stacked {
  length: Numbers;
}

interface Samples extends Stacked {
  native: Stacked | null;
  waits: Waits | null;
}

interface Scene {
  name: string;
  facts: string;
  problems: string[];
  warnings: string[];
  isLive: boolean;
  start: number;
  end: number;
  limits: TimeRange;
  gaps: Gap[];
  lines: Line[];
  spans: Spans[];
  samples: Samples | null;
  report: string;
}
