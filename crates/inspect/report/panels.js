// The table, the details of the selected node, and the start of it all.

const MOST_ROWS = 3000;
const MOST_TENSORS = 8;

function startTable(compared) {
  const numbers = compared ? ["local", "accumulated", "ms"] : ["nans", "ms"];
  const titles = { handle: "#", op: "operator", accumulated: "accum.", nans: "NaN" };
  const columns = ["handle", "name", "op", ...numbers];
  const kind = (key) => (numbers.includes(key) ? "number" : key);
  let [order, listed] = ["handle", []];

  function draw() {
    const wanted = byId("search").value.toLowerCase();
    const found = view.nodes.filter((node) => node.text.includes(wanted));
    if (numbers.includes(order)) found.sort((a, b) => (b[order] ?? -1) - (a[order] ?? -1) || 0);
    else if (order !== "handle") found.sort((a, b) => a[order].localeCompare(b[order]));
    listed = found.slice(0, MOST_ROWS);
    const rows = listed.map((node) => {
      const cells = columns.map((key) => {
        const text = key === "handle" ? String(node.handle) : format(node[key]);
        const content = key === "name" ? html("bdi", { dir: "ltr" }, text) : text;
        return html("td", { class: kind(key), title: text }, content);
      });
      node.line = html("tr", { onclick: () => select(node) }, cells);
      node.line.classList.toggle("diverges", Boolean(node.diverges));
      node.line.classList.toggle("selected", node === view.selected);
      return node.line;
    });
    byId("rows").replaceChildren(...rows);
    byId("count").textContent = `${rows.length} of ${view.nodes.length}`;
    columns.forEach((key, index) => headings[index].classList.toggle("sorted", key === order));
  }

  const headings = columns.map((key) => {
    const onclick = () => {
      order = key;
      draw();
      byId("nodes").parentElement.scrollTo(0, 0);
    };
    const title = { handle: "Debug handle", ms: "The time of the node's whole kernel" }[key] ?? "Sort";
    return html("th", { class: kind(key), title, onclick }, titles[key] ?? key);
  });
  byId("head").append(html("tr", {}, headings));
  byId("nodes").onkeydown = (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    select(listed[listed.indexOf(view.selected) + step]);
  };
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

function gapTable(row) {
  const gaps = ["local", "accumulated"].filter((kind) => row?.[kind] && !row[kind].mismatch);
  if (gaps.length === 0) return [];
  const columns = gaps.map((kind) => {
    const { snr, max_abs: largest, l1, mse, metrics } = row[kind];
    return { relative: relative(row[kind]), "SNR dB": snr, largest, L1: l1, MSE: mse, ...metrics };
  });
  const line = (tag, name, texts) =>
    html("tr", {}, html("th", {}, name), texts.map((text) => html(tag, { class: "number" }, text)));
  const measure = (name) => line("td", name, columns.map((column) => format(column[name])));
  return html("table", { class: "gaps" }, line("th", "", gaps), Object.keys(columns[0]).map(measure));
}

function tensorDetails(tensor, row) {
  const about = facts({
    type: `${tensor.dtype}[${tensor.shape.join(", ")}], ${tensor.location}`,
    bytes: tensor.left_out && "left out: the debug buffer was full",
    mean: format(tensor.mean),
    NaN: tensor.nans && String(tensor.nans),
    infinite: tensor.infinities && String(tensor.infinities),
    mismatch: row?.local?.mismatch ?? row?.accumulated?.mismatch,
  });
  return [html("h3", {}, tensor.name), about, gapTable(row), histogram(tensor)].flat();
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
  const source = node.stack_trace?.replaceAll(/"[^"\n]*site-packages./g, '"…/');
  byId("chosen").textContent = `${node.op} (handle ${node.handle})`;
  byId("details").replaceChildren(
    about,
    ...tensors.slice(0, MOST_TENSORS).flatMap((tensor) => tensorDetails(tensor, rows.get(tensor.name))),
    ...(more > 0 ? [html("p", {}, `and ${more} more`)] : []),
    ...(source ? [html("h3", {}, "Source"), html("pre", {}, source)] : []),
  );
}

const counted = ({ length }, noun) => `${length} ${noun}${length === 1 ? "" : "s"}`;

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
    counted(view.nodes, "node"),
    ...(manifest ? [counted(manifest.kernels, "kernel"), counted(manifest.rewrites, "rewrite")] : []),
    `${format(block.p50_ms)} ms${block.runs > 1 ? `, median of ${block.runs} runs` : ""}`,
    ...(manifest?.options ?? []).filter(([, value]) => value).map((option) => option.join(" ")),
  ].join(" · ");
  // A comparison with local gaps ran the model itself, and timed a run without taps.
  const tapped = block.events.some((event) => event.tensors.length > 0);
  if (tapped && !comparison?.rows.some((row) => row.local)) {
    byId("timeline-note").textContent = "with the cost of storing tensors";
  }
  if (comparison) {
    byId("findings").hidden = false;
    const [finding, ...rest] = comparison.verdict.split("\n");
    byId("verdict").append(html("b", {}, finding), "\n", rest.join("\n"));
    byId("verdict").classList.toggle("failed", comparison.first_divergence !== null);
    startErrors(comparison.rows);
  }
  startTimeline(data);
  startGraph(Boolean(comparison));
  startTable(Boolean(comparison));
  view.listeners.push(showDetails);

  const diverging = comparison?.rows.find((row) => row.diverges)?.owner;
  const worst = greatest(view.nodes, (node) => (comparison ? (node.local ?? node.accumulated) : node.ms) ?? 0);
  select(diverging ?? view.nodes.find((node) => node.nans > 0) ?? worst);
}
