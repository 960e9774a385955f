// The views of one engine or model. Each is told of every selection and every search.
class Explorer {
  constructor(root, data) {
    Object.assign(this, { root, data, selection: {} });
    this.items = new Map(data.items.map((item) => [item.index, item]));
    this.kernels = new Map(data.kernels.map((kernel) => [kernel.index, kernel]));
    const makers = { ".timeline": timelineView, ".graph": graphView, ".layers": layerTable, ".kernels": kernelTable, ".panel": panelView };
    this.views = Object.entries(makers).flatMap(([name, make]) => [...root.querySelectorAll(name)].map((box) => make(box, this)));
    const input = root.querySelector("input");
    input.addEventListener("input", () => this.search(input.value));
    input.addEventListener("keydown", (event) => event.key === "Enter" && this.nextMatch());
    const panel = root.querySelector(".panel");
    panel.addEventListener("keydown", (event) => event.key === "Escape" && go(this.address(), panel));
  }

  zoom(view) { return this.root.querySelector(`[data-zooms=${view}]`); }
  address(item, kernel) { return `#${this.data.id}${item === undefined ? "" : `-l${item}`}${kernel === undefined ? "" : `-k${kernel}`}`; }
  itemLink(index) { return html("a", { href: this.address(index) }, this.items.get(index).label); }
  kernelLink(index) { return html("a", { href: this.address(undefined, index) }, this.kernels.get(index).label); }

  // A compiled block can hold hundreds of kernels, so one of them is shown on its own.
  isOfAKernel({ item, kernel }) { return this.kernels.has(kernel) && (this.items.get(item)?.op ?? "block") === "block"; }

  // Scrolls the page to the view of what is selected, unless all of that view is in sight.
  bringIntoSight(always) {
    const box = this.root.querySelector(this.isOfAKernel(this.selection) ? ".kernels" : ".graph") ?? this.root;
    const { top, bottom } = box.getBoundingClientRect(), panel = this.root.querySelector(".panel").getBoundingClientRect();
    const floor = panel.left < box.getBoundingClientRect().right ? Math.min(innerHeight, panel.top) : innerHeight;
    if (always || top < this.root.querySelector(".search").getBoundingClientRect().bottom || bottom > floor) box.scrollIntoView();
  }

  select(selection) {
    this.selection = selection;
    for (const view of this.views) view.select(selection);
  }

  // In whole names, not in their short labels. A name that is typed in full comes first.
  search(query) {
    const phrase = query.trim().toLowerCase(), words = phrase.split(/\s+/);
    const matching = (rows, textOf) => rows
      .filter((row) => { const text = textOf(row).toLowerCase(); return words.every((word) => text.includes(word)); })
      .sort((a, b) => (b.name.toLowerCase() === phrase) - (a.name.toLowerCase() === phrase))
      .map((row) => row.index);
    const own = (row) => [row.name, row.kind, row.role].join(" ");
    const ofAnItem = (item) => [own(item), item.op, item.note, ...item.aliases, ...item.kernels.map(([index]) => this.kernels.get(index)?.name)].join(" ");
    this.found = phrase ? { items: matching(this.data.items, ofAnItem), kernels: matching(this.data.kernels, own) } : null;
    const counts = this.found && [[this.found.items, this.items, this.data.noun], [this.found.kernels, this.kernels, "kernel"]]
      .filter(([, all]) => all.size).map(([some, all, noun]) => `${some.length} of ${counted(all.size, noun)}`);
    this.root.querySelector("output").value = counts ? `${counts.join(" and ")}. Enter selects the next.` : "";
    for (const view of this.views) view.search(this.found);
  }

  nextMatch() {
    const after = (indices, current) => indices[(indices.indexOf(current) + 1) % indices.length];
    if (this.found?.items.length) go(this.address(after(this.found.items, this.selection.item)), this.root);
    else if (this.found?.kernels.length) go(this.address(undefined, after(this.found.kernels, this.selection.kernel)), this.root);
    else return;
    this.bringIntoSight();
  }
}
