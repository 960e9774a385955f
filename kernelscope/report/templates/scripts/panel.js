const factList = (row) => html("dl", {}, row.facts.map(([title, text]) => [html("dt", {}, title), html("dd", {}, text)]));
const part = (title, name, entries) =>
  entries.length > 0 && [html("h4", {}, title), html("ul", { class: name }, entries.map((entry) => html("li", {}, entry)))];

function ruling({ ruling }) {
  if (!ruling) return [];
  const [before, matched, after] = ruling.parts;
  return [
    html("p", { class: "whole" }, before, matched && html("mark", {}, matched), after),
    html("p", { class: "note why" }, ruling.why),
  ];
}

function panelView(box, explorer) {
  const { items, noun, has_tensors: hasTensors } = explorer.data;
  const neighbour = (index) => {
    const item = explorer.items.get(index);
    return item ? [chip(item), " ", explorer.itemLink(index)] : `a ${noun} that is left out`;
  };
  const kernelEntry = (chosen) => ([index, time]) => {
    const kernel = explorer.kernels.get(index);
    if (!kernel) return `${time}: a kernel that is left out`;
    return html("details", index === chosen ? { open: "", class: "selected" } : {},
      html("summary", {}, html("b", {}, time), " ", chip(kernel), " ", kernel.label),
      ruling(kernel), factList(kernel), html("a", { href: explorer.address(undefined, index) }, "Where else it runs"));
  };
  const ofAnItem = (item, kernel) => [
    html("h3", {}, item.name),
    html("p", {}, html("b", {}, item.op), " ", chip(item), item.time && ` · ${item.time} ms`, item.flow && ` · ${item.flow}`),
    item.note && html("p", { class: "node-note" }, item.note),
    item.marks.map((mark) => html("p", { class: "marked" }, html("span", { class: `mark ${mark.kind}` }), mark.text, " ",
      html("a", { href: `#${mark.anchor}` }, "See why"))),
    part(hasTensors ? "Producers" : "Runs after", "producers", item.producers.map(neighbour)),
    part(hasTensors ? "Consumers" : "Runs before", "consumers",
      items.filter((other) => other.producers.includes(item.index)).map((other) => neighbour(other.index))),
    part(`${counted(item.kernels.length, "kernel")}, by cost`, "its-kernels",
      item.kernels.map(kernelEntry(kernel ?? (item.kernels.length === 1 ? item.kernels[0][0] : undefined)))),
    factList(item), item.ruling && html("h4", {}, "Tactic: the kernel that TensorRT chose"), ruling(item),
  ];
  const ofAKernel = (kernel, block) => [
    html("h3", {}, kernel.name),
    html("p", {}, chip(kernel), ` · ${kernel.role} · ${kernel.time} ms in ${counted(kernel.calls, "call")}, warm-up included`),
    block && html("p", {}, "In one inference of its block: ", block.kernels.find(([index]) => index === kernel.index)?.[1]),
    ruling(kernel), factList(kernel),
    part("Runs in", "its-layers", items.filter((item) => item.kernels.some(([index]) => index === kernel.index)).map((item) => neighbour(item.index))),
  ];
  return {
    select({ item, kernel }) {
      const content = explorer.isOfAKernel({ item, kernel }) ? ofAKernel(explorer.kernels.get(kernel), explorer.items.get(item))
        : explorer.items.has(item) && ofAnItem(explorer.items.get(item), kernel);
      const idle = item === undefined ? `Select a ${items.length ? noun : "kernel"} anywhere on the page to see it here.` : `That ${noun} is left out of this page.`;
      box.classList.toggle("idle", !content);
      box.replaceChildren(html("div", {}, ...(content
        ? [html("a", { class: "close", href: explorer.address(), "aria-label": "Close" }, "×"), ...content]
        : [html("p", { class: "note" }, idle)])));
      box.scrollTop = 0;
      if (kernel !== undefined) reveal(box, box.querySelector(".selected"));
    },
    search() {},
  };
}
