"use strict";
// Draws the charts of marks.py as SVG. Text from the data only ever goes through textContent.

const { cloud, charts } = JSON.parse(document.getElementById("figures").textContent);
const state = { colouring: 0, ellipses: true, search: "" };
const redraws = [];
const FONT = 12;
const TILT = 0.42;
const SHAPES = [
  (r) => `m${-r},0a${r},${r} 0 1 0 ${2 * r},0a${r},${r} 0 1 0 ${-2 * r},0`,
  (r) => `m0,${-1.3 * r}l${1.2 * r},${2.1 * r}h${-2.4 * r}z`,
  (r) => `m${-0.9 * r},${-0.9 * r}h${1.8 * r}v${1.8 * r}h${-1.8 * r}z`,
  (r) => `m0,${-1.25 * r}l${1.25 * r},${1.25 * r}l${-1.25 * r},${1.25 * r}l${-1.25 * r},${-1.25 * r}z`,
];

function add(parent, tag, attributes = {}, text = "") {
  const isSvg = tag === "svg" || parent instanceof SVGElement;
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

const ruler = document.createElement("canvas").getContext("2d");
function widthOf(text, weight = 400) {
  ruler.font = `${weight} ${FONT}px ${getComputedStyle(document.body).fontFamily}`;
  return ruler.measureText(text).width;
}

function fitted(text, room) {
  const letters = [...text];
  for (let half = letters.length >> 1; widthOf(text) > room && half > 1; half--)
    text = `${letters.slice(0, half - 1).join("")}…${letters.slice(1 - half || letters.length).join("")}`;
  return text;
}

function spelled(value, digits = 4) {
  const size = Math.abs(value);
  const notation = size && (size < 1e-4 || size >= 1e13) ? "scientific" : "standard";
  const options = { maximumSignificantDigits: digits, notation, useGrouping: size >= 1e4 };
  return (value + 0).toLocaleString("en", options).replace(/-/g, "−").replace("E", "e");
}

function ticks([low, high], room, isCount) {
  const rough = Math.max((high - low) / Math.max(2, room), isCount ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= 0.8 * rough);
  const first = Math.ceil(low / step);
  const values = Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
  return values.filter((value) => value || !isCount).map((value) => [value, spelled(value, 14)]);
}

function logTicks([low, high]) {
  const factors = high - low < 3 ? [1, 2, 5] : [1];
  const values = [];
  for (let power = Math.floor(low); power <= high; power += Math.ceil((high - low) / 8))
    values.push(...factors.map((factor) => factor * 10 ** power));
  return values.map((value) => [value, spelled(value)]).filter(([value]) => 10 ** low <= value && value <= 10 ** high);
}

const groupsOf = () => cloud.colourings[state.colouring].groups;

// ---------- From marks to shapes in the plane that is shown ----------

function projection(chart, view) {
  if (chart.frame !== "space") return (p) => p && [p[view.x], p[view.y]];
  const [cos, sin] = [Math.cos(view.turn), Math.sin(view.turn)];
  return (p) => p && [p[0] * cos + p[1] * sin, (p[1] * cos - p[0] * sin) * Math.sin(TILT) + p[2] * Math.cos(TILT)];
}

function ellipse({ centre, spread }, { x, y }) {
  const a = Math.sqrt(spread[x][x]);
  const b = a && spread[x][y] / a;
  const c = Math.sqrt(Math.max(0, spread[y][y] - b * b));
  return Array.from({ length: 73 }, (_, i) => {
    const [cos, sin] = [Math.cos((i * Math.PI) / 36), Math.sin((i * Math.PI) / 36)];
    return [centre[x] + a * cos, centre[y] + b * cos + c * sin];
  });
}

// Each mark with `points`, which the frame must hold.
function flattened(chart, view) {
  const flat = projection(chart, view);
  return chart.marks.flatMap((mark) => {
    if (mark.type === "Rule") return { ...mark, points: [mark.axis ? [NaN, mark.value] : [mark.value, NaN]] };
    if (mark.type === "Bars") {
      const corners = mark.places.flatMap((place, i) => [[place - 0.36, 0], [place + 0.36, mark.sizes[i]]]);
      return { ...mark, points: mark.lying ? corners.map(([a, b]) => [b, a]) : corners };
    }
    if (mark.type === "Arrows") {
      const arrows = mark.tips.map((tip, i) => [flat(tip), mark.names[i]]);
      const longest = arrows.sort((a, b) => Math.hypot(...b[0]) - Math.hypot(...a[0])).slice(0, mark.most);
      return { ...mark, points: longest.map((arrow) => arrow[0]), names: longest.map((arrow) => arrow[1]) };
    }
    const own = { ...mark, points: mark.at.map(flat) };
    if (!mark.outlined) return own;
    const located = groupsOf().filter((group) => group.centre);
    const rings = located.filter((group) => group.spread && state.ellipses);
    return [
      ...rings.map((group) => ({ type: "Ring", colour: group.colour, points: ellipse(group, view) })),
      own,
      ...located.map((group) => ({ type: "Centre", group, points: [flat(group.centre)] })),
    ];
  });
}

function extent(marks, side, axis, frame) {
  if (frame === "circle") return [-1.2, 1.2];
  if (axis.names.length) return [axis.names.length - 0.4, -0.6];
  const scaled = axis.kind === "log" ? Math.log10 : Number;
  const values = marks.flatMap((mark) => mark.points.map((p) => scaled(p?.[side]))).filter(Number.isFinite);
  if (axis.kind === "size" || axis.kind === "signed") values.push(0);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const margin = (axis.kind === "count" ? 0.02 : 0.06) * (high - low) || Math.abs(high) * 1e-3 || 1;
  return [axis.kind === "size" ? 0 : low - margin, high + margin];
}

// ---------- The frame ----------

function drawFrame(svg, chart, view, marks, width) {
  const isSpace = chart.frame === "space";
  const axes = [chart.axes[view.x], chart.axes[view.y]];
  let [xs, ys] = axes.map((axis, side) => extent(marks, side, axis, chart.frame));
  const names = axes[1].names.map((name) => fitted(name, 0.45 * width));
  const shape = { free: width > 700 ? 0.5 : 0.68, circle: 0.96, square: width > 700 ? null : 0.96 }[chart.frame];
  const natural = (shape ?? Math.min(1, Math.max(0.5, (ys[1] - ys[0]) / (xs[1] - xs[0]) + 0.05))) * width;
  const height = names.length ? 21 * names.length + 50 : Math.round(Math.min(600, Math.max(natural, 250)));
  const box = { top: 8, right: width - 12, bottom: height - (isSpace ? 8 : 42) };
  const isLog = axes[1].kind === "log";
  const yTicks = () => (names.length ? [...names.entries()] : (isLog ? logTicks : ticks)(ys, height / 70));
  const widest = Math.max(widthOf("−0.0"), ...yTicks().map(([, text]) => widthOf(text)));
  box.left = isSpace ? 8 : widest + (names.length ? 10 : 32);
  const [wide, high] = [box.right - box.left, box.bottom - box.top];
  if (chart.frame !== "free") {
    const unit = Math.max((xs[1] - xs[0]) / wide, (ys[1] - ys[0]) / high);
    const around = ([low, up], room) => [(low + up - unit * room) / 2, (low + up + unit * room) / 2];
    [xs, ys] = [around(xs, wide), around(ys, high)];
  }
  const x = (value) => box.left + (wide * (value - xs[0])) / (xs[1] - xs[0]);
  const y = (value) => box.bottom - (high * ((isLog ? Math.max(Math.log10(value), ys[0]) : value) - ys[0])) / (ys[1] - ys[0]);
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  if (isSpace) return { x, y, box };

  const rule = (value, axis) => (!value && axis.kind !== "plain" ? "zero" : "grid");
  const room = Math.max(Math.min(70, wide / 4), 2 * widthOf(spelled(Math.round(xs[1]), 14)), 2 * widthOf(spelled(xs[1], 2)));
  for (const [value, text] of ticks(xs, wide / room, axes[0].kind === "count")) {
    add(svg, "path", { class: rule(value, axes[0]), d: `M${x(value)},${box.top}V${box.bottom}` });
    const centre = Math.min(x(value), width - widthOf(text) / 2);
    add(svg, "text", { class: "tick", x: centre, y: box.bottom + 16, "text-anchor": "middle" }, text);
  }
  for (const [value, text] of yTicks()) {
    if (!names.length) add(svg, "path", { class: rule(value, axes[1]), d: `M${box.left},${y(value)}H${box.right}` });
    const attributes = { x: box.left - 6, y: y(value) + 4, "text-anchor": "end" };
    add(svg, "text", { ...attributes, class: names.length ? "" : "tick" }, text);
  }
  const title = { class: "title", "text-anchor": "middle" };
  add(svg, "text", { ...title, x: box.left + wide / 2, y: height - 6 }, fitted(axes[0].title, wide));
  const turned = `translate(13,${box.top + high / 2})rotate(-90)`;
  add(svg, "text", { ...title, transform: turned }, fitted(axes[1].title, high));
  if (chart.frame === "circle") add(svg, "circle", { class: "zero", cx: x(0), cy: y(0), r: x(1) - x(0) });
  return { x, y, box };
}

// ---------- The marks. They get their points in pixels, and may ask for labels and hints. ----------

const path = (points) =>
  points.map((p, i) => (p ? `${points[i - 1] ? "L" : "M"}${p[0].toFixed(1)},${p[1].toFixed(1)}` : "")).join("");
const direction = (from, to) => Math.atan2(to[1] - from[1], to[0] - from[0]);

const PAINTERS = {
  Dots(svg, mark, points, scene) {
    const radius = points.length > 1000 ? 2.1 : points.length > 250 ? 2.8 : 3.6;
    const opacity = (points.length > 1000 ? 0.6 : 0.85) * (mark.faint || state.search ? 0.5 : 1);
    const layer = add(svg, "g", { class: "dots", "fill-opacity": opacity });
    const groups = [];
    for (const group of groupsOf()) for (const row of group.rows) groups[row] = group;
    const found = [];
    points.forEach((point, row) => {
      const [name, { colour, shape, name: group }] = [cloud.names[row], groups[row]];
      add(layer, "path", { d: path([point]) + SHAPES[shape](radius), fill: colour });
      scene.hints.push({ point, values: mark.points[row], lines: group ? [name, group] : [name] });
      if (state.search && name.toLowerCase().includes(state.search)) found.push(row);
    });
    for (const row of (state.search ? found : mark.named).slice(0, 60)) {
      const [cx, cy] = points[row];
      if (state.search) add(svg, "circle", { class: "found", cx, cy, r: radius + 2.5 });
      scene.labels.push({ text: cloud.names[row], point: points[row], rank: 1, angle: -Math.PI / 2, kind: "row" });
    }
    scene.crowd.push(...points);
  },
  Ring(svg, mark, points) {
    add(svg, "path", { class: "ring", d: path(points), stroke: mark.colour, fill: mark.colour });
  },
  Centre(svg, { group, points: [values] }, [point], scene) {
    add(svg, "path", { class: "centre", d: path([point]) + SHAPES[group.shape](6.5), fill: group.colour });
    scene.labels.push({ text: group.name, point, rank: 0, angle: -Math.PI / 2, kind: "group", gap: 10 });
    scene.hints.push({ point, values, lines: [group.name, "mean of the group"] });
    scene.taken.push([point[0] - 6, point[1] - 6, point[0] + 6, point[1] + 6]);
  },
  Line(svg, mark, points, scene) {
    add(svg, "path", { class: `line ${mark.style}`, d: path(points), stroke: mark.colour });
    if (mark.style === "beaded")
      for (const [cx, cy] of points) add(svg, "circle", { cx, cy, r: 2.6, fill: mark.colour });
    const [before, point] = points.slice(-2);
    if (mark.end) scene.labels.push({ text: mark.end, point, rank: 0, angle: direction(before, point), kind: "group" });
    if (mark.legend && mark.style !== "hair")
      points.forEach((p, i) => p && scene.hints.push({ point: p, values: mark.points[i], lines: [mark.legend] }));
  },
  Bars(svg, mark, points, scene) {
    mark.places.forEach((place, i) => {
      const [[x0, y0], [x1, y1]] = points.slice(2 * i, 2 * i + 2);
      add(svg, "path", { d: `M${x0},${y0}H${x1}V${y1}H${x0}z`, fill: mark.colour });
      if (!mark.lying) scene.hints.push({ point: [(x0 + x1) / 2, y1], values: [place, mark.sizes[i]], lines: [] });
    });
  },
  Arrows(svg, mark, points, scene) {
    const origin = [scene.x(0), scene.y(0)];
    points.forEach((point, i) => {
      const angle = direction(origin, point);
      const barb = (turn) => [point[0] - 8 * Math.cos(angle + turn), point[1] - 8 * Math.sin(angle + turn)];
      const style = mark.dashed ? "dashed" : "";
      add(svg, "path", { class: `line arrow ${style}`, d: path([origin, barb(0)]), stroke: mark.colour });
      add(svg, "path", { d: path([barb(0.38), point, barb(-0.38)]), fill: mark.colour });
      scene.labels.push({ text: mark.names[i], point, rank: 0, angle, colour: mark.colour, kind: "column" });
      scene.hints.push({ point, lines: [mark.names[i]], values: scene.isCircle && mark.points[i] });
      for (let along = 0.3; along <= 1; along += 0.05)
        scene.crowd.push(origin.map((start, side) => start + along * (point[side] - start)));
    });
  },
  Rule(svg, mark, [[x, y]], scene) {
    const { left, right, top, bottom } = scene.box;
    const ends = mark.axis ? [[right, y], [left, y]] : [[x, top], [x, bottom]];
    add(svg, "path", { class: "line dashed rule", d: path(ends) });
    scene.labels.push({ text: mark.name, point: ends[1], rank: 0, angle: -Math.PI / 4, kind: "limit" });
    for (let along = 0; along <= 1; along += 0.01)
      scene.crowd.push(ends[0].map((start, side) => start + along * (ends[1][side] - start)));
  },
};

// Each label takes the least crowded free spot near its point. One that finds none is left to its hint.
function drawLabels(svg, { labels, taken, crowd, box }) {
  const overlaps = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
  for (const { text: whole, point, angle, kind, colour, gap = 5 } of labels.sort((a, b) => a.rank - b.rank)) {
    const text = fitted(whole, Math.min(190, (box.right - box.left) / 2.6));
    const [wide, high] = [widthOf(text, kind === "group" ? 700 : 400) + 3, FONT + 3];
    const near = crowd.filter(([x, y]) => Math.abs(x - point[0]) < wide + 50 && Math.abs(y - point[1]) < 70);
    let best = null;
    for (const reach of kind === "row" ? [0, 10] : [0, 12, 26, 42])
      for (let step = -5; step <= 6; step++) {
        const [cos, sin] = [Math.cos(angle + (step * Math.PI) / 6), Math.sin(angle + (step * Math.PI) / 6)];
        const anchor = [point[0] + (gap + reach) * cos, point[1] + (gap + reach) * sin];
        const lean = (value) => (Math.max(-1, Math.min(1, 2 * value)) - 1) / 2;
        const [x, y] = [anchor[0] + wide * lean(cos), anchor[1] + high * lean(sin)];
        const spot = [x, y, x + wide, y + high];
        const isInside = x >= box.left && spot[2] <= box.right + 10 && y >= 0 && spot[3] <= box.bottom;
        if (!isInside || taken.some((other) => overlaps(spot, other))) continue;
        const hidden = near.filter(([px, py]) => overlaps(spot, [px - 2, py - 2, px + 2, py + 2])).length;
        const cost = reach / 4 + Math.abs(step) / 3 + Math.min(hidden, kind === "group" ? 1 : 4) * 1.5;
        if (!best || cost < best.cost) best = { cost, spot, anchor, reach };
      }
    if (!best) continue;
    taken.push(best.spot);
    if (best.reach) add(svg, "path", { class: "leader", d: path([point, best.anchor]) });
    const place = { x: best.spot[0] + 1.5, y: best.spot[3] - 3.5, ...(colour && { fill: colour }) };
    add(svg, "text", { class: `label ${kind}`, ...place }, text);
  }
}

function drawLegend(legend, marks) {
  const entry = (name, attributes) => {
    const item = add(legend, "li");
    add(add(item, "svg", { viewBox: "-9 -6 18 12", "aria-hidden": true }), "path", attributes);
    add(item, "bdi", {}, name);
  };
  const { title, groups } = cloud.colourings[state.colouring];
  if (title && marks.some((mark) => mark.type === "Dots")) {
    add(legend, "li", { class: "title" }, title);
    for (const { name, colour, shape } of groups) entry(name, { d: `M0,0${SHAPES[shape](4)}`, fill: colour });
  }
  for (const { type, legend: name, colour, style, dashed } of marks.filter((mark) => mark.legend))
    if (type === "Bars") entry(name, { d: `M0,0${SHAPES[2](5)}`, fill: colour });
    else entry(name, { d: "M-9,0H9", stroke: colour, class: `line ${dashed ? "dashed" : style ?? ""}` });
}

// ---------- Hints and controls ----------

const hint = document.getElementById("hint");

function showHint(event, svg, hints, titles) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  const distance = ({ point }) => Math.hypot(point[0] - x, point[1] - y);
  const nearest = hints.reduce((best, next) => (distance(next) < distance(best) ? next : best), hints[0]);
  hint.hidden = !nearest || distance(nearest) > 24;
  if (hint.hidden) return;
  const values = nearest.values ? titles.map((title, side) => `${title}: ${spelled(nearest.values[side])}`) : [];
  hint.replaceChildren();
  for (const line of [...nearest.lines, ...values]) add(hint, "div", {}, line);
  const at = new DOMPoint(...nearest.point).matrixTransform(svg.getScreenCTM());
  hint.style.left = `${Math.max(4, Math.min(at.x + 10, document.body.clientWidth - hint.offsetWidth - 4))}px`;
  hint.style.top = `${Math.max(4, at.y - hint.offsetHeight - 10)}px`;
}

