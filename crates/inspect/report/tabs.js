// What each tab lists. table.js says what a tab is.

// Each takes the report's `view`, and gives a tab or nothing. A script adds one of its own here.
const TABS = [layersTab, operatorsTab, kernelsTab, nodesTab, valuesTab];

const recorded = (count) => (known(count) ? String(count) : "–");

const COLUMNS = {
  handle: { title: "#", width: 44, format: fixed(0), tip: "Debug handle" },
  name: { title: "name" },
  op: { title: "operator", width: 96 },
  ms: { title: "ms", width: 68, format: milliseconds },
  share: { title: "share", width: 54, format: percent },
  count: { title: "nodes", width: 54, format: fixed(0) },
  local: { title: "local", width: 66, format: scientific, tip: "The relative error that the node adds" },
  accumulated: { title: "accum.", width: 66, format: scientific, tip: "With the error that it inherits" },
  nans: { title: "NaN", width: 54, format: recorded },
  infinities: { title: "inf", width: 54, format: recorded },
  subnormals: { title: "subnormal", width: 80, format: recorded },
  magnitude: { title: "largest", width: 70, format: scientific, tip: "The greatest absolute value" },
  algorithm: { title: "algorithm", width: 130 },
  gflops: { title: "GFLOP/s", width: 64, format: fixed(1) },
  gbps: { title: "GB/s", width: 48, format: fixed(1) },
  limit: { title: "limit", width: 54, format: percent, tip: "The share of the nearer of the machine's two limits" },
};

const columns = (...keys) => keys.flat().map((key) => ({ key, ...COLUMNS[key] }));
const nodeRow = (node) => ({ item: node, target: { node } });
const SLOWEST_FIRST = { key: "ms", descending: true };
const TIME_CAPTION = "A kernel's time goes to its products, or else evenly to its nodes.";

function nodesTab({ nodes, comparison }) {
  const counts = nodes.some((node) => known(node.nans)) ? ["nans", "infinities"] : [];
  const numbers = comparison ? ["local", "accumulated", "ms"] : [...counts, "ms", "share"];
  return {
    name: "Nodes",
    caption: `${TIME_CAPTION}${numbers.includes("nans") ? " –: not recorded." : ""}`,
    columns: columns("handle", "name", "op", numbers),
    rows: (query) => search(nodes, query).map(nodeRow),
  };
}

function valuesTab({ nodes }) {
  const held = nodes.filter((node) => known(node.nans));
  if (held.length === 0) return undefined;
  return {
    name: "Values",
    caption: "The nodes whose outputs were recorded.",
    columns: columns("handle", "name", "magnitude", "nans", "infinities", "subnormals"),
    rows: (query) => search(held, query).map(nodeRow),
  };
}

function kernelsTab({ kernels, manifest, block: { peaks } }) {
  const row = (kernel) => {
    const name = kernel.lead?.name || kernel.name;
    const algorithm = kernel.role === "between" && kernel.lead ? kernel.name : (kernel.algorithm ?? (kernel.lead && kernel.name));
    const item = { ...kernel, handle: kernel.instruction, name, algorithm };
    return { item, target: { kernel }, depth: Number(Boolean(kernel.delegate)) };
  };
  const rates = peaks ? ["gflops", "gbps", "limit"] : [];
  const all = columns("handle", "name", manifest ? "algorithm" : [], "ms", "share", rates);
  all[0].tip = "The kernel's index, or ExecuTorch's instruction";
  const limits = peaks && `This machine reaches ${peaks.gflops.toFixed(0)} GFLOP/s, and ${peaks.gbps.toFixed(1)} GB/s from memory.`;
  return {
    name: "Kernels",
    caption: limits ?? (manifest ? "This dump does not say what work its kernels do." : "A delegate's time is without the operators in it."),
    columns: all,
    order: manifest ? SLOWEST_FIRST : undefined,
    rows: (query) => search(kernels, query).map(row),
  };
}

function group(id, name, children) {
  const items = children.map((row) => row.item);
  const [ms, count] = [sum(items, (item) => item.ms), sum(items, (item) => item.count ?? 1)];
  const local = items.map((item) => item.local).reduce(larger, undefined);
  const diverges = items.some((item) => item.diverges);
  return { id, children, item: { name, ms, share: known(ms) ? view.share(ms) : undefined, count, local, diverges } };
}

// Nodes in groups, with the time that no node bears, so that the top level adds up to the run.
function overview(name, { nodes, kernels, comparison }, groups) {
  const rest = kernels.filter((kernel) => kernel.payers.length === 0 && kernel.role !== "recording");
  const restRow = (kernel) => ({ item: kernel, target: { kernel }, isRest: true });
  return {
    name,
    caption: TIME_CAPTION,
    columns: columns("name", "op", "count", comparison ? "local" : [], "ms", "share"),
    order: SLOWEST_FIRST,
    rows: (query) => [...groups(search(nodes, query)), ...(query.trim() ? [] : rest.map(restRow))],
  };
}

function operatorsTab(view) {
  const byOperator = (nodes) => [...Map.groupBy(nodes, (node) => node.op)];
  return overview("Operators", view, (nodes) => byOperator(nodes).map(([op, held]) => group(op, op, held.map(nodeRow))));
}

// A module that holds nothing but another is one row with it, and a number keeps the name before it.
function modules(nodes, depth) {
  const parts = Map.groupBy(nodes, (node) => node.path[depth]);
  const own = (parts.get(undefined) ?? []).map(nodeRow);
  parts.delete(undefined);
  const inner = [...parts].map(([part, held]) => {
    const { path } = held[0];
    let end = depth + 1;
    while (end < path.length && held.every((node) => node.path[end] === path[end])) end += 1;
    const name = path.slice(depth > 0 && /^\d+$/.test(part) ? depth - 1 : depth, end).join(".");
    return group(path.slice(0, end).join("."), name, modules(held, end));
  });
  return [...inner, ...own];
}

function layersTab(view) {
  if (!view.nodes.some((node) => node.module)) return undefined;
  for (const node of view.nodes) node.path = node.module?.split(".", 32) ?? ["no module"];
  return { ...overview("Layers", view, (nodes) => modules(nodes, 0)), opensLargest: true };
}
