// Numbers and names as people read them. A name only ever becomes a text node, or is painted.

const MOST_SECONDS = 999.5;
const MOST_TABLE_ROWS = 10;
const MOST_UNFOLDED_ROWS = 1000;
/** @type {[number, string][]} */
const PREFIXES = [[1e12, "T"], [1e9, "G"], [1e6, "M"], [1e3, "k"], [1, ""], [1e-3, "m"], [1e-6, "µ"], [1e-9, "n"]];
const SCALED_UNITS = ["B", "Hz", "s", "W", "J", "V", "A"];

/** As Python rounds: an exact half goes to the even neighbour. @param {number} size @param {number} decimals */
function fixed(size, decimals) {
  const isHalfway = (size * 2 ** (decimals + 1)) % 2 === 1;
  return (isHalfway ? (2 * Math.round((size * 10 ** decimals) / 2)) / 10 ** decimals : size).toFixed(decimals);
}

/** @param {number} size @param {number} digits */
function significant(size, digits) {
  if (size >= 10 ** (digits - 1)) return Number(fixed(size, 0)).toLocaleString("en");
  const [mantissa, exponent] = size.toExponential(digits - 1).split("e").map(Number);
  if (exponent < -4) return `${mantissa}e-${String(-exponent).padStart(2, "0")}`;
  return Number(fixed(size, digits - 1 - exponent)).toLocaleString("en", { maximumFractionDigits: 20 });
}

/**
 * The twin of `in_units` in terminal/units.py, which a test holds it to. It also takes rates, and more digits.
 * @param {number | null} value @param {string} unit @returns {string}
 */
export function inUnits(value, unit, digits = 3) {
  if (value === null) return "-";
  if (unit.endsWith("/s") && SCALED_UNITS.includes(unit.slice(0, -2))) {
    return `${inUnits(value, unit.slice(0, -2), digits)}/s`;
  }
  const [sign, size] = [value < 0 ? "-" : "", Math.abs(value)];
  if (unit === "s" && size >= MOST_SECONDS) {
    const seconds = Number(fixed(size, 0));
    const minutes = Math.floor(seconds / 60);
    if (minutes < 60) return `${sign}${minutes} min ${seconds % 60} s`;
    return `${sign}${Math.floor(minutes / 60).toLocaleString("en")} h ${minutes % 60} min`;
  }
  const isScaled = SCALED_UNITS.includes(unit) && (unit === "B" ? size >= 1 : size > 0);
  const [factor, prefix] = isScaled ? (PREFIXES.find(([step]) => size >= step) ?? [1e-9, "n"]) : [1, ""];
  return `${sign}${significant(size / factor, digits)} ${prefix}${unit}`.trimEnd();
}

/** @param {number} nanoseconds */
export const duration = (nanoseconds) => inUnits(nanoseconds / 1e9, "s");

/** To the nanosecond, so that typing it gives the same time. @param {number} nanoseconds */
export const seconds = (nanoseconds) => (nanoseconds / 1e9).toFixed(9).replace(/\.?0+$/, "");

/** @param {number} part @param {number} whole */
export const percent = (part, whole) => (whole ? `${fixed(100 * (part / whole), 1)}%` : "-");

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Cut in the middle, since names that are alike often differ at the end. @param {string} text @param {number} most */
export function shortened(text, most) {
  if (text.length <= most) return text;
  const tail = Math.floor((most - 1) / 2);
  return `${text.slice(0, most - 1 - tail)}…${text.slice(text.length - tail)}`;
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} properties @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @param {"th" | "td"} tag @param {string[]} cells */
export function tableRow(tag, cells, title = cells[0]) {
  return element("tr", { title }, ...cells.map((cell) => element(tag, {}, element("bdi", {}, cell))));
}

/**
 * A long table shows its first rows, and a button for the rest.
 * @template Entry
 * @param {HTMLElement} table @param {string[]} headings @param {Entry[]} entries
 * @param {(entry: Entry) => HTMLElement} rowOf
 */
export function fillTable(table, headings, entries, rowOf) {
  const isUnfolded = table.classList.contains("unfolded");
  const shown = entries.slice(0, isUnfolded ? MOST_UNFOLDED_ROWS : MOST_TABLE_ROWS);
  table.replaceChildren(tableRow("th", headings), ...shown.map(rowOf));
  table.hidden = !entries.length;
  if (entries.length <= MOST_TABLE_ROWS) return;
  const button = element("button", { className: "link" }, isUnfolded ? "Show fewer" : "Show more");
  button.onclick = () => {
    table.classList.toggle("unfolded");
    fillTable(table, headings, entries, rowOf);
    table.querySelector("button")?.focus();
  };
  table.append(element("caption", {}, `${shown.length} of ${entries.length.toLocaleString("en")}. `, button));
}

/** Screen readers repeat a list that is filled anew. @param {HTMLElement} list @param {string[]} texts */
export function fillList(list, texts) {
  if (texts.join("") !== list.textContent) list.replaceChildren(...texts.map((text) => element("li", {}, text)));
}
