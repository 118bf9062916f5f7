// One block of the report's data, as nodes, values and kernels that know each other.

let view;

// The norm of the difference over that of the reference.
function relative(gap) {
  if (!gap) return undefined;
  if (gap.snr === "inf") return 0;
  return typeof gap.snr === "number" ? 10 ** (-gap.snr / 20) : Infinity;
}

function addNode(fields) {
  const lists = { takes: [], made: [], sources: [], tensors: [], rows: [], rewrites: [], declined: [], kernels: [] };
  const node = { ...lists, ...fields };
  view.nodes.push(node);
  view.byHandle.set(node.handle, node);
  return node;
}

const nodesOf = (handles) => handles.flatMap((handle) => view.byHandle.get(handle) ?? []);

function loadManifest({ manifest, profile }) {
  manifest.nodes.forEach(addNode);
  for (const value of manifest.values) {
    view.values.set(value.id, { ...value, maker: view.byHandle.get(value.handle), readers: [] });
  }
  const valuesOf = (ids) => [...new Set(ids)].flatMap((id) => view.values.get(id) ?? []);
  for (const value of valuesOf(manifest.inputs.map((port) => port.value))) value.isInput = true;
  for (const { value, type } of profile?.weights ?? []) valuesOf([value]).forEach((held) => (held.type = type));
  for (const node of view.nodes) {
    [node.takes, node.made] = [valuesOf(node.inputs), valuesOf(node.outputs)];
    node.sources = node.takes.flatMap((value) => value.maker ?? []);
    for (const value of node.takes) value.readers.push(node);
  }
  for (const rewrite of manifest.rewrites) nodesOf(rewrite.handles).forEach((node) => node.rewrites.push(rewrite));
  for (const miss of profile?.declined ?? []) view.byHandle.get(miss.handle)?.declined.push(miss);

  // An output comes twice, and so does what an operator of ExecuTorch's and its call made.
  const tensors = [...view.block.events.flatMap((event) => event.tensors), ...view.block.outputs];
  for (const [tensor] of Map.groupBy(tensors, ({ name, handle }) => `${handle} ${name}`).values()) {
    view.byHandle.get(tensor.handle)?.tensors.push(tensor);
  }
  const timed = view.events.filter((event) => known(event.own_ms));
  for (const event of timed) {
    const within = nodesOf(profile?.methods[event.instruction]?.within ?? []);
    Object.assign(event, { members: nodesOf(event.handles), payers: nodesOf(event.bearers), within });
  }
  view.kernels = timed;
}

// Of ExecuTorch's events, the operators are shown, each delegate's call before the operators in it.
// Those that no record gives nodes become a chain of nodes of their own.
function loadEvents() {
  const { events } = view;
  const works = (event) => ["kernel", "delegate"].includes(event.role);
  const shown = events.filter(events.some(works) ? works : (event) => known(event.own_ms));
  for (const event of shown) {
    if (events[event.parent]?.role === "delegate") event.delegate = events[event.parent];
  }
  const place = (event) => 2 * (event.delegate ?? event).index + Number(Boolean(event.delegate));
  view.kernels = shown.sort((a, b) => place(a) - place(b));
  let previous = [];
  for (const event of view.kernels) {
    if (!event.members?.length) {
      const { name, tensors } = event;
      const node = addNode({ handle: view.nodes.length + 1, name, op: event.ops[0] ?? name, tensors, sources: previous });
      Object.assign(event, { members: [node], payers: [node], within: [] });
    }
    previous = event.members.slice(-1);
  }
  if (!events.some(works)) return;
  const own_ms = view.block.between_ms;
  const rest = { name: "between kernels", role: "between", index: events.length, own_ms, p50_ms: own_ms };
  events.push({ ...rest, notes: [], members: [], payers: [], within: [] });
  view.kernels.push(events.at(-1));
}

function loadComparison(comparison) {
  const byTensor = new Map(view.nodes.flatMap((node) => node.tensors.map((t) => [t.name, node])));
  for (const row of comparison.rows) {
    const node = (view.manifest && view.byHandle.get(row.handles.at(-1))) || byTensor.get(row.value);
    row.owner = node;
    if (!node) continue;
    node.rows.push(row);
    node.local = larger(node.local, relative(row.local));
    node.accumulated = larger(node.accumulated, relative(row.accumulated));
    node.diverges ||= row.diverges;
  }
}

function describeKernel(kernel) {
  kernel.lead = kernel.payers[0];
  kernel.ms = kernel.own_ms;
  kernel.share = kernel.role === "recording" ? undefined : view.share(kernel.ms);
  kernel.limit = known(kernel.of_compute) ? Math.max(kernel.of_compute, kernel.of_memory) : undefined;
  kernel.title = known(kernel.instruction) && view.manifest ? `${view.foreign ? "instruction" : "kernel"} ${kernel.instruction}` : kernel.name;
  const number = known(kernel.instruction) ? [`kernel ${kernel.instruction}`, `k${kernel.instruction}`] : [];
  kernel.label = [kernel.name, kernel.algorithm, ...number].join("\n").toLowerCase();
  for (const node of kernel.members) node.kernels.push(kernel);
  for (const node of kernel.payers) node.ms = (node.ms ?? 0) + kernel.ms / kernel.payers.length;
}

function describeNode(node) {
  const paid = node.kernels.filter((kernel) => kernel.payers.includes(node));
  node.kernel = greatest(paid.length > 0 ? paid : node.kernels, (kernel) => kernel.ms);
  node.share = known(node.ms) ? view.share(node.ms) : undefined;
  for (const count of ["nans", "infinities", "subnormals"]) node[count] = sum(node.tensors, (tensor) => tensor[count]);
  const extremes = node.tensors.flatMap(({ min, max }) => [min, max]).filter(Number.isFinite);
  node.magnitude = node.infinities > 0 ? Infinity : extremes.map(Math.abs).reduce(larger, undefined);
  const names = (values) => values.map((value) => value.name);
  node.text = [node.name, node.op, node.module, `handle ${node.handle}`, ...names(node.made)].join("\n").toLowerCase();
  const weights = names(node.takes.filter((value) => !value.maker));
  node.context = [...node.kernels.map((kernel) => kernel.label), ...weights].join("\n").toLowerCase();
}

function load(data, index) {
  const { comparison } = data;
  const [block, plan] = [data.blocks[index], data.plans[data.plan_of[index]]];
  const whole = (block.kernels_ms ?? 0) + block.between_ms;
  view = {
    index,
    block,
    comparison,
    manifest: plan.manifest,
    foreign: plan.foreign,
    manyBlocks: data.blocks.length > 1,
    share: (ms) => (whole > 0 ? ms / whole : 0),
    events: block.events.map((event, index) => ({ ...event, index })),
    nodes: [],
    byHandle: new Map(),
    values: new Map(),
    selected: {},
    listeners: [],
    resizers: [],
  };
  if (plan.manifest) loadManifest(plan);
  if (plan.foreign) loadEvents();
  if (comparison) loadComparison(comparison);
  view.kernels.forEach(describeKernel);
  view.nodes.forEach(describeNode);
  for (const kernel of view.kernels) {
    kernel.text = [kernel.label, ...kernel.payers.map((node) => node.text)].join("\n");
    kernel.context = kernel.members.map((node) => node.text).join("\n");
  }
  view.shorten = shortener(view.nodes.map((node) => node.name));
}
