// What is selected, which the page's address names. A target is a node, a kernel, both, or a value
// that no node makes, such as a weight.

// A node stands with its costliest kernel, and a kernel with the node that bears its time.
const complete = ({ node, kernel, value }) => ({ node: node ?? kernel?.lead, kernel: kernel ?? node?.kernel, value });

function addressOf(target) {
  const { node, kernel, value } = complete(target);
  const fields = {
    block: view.manyBlocks ? view.index : undefined,
    node: node?.handle,
    event: kernel === node?.kernel ? undefined : kernel?.index,
    value: value?.id,
  };
  return `#${new URLSearchParams(Object.entries(fields).filter(([, field]) => known(field)))}`;
}

function numberInAddress(name) {
  const text = new URLSearchParams(location.hash.slice(1)).get(name);
  return text ? Number(text) : undefined;
}

function targetInAddress() {
  const [node, event, value] = ["node", "event", "value"].map(numberInAddress);
  const kernel = view.kernels.find(({ index }) => index === event);
  const target = { node: view.byHandle.get(node), kernel, value: view.values.get(value) };
  return Object.values(target).some(known) ? target : undefined;
}

const link = (target, ...content) => html("a", { href: addressOf(target) }, content);

// `pointedAt` names the view that the user clicked in, which must then stay where it is.
function show(target, pointedAt) {
  view.selected = complete(target);
  for (const listener of view.listeners) listener(view.selected, pointedAt);
}

function remember() {
  const address = addressOf(view.selected);
  if (location.hash !== address) history.pushState(history.state, "", address);
}

function select(target, pointedAt) {
  show(target, pointedAt);
  remember();
}

const STEPS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };

// Lets the keyboard move through `items()`, from the index `current()`. Holding a key down makes one
// step of the browser's history.
function stepWithKeys(element, items, current, go) {
  let moved = false;
  element.addEventListener("keydown", (event) => {
    const [step, all] = [STEPS[event.key], items()];
    if (!step || event.defaultPrevented || event.altKey || event.metaKey || all.length === 0) return;
    event.preventDefault();
    go(all[clamp(current() + step, 0, all.length - 1)]);
    moved = true;
  });
  element.addEventListener("keyup", () => {
    if (moved) remember();
    moved = false;
  });
}
