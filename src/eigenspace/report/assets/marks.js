// Part 2: the marks. They get their points in pixels, and may ask for labels and hints.

const path = (points) =>
  points.map((p, i) => (p ? `${points[i - 1] ? "L" : "M"}${p[0].toFixed(1)},${p[1].toFixed(1)}` : "")).join("");
const direction = (from, to) => Math.atan2(to[1] - from[1], to[0] - from[0]);

function along(from, to) {
  const length = Math.ceil(Math.hypot(to[0] - from[0], to[1] - from[1]) / 8);
  return Array.from({ length }, (_, i) => from.map((start, side) => start + ((i + 1) / length) * (to[side] - start)));
}

const PAINTERS = {
  Dots(svg, mark, points, scene) {
    const radius = Math.max(1.8, Math.min(3.6, 2.8 * ((scene.box.right - scene.box.left) / points.length / 1.6) ** 0.22));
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
      scene.strokes.push(...along(origin, point));
    });
  },
  Rule(svg, mark, [[x, y]], scene) {
    const { left, right, top, bottom } = scene.box;
    const ends = mark.axis ? [[right, y], [left, y]] : [[x, top], [x, bottom]];
    add(svg, "path", { class: "line dashed rule", d: path(ends) });
    scene.labels.push({ text: mark.name, point: ends[1], rank: 0, angle: -Math.PI / 4, kind: "limit" });
    scene.strokes.push(...along(...ends));
  },
};

// Each label takes the least crowded free spot near its point. One that finds none is left to its hint.
function drawLabels(svg, { labels, taken, crowd, strokes, box }) {
  const overlaps = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
  for (const { text: whole, point, angle, kind, colour, gap = 5 } of labels.sort((a, b) => a.rank - b.rank)) {
    const text = fitted(whole, Math.min(190, Math.max(110, (box.right - box.left) / 3)));
    const [wide, high] = [widthOf(text, kind === "group" ? 700 : 400) + 3, FONT + 3];
    const isNear = ([x, y]) => Math.abs(x - point[0]) < wide + 70 && Math.abs(y - point[1]) < 90;
    const near = [crowd.filter(isNear), strokes.filter(isNear)];
    let best = null;
    for (const reach of kind === "row" ? [0, 10] : [0, 10, 22, 38, 58])
      for (let step = -5.5; step <= 6; step += 0.5) {
        const [cos, sin] = [Math.cos(angle + (step * Math.PI) / 6), Math.sin(angle + (step * Math.PI) / 6)];
        const anchor = [point[0] + (gap + reach) * cos, point[1] + (gap + reach) * sin];
        const lean = (value) => (Math.max(-1, Math.min(1, 1.6 * value)) - 1) / 2;
        const [x, y] = [anchor[0] + wide * lean(cos), anchor[1] + high * lean(sin)];
        const spot = [x, y, x + wide, y + high];
        const isInside = x >= box.left && spot[2] <= box.right + 10 && y >= 0 && spot[3] <= box.bottom;
        if (!isInside || taken.some((other) => overlaps(spot, other))) continue;
        const isHidden = ([px, py]) => overlaps(spot, [px - 2, py - 2, px + 2, py + 2]);
        const [dots, lines] = near.map((points) => points.filter(isHidden).length);
        const away = ([px, py]) => Math.hypot(Math.max(x - px, 0, px - spot[2]), Math.max(y - py, 0, py - spot[3]));
        const misleads = labels.some((other) => away(other.point) < away(point));
        const hides = 1.5 * Math.min(dots, kind === "row" ? 4 : 1) + 6 * Math.sqrt(lines);
        const cost = reach / 5 + Math.abs(step) / 2 + hides + 6 * misleads;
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
