// A chart as a whole Plotly figure: its panels, axes and legend.

const AXIS_ROOM = 46; // pixels below the plot, for ticks and a title
const SCALE_ROOM = 58;

// Each panel shows the chart's axes `x` and `y`, on the Plotly axes with the numbers `across` and `up`.
function panelsOf(chart, view, width) {
  if (chart.frame !== "pairs") return [{ x: view.x, y: view.y, across: "", up: "", width }];
  const id = (index) => (index ? index + 1 : "");
  const pairs = chart.axes.flatMap((_, y) => Array.from({ length: y }, (_, x) => ({ x, y })));
  return pairs.map(({ x, y }) => ({ x, y, across: id(x), up: id(y - 1), width: width / (chart.axes.length - 1) }));
}

function spelledOn({ title, kind, ticks }, value) {
  const name = ticks.find(([place]) => place === value)?.[1];
  let text = name === undefined ? spelled(value) : whole(name);
  if (kind === "date") text = dateOf(value).replace(/(T00:00:00)?\.000$/, "").replace("T", " ");
  return title ? `${title}: ${text}` : text;
}

// Of names along the bottom, those that leave room for each other.
function spaced(ticks, width) {
  const unit = (width - 90) / (ticks.at(-1)[0] + ticks[0][0] || 1);
  const shown = [];
  for (const [place, name] of ticks) {
    const [before, itsName] = shown.at(-1) ?? [-Infinity, ""];
    if (unit * (place - before) > (widthOf(name) + widthOf(itsName)) / 2 + 6) shown.push([place, name]);
  }
  return shown;
}

// The height of the names below a heat map, if they are too wide to lie side by side.
function uprightRoom({ frame, axes: [{ ticks }] }, width) {
  const widest = Math.max(0, ...ticks.map(([, name]) => widthOf(name)));
  return frame === "map" && (widest + 8) * ticks.length > width - 220 ? widest : 0;
}

function axisLayout({ title, kind, ticks }, isAcross, { chart, theme, width }) {
  const axis = {
    ...{ type: { log: "log", date: "date" }[kind] ?? "linear", visible: chart.frame !== "space", automargin: !isAcross, tickangle: 0 },
    ...{ title: { text: escaped(title), standoff: 6, font: FONT }, color: theme.of(colours.SOFT), exponentformat: "e", minexponent: 5 },
    ...{ showgrid: !ticks.length && chart.frame !== "map", gridcolor: theme.grid, zeroline: kind === "signed" || kind === "size", zerolinecolor: theme.zero },
  };
  if (kind === "size") axis.rangemode = "tozero";
  if (kind === "log") Object.assign(axis, { minorloglabels: "complete", tickformat: "~g" });
  if (kind === "list") Object.assign(axis, { autorange: "reversed", color: theme.of(colours.INK), ticklabelstandoff: 4 });
  if (!ticks.length) return axis;
  const isUpright = isAcross && uprightRoom(chart, width) > 0;
  const shown = isAcross && !isUpright ? spaced(ticks, width) : ticks;
  const ticktext = shown.map(([, name]) => wrapped(name, isAcross ? width : 0.42 * width).map(escaped).join("<br>"));
  return { ...axis, tickvals: shown.map(([place]) => place), ticktext, tickangle: isUpright ? -90 : 0 };
}

function plotHeight({ frame, axes, marks }, width) {
  const within = (low, value, high) => Math.round(Math.min(high, Math.max(low, value)));
  const span = (values) => Math.abs(values.at(-1) - values[0]) || 1;
  if (axes[1].kind === "list") return axes[1].ticks.length * (axes[1].ticks.some(([, name]) => widthOf(name) > 0.42 * width) ? 32 : 21) + 10;
  if (frame === "map") return within(150, ((width - 140) * span(marks[0].up)) / span(marks[0].across), 0.7 * width);
  if (frame === "wide") return within(170, 0.22 * width, 240);
  return within(250, (frame === "free" ? (width > 700 ? 0.46 : 0.58) : 0.8) * width, frame === "pairs" && axes.length > 3 ? 700 : 540);
}

function legendHeight(traces, title, width) {
  const widths = traces.filter((trace) => trace.showlegend).map((trace) => widthOf(trace.name) + 46);
  if (!widths.length) return 0;
  const isOneLine = widths.reduce((sum, next) => sum + next, widthOf(title)) < width - 60;
  return 12 + 20 * (isOneLine ? 1 : Math.ceil(widths.length / Math.max(1, Math.floor((width - 60) / Math.max(...widths)))) + Boolean(title));
}

