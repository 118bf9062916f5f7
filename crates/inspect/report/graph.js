// The graph. Each kernel is one box of nodes, and dagre places the boxes. Only a window of them is
// laid out at a time, so that a model of any size draws at once.

const WINDOW = 80;
const BOX = { width: 250, row: 21, heading: 18, padding: 4 };
const BEYOND = { width: 150, height: 20 };

// These read no element of their operand, so no data flows through them.
const MEASURES = /^(Shape|Size|aten\.sym_.*)$/;

// For each: the heat of a node in a box, and what the ends of the scale stand for.
function colourings() {
  const slowest = greatest(view.kernels.filter((kernel) => kernel.lead), (kernel) => kernel.ms)?.ms;
  const time = (node, box) => (box.kernel?.role === "delegate" ? node.ms : box.kernel?.payers.includes(node) && box.kernel.ms);
  const byTime = { time: { level: (node, box) => time(node, box) / slowest, ends: ["0", `${format(slowest)} ms`] } };
  if (!view.comparison) return byTime;
  const byError = (key) => ({
    level: (node) => (node.diverges ? 1 : Math.min(0.7, (Math.log10(node[key]) + 7.5) / 8)),
    ends: ["1e-7", "diverges"],
  });
  const local = view.nodes.some((node) => known(node.local));
  return { ...(local && { "local error": byError("local") }), "accumulated error": byError("accumulated"), ...byTime };
}

// A node is in the box of each of its kernels. Constants, the arithmetic of shapes and other nodes
// that no kernel has are left out, unless they are of interest.
function makeBoxes() {
  const wanted = (node) => node.diverges || node.nans > 0 || node === view.selected.node;
  const byKernel = Map.groupBy(view.kernels, (kernel) => kernel.delegate ?? kernel);
  const all = [...byKernel].map(([kernel, parts]) => {
    const nodes = parts.flatMap((part) => part.members).filter((node) => node.op !== "Constant" || wanted(node));
    return { kernel, nodes };
  });
  const filled = all.filter((box) => box.nodes.length > 0);
  const loose = view.nodes.filter((node) => !node.kernel && wanted(node)).map((node) => ({ nodes: [node] }));
  // What is no step of the run goes before the first box with a later node.
  const boxes = filled.filter((box) => box.kernel.role !== "between");
  for (const box of [...filled.filter((box) => box.kernel.role === "between"), ...loose]) {
    const later = boxes.findIndex(({ nodes }) => nodes.at(-1).handle > box.nodes[0].handle);
    boxes.splice(later < 0 ? boxes.length : later, 0, box);
  }
  for (const node of view.nodes) node.boxes = [];
  boxes.forEach((box, id) => {
    Object.assign(box, { id, readers: [] });
    for (const node of box.nodes) node.boxes.push(box);
  });
  for (const box of boxes) {
    box.sources = sources(box);
    for (const source of box.sources) source.readers.push(box);
  }
  return boxes;
}

// The boxes that a box reads, through the nodes that are left out. Of a node in several boxes, the
// first takes its inputs, and each passes its work to the next.
function sources(box) {
  const before = (node) => node.boxes.findLast((other) => other.id <= box.id) ?? node.boxes[0];
  const previous = (node) => node.boxes[node.boxes.indexOf(box) - 1];
  const found = new Set(box.nodes.flatMap((node) => previous(node) ?? []));
  const isNew = (node, source) => !previous(node) || before(source)?.id > previous(node).id;
  const read = new Set(box.nodes.flatMap((node) => node.sources.filter((source) => isNew(node, source))));
  for (const node of read) {
    if (before(node)) found.add(before(node));
    else if (!MEASURES.test(node.op)) node.sources.forEach((source) => read.add(source));
  }
  found.delete(box);
  const enclosing = box.kernel?.within.at(-1)?.boxes[0];
  return found.size === 0 && enclosing && enclosing !== box ? [enclosing] : [...found];
}

// An edge that leaves the window ends at a label, which stands for the boxes beyond.
function layOut(boxes) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ nodesep: 18, ranksep: 26, edgesep: 8, marginx: 14, marginy: 14 });
  for (const box of boxes) {
    const frame = box.kernel ? BOX.heading + BOX.padding : 0;
    graph.setNode(box.id, { box, width: BOX.width, height: box.nodes.length * BOX.row + frame });
  }
  for (const box of boxes) {
    for (const from of box.sources) if (graph.hasNode(from.id)) graph.setEdge(from.id, box.id, {});
    for (const [side, word] of [["sources", "from"], ["readers", "to"]]) {
      const [beyond, id] = [box[side].filter((other) => !graph.hasNode(other.id)), `${word} ${box.id}`];
      if (beyond.length === 0) continue;
      graph.setNode(id, { beyond, word, ...BEYOND });
      graph.setEdge(...(side === "sources" ? [id, box.id] : [box.id, id]), {});
    }
  }
  if (boxes.length > 0) dagre.layout(graph);
  return graph;
}

