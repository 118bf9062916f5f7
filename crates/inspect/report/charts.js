// The plot of errors, the timeline and histograms.

const CHART = { left: 44, right: 12, top: 10, bottom: 100 };

// Calls `draw` with the width to fill, now and whenever it changes.
function chart(id, draw) {
  const picture = byId(id);
  const redraw = () => {
    picture.replaceChildren();
    fill(picture, {}, draw(picture.clientWidth - CHART.left - CHART.right));
  };
  addEventListener("resize", redraw);
  view.listeners.push(redraw);
}

const rule = (kind, x1, x2, y1, y2) => svg("line", { class: kind, x1, x2, y1, y2 });
const tick = (x, y, anchor, text) => svg("text", { class: "faint", x, y, "text-anchor": anchor }, text);

function startErrors(rows) {
  byId("errors-section").hidden = false;
  const [lowest, highest] = [-9, 0];
  const y = (error) => {
    const power = Math.min(highest, Math.max(lowest, Math.log10(error)));
    return CHART.bottom - ((power - lowest) / (highest - lowest)) * (CHART.bottom - CHART.top);
  };
  chart("errors", (width) => {
    const x = (index) => CHART.left + ((index + 0.5) / rows.length) * width;
    byId("errors").onclick = (event) => {
      const left = byId("errors").getBoundingClientRect().x + CHART.left;
      select(rows[Math.floor(((event.clientX - left) / width) * rows.length)]?.owner);
    };
    const dot = (kind, index, error, r) =>
      error === undefined ? [] : svg("circle", { class: kind, cx: x(index), cy: y(error), r });
    const r = rows.length > 400 ? 1.3 : 2.3;
    const worst = (row) => (row.diverges ? relative(row.local ?? row.accumulated) : undefined);
    const at = rows.findIndex((row) => row.owner === view.selected);
    return [
      [-9, -6, -3, 0].flatMap((power) => [
        rule("grid", CHART.left, CHART.left + width, y(10 ** power), y(10 ** power)),
        tick(CHART.left - 5, y(10 ** power) + 4, "end", power ? `1e${power}` : "1"),
      ]),
      tick(CHART.left, 115, "start", "first value"),
      tick(CHART.left + width, 115, "end", `value ${rows.length}`),
      at < 0 ? [] : rule("cursor", x(at), x(at), CHART.top, CHART.bottom),
      rows.flatMap((row, index) => dot("accumulated", index, relative(row.accumulated), r)),
      rows.flatMap((row, index) => dot("local", index, relative(row.local), r)),
      rows.flatMap((row, index) => dot("diverges", index, worst(row), 4)),
    ];
  });
}

function startTimeline({ block, timeline }) {
  const end = timeline.reduce((most, [, start, ms]) => Math.max(most, start + ms), 0) || 1;
  const spans = timeline
    .map(([index, start, ms]) => ({ event: block.events[index], start, ms }))
    .filter(({ event }) => event.handles.length > 0);
  const longest = spans.reduce((most, span) => Math.max(most, span.ms), 0) || 1;
  chart("timeline", (width) => {
    const x = (ms) => CHART.left + (ms / end) * width;
    const bar = ({ event, start, ms }) => {
      const height = 6 + (ms / longest) * (CHART.bottom - CHART.top - 6);
      const fill = event === view.selected?.kernel ? "#0b57d0" : heat(0.35 + (0.65 * ms) / longest);
      const size = { width: Math.max(1, x(ms) - CHART.left), height };
      const onclick = () => select(view.byHandle.get(event.handles.at(-1)));
      const tip = svg("title", {}, `${event.name}: ${format(ms)} ms`);
      const place = { x: x(start), y: CHART.bottom - height };
      return svg("rect", { class: "span", ...place, ...size, fill, onclick }, tip);
    };
    const anchors = ["start", "middle", "middle", "middle", "end"];
    const marks = anchors.flatMap((anchor, step) => [
      rule("grid", x((end * step) / 4), x((end * step) / 4), CHART.top, CHART.bottom),
      tick(x((end * step) / 4), 115, anchor, `${format((end * step) / 4)} ms`),
    ]);
    return [marks, spans.map(bar)];
  });
}

function histogram({ histogram: counts, min, max }) {
  if (!counts?.length) return [];
  const [most, step] = [Math.max(...counts), 240 / counts.length];
  const bars = counts.map((count, bin) => {
    const height = count && Math.max(1, (54 * count) / most);
    const size = { x: bin * step, y: 56 - height, width: step - 1, height };
    return svg("rect", { class: "bar", ...size }, svg("title", {}, String(count)));
  });
  const ends = [tick(0, 69, "start", format(min)), tick(240, 69, "end", format(max))];
  return svg("svg", { class: "histogram", width: 240, height: 72 }, bars, ends);
}