function control(bar, name, tag, attributes, changed) {
  const input = add(add(bar, "label", {}, name), tag, { "aria-label": name, ...attributes });
  input.addEventListener("input", () => changed(input));
  return input;
}

function choice(bar, name, options, chosen, changed) {
  const select = control(bar, name, "select", {}, (input) => changed(input.selectedIndex));
  for (const option of options) add(select, "option", {}, option);
  select.selectedIndex = chosen;
  return select;
}

function mount(figure, chart) {
  const view = { x: 0, y: 1, turn: 0.6 };
  const [bar, svg] = [figure.querySelector(".controls"), figure.querySelector("svg")];
  const legend = figure.querySelector(".legend");
  const draw = () => {
    svg.replaceChildren();
    legend.replaceChildren();
    const marks = flattened(chart, view);
    const frame = drawFrame(svg, chart, view, marks, Math.max(figure.clientWidth, 240));
    const scene = { ...frame, isCircle: chart.frame === "circle", labels: [], hints: [], taken: [], crowd: [] };
    for (const mark of marks)
      PAINTERS[mark.type](svg, mark, mark.points.map((p) => p && [frame.x(p[0]), frame.y(p[1])]), scene);
    drawLabels(svg, scene);
    drawLegend(legend, marks);
    const titles = chart.frame === "space" ? [] : [view.x, view.y].map((i) => chart.axes[i].title);
    svg.onpointermove = svg.onpointerdown = (event) => showHint(event, svg, scene.hints, titles);
  };
  svg.onpointerleave = (event) => (hint.hidden ||= event.pointerType === "mouse");
  if (chart.frame === "space") {
    const range = { type: "range", min: 0, max: 6.3, step: 0.05, value: view.turn };
    control(bar, "Turn", "input", range, (input) => draw((view.turn = input.valueAsNumber)));
  } else if (chart.axes.length > 2) {
    const titles = chart.axes.map((axis) => axis.title);
    const selects = {};
    for (const [side, other, name] of [["x", "y", "Across"], ["y", "x", "Up"]])
      selects[side] = choice(bar, name, titles, view[side], (index) => {
        if (index === view[other]) selects[other].selectedIndex = view[other] = view[side];
        view[side] = index;
        draw();
      });
  }
  if (chart.marks.some((mark) => mark.outlined)) mountRowControls(bar);
  redraws.push([chart, draw]);
}

