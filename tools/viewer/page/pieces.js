// Reads pieces (see pieces.py), from the page's own file or from its server.

const ARRAYS = { i1: Int8Array, i2: Int16Array, i4: Int32Array, f4: Float32Array, f8: Float64Array };
const RETRIES = 3;
const RETRY_MS = 1000;

/** @typedef {{column: keyof ARRAYS, at: number, count: number, first?: number}} Column */

/** @param {ArrayBuffer} buffer @returns {Generator<Scene>} */
function* readPieces(buffer) {
  for (let at = 0; at < buffer.byteLength; ) {
    const [textBytes, allBytes] = new Uint32Array(buffer, at, 2);
    // A copy, where pieces come together, so that each can be freed alone.
    const own = allBytes + 8 === buffer.byteLength ? buffer : buffer.slice(at, at + 8 + allBytes);
    const columns = new Map();
    yield JSON.parse(new TextDecoder().decode(new Uint8Array(own, 8, textBytes)), (_, value) => {
      if (!value?.column) return value;
      const key = `${value.at} ${value.count}`;
      if (!columns.has(key)) columns.set(key, readColumn(own, 8 + textBytes, value));
      return columns.get(key);
    });
    at += 8 + allBytes;
  }
}

/** Doubles hold 104 days in nanoseconds. @param {ArrayBuffer} buffer @param {number} offset @param {Column} column */
function readColumn(buffer, offset, { column, at, count, first }) {
  const numbers = new ARRAYS[column](buffer, offset + at, count);
  if (first === undefined) return numbers;
  const times = new Float64Array(count);
  for (let index = 0, time = first; index < count; index++) times[index] = time += numbers[index];
  return times;
}

/** @param {string} text @returns {Uint8Array<ArrayBuffer>} */
function fromBase64(text) {
  if ("fromBase64" in Uint8Array && typeof Uint8Array.fromBase64 === "function") return Uint8Array.fromBase64(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

/** @param {string} address @returns {Promise<{headers: Headers, pieces: Scene[]}>} */
async function fetched(address, retries = 0) {
  try {
    const response = await fetch(address);
    if (!response.ok) throw new Error(await response.text());
    return { headers: response.headers, pieces: [...readPieces(await response.arrayBuffer())] };
  } catch (error) {
    if (!retries) throw error;
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    return fetched(address, retries - 1);
  }
}

/**
 * Of a live board, which has forgotten those before `start`.
 * @param {TimeRange} range @returns {Promise<Pick<Scene, "samples" | "start">>}
 */
export async function fetchedSamples([from, to]) {
  return (await fetched(`samples?from=${from}&to=${to}`)).pieces[0];
}

/** @param {Element[]} scripts */
async function embeddedPieces(scripts) {
  try {
    const packed = new Blob(scripts.map((each) => fromBase64(each.textContent ?? "")));
    const unpacked = packed.stream().pipeThrough(new DecompressionStream("deflate"));
    return [...readPieces(await new Response(unpacked).arrayBuffer())];
  } catch (cause) {
    throw new Error("This file is cut off or damaged. Write it again with pyagent report --html.", { cause });
  }
}

/** Yields lists of pieces until the capture is over. */
export async function* arrivingPieces() {
  const embedded = [...document.querySelectorAll('script[type="application/zlib"]')];
  if (embedded.length || location.protocol === "file:") {
    yield await embeddedPieces(embedded);
    return;
  }
  for (let seen = 0, isLive = true; isLive; ) {
    const { headers, pieces } = await fetched(`pieces?after=${seen}`, RETRIES).catch((cause) => {
      throw new Error(`No more data: ${cause.message}. Is pyagent view still running?`, { cause });
    });
    seen = Number(headers.get("Pieces"));
    if (!pieces.length) continue;
    isLive = pieces[pieces.length - 1].isLive;
    yield pieces;
  }
}

/**
 * One line of a chart, or one row of spans: its segments, one from each piece that has any.
 * @template {object} Segment
 */
export class Track {
  /** @type {(Segment & {first: number, last: number})[]} */
  segments = [];

  /** @param {Segment} latest */
  constructor(latest) {
    this.latest = latest;
  }

  /** @param {Segment} segment @param {number} first @param {number} last */
  add(segment, first, last) {
    this.latest = segment;
    this.segments.push(Object.assign(segment, { first, last }));
  }

  /** @param {TimeRange} range */
  touching([from, to]) {
    return this.segments.filter(({ first, last }) => last >= from && first <= to);
  }

  /** @param {(first: number, last: number) => boolean} isHeld */
  keep(isHeld) {
    this.segments = this.segments.filter(({ first, last }) => isHeld(first, last));
  }
}
