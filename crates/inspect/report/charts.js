// The plot of errors, the timeline and histograms.

// Calls `draw` with the frame to fill, whenever that or the selection changes.
function chart(id, margin, draw) {
  const picture = byId(id);
  const redraw = () => {
    const [right, bottom] = [picture.clientWidth - margin.right, picture.clientHeight - margin.bottom];
    picture.replaceChildren();
    fill(picture, {}, draw({ ...margin, right, bottom }));
  };
  view.resizers.push(redraw);
  view.listeners.push(redraw);
}

const rule = (kind, x1, x2, y1, y2) => svg("line", { class: kind, x1, x2, y1, y2 });
const tick = (x, y, anchor, text) => svg("text", { class: "faint", x, y, "text-anchor": anchor }, text);

function startErrors(rows) {
  const DECADES = 9;
  byId("plot").hidden = false;
  chart("errors", { left: 40, right: 12, top: 10, bottom: 20 }, ({ left, right, top, bottom }) => {
    const x = (index) => left + ((index + 0.5) / rows.length) * (right - left);
    const y = (error) => top + clamp(-Math.log10(error) / DECADES, 0, 1) * (bottom - top);
    const dots = (kind, r, error) =>
      rows.flatMap((row, index) => (error(row) ? { kind, r, row, cx: x(index), cy: y(error(row)) } : []));
    const r = rows.length > 1000 ? 1.3 : 2;
    const worst = (row) => row.diverges && (relative(row.local ?? row.accumulated) || Infinity);
    const all = [
      ...dots("accumulated", r, (row) => relative(row.accumulated)),
      ...dots("local", r, (row) => relative(row.local)),
      ...dots("diverges", rows.filter(worst).length > 20 ? r : 4, worst),
    ];
    byId("errors").onclick = ({ offsetX, offsetY }) => {
      const node = greatest(all, ({ cx, cy }) => -Math.hypot(cx - offsetX, cy - offsetY))?.row.owner;
      if (node) select({ node });
    };
    const at = rows.findIndex((row) => row.owner && row.owner === view.selected.node);
    return [
      [-9, -6, -3, 0].map((power) => [
        rule("grid", left, right, y(10 ** power), y(10 ** power)),
        tick(left - 5, y(10 ** power) + 4, "end", power ? `1e${power}` : "1"),
      ]),
      tick(left, bottom + 15, "start", "first"),
      tick((left + right) / 2, bottom + 15, "middle", "equal values have no dot"),
      tick(right, bottom + 15, "end", String(rows.length)),
      at < 0 ? [] : rule("cursor", x(at), x(at), top, bottom),
      all.map(({ kind, r, cx, cy }) => svg("circle", { class: kind, r, cx, cy })),
    ];
  });
  // The keys go from dot to dot.
  const owners = [...new Set(rows.flatMap((row) => row.owner ?? []))];
  const stops = () => owners.filter((node) => node.local || node.accumulated || node.diverges || node === view.selected.node);
  stepWithKeys(byId("errors"), stops, () => stops().indexOf(view.selected.node), (node) => show({ node }));
}

// Each kernel's median, end to end, so that a bar is the number in the tables. A delegate's call
// lies under the operators in it, and the time between kernels comes last.
function startTimeline() {
  const spans = [];
  let [end, inside] = [0, 0];
  for (const kernel of view.kernels.filter(({ role }) => role !== "recording")) {
    const ms = kernel.role === "delegate" ? kernel.p50_ms : kernel.ms;
    const start = kernel.delegate ? inside : end;
    spans.push({ kernel, start, ms });
    inside = kernel.delegate ? start + ms : start;
    end = Math.max(end, start + ms);
  }
  const longest = greatest(spans, ({ kernel }) => kernel.ms)?.kernel.ms || 1;
  const CALL_HEIGHT = 8;
  chart("timeline", { left: 10, right: 10, top: 2, bottom: 17 }, ({ left, right, top, bottom }) => {
    const x = (ms) => left + (ms / (end || 1)) * (right - left);
    const bar = ({ kernel, start, ms }) => {
      const floor = kernel.delegate ? bottom - CALL_HEIGHT - 1 : bottom;
      const height = kernel.role === "delegate" ? CALL_HEIGHT : 6 + (ms / longest) * (floor - top - 6);
      const place = { x: x(start), y: floor - height, width: Math.max(1, x(ms) - left), height };
      const fill = heat(0.55 + (0.45 * kernel.ms) / longest);
      const tip = svg("title", {}, `${kernel.title}, ${kernel.lead?.name || kernel.name}: ${milliseconds(ms)} ms`);
      const shape = svg("rect", { class: `span ${kernel.role === "between" ? "between" : ""}`, ...place, fill, onclick: () => select({ kernel }) }, tip);
      shape.classList.toggle("selected", kernel === view.selected.kernel);
      return shape;
    };
    const marks = ["start", "middle", "middle", "middle", "end"].map((anchor, step) => {
      const ms = (end * step) / 4;
      return [rule("grid", x(ms), x(ms), top, bottom), tick(x(ms), bottom + 13, anchor, `${format(ms)} ms`)];
    });
    return [marks, spans.map(bar)];
  });
  const { runs, first_run } = view.block;
  const trips = spans.some(({ kernel }) => kernel.calls > 1) ? ", with a loop's trips added up" : "";
  byId("timeline-note").textContent = (runs > 1 ? `each kernel's median of ${runs} runs` : view.comparison ? "one run" : `run ${first_run}`) + trips;
  const current = () => spans.findIndex(({ kernel }) => kernel === view.selected.kernel);
  stepWithKeys(byId("timeline"), () => spans, current, ({ kernel }) => show({ kernel }));
}

function histogram({ histogram: counts, min, max }) {
  if (!counts?.length) return [];
  const [most, step] = [Math.max(...counts), 240 / counts.length];
  const bars = counts.map((count, bin) => {
    const height = count && Math.max(1, (44 * count) / most);
    const size = { x: bin * step, y: 46 - height, width: step - 1, height };
    return svg("rect", { class: "bar", ...size }, svg("title", {}, String(count)));
  });
  const ends = [tick(0, 59, "start", format(min)), tick(240, 59, "end", format(max))];
  return svg("svg", { class: "histogram", width: 240, height: 62 }, bars, ends);
}