// The traces and layout of a chart, with what its labels and hints need.
function sceneOf(chart, view, theme, width) {
  const scene = { chart, theme, width, turn: view.turn, ink: theme.of(colours.INK), panels: panelsOf(chart, view, width) };
  Object.assign(scene, { traces: [], sources: [], shapes: [], labels: [], crowd: [] });
  const layout = { font: { ...FONT, color: scene.ink }, paper_bgcolor: theme.paper, plot_bgcolor: chart.frame === "map" ? theme.blank : theme.paper };
  for (const panel of scene.panels) {
    const [across, up] = [chart.axes[panel.x], chart.axes[panel.y]];
    const values = (x, y) => (chart.frame === "space" ? [] : [spelledOn(across, x), spelledOn(up, y)]);
    const add = (trace, describe, group) => {
      for (const [side, axis] of [["x", across], ["y", up]]) if (axis.kind === "date") trace[side] = Array.from(trace[side], dateOf);
      scene.traces.push({ xaxis: `x${panel.across}`, yaxis: `y${panel.up}`, hoverinfo: describe ? "none" : "skip", showlegend: false, ...trace });
      scene.sources.push({ describe, group });
    };
    for (const mark of chart.marks) PAINTERS[mark.type](mark, { ...scene, panel, isFirstPanel: panel === scene.panels[0], values, add });
    layout[`xaxis${panel.across}`] = axisLayout(across, true, scene);
    layout[`yaxis${panel.up}`] = axisLayout(up, false, scene);
  }
  for (const { axis, value } of chart.marks.filter(({ type }) => type === "Rule"))
    layout[axis ? "yaxis" : "xaxis"].autorangeoptions = { include: 1.06 * value };
  if (chart.frame === "circle") {
    scene.shapes.push({ type: "circle", x0: -1, x1: 1, y0: -1, y1: 1, line: { color: theme.zero, width: 1 }, layer: "below" });
    scene.traces.push({ x: [-1.05, 1.05], y: [-1.05, 1.05], mode: "markers", opacity: 0, hoverinfo: "skip", showlegend: false });
  }
  let left = 48;
  if (["square", "circle", "space"].includes(chart.frame)) {
    // With equal aspect the ticks depend on the margin, so an automatic one may never settle.
    Object.assign(layout.yaxis, { scaleanchor: "x", automargin: false });
    const largest = Math.max(...scene.traces.map(({ y }) => y.reduce((most, value) => Math.max(most, Math.abs(value) || 0), 0)));
    left = chart.frame === "space" ? 10 : largest > 0.3 && largest < 500 ? 54 : 88;
  }
  if (chart.frame === "pairs") layout.grid = { rows: chart.axes.length - 1, columns: chart.axes.length - 1, xgap: 0.06, ygap: 0.06 };
  if (chart.axes[0].kind === "count" && chart.marks.every((mark) => !((mark.places ?? mark.at?.[0])?.at(-1) > 12))) layout.xaxis.dtick = 1;

  const height = plotHeight(chart, width);
  let below = AXIS_ROOM + uprightRoom(chart, width) + (chart.axes[0].kind === "date" ? 16 : 0);
  for (const trace of scene.traces) {
    const bar = trace.colorbar ?? (trace.marker?.showscale && trace.marker.colorbar);
    if (bar) Object.assign(bar, { thickness: 10, outlinewidth: 0, exponentformat: "e", title: { ...bar.title, font: FONT } });
    if (bar?.orientation !== "h") continue;
    Object.assign(bar, { y: -below / height, yanchor: "top", ypad: 4 });
    below += SCALE_ROOM;
  }
  const title = scene.sources.some(({ group }) => group?.colour) && !colouring().scale ? colouring().title : "";
  const legendRoom = legendHeight(scene.traces, title, width);
  const legendTitle = { text: escaped(title), side: legendRoom > 32 ? "top" : "left", font: { ...FONT, weight: 700 } };
  layout.legend = { orientation: "h", x: 0.5, xanchor: "center", y: -below / height, yanchor: "top", title: legendTitle, itemsizing: title ? "constant" : "trace", itemdoubleclick: false };
  layout.margin = { t: 26, r: 10, b: below + legendRoom, l: left };
  layout.modebar = { bgcolor: "rgba(0,0,0,0)", color: colours.GREY, activecolor: scene.ink };
  Object.assign(layout, { width, height: 26 + height + layout.margin.b, shapes: scene.shapes, showlegend: legendRoom > 0, barmode: "overlay", hovermode: "closest" });
  return { ...scene, layout };
}
