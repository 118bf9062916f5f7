// What the page opens with: the verdict of a comparison, or else where NaN begins and time is lost.

// Each "handle N" in a text, as a link.
function withLinks(text) {
  return text.split(/(handle \d+)/).map((part, at) => {
    const node = at % 2 === 1 && view.manifest && view.byHandle.get(Number(part.slice("handle ".length)));
    return node ? link({ node }, part) : part;
  });
}

function showVerdict({ verdict, diverges }, node) {
  // Sentences that were broken for a terminal flow again.
  const [finding, ...rest] = verdict.trimEnd().replace(/\n(?=[a-z])/g, " ").split("\n");
  const first = html("b", {}, node ? finding : withLinks(finding));
  byId("verdict").hidden = false;
  byId("verdict").classList.toggle("failed", diverges);
  fill(byId("verdict"), {}, [node ? link({ node }, first) : first, "\n", withLinks(rest.join("\n"))]);
}

// The first node with NaN, and whether it is sure to be where they begin: a value that was not
// recorded may have had them before.
function firstNan() {
  const trip = (node) => node.tensors.findIndex((tensor) => tensor.nans > 0);
  const spoiled = view.nodes.filter((node) => node.nans > 0);
  const inherits = (node) => node.sources.some((source) => source.nans > 0 && trip(source) <= trip(node));
  // A loop's results come after its body's, whatever their handles.
  const rank = (node) => (/^(Loop|Scan|If)$/.test(node.op) ? Infinity : trip(node));
  const node = greatest(spoiled.filter((node) => !inherits(node)), (node) => -rank(node)) ?? spoiled[0];
  return node && { node, sure: node.sources.every((source) => known(source.nans) || source.op === "Constant") };
}

function showFindings(nan) {
  const lines = view.block.findings.map(({ text, ms, share, events }) => [
    html("span", { class: "number" }, `${milliseconds(ms)} ms`),
    html("span", { class: "number" }, percent(share)),
    fill(link({ kernel: view.events[events[0]] }, text), { class: "finding" }, []),
  ]);
  if (nan) {
    const place = link({ node: nan.node }, `${nan.node.op} "${nan.node.name}"`);
    const words = nan.sure
      ? ["NaN first appears at ", place, "."]
      : ["There is NaN at ", place, ", whose inputs were not recorded. To find where it begins, use run --check-nan."];
    lines.unshift(html("p", { id: "nan" }, html("b", {}, words)));
  }
  byId("findings").hidden = lines.length === 0;
  fill(byId("findings"), {}, lines);
}

// Shows them, and gives what to select at first and the tab that suits it.
function startFindings() {
  const { comparison, nodes, kernels, block } = view;
  if (comparison) {
    const diverging = comparison.rows.find((row) => row.diverges)?.owner;
    showVerdict(comparison, diverging);
    startErrors(comparison.rows);
    const [layer, amplifier] = [comparison.layers?.[0], comparison.diverges && !diverging && comparison.amplifiers[0]];
    if (layer) return [{ node: ownerOf(comparison, "value", layer.value) }, "Ranking"];
    if (amplifier) return [{ node: view.byHandle.get(amplifier.handles.at(-1)) }, "Amplifiers"];
    return [{ node: diverging ?? greatest(nodes, (node) => node.local ?? node.accumulated ?? 0) }, "Nodes"];
  }
  const nan = firstNan();
  showFindings(nan);
  if (nan?.sure) return [{ node: nan.node }, "Nodes"];
  const slowest = greatest(kernels.filter((kernel) => kernel.lead), (kernel) => kernel.ms);
  return [{ kernel: view.events[block.findings[0]?.events[0]] ?? slowest }, view.manifest ? "Layers" : "Kernels"];
}
