const ROW = 22, LANE = 11, LETTER = 7;

function graphView(box, explorer) {
  const { items } = explorer.data;
  const place = new Map(items.map((item, row) => [item.index, { x: 12 + item.lane * LANE, y: ROW * (row + 0.5) }]));
  const widest = (key) => items.reduce((most, item) => Math.max(most, String(item[key]).length), 0) * LETTER;
  const markX = 24 + LANE * items.reduce((most, item) => Math.max(most, item.lane), 0);
  const timeX = markX + 24 + widest("time"), opX = timeX + 10, nameX = opX + widest("op") + 22;
  const noteX = nameX + widest("label") + 14, width = noteX + widest("note"), height = ROW * items.length;
  const edges = new Map(items.map((item) => [item.index, []]));
  const lines = items.flatMap((item) => item.producers.filter((index) => place.has(index)).map((index) => {
    const from = place.get(index), to = place.get(item.index), bend = to.y - ROW / 2;
    const path = `M${from.x} ${from.y}V${to.y - ROW + 4}C${from.x} ${bend} ${to.x} ${bend} ${to.x} ${to.y}`;
    const line = svg("path", { class: `c-${explorer.items.get(index).carries}`, d: path });
    for (const end of [index, item.index]) edges.get(end).push(line);
    return line;
  }));
  const rows = new Map(items.map((item) => {
    const { x, y } = place.get(item.index);
    const text = (at, name, content) => svg("text", { x: at, y: y + 4, class: name }, content);
    return [item.index, svg("a", { href: explorer.address(item.index) },
      svg("title", {}, `${item.name}\n${item.kind} ${item.flow} ${item.note}`),
      svg("rect", { y: y - ROW / 2, width: "100%", height: ROW }),
      svg("circle", { class: `c-${item.colour}`, cx: x, cy: y, r: 5.5 }),
      markKinds(item).map((kind) => (kind === "change" ? text(markX, kind, "◆") : text(markX + 11, kind, "○"))),
      text(timeX, "time", item.time), text(opX, "op", item.op), text(nameX, "", item.label),
      item.note && text(noteX, "node-note", item.note))];
  }));
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, width, height }, lines, [...rows.values()]);
  box.append(picture);
  const moveStop = rove(box, [...rows.values()]);
  zoomable(box, explorer.zoom("graph"), 1 / 8, 3, 0.5, (scale) => {
    const middle = (box.scrollTop + box.clientHeight / 2) / box.scrollHeight;
    filled(picture, { width: width * scale, height: height * scale }, []);
    box.scrollTop = middle * box.scrollHeight - box.clientHeight / 2;
    reveal(box, box.querySelector("a.selected"));
  });
  return {
    select({ item }) {
      markOnly(box, "selected", [rows.get(item), ...(edges.get(item) ?? [])]);
      moveStop(rows.get(item));
      reveal(box, rows.get(item));
    },
    search(found) {
      markOnly(box, "found", (found?.items ?? []).map((index) => rows.get(index)));
      reveal(box, rows.get(found?.items[0]));
    },
  };
}
