// Starts the comparison's page, and opens its decisions.
"use strict";

async function unpack() {
  const bytes = Uint8Array.from(atob(byId("data").textContent), (sign) => sign.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

// Returns the titles and texts that a list of numbers stands for, in pairs.
const titled = (data, numbers) => numbers.flatMap((number, at) => (at % 2 ? [] : [[data.texts[number], data.texts[numbers[at + 1]]]]));

function showStory(title, parts) {
  byId("story-title").textContent = title;
  byId("story-body").replaceChildren(...parts);
  byId("story").showModal();
  byId("story").scrollTop = 0;
}

function openDecision(data, id, kind) {
  if (!data.decisions[id]) return showStory("No decision", [element("p", "The journal has no decision behind this trade. It was recovered from the broker.")]);
  const [book, day, symbol, lines, call] = data.decisions[id];
  const facts = element("dl", "", { className: "facts" });
  facts.append(...titled(data, lines).flatMap(([label, text]) => [element("dt", label), element("dd", text)]));
  const parts = [facts];
  if (kind === "stop") parts.unshift(element("p", "A stop sold these shares. This is the decision that bought them."));
  if (data.prompts[call]) {
    parts.push(...titled(data, data.prompts[call]).flatMap(([title, text]) => [element("h3", title), element("pre", text)]));
  } else if (call) {
    parts.push(element("p", `Its prompt is not in this page. See: trader why ${id}`, { className: "note" }));
  }
  showStory(`Decision ${id}: ${book} on ${symbol}, ${day}`, parts);
}

async function start() {
  const data = await unpack();
  const draw = () =>
    Promise.all([drawCurves(data), drawTrades(data), drawBand(data, "skill", ".3~f"), drawBand(data, "returns", ".2~%")]);
  await draw();
  addTip("curves", (...place) => curvesTip(data, ...place));
  addTip("prices", (...place) => tradesTip(data, ...place));
  addTip("skill-band", (axes, x) => bandTip(data, "skill", (score) => score.toFixed(3), axes, x));
  addTip("returns-band", (axes, x) => bandTip(data, "returns", percent, axes, x));
  const movesTheDays = (change) => Object.keys(change).some((key) => key.startsWith("xaxis."));
  byId("curves")?.on("plotly_relayout", (change) => movesTheDays(change) && refit(data));
  byId("prices")?.on("plotly_relayout", spreadMarks);
  byId("prices")?.addEventListener("click", ({ clientX, clientY }) => {
    const { left, top } = axesOf(byId("prices"));
    const mark = markAt(clientX - left, clientY - top);
    if (mark) openDecision(data, mark.decision, mark.kind);
  });
  document.addEventListener("change", draw);
  document.addEventListener("click", ({ target: { dataset } }) => {
    if (dataset.decision) openDecision(data, dataset.decision, dataset.kind);
    if ("days" in dataset) zoom(data, Number(dataset.days));
  });
  for (const chart of document.querySelectorAll("details .chart")) chart.closest("details").addEventListener("toggle", draw);
  addEventListener("resize", draw);
  for (const query of ["print", "(prefers-color-scheme: dark)"]) matchMedia(query).addEventListener("change", draw);
  document.body.dataset.ready = "";
}

start();
