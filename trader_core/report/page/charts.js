// Draws the page's charts. Data only ever becomes text.
"use strict";

// Okabe and Ito's palette, which stays distinct with colour blindness. Later books get dashes.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"];
const DASHES = ["0", "9px,3px", "2px,2px", "9px,3px,2px,3px", "5px,5px", "14px,4px", "2px,6px"];
const MARKERS = { buy: "triangle-up", sell: "triangle-down", stop: "x" };
const DAY = 86_400_000;

const MARK_ROOM = 14; // Pixels between the centres of two marks.

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
// Plotly reads some tags in its labels.
const literal = (text) => text.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);

const percent = (value) => value.toLocaleString("en", { style: "percent", minimumFractionDigits: 2, signDisplay: "exceptZero" });

function price(value, unit) {
  const figure = value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: value < 1 ? 8 : 2 });
  return unit === "USD" ? `$${figure}` : [figure, unit].filter(Boolean).join(" ");
}

function plot(id, traces, layout) {
  const axis = { gridcolor: themed("--rule"), zerolinecolor: themed("--faint"), automargin: true };
  const days = traces.flatMap((trace) => [trace.x[0], trace.x.at(-1)]).map(Date.parse);
  const isShort = Math.max(...days) - Math.min(...days) < 6 * DAY;
  const dates = { type: "date", ...(isShort && { dtick: DAY, tickformat: "%b %e" }) };
  const template = {
    layout: {
      font: { color: themed("--faint"), family: "system-ui, sans-serif" },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      margin: { l: 8, r: 8, t: 8, b: 8 },
      xaxis: { ...axis, ...dates },
      yaxis: axis,
    },
  };
  // On a phone, a drag must scroll the page.
  const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
  const width = byId(id).clientWidth || byId(id).closest("section").clientWidth; // A closed fold has none.
  const whole = { template, width, dragmode, showlegend: false, hovermode: false, ...layout };
  return Plotly.react(id, traces, whole, { displayModeBar: false, showTips: false, doubleClick: "reset" });
}

// Returns where a chart's axes lie on the screen, and converts between their values and pixels.
function axesOf(chart) {
  const { left, top, width, height } = chart.querySelector(".nsewdrag").getBoundingClientRect();
  const [first, last] = chart.layout.xaxis.range.map(timeOf);
  const [low, high] = chart.layout.yaxis.range;
  return {
    left, top, width, height,
    x: (day) => ((timeOf(day) - first) / (last - first)) * width,
    time: (x) => first + (x / width) * (last - first),
    y: (value) => ((high - value) / (high - low)) * height,
    value: (y) => high - (y / height) * (high - low),
  };
}

const timeOf = (text) => Date.parse(text.length > 10 ? `${text.replace(" ", "T")}Z` : text);

// Returns the day that is nearest to a time, or nothing if the time lies over a week from all.
function nearestDay(days, time) {
  const distance = (day) => Math.abs(timeOf(day) - time);
  const nearest = days.reduce((best, day) => (distance(day) < distance(best) ? day : best));
  return distance(nearest) <= 7 * DAY ? nearest : undefined;
}

// Shows lines of text beside the pointer, inside the chart's width. Plotly's own labels do not wrap.
// `linesAt` takes the pointer's place on the axes, and returns each line's text and any colour.
function addTip(id, linesAt) {
  const chart = byId(id);
  if (!chart) return;
  const tip = element("div", "", { className: "tip", hidden: true });
  chart.append(tip);
  const show = ({ clientX, clientY }) => {
    const axes = axesOf(chart);
    const [x, y] = [clientX - axes.left, clientY - axes.top];
    const lines = x >= 0 && x <= axes.width ? linesAt(axes, x, y) : [];
    tip.replaceChildren(...lines.map(([text, colour]) => element("div", text, { style: `border-color: ${colour ?? "transparent"}` })));
    tip.hidden = !lines.length;
    const frame = chart.getBoundingClientRect();
    const [right, left] = [clientX - frame.left + 16, clientX - frame.left - 16 - tip.offsetWidth];
    tip.style.left = `${Math.max(0, right + tip.offsetWidth > frame.width ? left : right)}px`;
  };
  chart.addEventListener("pointermove", show);
  chart.addEventListener("pointerdown", show);
  chart.addEventListener("pointerleave", ({ pointerType }) => (tip.hidden = pointerType !== "touch"));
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
    const shared = { name: literal(label), x: days, mode: "lines", line };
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
    yaxis: { domain: [0.34, 1], tickformat: ".2~%", title: { text: "Return" } },
    yaxis2: { domain: [0, 0.27], tickformat: ".2~%", title: { text: "Drawdown" }, rangemode: "tozero" },
  }).then(() => refit(data));
}

