// A column has a title, what a cell shows, and what it sorts by. Numbers sort from the largest.
function tableView(box, rows, columns, key) {
  const classOf = (column) => (column.title === key.noun ? "name" : typeof column.by(rows[0]) === "number" ? "n" : "");
  const lines = new Map(rows.map((row) =>
    [row.index, html("tr", {}, columns.map((column) => html("td", { class: classOf(column) }, column.show(row))))]));
  const body = html("tbody", {}, [...lines.values()]);
  const headings = columns.map((column) => html("th", { class: classOf(column) }, html("button", { type: "button" }, column.title)));
  const sort = (position) => {
    const { by } = columns[position], order = headings[position].getAttribute("aria-sort");
    const sign = (order ? order === "ascending" : classOf(columns[position]) === "n") ? -1 : 1;
    for (const heading of headings) heading.removeAttribute("aria-sort");
    headings[position].setAttribute("aria-sort", sign < 0 ? "descending" : "ascending");
    const sorted = [...rows].sort((a, b) => sign * ((by(a) > by(b)) - (by(a) < by(b))));
    filled(body, {}, sorted.map((row) => lines.get(row.index)));
    box.scrollTop = 0;
  };
  headings.forEach((heading, position) => heading.firstChild.addEventListener("click", () => sort(position)));
  box.append(html("table", {}, html("thead", {}, html("tr", {}, headings)), body));
  sort(0);
  return {
    select(selection) {
      const line = lines.get(selection[key.one]);
      markOnly(box, "selected", [line]);
      if (line) line.hidden = false;
      reveal(box, line);
    },
    search(found) {
      const kept = new Set(found?.[key.many]);
      for (const [index, line] of lines) line.hidden = Boolean(found) && !kept.has(index);
    },
  };
}

const column = (title, key, show = (row) => String(row[key])) => ({ title, show, by: (row) => row[key] });

const layerTable = (box, explorer) => tableView(box, explorer.data.items, [
  column("ms", "ms", (item) => item.time),
  column("layer", "name", (item) => [marks(item), explorer.itemLink(item.index)]),
  column("math", "kind", chip), column("in → out", "flow"), column("role", "role"),
], { noun: "layer", one: "item", many: "items" });

const kernelTable = (box, explorer) => tableView(box, explorer.data.kernels, [
  column("total ms", "ms", (kernel) => kernel.time),
  column("kernel", "name", (kernel) => explorer.kernelLink(kernel.index)),
  column("calls", "calls"), column("class", "kind", chip), column("role", "role"),
], { noun: "kernel", one: "kernel", many: "kernels" });

for (const button of document.querySelectorAll(".unfold")) {
  const invitation = button.textContent;
  button.addEventListener("click", () => {
    const folded = button.closest(".edits").classList.toggle("folded");
    button.textContent = folded ? invitation : "Show fewer";
    button.setAttribute("aria-expanded", !folded);
    if (folded) button.scrollIntoView({ block: "nearest" });
  });
}

// A spreadsheet would run a cell that starts like a formula.
const asCell = (cell) => cell.textContent.replace(/^(?=\s*[=+@-])/, "'");

for (const button of document.querySelectorAll(".copy")) button.addEventListener("click", async () => {
  const table = button.closest(".edits").querySelector("table");
  try {
    await navigator.clipboard.writeText([...table.rows].map((row) => [...row.cells].map(asCell).join("\t")).join("\n"));
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(table);
    button.textContent = "Selected: now copy it";
  }
});
