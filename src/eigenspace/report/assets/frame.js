"use strict";
// The charts of marks.py as SVG, part 1: helpers, the plane that is shown, and its frame.
// Text from the data only ever goes through textContent.

const { cloud, charts } = JSON.parse(document.getElementById("figures").textContent);
const state = { colouring: 0, ellipses: true, search: "" };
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
  if (frame === "circle") return side ? [-1.12, 1.12] : [-1.35, 1.35];
  if (axis.names.length) return [axis.names.length - 0.4, -0.6];
  const scaled = axis.kind === "log" ? Math.log10 : Number;
  const values = marks.flatMap((mark) => mark.points.map((p) => scaled(p?.[side]))).filter(Number.isFinite);
  for (const mark of marks) // room for their names
    if (mark.type === "Arrows" && !side) values.push(...mark.points.map((tip) => 1.5 * tip[0]));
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
  const shape = { free: width > 700 ? 0.5 : 0.68, circle: 0.86, square: width > 700 ? null : 0.86 }[chart.frame];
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
