// Draws the page's charts, sorts its tables, and opens its decisions. Data only ever becomes text.
"use strict";

// Okabe and Ito's palette, which stays distinct with colour blindness. Later books get dashes.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"];
const DASHES = ["0", "9px,3px", "2px,2px", "9px,3px,2px,3px", "5px,5px", "14px,4px", "2px,6px"];
const MARKERS = { buy: "triangle-up", sell: "triangle-down", stop: "x" };
const DAY = 86_400_000;

const byId = (id) => document.getElementById(id);
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
// Plotly reads some tags in its labels.
const literal = (text) => text.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);

function element(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

async function unpack() {
  const bytes = Uint8Array.from(atob(byId("data").textContent), (sign) => sign.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function plot(id, traces, layout) {
  const axis = { gridcolor: themed("--rule"), zerolinecolor: themed("--faint"), automargin: true };
  const days = traces.flatMap((trace) => [trace.x[0], trace.x.at(-1)]).map(Date.parse);
  const isShort = Math.max(...days) - Math.min(...days) < 6 * DAY;
  const dates = { type: "date", hoverformat: "%Y-%m-%d", ...(isShort && { dtick: DAY, tickformat: "%b %e" }) };
  const template = {
    layout: {
      font: { color: themed("--faint"), family: "system-ui, sans-serif" },
      hoverlabel: { bgcolor: themed("--panel"), bordercolor: themed("--rule"), font: { color: themed("--text") }, namelength: -1 },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      margin: { l: 8, r: 8, t: 8, b: 8 },
      xaxis: { ...axis, ...dates },
      yaxis: axis,
    },
  };
  // On a phone, a drag must scroll the page.
  const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
  const width = byId(id).clientWidth;
  const whole = { template, width, dragmode, showlegend: false, hovermode: "x unified", ...layout };
  return Plotly.react(id, traces, whole, { displayModeBar: false, showTips: false });
}

function styleOf(data, index) {
  if (!data.curves[index].book) {
    return { color: themed("--faint"), dash: DASHES[data.curves.length - index], width: 1.5 };
  }
  const books = data.curves.filter((line) => line.book);
  const place = [...books.filter((b) => b.drawn), ...books.filter((b) => !b.drawn)].indexOf(data.curves[index]);
  const dash = DASHES[Math.floor(place / COLOURS.length) % DASHES.length];
  return { color: COLOURS[place % COLOURS.length], dash, width: index ? 1.6 : 2.6 };
}

function shownCurves(data) {
  const boxes = document.querySelectorAll("#toggles input");
  const styled = data.curves.map((line, index) => ({ ...line, style: styleOf(data, index) }));
  return styled.filter((_, index) => !boxes.length || boxes[index].checked);
}

function drawCurves(data) {
  if (!byId("curves")) return;
  document.querySelectorAll("#toggles line").forEach((line, index) => {
    const { color, dash } = styleOf(data, index);
    Object.assign(line.style, { stroke: color, strokeDasharray: dash });
  });
  const lines = shownCurves(data);
  const traces = lines.flatMap(({ label, days, gains, falls, style }) => {
    const line = { ...style, dash: style.dash === "0" ? "solid" : style.dash };
    const shared = { name: literal(label), x: days, mode: "lines", line, hovertemplate: "%{y:+.2%}" };
    return [{ ...shared, y: gains }, { ...shared, y: falls, yaxis: "y2" }];
  });
  const shapes = lines.flatMap(({ changes = [], style }) =>
    changes.map((day) => ({
      type: "line", x0: day, x1: day, y0: 0, y1: 1, yref: "paper",
      line: { color: style.color, dash: "dot", width: 1 },
    })),
  );
  return plot("curves", traces, {
    shapes,
    uirevision: "keep the zoom",
    xaxis: { anchor: "y2" },
    yaxis: { domain: [0.34, 1], tickformat: "+.2~%", title: { text: "Return" } },
    yaxis2: { domain: [0, 0.27], tickformat: ".2~%", title: { text: "Drawdown" }, rangemode: "tozero" },
  });
}

function zoom(data, days) {
  const last = data.curves[0].days.at(-1);
  const first = days ? new Date(Date.parse(last) - days * DAY).toISOString().slice(0, 10) : "";
  if (first <= data.curves[0].days[0]) {
    return Plotly.relayout("curves", { "xaxis.autorange": true, "yaxis.autorange": true, "yaxis2.autorange": true });
  }
  const seen = shownCurves(data).flatMap((line) => line.gains.filter((_, row) => line.days[row] >= first));
  if (!seen.length) return;
  const [low, high] = [Math.min(...seen), Math.max(...seen)];
  const room = (high - low) / 20 || 0.01;
  return Plotly.relayout("curves", { "xaxis.range": [first, last], "yaxis.range": [low - room, high + room] });
}

function drawBand(data, key, format) {
  if (!byId(`${key}-band`)) return;
  const { days, mean, radius } = data.bands[key][byId(`${key}-choice`).selectedIndex];
  const edge = (name, sign) => ({
    name, x: days, y: mean.map((value, row) => value + sign * radius[row]), mode: "lines", line: { width: 0 },
  });
  const traces = [
    edge("At worst", -1),
    { ...edge("At best", 1), fill: "tonexty", fillcolor: "rgba(86,180,233,0.28)" },
    { name: "Mean", x: days, y: mean, mode: "lines", line: { color: themed("--fine"), width: 2 } },
  ];
  // The first weeks' band would dwarf the rest.
  const reach = 2.5 * (Math.abs(mean.at(-1)) + radius.at(-1)) || 0.01;
  return plot(`${key}-band`, traces, { yaxis: { range: [-reach, reach], tickformat: format, zerolinewidth: 2 } });
}

function drawTrades(data) {
  if (!byId("prices")) return;
  const symbol = byId("symbol").value;
  const books = shownCurves(data).filter((line) => line.book);
  const fills = data.fills[symbol]
    .map(([day, book, kind, shares, price, decision]) => ({ day, book, kind, shares, price, decision }))
    .filter((fill) => books.some((line) => line.book === fill.book));
  const closes = {
    name: literal(symbol), x: data.days, y: data.closes[symbol], mode: "lines", connectgaps: true,
    line: { color: themed("--faint"), width: 1.2 }, hovertemplate: "%{x}: %{y:,.2f}<extra></extra>",
  };
  const marks = books.map(({ book, style }) => {
    const own = fills.filter((fill) => fill.book === book);
    return {
      name: literal(book), mode: "markers", customdata: own,
      x: own.map((fill) => fill.day),
      y: own.map((fill) => fill.price),
      text: own.map((fill) => literal(`${book}: ${fill.kind} ${fill.shares}`)),
      marker: { color: style.color, size: 12, symbol: own.map((fill) => MARKERS[fill.kind]), line: { color: themed("--page"), width: 1 } },
      hovertemplate: "%{text} at %{y:,.2f} on %{x}<extra></extra>",
    };
  });
  document.querySelector("#fills tbody").replaceChildren(...fills.toReversed().map(rowOfFill));
  return plot("prices", [closes, ...marks.filter((trace) => trace.x.length)], {
    hovermode: "closest",
    uirevision: symbol,
    showlegend: true,
    legend: { orientation: "h", y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
  });
}

function rowOfFill({ day, book, kind, shares, price, decision }) {
  const [row, why] = [element("tr"), element("td", "", { className: "screen" })];
  const figures = [shares.toLocaleString("en"), price.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: price < 1 ? 6 : 2 })];
  if (decision) {
    const button = element("button", `#${decision}`, { ariaLabel: `Open decision ${decision}` });
    Object.assign(button.dataset, { decision, kind });
    why.append(button);
  }
  row.append(
    ...[day, book, kind].map((text) => element("td", text)),
    ...figures.map((text) => element("td", text, { className: "figure" })),
    why,
  );
  return row;
}

function openDecision(data, id, kind) {
  if (!data.decisions[id]) return;
  const [book, day, symbol, said, reason, outcome, call] = data.decisions[id];
  const parts = [element("p", `Decision ${id}: ${said}. Outcome: ${outcome}.`)];
  if (kind === "stop") parts.unshift(element("p", "A stop sold these shares. This is the decision that bought them."));
  parts.push(element("h3", "Reason"), element("p", reason));
  if (data.prompts[call]) {
    const [sent, reply, hash] = data.prompts[call];
    parts.push(element("h3", "Reply"), element("pre", reply ?? "There was none."));
    for (const [title, text] of sent) parts.push(element("h3", title), element("pre", data.texts[text]));
    parts.push(element("p", `Its hash is ${hash}.`, { className: "note" }));
  } else {
    const cause = call ? `Its prompt is not in this page. See: trader why ${id}` : "This book asked no model for it.";
    parts.push(element("p", cause, { className: "note" }));
  }
  byId("story-title").textContent = `${book} on ${symbol}, ${day}`;
  byId("story-body").replaceChildren(...parts);
  byId("story").showModal();
  byId("story").scrollTop = 0;
}

// Figures sort as numbers, largest first, and what is absent stays last.
function sortBy(heading) {
  const table = heading.closest("table");
  const isFigure = heading.classList.contains("figure");
  const falling = heading.ariaSort ? heading.ariaSort === "ascending" : isFigure;
  const textOf = (row) => row.cells[heading.cellIndex].textContent;
  const numberOf = (row) => parseFloat(textOf(row).replaceAll(",", ""));
  const isAbsent = (row) => isFigure && Number.isNaN(numberOf(row));
  const order = (a, b) => (isFigure ? numberOf(a) - numberOf(b) : textOf(a).localeCompare(textOf(b), "en", { numeric: true }));
  const rows = [...table.tBodies[0].rows];
  rows.sort((a, b) => isAbsent(a) - isAbsent(b) || (falling ? order(b, a) : order(a, b)) || 0);
  table.tBodies[0].append(...rows);
  table.querySelectorAll("th").forEach((other) => other.removeAttribute("aria-sort"));
  heading.ariaSort = falling ? "descending" : "ascending";
}

function tellAge() {
  const days = Math.floor((Date.now() - Date.parse(byId("age").dataset.written)) / DAY);
  const textContent = `This page is ${days} days old, and knows nothing of the time since.`;
  Object.assign(byId("age"), { textContent, hidden: days < 4 });
}

async function start() {
  tellAge();
  for (const heading of document.querySelectorAll("table.sorts th:not(.screen)")) {
    heading.replaceChildren(element("button", heading.textContent, { onclick: () => sortBy(heading) }));
  }
  const data = await unpack();
  const draw = () =>
    Promise.all([drawCurves(data), drawTrades(data), drawBand(data, "skill", "+.3~f"), drawBand(data, "returns", "+.2~%")]);
  await draw();
  byId("prices")?.on("plotly_click", ({ points: [{ customdata: fill }] }) => fill && openDecision(data, fill.decision, fill.kind));
  document.addEventListener("change", draw);
  document.addEventListener("click", ({ target: { dataset } }) => {
    if (dataset.decision) openDecision(data, dataset.decision, dataset.kind);
    if ("days" in dataset) zoom(data, Number(dataset.days));
  });
  addEventListener("resize", draw);
  for (const query of ["print", "(prefers-color-scheme: dark)"]) matchMedia(query).addEventListener("change", draw);
  document.body.dataset.ready = "";
}

start();