// Fits both upright axes to the shown lines, on the days that are in view.
function refit(data) {
  if (!shownCurves(data).length) return;
  const { xaxis } = byId("curves").layout;
  if (xaxis.autorange) return Plotly.relayout("curves", { "yaxis.autorange": true, "yaxis2.autorange": true });
  const [first, last] = xaxis.range.map((time) => time.slice(0, 10));
  const rangeOf = (key) => {
    const seen = shownCurves(data).flatMap((line) => line[key].filter((_, row) => first <= line.days[row] && line.days[row] <= last));
    const [low, high] = [Math.min, Math.max].map((end) => seen.reduce((a, b) => end(a, b), seen[0] ?? 0));
    const room = (high - low) / 20 || 0.01;
    return [low - room, high + room];
  };
  return Plotly.relayout("curves", { "yaxis.range": rangeOf("gains"), "yaxis2.range": rangeOf("falls") });
}

function zoom(data, days) {
  const last = data.curves[0].days.at(-1);
  const first = days ? new Date(Date.parse(last) - days * DAY).toISOString().slice(0, 10) : "";
  return Plotly.relayout("curves", first <= data.curves[0].days[0] ? { "xaxis.autorange": true } : { "xaxis.range": [first, last] });
}

function curvesTip(data, axes, x, y) {
  const lines = shownCurves(data);
  const longest = lines.reduce((a, b) => (b.days.length > a.length ? b.days : a), []);
  const day = longest.length && nearestDay(longest, axes.time(x));
  if (!day) return [];
  const [key, title] = y > axes.height ? ["falls", "Drawdown"] : ["gains", "Return"];
  const figures = lines.flatMap((line) => {
    const value = line[key][line.days.indexOf(day)];
    return value == null ? [] : [[`${line.label}: ${percent(value)}`, line.style.color]];
  });
  return [[`${title} on ${day}`], ...figures];
}

const chosenBand = (data, key) => data.bands[key][byId(`${key}-choice`).selectedIndex];

