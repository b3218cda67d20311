// Reads pieces (see pieces.py), from the page's own file or from its server. Times are seconds.

const ARRAYS = { i1: Int8Array, i2: Int16Array, i4: Int32Array, f4: Float32Array, f8: Float64Array };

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

function readColumn(buffer, offset, { column, at, count, first }) {
  const numbers = new ARRAYS[column](buffer, offset + at, count);
  if (first === undefined) return numbers;
  const seconds = new Float64Array(count);
  for (let index = 0, nanoseconds = first; index < count; index++) seconds[index] = (nanoseconds += numbers[index]) / 1e9;
  return seconds;
}

function fromBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

async function fetched(address) {
  const response = await fetch(address);
  if (!response.ok) throw new Error(await response.text());
  return [response.headers, [...readPieces(await response.arrayBuffer())]];
}

// Yields lists of pieces until the capture is over.
async function* arrivingPieces() {
  const embedded = [...document.querySelectorAll('script[type="application/zlib"]')];
  if (embedded.length) {
    const packed = new Blob(embedded.map((each) => fromBase64(each.text)));
    const unpacked = packed.stream().pipeThrough(new DecompressionStream("deflate"));
    yield [...readPieces(await new Response(unpacked).arrayBuffer())];
    return;
  }
  for (let seen = 0, isLive = true; isLive; ) {
    const [headers, pieces] = await fetched(`pieces?after=${seen}`);
    seen = headers.get("Pieces");
    if (!pieces.length) continue;
    isLive = pieces.at(-1).live;
    yield pieces;
  }
}

// One line of a chart, or one row of spans: its segments, one from each piece that has any.
class Track {
  segments = [];

  add(segment, pieceEnd) {
    this.latest = segment;
    this.segments.push(Object.assign(segment, { pieceEnd }));
  }

  forget(until) {
    while (this.segments[0]?.pieceEnd <= until) this.segments.shift();
  }
}
