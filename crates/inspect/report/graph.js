// The graph. Each kernel is one box of nodes, and dagre places the boxes. Only a window of them is
// laid out at a time, so that a model of any size draws at once.

const WINDOW = 80;
const BOX = { width: 220, row: 22, heading: 18, padding: 4 };

function elide(text, length) {
  return text.length <= length ? text : `…${text.slice(text.length - length + 1)}`;
}

function colourings(compared) {
  const slowest = view.nodes.reduce((most, node) => Math.max(most, node.ms ?? 0), 0);
  const error = (size) => Math.min(0.7, (Math.log10(size) + 7) / 8);
  const time = { time: (node) => node.ms / slowest };
  if (!compared) return time;
  const local = view.nodes.some((node) => node.local !== undefined);
  return {
    ...(local && { "local error": (node) => (node.diverges ? 1 : error(node.local)) }),
    "accumulated error": (node) => (node.diverges ? 1 : error(node.accumulated)),
    ...time,
  };
}

function makeBoxes() {
  const boxes = new Map();
  for (const node of view.nodes) {
    if (node.op === "Constant" && !node.diverges) continue;
    const key = node.kernel ?? node;
    if (!boxes.has(key)) boxes.set(key, { id: boxes.size, kernel: node.kernel, nodes: [] });
    node.box = boxes.get(key);
    node.box.nodes.push(node);
  }
  return [...boxes.values()];
}

function layOut(boxes) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ nodesep: 18, ranksep: 22, edgesep: 8, marginx: 14, marginy: 14 });
  for (const box of boxes) {
    const frame = box.kernel ? BOX.heading + BOX.padding : 0;
    graph.setNode(box.id, { width: BOX.width, height: box.nodes.length * BOX.row + frame });
  }
  for (const box of boxes) {
    for (const handle of box.nodes.flatMap((node) => node.reads)) {
      const from = view.byHandle.get(handle)?.box;
      if (from && from !== box && graph.hasNode(from.id)) graph.setEdge(from.id, box.id, {});
    }
  }
  if (boxes.length > 0) dagre.layout(graph);
  return graph;
}

function drawBox(box, { x, y, width, height }) {
  const group = svg("g", { transform: `translate(${x - width / 2} ${y - height / 2})` });
  if (box.kernel) {
    const caption = `kernel ${box.kernel.instruction ?? ""} · ${format(box.kernel.p50_ms)} ms`;
    group.append(
      svg("rect", { class: "kernel", width, height, rx: 5 }),
      svg("text", { class: "faint", x: 8, y: 13 }, caption),
    );
  }
  box.nodes.forEach((node, row) => {
    const top = (box.kernel ? BOX.heading : 0) + row * BOX.row;
    const size = { x: BOX.padding, y: top, width: width - 2 * BOX.padding, height: BOX.row - 2 };
    const tip = svg("title", {}, `${node.op} ${node.name}`);
    node.shape = svg("rect", { class: "node", ...size, rx: 3, onclick: () => select(node) }, tip);
    node.shape.classList.toggle("recomputed", node.made.some((value) => value.location.recomputed));
    const op = elide(node.op, 22);
    const name = svg("tspan", { dx: 6 }, elide(node.name, 31 - op.length));
    const label = svg("text", { x: 10, y: top + 14 }, svg("tspan", { "font-weight": 600 }, op), name);
    group.append(node.shape, label);
  });
  return group;
}

function startGraph(compared) {
  const boxes = makeBoxes();
  const levels = colourings(compared);
  const [canvas, picture, choice] = ["canvas", "graph", "colour"].map(byId);
  choice.append(...Object.keys(levels).map((name) => html("option", {}, name)));
  let [first, zoom, size, drawn] = [0, 1, {}, []];

  function paint() {
    for (const node of drawn) {
      node.shape.setAttribute("fill", heat(levels[choice.value](node)));
      node.shape.classList.toggle("selected", node === view.selected);
    }
  }

  function scale(factor) {
    zoom = Math.min(2, Math.max(0.1, zoom * factor));
    fill(picture, { width: size.width * zoom, height: size.height * zoom }, []);
    if (!drawn.includes(view.selected)) return;
    const [to, from] = [view.selected.shape, canvas].map((each) => each.getBoundingClientRect());
    const middle = (box) => [box.x + box.width / 2, box.y + box.height / 2];
    canvas.scrollBy(middle(to)[0] - middle(from)[0], middle(to)[1] - middle(from)[1]);
  }

  function draw(from) {
    first = Math.max(0, Math.min(from, boxes.length - WINDOW));
    const shown = boxes.slice(first, first + WINDOW);
    const graph = layOut(shown);
    const line = (edge) => graph.edge(edge).points.map(({ x, y }) => `${x},${y}`).join(" ");
    picture.replaceChildren(
      ...graph.edges().map((edge) => svg("polyline", { class: "edge", points: line(edge) })),
      ...shown.map((box) => drawBox(box, graph.node(box.id))),
    );
    size = { width: 0, height: 0, ...graph.graph() };
    picture.setAttribute("viewBox", `0 0 ${size.width} ${size.height}`);
    drawn = shown.flatMap((box) => box.nodes);
    const whole = shown.length === boxes.length;
    byId("window").textContent = whole ? "" : `${first + 1}–${first + shown.length} of ${boxes.length}`;
    byId("earlier").disabled = first === 0;
    byId("later").disabled = first + WINDOW >= boxes.length;
    paint();
    scale(1);
  }

  choice.onchange = paint;
  byId("earlier").onclick = () => draw(first - WINDOW / 2);
  byId("later").onclick = () => draw(first + WINDOW / 2);
  byId("zoom-in").onclick = () => scale(1.4);
  byId("zoom-out").onclick = () => scale(1 / 1.4);
  view.listeners.push((node) => {
    const box = node.box ?? view.nodes.slice(node.index).find((later) => later.box)?.box;
    if (box && !drawn.includes(box.nodes[0])) draw(box.id - WINDOW / 2);
    paint();
    scale(1);
  });
}
