// Builds elements, and writes figures for people. Data only ever becomes text nodes.

export const byId = (id) => document.getElementById(id);

/** `spec` is a tag and its classes, as in "span.faint". Children that are null or false are left out. */
export function element(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat(2).filter((child) => child !== null && child !== false));
  return node;
}

export function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
  node.append(...children);
  return node;
}

/** Leaves the contents alone if they would be the same, so that a selection in them lasts. */
export function fill(node, ...children) {
  const fresh = element("div", ...children).childNodes;
  const isSame = fresh.length === node.childNodes.length && [...fresh].every((child, place) => child.isEqualNode(node.childNodes[place]));
  if (!isSame) node.replaceChildren(...fresh);
}

/** The text, with all of it as a tooltip in case it is cut short. */
export const clipped = (spec, text) => Object.assign(element(`${spec}.clip`, text), { title: text });

export const empty = (text) => element("p.empty", text);

const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3, maximumFractionDigits: 1, roundingPriority: "lessPrecision" });

export const count = (number) => Math.round(number).toLocaleString("en");
export const short = (number) => SHORT.format(number);
export const percent = (share) => (share > 0 && share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`);

function inUnits(number, units) {
  const [size, name] = units.findLast(([size]) => number >= size) ?? units[0];
  return `${+(number / size).toFixed(number < 10 * size && size > 1 ? 1 : 0)} ${name}`;
}

export const bytes = (number) => inUnits(number, ["B", "KiB", "MiB", "GiB", "TiB"].map((name, power) => [1024 ** power, name]));
export const duration = (ms) => inUnits(Math.max(ms, 0), [[1, "ms"], [1e3, "s"], [6e4, "min"], [36e5, "h"], [864e5, "d"]]);