function drawBand(data, key, format) {
  if (!byId(`${key}-band`)) return;
  const { days, mean, radius } = chosenBand(data, key);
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

function bandTip(data, key, format, axes, x) {
  const { days, mean, radius } = chosenBand(data, key);
  const row = days.indexOf(nearestDay(days, axes.time(x)));
  if (row < 0) return [];
  return [[days[row]], [`${format(mean[row])}, likely from ${format(mean[row] - radius[row])} to ${format(mean[row] + radius[row])}`]];
}

// The fills that the chart of trades shows. Each has its `colour`, its `level` after later splits,
// and its place `x` and `y` in pixels.
let marks = [];

function drawTrades(data) {
  if (!byId("prices")) return;
  const symbol = byId("symbol").value;
  const splits = data.splits[symbol];
  const adjusted = (value, day) => value && splits.reduce((sofar, [on, ratio]) => (day < on ? sofar / ratio : sofar), value);
  const books = shownCurves(data).filter((line) => line.book);
  const colours = new Map(books.map(({ book, style }) => [book, style.color]));
  marks = data.fills[symbol]
    .map(([day, book, kind, shares, price, decision]) => ({ day, book, kind, shares, price, decision, colour: colours.get(book), level: adjusted(price, day) }))
    .filter((fill) => fill.colour);
  const closes = data.closes[symbol].map((close, row) => adjusted(close, data.days[row]));
  const levels = [...closes.filter(Boolean), ...marks.map((fill) => fill.level)];
  const [low, high] = [Math.min(...levels), Math.max(...levels)];
  const room = (high - low) / 8 || high / 50;
  const ends = [data.days[0], data.days.at(-1)].map(timeOf);
  const margin = Math.max((ends[1] - ends[0]) / 30, DAY);
  const faint = themed("--faint");
  const traces = [
    { x: data.days, y: closes, mode: "lines", connectgaps: true, line: { color: faint, width: 1.2 }, showlegend: false },
    { x: [], y: [], mode: "lines", line: { color: faint, width: 0.5 }, showlegend: false },
    {
      mode: "markers", showlegend: false, cliponaxis: false,
      x: marks.map((fill) => fill.day),
      y: marks.map((fill) => fill.level),
      marker: { color: marks.map((fill) => fill.colour), symbol: marks.map((fill) => MARKERS[fill.kind]), size: 11, line: { color: themed("--page"), width: 1 } },
    },
  ];
  listTrades(data, symbol, marks, books);
  return plot("prices", traces, {
    uirevision: symbol,
    xaxis: { range: [ends[0] - margin, ends[1] + margin].map((time) => new Date(time).toISOString().slice(0, 10)) },
    yaxis: { range: [low - room, high + room], title: { text: data.units[symbol] ? `Price in ${literal(data.units[symbol])}` : "Price" } },
    shapes: splits.map(([day]) => ({ type: "line", x0: day, x1: day, y0: 0, y1: 1, yref: "paper", line: { color: faint, dash: "dot", width: 1 } })),
    annotations: splits.map(([day, , text]) => ({ x: day, y: 1, yref: "paper", text, showarrow: false, yanchor: "bottom" })),
    margin: { t: splits.length ? 22 : 8 },
  }).then(spreadMarks);
}

// Moves each mark that would hide an earlier one to the nearest free place above or below.
function spreadMarks() {
  const axes = axesOf(byId("prices"));
  const stems = { x: [], y: [] };
  let near = [];
  for (const mark of marks) {
    const [x, own] = [axes.x(mark.day), axes.y(mark.level)];
    near = near.filter((other) => x - other.x < MARK_ROOM);
    const room = (y) => Math.min(MARK_ROOM, ...near.map((other) => Math.hypot(other.x - x, other.y - y)));
    let y = own;
    const isInView = x >= 0 && x <= axes.width && own >= 0 && own <= axes.height;
    const mayFit = isInView && near.length < axes.height / MARK_ROOM;
    for (let step = 2; mayFit && step < axes.height && room(y) < MARK_ROOM; step += 2) {
      const inside = [own - step, own + step].filter((place) => place > MARK_ROOM / 2 && place < axes.height - MARK_ROOM / 2);
      y = inside.reduce((best, place) => (room(place) > room(best) ? place : best), y);
    }
    near.push(Object.assign(mark, { x, y }));
    if (y !== own) {
      stems.x.push(mark.day, mark.day, mark.day);
      stems.y.push(mark.level, axes.value(y), null);
    }
  }
  return Plotly.restyle("prices", { x: [stems.x, marks.map((mark) => mark.day)], y: [stems.y, marks.map((mark) => axes.value(mark.y))] }, [1, 2]);
}

// Returns the mark that is nearest to a place on the axes, if one is within reach.
function markAt(x, y) {
  const distance = (mark) => Math.hypot(mark.x - x, mark.y - y);
  return marks.filter((mark) => distance(mark) <= MARK_ROOM).sort((a, b) => distance(a) - distance(b))[0];
}

function tradesTip(data, axes, x, y) {
  const [symbol, mark] = [byId("symbol").value, markAt(x, y)];
  const unit = data.units[symbol];
  byId("prices").classList.toggle("on-a-mark", Boolean(mark));
  if (mark) return [[mark.day], [`${mark.book}: ${mark.kind} ${mark.shares} at ${price(mark.price, unit)}`, mark.colour]];
  const day = nearestDay(data.days, axes.time(x));
  const close = data.closes[symbol][data.days.indexOf(day)];
  return close ? [[day], [`Closed at ${price(close, unit)}`]] : [];
}

// Fills the table under the chart with the fills and the splits, the latest first.
function listTrades(data, symbol, fills, books) {
  const splits = data.splits[symbol].map(([day, , text]) => ({ day, split: text }));
  const rows = [...splits, ...fills].sort((a, b) => a.day.localeCompare(b.day)).toReversed();
  document.querySelector("#fills tbody").replaceChildren(...rows.map((row) => rowOfTrades(row, data.units[symbol])));
  const legend = books.filter(({ book }) => fills.some((fill) => fill.book === book));
  const keys = legend.map(({ book, style }) => element("span", book, { className: "key", style: `border-color: ${style.color}` }));
  byId("fill-count").replaceChildren(`${fills.length.toLocaleString("en")} ${fills.length === 1 ? "fill" : "fills"}${keys.length ? ", of" : ""} `, ...keys);
}

function rowOfTrades({ day, split, book, kind, shares, price: paid, decision }, unit) {
  const [row, why] = [element("tr"), element("td", "", { className: "screen" })];
  if (split) {
    row.append(element("td", day), element("td", `A ${split}: shares and prices changed by that ratio.`, { colSpan: 5, className: "prose" }));
    return row;
  }
  if (decision) {
    const button = element("button", `#${decision}`, { ariaLabel: `Open decision ${decision}` });
    Object.assign(button.dataset, { decision, kind });
    why.append(button);
  }
  const cells = { Date: day, Book: book, Side: kind, Shares: shares.toLocaleString("en"), Price: price(paid, unit) };
  for (const [label, text] of Object.entries(cells)) {
    const cell = element("td", text, { className: ["Shares", "Price"].includes(label) ? "figure" : "" });
    cell.dataset.label = label;
    row.append(cell);
  }
  row.append(why);
  return row;
}
