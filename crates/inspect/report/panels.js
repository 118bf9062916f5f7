// The table, the details of the selected node, and the start of it all.

const MOST_ROWS = 3000;
const MOST_TENSORS = 8;

function startTable(compared) {
  const numbers = compared ? ["local", "accumulated", "ms"] : ["nans", "ms"];
  const titles = { op: "operator", accumulated: "in all", nans: "NaN", ms: "kernel ms" };
  const columns = ["handle", "name", "op", ...numbers];
  const kind = (key) => (key === "name" || key === "op" ? "" : "number");
  let order = "handle";

  function draw() {
    const wanted = byId("search").value.toLowerCase();
    const found = view.nodes.filter((node) => node.text.includes(wanted));
    if (numbers.includes(order)) found.sort((a, b) => (b[order] ?? -1) - (a[order] ?? -1) || 0);
    else if (order !== "handle") found.sort((a, b) => a[order].localeCompare(b[order]));
    const rows = found.slice(0, MOST_ROWS).map((node) => {
      const text = (key) => (key === "handle" ? String(node.handle) : format(node[key]));
      const cells = columns.map((key) => html("td", { class: kind(key), title: text(key) }, text(key)));
      node.line = html("tr", { onclick: () => select(node) }, cells);
      node.line.classList.toggle("diverges", Boolean(node.diverges));
      node.line.classList.toggle("selected", node === view.selected);
      return node.line;
    });
    byId("rows").replaceChildren(...rows);
    byId("count").textContent = `${rows.length} of ${view.nodes.length}`;
  }

  const heading = (key) => {
    const onclick = () => {
      order = key;
      draw();
    };
    return html("th", { class: kind(key), title: "Sort", onclick }, titles[key] ?? key);
  };
  byId("head").append(html("tr", {}, columns.map(heading)));
  byId("search").oninput = draw;
  view.listeners.push((node) => {
    document.querySelector("tr.selected")?.classList.remove("selected");
    if (!node.line?.isConnected) return;
    node.line.classList.add("selected");
    const pane = node.line.closest(".scroll");
    const top = node.line.offsetTop - pane.scrollTop;
    if (top < 30 || top > pane.clientHeight - 30) pane.scrollBy(0, top - pane.clientHeight / 2);
  });
  draw();
}

function facts(entries) {
  const given = Object.entries(entries).filter(([, text]) => text);
  return html("dl", {}, given.flatMap(([name, text]) => [html("dt", {}, name), html("dd", {}, text)]));
}

function gapText(gap) {
  if (!gap || gap.mismatch) return gap?.mismatch;
  const { snr, max_abs: largest, l1, mse } = gap;
  const measures = { relative: relative(gap), "SNR dB": snr, largest, L1: l1, MSE: mse, ...gap.metrics };
  return Object.entries(measures).map(([name, size]) => `${name} ${format(size)}`).join(", ");
}

function tensorDetails(tensor, row) {
  const about = facts({
    type: `${tensor.dtype}[${tensor.shape.join(", ")}], ${tensor.location}`,
    bytes: tensor.left_out && "left out: the debug buffer was full",
    mean: format(tensor.mean),
    NaN: tensor.nans && String(tensor.nans),
    infinite: tensor.infinities && String(tensor.infinities),
    local: gapText(row?.local),
    "in all": gapText(row?.accumulated),
  });
  return [html("h3", {}, tensor.name), about, histogram(tensor)].flat();
}

function showDetails(node) {
  const lost = node.made.flatMap(({ name, location: { recomputed, gone } }) => {
    if (gone) return `${name} was removed by ${gone.pass}: ${gone.reason}`;
    return recomputed ? `${name} is recomputed, because of ${recomputed.pass}` : [];
  });
  const about = facts({
    name: node.name,
    module: node.module,
    kernel: node.kernels.map(({ name, p50_ms }) => `${name} (${format(p50_ms)} ms)`).join(", "),
    rewrites: node.rewrites.map(({ number, pass }) => `#${number} ${pass}`).join(", "),
    values: lost.join("; "),
  });
  const rows = new Map(node.rows.map((row) => [row.value, row]));
  const diverges = (tensor) => Number(rows.get(tensor.name)?.diverges ?? false);
  const tensors = node.tensors.toSorted((a, b) => diverges(b) - diverges(a));
  const more = tensors.length - MOST_TENSORS;
  byId("details").replaceChildren(
    html("h3", {}, `${node.op} (handle ${node.handle})`),
    about,
    ...tensors.slice(0, MOST_TENSORS).flatMap((tensor) => tensorDetails(tensor, rows.get(tensor.name))),
    ...(more > 0 ? [html("p", {}, `and ${more} more`)] : []),
    ...(node.stack_trace ? [html("h3", {}, "Source"), html("pre", {}, node.stack_trace)] : []),
  );
}

function start(data) {
  const { block, manifest, comparison } = data;
  load(data);
  const title = `pellucid ${comparison ? "diff" : "inspect"} ${manifest?.model ?? ""}`;
  document.title = byId("title").textContent = title;
  if (!block) {
    byId("facts").textContent = "The dump holds no runs.";
    return;
  }
  byId("facts").textContent = [
    `${view.nodes.length} nodes`,
    ...(manifest ? [`${manifest.kernels.length} kernels`, `${manifest.rewrites.length} rewrites`] : []),
    `${format(block.p50_ms)} ms${block.runs > 1 ? `, median of ${block.runs} runs` : ""}`,
    ...(manifest?.options ?? []).filter(([, value]) => value).map((option) => option.join(" ")),
  ].join(" · ");
  if (view.nodes.some((node) => node.tensors.length > 0)) {
    byId("timeline-title").textContent = "Timeline, with the cost of storing tensors";
  }
  if (comparison) {
    Object.assign(byId("verdict"), { hidden: false, textContent: comparison.verdict });
    byId("verdict").classList.toggle("failed", comparison.first_divergence !== null);
    startErrors(comparison.rows);
  }
  startTimeline(data);
  startGraph(Boolean(comparison));
  startTable(Boolean(comparison));
  view.listeners.push(showDetails);

  const slowest = view.nodes.toSorted((a, b) => (b.ms ?? 0) - (a.ms ?? 0))[0];
  const diverging = comparison?.rows.find((row) => row.diverges)?.owner;
  select(diverging ?? view.nodes.find((node) => node.nans > 0) ?? slowest);
}
