// Elements, numbers and colours. Text from a model only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const known = (value) => value !== undefined && value !== null;

// Each column keeps to one of these formats. JSON holds "nan" and "inf" as text.
const formatter = (write) => (number) => {
  if (!known(number)) return "";
  if (typeof number === "string") return number;
  return number === Infinity ? "inf" : write(number);
};
const fixed = (digits) => formatter((number) => number.toFixed(digits));
const milliseconds = fixed(4);
const percent = formatter((share) => `${(100 * share).toFixed(1)}%`);
const scientific = formatter((number) => (number === 0 ? "0" : number.toExponential(2)));

// For a number that stands alone.
const format = formatter((number) => {
  const plain = Math.abs(number) >= 0.01 && Math.abs(number) < 1e5;
  return plain ? String(Number(number.toPrecision(4))) : scientific(number);
});

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

const larger = (a, b) => (!known(a) || b > a ? b : a);

const greatest = (items, size) =>
  items.reduce((best, item) => (best && !(size(item) > size(best)) ? best : item), undefined);

// Undefined if nothing is known of any item.
const sum = (items, size) =>
  items.map(size).filter(known).reduce((total, part) => (total ?? 0) + part, undefined);

const clamp = (number, least, most) => Math.max(least, Math.min(most, number));

// White for 0, red for 1.
function heat(level) {
  const t = clamp(level || 0, 0, 1);
  return `hsl(${48 - 44 * t} 92% ${100 - 32 * t}%)`;
}
