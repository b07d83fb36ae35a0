// The marks of marks.py as Plotly traces.
// A painter adds traces to a scene, each with the lines to show for a point under the pointer.

const SYMBOLS = ["circle", "triangle-up", "square", "diamond"];
const TILT = 0.42;
const MOST_ADDED = 700; // if more rows are marked, only those in the sample are drawn

const pick = (values, rows) => rows.map((row) => values[row]);
const colourScale = (shades) => shades.map((shade, i) => [i / (shades.length - 1), shade]);
const legendEntry = (name) => ({ name: escaped(name), showlegend: Boolean(name) });

// The two coordinates of points in the plane that is shown. `columns` has one for each axis.
function flat(columns, { chart, panel, turn }) {
  if (chart.frame !== "space") return [columns[panel.x], columns[panel.y]];
  const [a, b, c] = columns;
  const [cos, sin] = [Math.cos(turn), Math.sin(turn)];
  return [a.map((v, i) => v * cos + b[i] * sin), a.map((v, i) => (b[i] * cos - v * sin) * Math.sin(TILT) + c[i] * Math.cos(TILT))];
}

function ellipse({ centre, spread }, { x, y }) {
  const a = Math.sqrt(spread[x][x]);
  const b = a && spread[x][y] / a;
  const c = Math.sqrt(Math.max(0, spread[y][y] - b * b));
  const angles = Array.from({ length: 73 }, (_, i) => (i * Math.PI) / 36);
  return {
    x: angles.map((angle) => centre[x] + a * Math.cos(angle)),
    y: angles.map((angle) => centre[y] + b * Math.cos(angle) + c * Math.sin(angle)),
  };
}

function rowLines(row) {
  const labels = cloud.labels.filter(([, texts]) => texts[row]);
  return [cloud.names[row], ...labels.map(([title, texts]) => `${title}: ${texts[row]}`)];
}

function scaleMarker({ title, scale }, rows, { theme, isFirstPanel }) {
  const [low, high] = scale.ticks.map(([value]) => value);
  const colorbar = {
    ...{ orientation: "h", len: 0.6, title: { text: escaped(title), side: "bottom" } },
    ...{ tickvals: [low, high], ticktext: scale.ticks.map(([, text]) => escaped(text)), tickangle: 0 },
  };
  const colorscale = colourScale(colours.RAMP.map(theme.of));
  return { color: pick(scale.values, rows), cmin: low, cmax: high, colorscale, colorbar, showscale: isFirstPanel };
}

function paintOutline(group, scene) {
  const colour = scene.theme.of(group.colour);
  if (group.spread && state.ellipses)
    scene.add({ ...ellipse(group, scene.panel), mode: "lines", line: { color: colour, width: 1 }, fill: "toself", fillcolor: `${colour}0d` });
  const [x, y] = [group.centre[scene.panel.x], group.centre[scene.panel.y]];
  const marker = { color: colour, symbol: SYMBOLS[group.shape], size: 13, line: { color: scene.ink, width: 1.3 } };
  scene.add({ x: [x], y: [y], mode: "markers", marker }, () => [group.name, "mean of the group", ...scene.values(x, y)]);
  scene.labels.push({ text: group.name, x, y, kind: "group", gap: 10 });
}

