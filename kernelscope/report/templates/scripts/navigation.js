const explorers = JSON.parse(document.getElementById("data").textContent)
  .filter((data) => document.getElementById(data.id))
  .map((data) => new Explorer(document.getElementById(data.id), data));

// The link that led into a panel. It gets the keyboard back when the panel closes.
let opener;

// An address is an explorer's id with -l<item> and -k<kernel>, or the id of any other element.
function show(address, origin) {
  const [, id, item, kernel] = /^#(\w+)(?:-l(\d+))?(?:-k(\d+))?$/.exec(address) ?? [];
  const number = (digits) => (digits === undefined ? undefined : Number(digits));
  const chosen = explorers.find((explorer) => explorer.data.id === id);
  const isEmpty = item === undefined && kernel === undefined;
  const fromThePanel = origin?.closest(".panel"), fromInside = origin && chosen?.root.contains(origin);
  for (const explorer of explorers) explorer.select(explorer === chosen ? { item: number(item), kernel: number(kernel) } : {});
  if (!chosen) {
    const target = document.getElementById(address.slice(1));
    if (target?.matches("details")) target.open = true;
    target?.scrollIntoView();
    target?.setAttribute("tabindex", -1);
    (target ?? opener)?.focus({ preventScroll: true });
  } else if (isEmpty) {
    (opener ?? chosen.root.querySelector("input")).focus();
  } else {
    if (origin && !fromThePanel) opener = origin === chosen.root ? origin.querySelector("input") : origin;
    if (!fromInside) chosen.bringIntoSight(true);
    if (fromThePanel || !fromInside) chosen.root.querySelector(".panel").focus({ preventScroll: true });
  }
}

const boxes = [document.scrollingElement, ...document.querySelectorAll(".scroll, .timeline")];

function go(address, origin) {
  // A notebook's frame has no history of its own.
  if (location.protocol !== "about:") {
    history.replaceState(boxes.map((box) => [box.scrollLeft, box.scrollTop]), "");
    history.pushState(null, "", address);
  }
  show(address, origin);
}

function restore() {
  show(location.hash);
  history.state?.forEach((place, index) => boxes[index].scrollTo(...place));
}

// The browser ignores a second click on the address that it is at, so links are followed here.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.getAttribute("href"), link);
});
history.scrollRestoration = "manual";
addEventListener("popstate", restore);
restore();
