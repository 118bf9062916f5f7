// All that is known of what is selected.

const MOST_TENSORS = 8;
const MOST_LINKS = 30;

// Lines under labels. A label with no line is left out.
function facts(entries) {
  const given = Object.entries(entries).map(([name, lines]) => [name, [lines].flat().filter(Boolean)]);
  const entry = ([name, lines]) => [html("dt", {}, name), html("dd", {}, lines.map((line) => html("div", {}, line)))];
  return html("dl", {}, given.filter(([, lines]) => lines.length > 0).map(entry));
}

const atMost = (count, items, draw) => [
  ...items.slice(0, count).map(draw),
  items.length > count ? `and ${items.length - count} more` : "",
];

const nodeLink = (node) => link({ node }, node.name || `${node.op} ${node.handle}`);
const nodeLinks = (nodes) => atMost(MOST_LINKS, [...new Set(nodes)], nodeLink);
const valueLink = (value) => html("span", {}, link({ value }, value.name), ` ${value.type ?? ""}`);

function gapTable(row) {
  const gaps = ["local", "accumulated"].filter((kind) => row?.[kind] && !row[kind].mismatch);
  if (gaps.length === 0) return [];
  const measures = gaps.map((kind) => {
    const { snr, max_abs: largest, l1, mse, metrics } = row[kind];
    return { relative: relative(row[kind]), "SNR dB": fixed(2)(snr), largest, L1: l1, MSE: mse, ...metrics };
  });
  const line = (tag, name, texts) =>
    html("tr", {}, html("th", {}, name), texts.map((text) => html(tag, { class: "number" }, text)));
  const measure = (name) => line("td", name, measures.map((column) => scientific(column[name])));
  return html("table", { class: "gaps" }, line("th", "", gaps), Object.keys(measures[0]).map(measure));
}

function tensorDetails(tensor, row) {
  const about = facts({
    type: `${tensor.dtype}[${tensor.shape.join(", ")}], ${tensor.location}`,
    bytes: tensor.left_out && "left out: the debug buffer was full",
    mean: format(tensor.mean),
    NaN: tensor.nans && String(tensor.nans),
    infinite: tensor.infinities && String(tensor.infinities),
    subnormal: tensor.subnormals && String(tensor.subnormals),
    mismatch: row?.local?.mismatch ?? row?.accumulated?.mismatch,
    "compared with": row?.other_ops.length && `${known(row.instruction) ? `instruction ${row.instruction}` : row.other}, ${row.other_ops.join("+")}`,
  });
  return [html("h3", {}, tensor.name), about, histogram(tensor), gapTable(row)];
}

// The most suspect first.
function tensorsOf(node) {
  const rows = new Map(node.rows.map((row) => [row.value, row]));
  const suspect = (tensor) => Number(rows.get(tensor.name)?.diverges ?? tensor.nans > 0);
  const tensors = node.tensors.toSorted((a, b) => suspect(b) - suspect(a));
  return atMost(MOST_TENSORS, tensors, (tensor) => tensorDetails(tensor, rows.get(tensor.name)));
}

function kernelDetails(kernel) {
  const rate = (amount, unit, perSecond, share) =>
    known(perSecond) && `${format(amount / 1e6)} M${unit}: ${perSecond.toFixed(1)} G${unit}/s, ${percent(share)} of the peak`;
  const spread = view.block.runs > 1 && known(kernel.p10_ms);
  const about = facts({
    time: [
      `${milliseconds(kernel.p50_ms)} ms${kernel.calls > 1 ? ` in ${kernel.calls} calls` : ""}`,
      spread && `p10 ${milliseconds(kernel.p10_ms)}, p90 ${milliseconds(kernel.p90_ms)}`,
      kernel.role === "delegate" && `${milliseconds(kernel.ms)} ms outside its operators`,
    ],
    inside: kernel.delegate && link({ kernel: kernel.delegate }, kernel.delegate.name),
    algorithm: kernel.algorithm,
    reads: [kernel.inputs?.join(", "), kernel.shapes_vary && "at first; the shapes vary"],
    writes: kernel.outputs?.join(", "),
    arithmetic: rate(kernel.flops, "FLOP", kernel.gflops, kernel.of_compute),
    memory: rate(kernel.bytes, "B", kernel.gbps, kernel.of_memory),
  });
  const title = kernel.title === kernel.name ? kernel.name : `${kernel.title}: ${kernel.name}`;
  const notes = kernel.notes.map((note) => html("p", { class: "note" }, `It ${note}.`));
  return html("div", { class: "card" }, html("h3", {}, title), about, notes);
}

function nodeDetails(node, chosen) {
  const lost = node.made.map(({ name, location: { recomputed, gone } }) => {
    if (gone) return `${name} was removed by ${gone.pass}: ${gone.reason}`;
    return recomputed && `${name} is recomputed, because of ${recomputed.pass}`;
  });
  const given = node.takes.filter((value) => !value.maker);
  // A dump that does not list its weights leaves them to be told from the model's inputs.
  const isWeight = (value) => (view.block.peaks ? known(value.type) : !value.isInput);
  const neighbours = facts({
    inputs: [...nodeLinks(view.manifest ? node.sources : []), ...given.filter((value) => !isWeight(value)).map(valueLink)],
    weights: given.filter(isWeight).map(valueLink),
    consumers: nodeLinks(node.made.flatMap((value) => value.readers)),
  });
  const history = facts({
    rewrites: node.rewrites.map(({ number, pass }) => `#${number} ${pass}`).join(", "),
    declined: node.declined.map(({ pass, reason }) => `${pass}: ${reason}`),
    values: lost,
  });
  const [firstTensor, ...otherTensors] = tensorsOf(node);
  const kernels = node.kernels.toSorted((a, b) => (b === chosen) - (a === chosen));
  const source = node.stack_trace?.replaceAll(/"[^"\n]*site-packages./g, '"…/');
  return [
    facts({ name: node.name, module: node.module, output: node.tensors.length === 0 && "not recorded" }),
    firstTensor,
    view.manifest ? html("h3", {}, "In the model") : [],
    neighbours,
    history,
    atMost(MOST_LINKS, kernels, kernelDetails),
    otherTensors,
    source ? [html("h3", {}, "Source"), html("pre", {}, source)] : [],
  ];
}

function showDetails({ node, kernel, value }) {
  const draw = (title, content) => {
    byId("chosen").textContent = title;
    byId("details").replaceChildren();
    fill(byId("details"), {}, [content]).scrollTo(0, 0);
  };
  if (node) draw(view.manifest ? `${node.op} (handle ${node.handle})` : `${node.op} (event ${node.handle})`, nodeDetails(node, kernel));
  else if (kernel) draw(kernel.title, kernelDetails(kernel));
  else if (value) draw(value.isInput ? "Input" : "Value", facts({ name: value.name, type: value.type, consumers: nodeLinks(value.readers) }));
}
