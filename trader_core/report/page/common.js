// What every page does: it sorts its tables, opens its folds for print, and warns once a run is overdue.
"use strict";

const byId = (id) => document.getElementById(id);

function element(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

// Figures sort as numbers, largest first, and what is absent stays last.
function sortBy(heading) {
  const table = heading.closest("table");
  const isFigure = heading.classList.contains("figure");
  const falling = heading.ariaSort ? heading.ariaSort === "ascending" : isFigure;
  const textOf = (row) => row.cells[heading.cellIndex].textContent;
  const numberOf = (row) => parseFloat(textOf(row).replace(/[,$]|^[a-z ]+/g, ""));
  const isAbsent = (row) => isFigure && Number.isNaN(numberOf(row));
  const order = (a, b) => (isFigure ? numberOf(a) - numberOf(b) : textOf(a).localeCompare(textOf(b), "en", { numeric: true }));
  const rows = [...table.tBodies[0].rows];
  rows.sort((a, b) => isAbsent(a) - isAbsent(b) || (falling ? order(b, a) : order(a, b)) || 0);
  table.tBodies[0].append(...rows);
  table.querySelectorAll("th").forEach((other) => other.removeAttribute("aria-sort"));
  heading.ariaSort = falling ? "descending" : "ascending";
}

function warnIfOverdue() {
  const warning = byId("overdue");
  if (!warning || Date.now() < Date.parse(warning.dataset.from)) return;
  byId("all-clear")?.remove();
  byId("health").querySelector("h2").replaceWith(warning.content);
  byId("health").className = "banner wrong";
  warning.remove();
}

function openFoldsForPrint() {
  const closed = document.querySelectorAll("details:not([open])");
  closed.forEach((fold) => (fold.open = true));
  addEventListener("afterprint", () => closed.forEach((fold) => (fold.open = false)), { once: true });
}

warnIfOverdue();
setInterval(warnIfOverdue, 60_000);
document.addEventListener("visibilitychange", warnIfOverdue);
addEventListener("beforeprint", openFoldsForPrint);
for (const heading of document.querySelectorAll("table.sorts th:not(.screen)")) {
  heading.replaceChildren(element("button", heading.textContent, { onclick: () => sortBy(heading) }));
}
