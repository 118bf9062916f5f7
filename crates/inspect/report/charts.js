// The plot of errors, the timeline and histograms.

const MARGIN = { left: 44, right: 12, top: 10, bottom: 20 };

// Calls `draw` with the frame to fill, whenever that or the selection changes.
function chart(id, draw) {
  const picture = byId(id);
  const redraw = () => {
    const [right, bottom] = [picture.clientWidth - MARGIN.right, picture.clientHeight - MARGIN.bottom];
    picture.replaceChildren();
    fill(picture, {}, draw({ ...MARGIN, right, bottom }));
  };
  addEventListener("resize", redraw);
  view.listeners.push(redraw);
}

const rule = (kind, x1, x2, y1, y2) => svg("line", { class: kind, x1, x2, y1, y2 });
const tick = (x, y, anchor, text) => svg("text", { class: "faint", x, y, "text-anchor": anchor }, text);

function startErrors(rows) {
  const DECADES = 9;
  chart("errors", ({ left, right, top, bottom }) => {
    const x = (index) => left + ((index + 0.5) / rows.length) * (right - left);
    const y = (error) => top + Math.min(1, Math.max(0, -Math.log10(error) / DECADES)) * (bottom - top);
    const dots = (kind, r, error) =>
      rows.flatMap((row, index) => (error(row) ? { kind, r, row, cx: x(index), cy: y(error(row)) } : []));
    const r = rows.length > 1000 ? 1.3 : 2;
    const worst = (row) => row.diverges && (relative(row.local ?? row.accumulated) || Infinity);
    const all = [
      ...dots("accumulated", r, (row) => relative(row.accumulated)),
      ...dots("local", r, (row) => relative(row.local)),
      ...dots("diverges", rows.filter(worst).length > 20 ? r : 4, worst),
    ];
    byId("errors").onclick = ({ offsetX, offsetY }) =>
      select(greatest(all, ({ cx, cy }) => -Math.hypot(cx - offsetX, cy - offsetY))?.row.owner);
    const at = rows.findIndex((row) => row.owner === view.selected);
    return [
      [-9, -6, -3, 0].flatMap((power) => [
        rule("grid", left, right, y(10 ** power), y(10 ** power)),
        tick(left - 5, y(10 ** power) + 4, "end", power ? `1e${power}` : "1"),
      ]),
      tick(left, bottom + 15, "start", "first value"),
      tick((left + right) / 2, bottom + 15, "middle", "equal values have no dot"),
      tick(right, bottom + 15, "end", `value ${rows.length}`),
      at < 0 ? [] : rule("cursor", x(at), x(at), top, bottom),
      all.map(({ kind, r, cx, cy }) => svg("circle", { class: kind, r, cx, cy })),
    ];
  });
}

function startTimeline({ block, timeline }) {
  const end = timeline.reduce((most, [, start, ms]) => Math.max(most, start + ms), 0) || 1;
  const spans = timeline
    .map(([index, start, ms]) => ({ event: block.events[index], start, ms }))
    .filter(({ event }) => event.handles.length > 0);
  const longest = greatest(spans, (span) => span.ms)?.ms || 1;
  chart("timeline", ({ left, right, top, bottom }) => {
    const x = (ms) => left + (ms / end) * (right - left);
    const bar = ({ event, start, ms }) => {
      const height = 6 + (ms / longest) * (bottom - top - 6);
      const fill = event === view.selected?.kernel ? "#0b57d0" : heat(0.55 + (0.45 * ms) / longest);
      const size = { width: Math.max(1, x(ms) - left), height };
      const onclick = () => select(view.byHandle.get(event.handles.at(-1)));
      const tip = svg("title", {}, `${event.name}: ${format(ms)} ms`);
      const place = { x: x(start), y: bottom - height };
      return svg("rect", { class: "span", ...place, ...size, fill, onclick }, tip);
    };
    const anchors = ["start", "middle", "middle", "middle", "end"];
    const marks = anchors.flatMap((anchor, step) => [
      rule("grid", x((end * step) / 4), x((end * step) / 4), top, bottom),
      tick(x((end * step) / 4), bottom + 15, anchor, `${format((end * step) / 4)} ms`),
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
