// The tabs for what a comparison finds besides its rows: amplifiers, and a ranking of layers.

// A row that selects the node which makes a value of the model under test, if there is one.
function rowOfValue(item, node) {
  return { item, target: node ? { node } : undefined };
}

const matching = (items, query) => items.filter((item) => item.name.toLowerCase().includes(query.trim().toLowerCase()));

function amplifiersTab({ comparison, byHandle }) {
  if (!comparison?.amplifiers.length) return undefined;
  const items = comparison.amplifiers.map((amplifier) => ({
    ...amplifier,
    handle: amplifier.handles.at(-1),
    name: amplifier.value,
    op: amplifier.ops.at(-1),
    gain: Number(amplifier.gain === "inf" ? Infinity : amplifier.gain),
  }));
  const { pinned } = comparison;
  const proof = pinned ? ` With their values pinned, the outputs ${pinned.agrees ? "agree" : "still disagree"}.` : "";
  return {
    name: "Amplifiers",
    caption: `Nodes that are right, but magnify the difference in their inputs.${proof}`,
    columns: [
      ...columns("handle", "name", "op"),
      { key: "gain", title: "gain", width: 66, format: scientific, tip: "The relative error after the node over that before it" },
      { key: "flips", title: "flips", width: 54, format: fixed(0), tip: "Elements that a rounding or comparison decided otherwise" },
    ],
    order: { key: "gain", descending: true },
    rows: (query) => matching(items, query).map((item) => rowOfValue(item, byHandle.get(item.handle))),
  };
}

function ownerOf(comparison, key, name) {
  return comparison.rows.find((row) => row[key] === name)?.owner;
}

function rankingTab({ comparison }) {
  if (!comparison?.layers?.length) return undefined;
  const kept = new Set(comparison.keep_in_float.nodes);
  const items = comparison.layers.map((layer) => ({
    ...layer,
    name: layer.nodes.join(", ") || layer.value,
    op: layer.ops.join("+"),
    diverges: layer.nodes.some((name) => kept.has(name)),
  }));
  return {
    name: "Ranking",
    caption: "The marked layers are the shortest list to leave in float.",
    columns: [
      ...columns("name", "op"),
      { key: "effect", title: "effect", width: 60, format: percent, tip: "The share of the outputs' squared error that goes when this layer alone is the trusted one" },
      { key: "clipped", title: "clipped", width: 66, format: percent, tip: "The share of the numbers that its quantizers clip" },
    ],
    order: { key: "effect", descending: true },
    rows: (query) => matching(items, query).map((item) => rowOfValue(item, ownerOf(comparison, "value", item.value))),
  };
}

function overflowsTab({ comparison }) {
  if (!comparison?.overflows?.length) return undefined;
  const items = comparison.overflows.map(({ value, op, largest }) => ({ name: value, op: op ?? "", magnitude: largest }));
  return {
    name: "Overflows",
    caption: "The trusted model's values that are too large for f16.",
    columns: columns("name", "op", "magnitude"),
    rows: (query) => matching(items, query).map((item) => rowOfValue(item, ownerOf(comparison, "other", item.name))),
  };
}

TABS.push(amplifiersTab, rankingTab, overflowsTab);
