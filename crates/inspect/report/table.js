// The table under the tabs. It sorts, opens groups level by level, and draws only the rows near
// those in view.
//
// A tab is { name, caption, columns, rows(query), order?, count? }. A column is { key, title, width?,
// format?, tip? }, where one with a format holds numbers. A row is { item, target } or, for a group,
// { item, id, children }; its item has a field for each column.

const ROW_HEIGHT = 21;
const DRAWN_ROWS = 1000;
const INDENT = 14;

const collator = new Intl.Collator("en", { numeric: true });

// What is not known comes last, in either direction.
function comparator({ key, descending }) {
  return ({ item: { [key]: a } }, { item: { [key]: b } }) => {
    if (!known(a) || !known(b)) return known(b) - known(a);
    const order = typeof a === "string" ? collator.compare(a, b) : (a > b) - (a < b);
    return descending ? -order : order;
  };
}

// A group starts open if it has most of the time of its level.
function flatten(rows, tab, depth = 0) {
  const whole = sum(rows, (row) => row.item.ms);
  return rows.toSorted(comparator(tab.order)).flatMap((row) => {
    const open = row.children && (tab.opened.get(row.id) ?? (rows.length === 1 || (tab.opensLargest && row.item.ms > whole / 2)));
    return [{ ...row, depth: row.depth ?? depth, open }, ...(open ? flatten(row.children, tab, depth + 1) : [])];
  });
}

function isSelected({ target }) {
  const { node, kernel } = view.selected;
  return Boolean(target) && (target.kernel ? target.kernel === kernel : target.node === node);
}

const holdsSelected = (row) => row.children?.some((child) => isSelected(child) || holdsSelected(child));

const cellClass = ({ key, format }) => `${key}${format && key !== "handle" ? " number" : ""}`;

function drawCell(column, row, nameWidth) {
  const value = row.item[column.key];
  const text = column.format ? column.format(value) : (value ?? "");
  const cell = html("td", { class: cellClass(column), title: text }, text);
  if (column.key === "share") cell.style.setProperty("--share", percent(value ?? 0));
  if (column.key !== "name") return cell;
  cell.style.paddingLeft = `${4 + row.depth * INDENT}px`;
  const font = row.item.diverges ? "600 12px" : "12px";
  if (!row.children) cell.textContent = view.shorten(text, font, nameWidth - 9 - row.depth * INDENT);
  return cell;
}

function startTable(tabs) {
  const [sheet, table] = ["sheet", "table"].map(byId);
  let [tab, found, listed, first, lines, current] = [undefined, [], [], 0, [], -1];

  function mark() {
    lines.forEach((line, at) => {
      const row = listed[first + at];
      line.classList.toggle("selected", isSelected(row));
      line.classList.toggle("holds", !row.open && Boolean(holdsSelected(row)));
      line.classList.toggle("current", first + at === current);
    });
  }

  function drawAround(index) {
    first = Math.max(0, Math.min(Math.floor(index - DRAWN_ROWS / 2), listed.length - DRAWN_ROWS));
    const nameWidth = byId("head").querySelector(".name")?.clientWidth;
    lines = listed.slice(first, first + DRAWN_ROWS).map((row, at) => {
      const onclick = () => {
        current = first + at;
        if (row.children) toggle(row, !row.open);
        else if (row.target) select(row.target, "table");
      };
      const line = html("tr", { onclick }, tab.columns.map((column) => drawCell(column, row, nameWidth)));
      if (row.children) line.setAttribute("aria-expanded", Boolean(row.open));
      line.classList.toggle("diverges", Boolean(row.item.diverges));
      return line;
    });
    byId("rows").replaceChildren(...lines);
    table.style.margin = `${first * ROW_HEIGHT}px 0 ${(listed.length - first - lines.length) * ROW_HEIGHT}px`;
    mark();
  }

  function draw() {
    listed = flatten(found, tab);
    drawAround(sheet.scrollTop / ROW_HEIGHT);
  }

  function toggle(row, open) {
    tab.opened.set(row.id, open);
    draw();
  }

  function reveal(index) {
    current = index;
    if (index >= 0 && !lines[index - first]) drawAround(index);
    mark();
    const [top, room] = [index * ROW_HEIGHT - sheet.scrollTop, sheet.clientHeight - 2 * ROW_HEIGHT];
    if (index >= 0 && (top < 0 || top > room)) sheet.scrollBy(0, top - room / 2);
  }

  function restart() {
    for (const heading of byId("head").querySelectorAll("th")) {
      const sorts = heading.dataset.key === tab.order.key;
      heading.ariaSort = sorts ? (tab.order.descending ? "descending" : "ascending") : null;
    }
    sheet.scrollTo(0, 0);
    draw();
    current = listed.findIndex(isSelected);
  }

  function find() {
    const rows = tab.rows(byId("search").value);
    const leaves = (rows) => sum(rows, (row) => (row.children ? leaves(row.children) : Number(!row.isRest))) ?? 0;
    found = rows;
    byId("count").textContent = `${leaves(rows)} of ${(tab.count ??= leaves(tab.rows("")))}`;
    restart();
  }

  function heading(column) {
    const onclick = () => {
      const again = tab.order.key === column.key;
      const largestFirst = Boolean(column.format) && column.key !== "handle";
      tab.order = { key: column.key, descending: again ? !tab.order.descending : largestFirst };
      restart();
    };
    const attributes = { class: cellClass(column), "data-key": column.key, title: column.tip ?? "" };
    const cell = html("th", attributes, html("button", { onclick }, column.title));
    if (column.width) cell.style.width = `${column.width}px`;
    return cell;
  }

  function open(chosen) {
    tab = chosen;
    tab.opened ??= new Map();
    tab.order ??= { key: tab.columns[0].key };
    history.replaceState({ tab: tab.name }, "");
    for (const button of byId("tabs").children) button.ariaSelected = button.textContent === tab.name;
    byId("head").replaceChildren(html("tr", {}, tab.columns.map(heading)));
    byId("caption").textContent = tab.caption;
    find();
    reveal(current);
  }

  fill(byId("tabs"), {}, tabs.map((each) => html("button", { role: "tab", onclick: () => open(each) }, each.name)));
  byId("search").oninput = find;
  sheet.onscroll = () => {
    const [top, bottom] = [0, sheet.clientHeight].map((offset) => (sheet.scrollTop + offset) / ROW_HEIGHT);
    if (top < first || Math.min(bottom, listed.length) > first + lines.length) drawAround(top);
  };
  table.addEventListener("keydown", (event) => {
    const row = listed[current];
    const opens = { ArrowRight: true, ArrowLeft: false, Enter: !row?.open, " ": !row?.open }[event.key];
    if (event.target !== table || event.altKey || !row?.children || !known(opens)) return;
    event.preventDefault();
    toggle(row, opens);
  });
  stepWithKeys(table, () => listed, () => current, (row) => {
    if (row.target) show(row.target, "table");
    reveal(listed.indexOf(row));
  });
  view.listeners.push((_, pointedAt) => (pointedAt === "table" ? mark() : reveal(listed.findIndex(isSelected))));
  view.resizers.push(draw);
  return open;
}