// These act on every chart that shows the rows.
function mountRowControls(bar) {
  const set = (changes) => {
    Object.assign(state, changes);
    for (const [chart, draw] of redraws) if (chart.marks.some((mark) => mark.type === "Dots")) draw();
  };
  const titles = cloud.colourings.map((colouring) => colouring.title || "nothing");
  if (titles.length > 1) choice(bar, "Colour by", titles, 0, (colouring) => set({ colouring }));
  if (cloud.colourings.some(({ groups }) => groups.some((group) => group.spread)))
    control(bar, "Ellipses", "input", { type: "checkbox", checked: "" }, (input) => set({ ellipses: input.checked }));
  control(bar, "Find a row", "input", { type: "search" }, (input) => set({ search: input.value.trim().toLowerCase() }));
}

function mountTabs(group) {
  const panels = [...group.querySelectorAll(".panel")];
  const show = (chosen) =>
    panels.forEach((panel, i) => {
      panel.classList.toggle("away", i !== chosen);
      buttons[i].setAttribute("aria-pressed", i === chosen);
    });
  const buttons = panels.map((panel, i) => {
    const button = add(group.querySelector("nav"), "button", { type: "button" }, panel.dataset.name);
    button.onclick = () => show(i);
    return button;
  });
  show(0);
}

for (const figure of document.querySelectorAll("figure[data-chart]")) mount(figure, charts[figure.dataset.chart]);
document.querySelectorAll(".tabs").forEach(mountTabs);
addEventListener("scroll", () => (hint.hidden = true));

let drawnWidth = 0;
function drawAll() {
  const width = document.querySelector("main").clientWidth;
  if (width !== drawnWidth) for (const [, draw] of redraws) draw();
  drawnWidth = width;
}
addEventListener("resize", drawAll);
matchMedia("print").addEventListener("change", drawAll);
drawAll();
