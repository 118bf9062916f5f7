// Shortening names, and searching them.

const ruler = document.createElement("canvas").getContext("2d");

function widthOf(text, font) {
  ruler.font = `${font} system-ui, sans-serif`;
  return ruler.measureText(text).width;
}

// A word or a number, with the separators before it.
const PART = /[^\p{L}\p{N}]*(?:\p{L}+|\p{N}+)|.+/gsu;
const isNumber = (part) => /\p{N}$/u.test(part);

function sharedLength(a, b = "") {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length += 1;
  return length;
}

// Gives `shorten(name, font, width)` for these names. It keeps numbers, and of each word as much as
// tells it from the other words that follow the same beginning.
function shortener(names) {
  const root = { next: new Map() };
  const path = (name) => {
    let branch = root;
    return (name.match(PART) ?? []).map((part) => {
      if (!branch.next.has(part)) branch.next.set(part, { part, next: new Map(), parent: branch });
      return (branch = branch.next.get(part));
    });
  };
  names.forEach(path);

  // What comes before the word that names a first number can go, if the rest tells names apart.
  const lead = (name) => Math.max(0, (name.match(PART) ?? []).findIndex(isNumber) - 1);
  const rest = (name) => (name.match(PART) ?? []).slice(lead(name)).join("");
  const byRest = Map.groupBy(new Set(names), rest);

  function needed(branch) {
    if (known(branch.needs)) return branch.needs;
    const sorted = [...branch.parent.next.keys()].sort();
    sorted.forEach((part, at) => {
      const shared = Math.max(sharedLength(part, sorted[at - 1]), sharedLength(part, sorted[at + 1]));
      branch.parent.next.get(part).needs = isNumber(part) ? Infinity : sorted.length > 1 ? shared + 1 : 0;
    });
    return branch.needs;
  }

  // From the whole name to the least of it.
  function* attempts(name) {
    yield name;
    const [branches, dropped] = [path(name), byRest.get(rest(name))?.length === 1 ? lead(name) : 0];
    const namesNumber = (at) => isNumber(branches[at + 1]?.part ?? "");
    const cut = (lengthOf) => {
      const parts = branches.map((branch, at) => {
        const length = at < dropped ? 0 : lengthOf(needed(branch), at);
        return branch.part.length > length + 1 || length === 0 ? `${branch.part.slice(0, length)}…` : branch.part;
      });
      return parts.join("").replaceAll(/…+/g, "…");
    };
    for (const most of [Infinity, 12, 9, 7, 5]) yield cut((needs, at) => Math.max(needs, most, namesNumber(at) ? 6 : 0));
    // A name of many short words keeps those that follow a telling one.
    const follows = (at, count) => branches.slice(Math.max(0, at - count), at + 1).some(needed);
    for (const count of [3, 2]) yield cut((needs, at) => (follows(at, count) ? Math.max(needs, 7) : 0));
    yield cut((needs, at) => (namesNumber(at) ? Math.max(needs, 6) : needs && Math.max(needs, 4)));
    yield cut((needs) => needs);
  }

  return (name, font, width) => {
    let text;
    for (text of attempts(name)) if (widthOf(text, font) <= width) return text;
    // Names differ most towards their ends.
    let kept = [...text].slice(-60);
    while (kept.length > 2 && widthOf(kept.join(""), font) > width) kept = ["…", ...kept.slice(2)];
    return kept.join("");
  };
}

// Separators do not count, a number is matched whole, and "layer 2" finds "layers.2".
function pattern(term) {
  const runs = term.match(/\p{L}+|\p{N}+/gu);
  if (!runs) return { test: (text) => text.includes(term) };
  const parts = runs.map((run, at) => {
    if (isNumber(run)) return `(?<!\\p{N})${run}(?!\\p{N})`;
    return isNumber(runs[at + 1] ?? "") ? `${run.replace(/(?<=..)s$/, "")}s?` : run;
  });
  return new RegExp(parts.join("[^\\p{L}\\p{N}\\n]*"), "u");
}

// The items that have every term of a query in `text`. If there are none, the reading widens: to
// `context` too, and then to numbers that stand apart from the words before them.
function search(items, query) {
  const words = query.trim().toLowerCase().replaceAll(/[#@](?=\d+(\s|$))/g, " handle ").trim();
  if (words === "") return items;
  for (const separator of [/(?<!\p{L})\s+|\s+(?!\s|\d+(?:\s|$))/u, /\s+/]) {
    const patterns = words.split(separator).map(pattern);
    for (const texts of [(item) => item.text, (item) => `${item.text}\n${item.context}`]) {
      const found = items.filter((item) => patterns.every((term) => term.test(texts(item))));
      if (found.length > 0) return found;
    }
  }
  return [];
}
