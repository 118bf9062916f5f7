// The report's data as a list of nodes, and what all views share.
// Text from a model only ever enters the page as text nodes.

const view = { nodes: [], byHandle: new Map(), selected: null, listeners: [] };

const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function format(number) {
  if (number === undefined || number === null) return "";
  if (typeof number === "string") return number;
  if (number === Infinity) return "inf";
  const size = Math.abs(number);
  if (size === 0 || (size >= 0.01 && size < 1e5)) return String(Number(number.toPrecision(4)));
  return number.toExponential(1);
}

// The norm of the difference over that of the reference.
function relative(gap) {
  if (!gap) return undefined;
  if (gap.snr === "inf") return 0;
  return typeof gap.snr === "number" ? 10 ** (-gap.snr / 20) : Infinity;
}

const larger = (a, b) => (a === undefined || b > a ? b : a);

const greatest = (items, size) =>
  items.reduce((best, item) => (best && !(size(item) > size(best)) ? best : item), undefined);

// White for 0, red for 1.
function heat(level) {
  const t = Math.min(1, Math.max(0, level || 0));
  return `hsl(${48 - 44 * t} 92% ${100 - 32 * t}%)`;
}

function addNode(node) {
  const full = { reads: [], tensors: [], rows: [], rewrites: [], kernels: [], ...node };
  view.nodes.push(full);
  view.byHandle.set(full.handle, full);
  return full;
}

function loadManifest({ manifest, block }) {
  const values = new Map(manifest.values.map((value) => [value.id, value]));
  for (const node of manifest.nodes) {
    const reads = node.inputs.map((id) => values.get(id)?.handle).filter(Boolean);
    addNode({ ...node, reads, made: node.outputs.map((id) => values.get(id)).filter(Boolean) });
  }
  for (const rewrite of manifest.rewrites) {
    for (const handle of rewrite.handles) view.byHandle.get(handle)?.rewrites.push(rewrite);
  }
  const tensors = [...block.events.flatMap((event) => event.tensors), ...block.outputs];
  for (const tensor of tensors) {
    const held = view.byHandle.get(tensor.handle)?.tensors;
    if (held && !held.some((other) => other.name === tensor.name)) held.push(tensor);
  }
  for (const event of block.events.filter((event) => event.p50_ms !== null)) {
    for (const handle of event.handles) view.byHandle.get(handle)?.kernels.push(event);
  }
}

// A dump of ExecuTorch's has no graph, so its operators are shown as a chain.
function loadEvents({ block }) {
  for (const event of block.events) {
    if (event.ops.length === 0 && event.name !== "DELEGATE_CALL") continue;
    const handle = view.nodes.length + 1;
    event.handles = [handle];
    const { name, tensors } = event;
    const op = event.ops[0] ?? name;
    addNode({ handle, name, op, tensors, made: [], reads: [handle - 1], kernels: [event] });
  }
}

function load(data) {
  if (data.block) (data.manifest ? loadManifest : loadEvents)(data);
  const byTensor = new Map(view.nodes.flatMap((node) => node.tensors.map((t) => [t.name, node])));
  for (const row of data.comparison?.rows ?? []) {
    const node = view.byHandle.get(row.handles.at(-1)) ?? byTensor.get(row.value);
    row.owner = node;
    if (!node) continue;
    node.rows.push(row);
    node.local = larger(node.local, relative(row.local));
    node.accumulated = larger(node.accumulated, relative(row.accumulated));
    node.diverges ||= row.diverges;
  }
  for (const node of view.nodes) {
    node.kernel = greatest(node.kernels, (kernel) => kernel.p50_ms);
    node.ms = node.kernel?.p50_ms;
    node.nans = node.tensors.reduce((sum, tensor) => sum + (tensor.nans ?? 0), 0);
    const texts = [node.name, node.op, node.module, ...node.made.map((value) => value.name)];
    node.text = texts.join("\n").toLowerCase();
  }
}

function select(node) {
  if (!node) return;
  view.selected = node;
  for (const listener of view.listeners) listener(node);
}