// From the bottom of one box to the top of another, along dagre's bends.
function drawEdge(graph, edge) {
  const bends = graph.edge(edge).points.slice(1, -1);
  const port = ({ x, y, width, height }, towards, side) => ({
    x: x + clamp(towards.x - x, -0.4 * width, 0.4 * width),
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

const targetIn = (box, node) => ({ node, kernel: node.kernels.includes(box.kernel) ? box.kernel : undefined });

function drawBeyond({ beyond, word, width, height }) {
  const [nearest] = beyond;
  const name = view.manifest && nearest.kernel ? nearest.kernel.title : `node ${nearest.nodes[0].handle}`;
  const more = beyond.length > 1 ? `, +${beyond.length - 1}` : "";
  const onclick = () => select(targetIn(nearest, nearest.kernel?.lead ?? nearest.nodes[0]));
  return [
    svg("rect", { class: "beyond", width, height, rx: height / 2, onclick }),
    svg("text", { class: "faint", x: width / 2, y: 14, "text-anchor": "middle" }, `${word} ${name}${more}`),
  ];
}

// A node's name without its operator, which stands beside it.
const placeOf = ({ name, op }) => (name.endsWith(`/${op}`) ? name.slice(0, -op.length - 1) : name);

function drawBox({ box, width, height }) {
  const { kernel } = box;
  const title = view.manifest ? kernel?.title : `instruction ${kernel?.instruction ?? ""}`;
  const frame = kernel && [
    svg("rect", { class: "kernel", width, height, rx: 5, onclick: () => select({ kernel }, "graph") }),
    svg("text", { class: "faint", x: 8, y: 13 }, `${title} · ${milliseconds(kernel.p50_ms)} ms`),
  ];
  box.shapes = [];
  const rows = box.nodes.map((node, row) => {
    const left = BOX.padding + (node.kernel?.delegate ? INDENT : 0);
    const top = (kernel ? BOX.heading : 0) + row * BOX.row;
    const size = { x: left, y: top, width: width - left - BOX.padding, height: BOX.row - 2 };
    const onclick = () => select(targetIn(box, node), "graph");
    const shape = svg("rect", { class: "node", ...size, rx: 3, onclick }, svg("title", {}, `${node.op} ${node.name}`));
    shape.classList.toggle("recomputed", node.made.some((value) => value.location.recomputed));
    box.shapes.push(shape);
    const op = view.manifest && !node.kernel?.delegate ? view.shorten(node.op, "600 11px", 0.6 * width) : "";
    const name = view.shortenPlace(placeOf(node), "11px", size.width - 18 - widthOf(op, "600 11px"));
    const words = [svg("tspan", { "font-weight": 600 }, op), svg("tspan", { dx: op ? 6 : 0 }, name)];
    return [shape, svg("text", { x: left + 6, y: top + 14 }, words)];
  });
  return [frame ?? [], rows];
}

// Dragging, zooming and bringing into view. The picture has a margin as large as the canvas, so
// that any point of it can stay under the pointer.
function startCamera(canvas, picture) {
  let [zoom, size, margin, drag] = [1, { width: 0, height: 0 }, [0, 0], undefined];

  function scale(factor, [x, y] = [canvas.clientWidth / 2, canvas.clientHeight / 2]) {
    const point = [canvas.scrollLeft + x - margin[0], canvas.scrollTop + y - margin[1]].map((at) => at / zoom);
    [zoom, margin] = [clamp(zoom * factor, 0.1, 2), [canvas.clientWidth, canvas.clientHeight]];
    picture.style.padding = `${margin[1]}px ${margin[0]}px`;
    fill(picture, { width: size.width * zoom, height: size.height * zoom }, []);
    canvas.scrollTo(point[0] * zoom + margin[0] - x, point[1] * zoom + margin[1] - y);
  }

  byId("zoom-in").onclick = () => scale(1.4);
  byId("zoom-out").onclick = () => scale(1 / 1.4);
  canvas.onkeydown = ({ key, ctrlKey, metaKey }) => {
    const factor = { "+": 1.4, "=": 1.4, "-": 1 / 1.4 }[key];
    if (factor && !ctrlKey && !metaKey) scale(factor);
  };
  const onWheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = canvas.getBoundingClientRect();
    scale(Math.exp(-clamp(event.deltaY, -30, 30) / 100), [event.clientX - left, event.clientY - top]);
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
  picture.onpointerdown = ({ clientX, clientY, button, pointerType }) => {
    const from = { x: clientX, y: clientY, left: canvas.scrollLeft, top: canvas.scrollTop };
    drag = button === 0 && pointerType !== "touch" ? from : undefined;
  };
  picture.onpointermove = ({ clientX, clientY, buttons, pointerId }) => {
    if (!drag || buttons !== 1) return;
    const [dx, dy] = [clientX - drag.x, clientY - drag.y];
    // With the pointer captured, the click that ends a drag reaches no node.
    if (Math.hypot(dx, dy) > 3) picture.setPointerCapture(pointerId);
    if (picture.hasPointerCapture(pointerId)) canvas.scrollTo(drag.left - dx, drag.top - dy);
  };
  picture.onpointerup = () => (drag = undefined);
  view.resizers.push(() => scale(1));

  return {
    frame({ width = 0, height = 0 }) {
      size = { width, height };
      picture.setAttribute("viewBox", `0 0 ${width} ${height}`);
      scale(1);
    },
    reveal(shape, always) {
      const [inner, outer] = [shape, canvas].map((each) => each.getBoundingClientRect());
      const [x, y] = [inner.x - outer.x, inner.y - outer.y];
      const room = [canvas.clientWidth - inner.width, canvas.clientHeight - inner.height];
      if (!always && x >= 0 && y >= 0 && x <= room[0] && y <= room[1]) return;
      // As near the middle as it can be with none of the margin above the picture in view.
      canvas.scrollTo(canvas.scrollLeft + x - room[0] / 2, Math.max(margin[1], canvas.scrollTop + y - room[1] / 2));
    },
  };
}

function startGraph() {
  const scales = colourings();
  const [canvas, picture, choice] = ["canvas", "graph", "colour"].map(byId);
  const camera = startCamera(canvas, picture);
  view.shortenPlace = shortener(view.nodes.map(placeOf));
  let [boxes, first, shown] = [makeBoxes(), 0, []];

  function chosenBox() {
    const { node, kernel } = view.selected;
    return node?.boxes.find((box) => box.kernel === kernel) ?? node?.boxes[0];
  }

  function paint() {
    const [{ level, ends }, chosen] = [scales[choice.value], chosenBox()];
    [byId("least").textContent, byId("most").textContent] = ends;
    for (const box of shown) {
      box.nodes.forEach((node, row) => {
        box.shapes[row].setAttribute("fill", heat(level(node, box)));
        box.shapes[row].classList.toggle("selected", box === chosen && node === view.selected.node);
      });
    }
  }

  function draw(from) {
    first = Math.max(0, Math.min(from, boxes.length - WINDOW));
    shown = boxes.slice(first, first + WINDOW);
    const graph = layOut(shown);
    const groups = graph.nodes().map((id) => {
      const placed = graph.node(id);
      const transform = `translate(${placed.x - placed.width / 2} ${placed.y - placed.height / 2})`;
      return svg("g", { transform }, placed.box ? drawBox(placed) : drawBeyond(placed));
    });
    picture.replaceChildren(...graph.edges().map((edge) => drawEdge(graph, edge)), ...groups);
    camera.frame(graph.graph());
    for (const id of ["earlier", "window", "later"]) byId(id).hidden = boxes.length <= WINDOW;
    byId("window").textContent = `${first + 1}–${first + shown.length}/${boxes.length}`;
    byId("earlier").disabled = first === 0;
    byId("later").disabled = first + WINDOW >= boxes.length;
    paint();
  }

  function turn(direction) {
    const edge = shown.at(direction > 0 ? -1 : 0);
    draw(first + (direction * WINDOW) / 2);
    camera.reveal(edge.shapes[0], true);
  }

  fill(choice, { onchange: paint }, Object.keys(scales).map((name) => html("option", {}, name)));
  byId("earlier").onclick = () => turn(-1);
  byId("later").onclick = () => turn(1);
  const places = () => boxes.flatMap((box) => box.nodes.map((node) => ({ box, node })));
  const current = (chosen = chosenBox()) => places().findIndex(({ box, node }) => box === chosen && node === view.selected.node);
  stepWithKeys(canvas, places, current, ({ box, node }) => show(targetIn(box, node)));
  view.listeners.push(({ node }, pointedAt) => {
    if (node?.boxes.length === 0) [boxes, shown] = [makeBoxes(), []];
    const box = chosenBox() ?? shown[0] ?? boxes[0];
    const moves = !shown.includes(box);
    if (moves) draw((box?.id ?? 0) - WINDOW / 2);
    else paint();
    if (box && (moves || (node && pointedAt !== "graph"))) camera.reveal(box.shapes[Math.max(0, box.nodes.indexOf(node))], moves);
  });
}