const PAINTERS = {
  Dots(mark, scene) {
    const [x, y] = flat(mark.at, scene);
    const drawn = new Set(mark.drawn ?? cloud.drawn);
    const marked = new Set(state.marked.filter((row) => state.marked.length <= MOST_ADDED || drawn.has(row)));
    const size = Math.max(4, Math.min(7.5, 6 * (scene.panel.width / drawn.size / 1.6) ** 0.22));
    const opacity = (drawn.size > 1000 ? 0.6 : 0.85) * (state.marked.length ? 0.3 : mark.faint ? 0.55 : 1);
    const paint = (group, wanted, style, trace) => {
      const rows = group.rows.filter((row) => wanted.has(row));
      const colour = group.colour ? { color: scene.theme.of(group.colour) } : scaleMarker(colouring(), rows, scene);
      const marker = { ...colour, symbol: SYMBOLS[group.shape], ...style };
      const describe = (i) => [...rowLines(rows[i]), ...scene.values(x[rows[i]], y[rows[i]])];
      scene.add({ x: pick(x, rows), y: pick(y, rows), mode: "markers", marker, ...trace }, describe, group);
    };
    for (const group of colouring().groups) {
      const visible = state.hidden.has(group) ? "legendonly" : true;
      paint(group, drawn, { size, opacity }, { ...legendEntry(scene.isFirstPanel ? group.name : ""), visible, legendrank: 1 });
    }
    const groups = shownGroups();
    if (mark.outlined) for (const group of groups) if (group.centre) paintOutline(group, scene);
    const ring = { size: size + 2, line: { color: scene.ink, width: 1.2 }, showscale: false };
    if (marked.size) for (const group of groups) paint(group, marked, ring, { name: "marked" });
    const shown = new Set(groups.flatMap((group) => group.rows));
    for (const row of (marked.size ? state.marked.slice(0, 20) : mark.named).filter((row) => shown.has(row)))
      scene.labels.push({ text: cloud.short_names[row] ?? cloud.names[row], x: x[row], y: y[row], kind: "row" });
    for (const row of drawn) if (shown.has(row)) scene.crowd.push([x[row], y[row]]);
  },

  Line(mark, scene) {
    const [x, y] = flat(mark.at, scene);
    const line = { color: scene.theme.of(mark.colour), width: { hair: 0.9, dashed: 1.4 }[mark.style] ?? 1.8, simplify: false };
    const trace = { x, y, mode: mark.style === "beaded" ? "lines+markers" : "lines", marker: { size: 5 } };
    const describe = (i) => (mark.names[i] ? [mark.names[i], scene.values(x[i], y[i])[1]] : [mark.legend, ...scene.values(x[i], y[i])]);
    // Beside bars or points a line is a guide, and must not take the pointer from them.
    const isGuide = scene.chart.marks.some(({ type }) => type === "Bars" || type === "Dots");
    scene.add({ ...trace, line: { ...line, dash: mark.style === "dashed" ? "5px,3px" : "solid" }, ...legendEntry(mark.legend) }, !isGuide && describe);
    if (mark.end) scene.labels.push({ text: mark.end, x: x.at(-1), y: y.at(-1), from: [x.at(-2), y.at(-2)], kind: "group" });
  },

  Bars({ places, sizes, intervals, lying, colour, legend }, scene) {
    const [x, y] = lying ? [sizes, places] : [places, sizes];
    const trace = { type: "bar", x, y, width: 0.72, orientation: lying ? "h" : "v", marker: { color: scene.theme.of(colour), line: { width: 0 } } };
    if (intervals) {
      const [arrayminus, array] = intervals.map((ends, side) => ends.map((end, i) => (side ? 1 : -1) * (end - sizes[i])));
      trace[lying ? "error_x" : "error_y"] = { array, arrayminus, color: scene.ink, thickness: 1.1, width: 3 };
    }
    const interval = (i) => intervals && `Interval: ${intervals.map((ends) => spelled(ends[i])).join(" to ")}`;
    const describe = (i) => [...(lying ? scene.values(x[i], y[i]).reverse() : scene.values(x[i], y[i])), interval(i)];
    scene.add({ ...trace, ...legendEntry(legend) }, describe);
  },

  Cells({ across, up, values, legend, reach }, scene) {
    const z = Array.from(up, (_, row) => values.map((column) => column[row]));
    const scale = reach ? { zmin: -reach, zmax: reach, colorscale: colourScale(colours.DIVERGING) } : { colorscale: colourScale(colours.RAMP) };
    const colorbar = { title: { text: escaped(legend), side: "right" } };
    const describe = ([row, column]) => [`${legend}: ${spelled(z[row][column])}`, ...scene.values(across[column], up[row])];
    scene.add({ type: "heatmap", x: across, y: up, z, hoverongaps: false, colorbar, ...scale }, describe);
  },

  Arrows(mark, scene) {
    const [x, y] = flat(mark.tips, scene);
    const length = (i) => Math.hypot(x[i], y[i]);
    const longest = [...x.keys()].sort((a, b) => length(b) - length(a)).slice(0, mark.most);
    const colour = scene.theme.of(mark.colour);
    const [xs, ys] = [x, y].map((tips) => longest.flatMap((i) => [0, tips[i], NaN]));
    scene.add({ x: xs, y: ys, mode: "lines", line: { color: colour, width: 1.1, dash: mark.dashed ? "5px,3px" : "solid" }, ...legendEntry(mark.legend) });
    const angle = longest.map((i) => (Math.atan2(x[i], y[i]) * 180) / Math.PI);
    const tips = { x: pick(x, longest), y: pick(y, longest), mode: "markers" };
    const describe = (i) => [whole(mark.names[longest[i]]), ...(scene.chart.frame === "circle" ? scene.values(tips.x[i], tips.y[i]) : [])];
    scene.add({ ...tips, marker: { symbol: "arrow", angle, size: 9, color: colour } }, describe);
    scene.add({ ...tips, x: tips.x.map((tip) => 1.45 * tip), opacity: 0 }); // room for the names
    for (const i of longest) scene.labels.push({ text: mark.names[i], x: x[i], y: y[i], from: [0, 0], kind: "column", colour });
  },

  Rule({ axis, value, name }, scene) {
    const [own, other] = axis ? "yx" : "xy";
    const line = { color: scene.theme.of(colours.SOFT), width: 1, dash: "5px,3px" };
    scene.shapes.push({ type: "line", line, [`${own}0`]: value, [`${own}1`]: value, [`${other}ref`]: "paper", [`${other}0`]: 0, [`${other}1`]: 1 });
    scene.labels.push({ text: name, [own]: value, kind: "limit" });
  },
};
