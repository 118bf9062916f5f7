// The graph. Each kernel is one box of nodes, and dagre places the boxes. Only a window of them is
// laid out at a time, so that a model of any size draws at once.

const WINDOW = 80;
const BOX = { width: 250, row: 21, heading: 18, padding: 4 };

// These read no element of their operand, so no data flows through them.
const MEASURES = /^(Shape|Size|aten\.sym_.*)$/;

const ruler = document.createElement("canvas").getContext("2d");

function widthOf(text, weight) {
  ruler.font = `${weight} 11px system-ui, sans-serif`;
  return ruler.measureText(text).width;
}

// As much of the end of a text as fits.
function elide(text, weight, width) {
  let kept = [...text].slice(-80);
  while (kept.length > 1 && widthOf(kept.join(""), weight) > width) kept = ["…", ...kept.slice(2)];
  return kept.join("");
}

function colourings(compared) {
  const slowest = view.nodes.reduce((most, node) => Math.max(most, node.ms ?? 0), 0);
  const error = (size) => Math.min(0.7, (Math.log10(size) + 7.5) / 8);
  const time = { time: (node) => node.ms / slowest };
  if (!compared) return time;
  const local = view.nodes.some((node) => node.local !== undefined);
  return {
    ...(local && { "local error": (node) => (node.diverges ? 1 : error(node.local)) }),
    "accumulated error": (node) => (node.diverges ? 1 : error(node.accumulated)),
    ...time,
  };
}

// Constants, the arithmetic of shapes and other nodes that no kernel has are left out, unless they
// are of interest.
function makeBoxes() {
  const boxes = new Map();
  for (const node of view.nodes) {
    const works = node.kernel && node.op !== "Constant";
    node.box = undefined;
    if (!(works || node.diverges || node.nans > 0 || node === view.selected)) continue;
    const key = node.kernel ?? node;
    if (!boxes.has(key)) boxes.set(key, { id: boxes.size, kernel: node.kernel, nodes: [] });
    node.box = boxes.get(key);
    node.box.nodes.push(node);
  }
  return [...boxes.values()];
}

// The boxes that a box reads, through the nodes that are left out.
function sources(box) {
  const [handles, found] = [new Set(box.nodes.flatMap((node) => node.reads)), new Set()];
  for (const handle of handles) {
    const node = view.byHandle.get(handle);
    if (node?.box) found.add(node.box);
    else if (node && !MEASURES.test(node.op)) node.reads.forEach((read) => handles.add(read));
  }
  return [...found].filter((source) => source !== box);
}

function layOut(boxes) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ nodesep: 18, ranksep: 26, edgesep: 8, marginx: 14, marginy: 14 });
  for (const box of boxes) {
    const frame = box.kernel ? BOX.heading + BOX.padding : 0;
    graph.setNode(box.id, { width: BOX.width, height: box.nodes.length * BOX.row + frame });
  }
  for (const box of boxes) {
    for (const from of sources(box)) if (graph.hasNode(from.id)) graph.setEdge(from.id, box.id, {});
  }
  if (boxes.length > 0) dagre.layout(graph);
  return graph;
}

// From the bottom of one box to the top of another, along dagre's bends.
function drawEdge(graph, edge) {
  const bends = graph.edge(edge).points.slice(1, -1);
  const port = ({ x, y, width, height }, towards, side) => ({
    x: x + Math.max(-0.4 * width, Math.min(0.4 * width, towards.x - x)),
    y: y + (side * height) / 2,
  });
  const first = port(graph.node(edge.v), bends[0], 1);
  const last = port(graph.node(edge.w), bends.at(-1), -1);
  const points = [first, ...bends, last];
  const curves = points.slice(1).map(({ x, y }, index) => {
    const middle = (points[index].y + y) / 2;
    return `C${points[index].x} ${middle} ${x} ${middle} ${x} ${y}`;
  });
  return svg("path", { class: "edge", d: `M${first.x} ${first.y}${curves.join("")}m-3 -4l3 4l3 -4` });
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
    const op = elide(node.op, 600, 0.6 * width);
    const name = svg("tspan", { dx: 6 }, elide(node.name, 400, width - 26 - widthOf(op, 600)));
    const label = svg("text", { x: 10, y: top + 14 }, svg("tspan", { "font-weight": 600 }, op), name);
    group.append(node.shape, label);
  });
  return group;
}

function startGraph(compared) {
  const levels = colourings(compared);
  const [canvas, picture, choice] = ["canvas", "graph", "colour"].map(byId);
  choice.append(...Object.keys(levels).map((name) => html("option", { value: name }, `coloured by ${name}`)));
  let [boxes, first, zoom, size, drawn] = [[], 0, 1, {}, []];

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
    picture.replaceChildren(
      ...graph.edges().map((edge) => drawEdge(graph, edge)),
      ...shown.map((box) => drawBox(box, graph.node(box.id))),
    );
    size = { width: 0, height: 0, ...graph.graph() };
    picture.setAttribute("viewBox", `0 0 ${size.width} ${size.height}`);
    drawn = shown.flatMap((box) => box.nodes);
    for (const id of ["earlier", "window", "later"]) byId(id).hidden = boxes.length <= WINDOW;
    byId("window").textContent = `${first + 1}–${first + shown.length} of ${boxes.length}`;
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
  canvas.onpointermove = ({ buttons, movementX, movementY, target }) => {
    if (buttons === 1 && target !== canvas) canvas.scrollBy(-movementX, -movementY);
  };
  view.listeners.push((node) => {
    if (!node.box) [boxes, drawn] = [makeBoxes(), []];
    if (!drawn.includes(node)) draw(node.box.id - WINDOW / 2);
    paint();
    scale(1);
  });
}
