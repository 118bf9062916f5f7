// Builds the page for the block that the address names.

function showHeader(blocks) {
  const { block, manifest, nodes } = view;
  const parts = { "in kernels": block.kernels_ms, between: block.between_ms, "recording tensors": block.recording_ms };
  const times = Object.entries(parts).flatMap(([name, ms]) => (ms > 0 ? `${format(ms)} ${name}` : []));
  const adrift = Math.abs(sum(Object.values(parts), (ms) => ms) - block.p50_ms) > 0.02 * block.p50_ms;
  const runs = block.runs > 1 ? `, median of ${block.runs} runs${adrift ? " that vary" : ""}` : "";
  byId("facts").textContent = [
    `${format(block.p50_ms)} ms${known(block.kernels_ms) ? ` (${times.join(", ")})` : ""}${runs}`,
    counted(nodes.length, manifest ? "node" : "event"),
    ...(view.foreign ? [] : [counted(manifest.kernels.length, "kernel"), counted(manifest.rewrites.length, "rewrite")]),
    ...(manifest?.options ?? []).filter(([, value]) => value).map((option) => option.join(" ")),
  ].join(" · ");
  const option = ({ name, runs, first_run }, index) => {
    const which = runs > 1 ? `${runs} runs from run ${first_run}` : `run ${first_run}`;
    return html("option", { value: index }, `Block ${index + 1} of ${blocks.length}: ${name}, ${which}`);
  };
  const onchange = ({ target }) => {
    const node = manifest && view.selected.node;
    location.hash = `block=${target.value}${node ? `&node=${node.handle}` : ""}`;
  };
  Object.assign(fill(byId("block"), { onchange }, blocks.map(option)), { value: view.index, hidden: !view.manyBlocks });
}

function newPage(title) {
  const focused = document.activeElement?.id;
  byId("app").replaceChildren(byId("page").content.cloneNode(true));
  document.title = byId("title").textContent = title;
  return focused;
}

function build(data, index) {
  load(data, index);
  const focused = newPage(`pellucid ${data.comparison ? "diff" : "inspect"} ${view.manifest?.model ?? ""}`);
  showHeader(data.blocks);
  const [target, tabName] = startFindings();
  view.initial = target;
  startTimeline();
  startGraph();
  const tabs = TABS.flatMap((make) => make(view) ?? []);
  const named = (name) => tabs.find((tab) => tab.name === name);
  startTable(tabs)(named(history.state?.tab) ?? named(targetInAddress() ? "Nodes" : tabName) ?? named("Kernels"));
  view.listeners.push(showDetails);
  if (focused) byId(focused)?.focus();
}

function start(data) {
  if (data.blocks.length === 0) {
    byId("app").append("The dump holds no runs.");
    return;
  }
  onhashchange = () => {
    const named = numberInAddress("block");
    const index = data.blocks[named] ? named : data.main;
    if (index !== view?.index) build(data, index);
    show(targetInAddress() ?? view.initial);
    const tab = byId("tabs").querySelector('[aria-selected="true"]').textContent;
    history.replaceState({ tab }, "", addressOf(view.selected));
  };
  onresize = () => view.resizers.forEach((redraw) => redraw());
  onhashchange();
}
