// Names beside points, as annotations. Plotly would let them overlap, so each is given a spot here.

// The distance along an axis that a number in Plotly's `range` stands for, and that a value has.
const rangeOf = ({ type, range }) => (type === "date" ? range.map(daysOf) : range);
const scaledOn = ({ type }, value) => (type === "log" ? Math.log10(value) : value);

function pixelsOn(axis, length, isUp) {
  const [low, high] = rangeOf(axis);
  return (value) => length * (isUp ? high - scaledOn(axis, value) : scaledOn(axis, value) - low) / (high - low);
}

function stroke(from, to) {
  const length = Math.min(100, Math.ceil(Math.hypot(to[0] - from[0], to[1] - from[1]) / 8));
  return Array.from({ length }, (_, i) => from.map((start, side) => start + ((i + 1) / length) * (to[side] - start)));
}

const overlaps = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];

// The least crowded free spot near a label's point. A name stays on the side to which its arrow points.
function bestSpot({ point, angle, size: [wide, high], kind, gap = 5 }, { labels, taken, crowd, strokes, frame }) {
  const isNear = ([x, y]) => Math.abs(x - point[0]) < wide + 70 && Math.abs(y - point[1]) < 90;
  const near = [crowd.filter(isNear), strokes.filter(isNear)];
  const widest = kind === "column" ? 3 : 6;
  let best = null;
  for (const reach of kind === "row" ? [0, 10] : [0, 10, 22, 38, 58])
    for (let step = -widest; step <= widest; step += 0.5) {
      const [cos, sin] = [Math.cos(angle + (step * Math.PI) / 6), Math.sin(angle + (step * Math.PI) / 6)];
      const lean = (value) => (Math.max(-1, Math.min(1, 1.6 * value)) - 1) / 2;
      const [x, y] = [point[0] + (gap + reach) * cos + wide * lean(cos), point[1] + (gap + reach) * sin + high * lean(sin)];
      const spot = [x, y, x + wide, y + high];
      if (x < 0 || y < 0 || spot[2] > frame[0] + 8 || spot[3] > frame[1] || taken.some((other) => overlaps(spot, other))) continue;
      const isHidden = ([px, py]) => x - 2 < px && px < spot[2] + 2 && y - 2 < py && py < spot[3] + 2;
      const [dots, lines] = near.map((points) => points.filter(isHidden).length);
      const away = ([px, py]) => Math.hypot(Math.max(x - px, 0, px - spot[2]), Math.max(y - py, 0, py - spot[3]));
      const misleads = labels.some((other) => away(other.point) < away(point));
      const hides = 1.5 * Math.min(dots, kind === "row" ? 4 : 1) + 6 * Math.sqrt(lines);
      const cost = reach / 5 + Math.abs(step) / 2 + hides + 6 * misleads;
      if (!best || cost < best.cost) best = { cost, spot, hasLeader: reach > 0 || (misleads && kind === "column") };
    }
  return best;
}

// A label that finds no spot is left to the hint of its point.
function annotationsOf(scene, plot) {
  if (scene.chart.frame === "pairs" || !scene.labels.length) return [];
  const area = plot.querySelector(".nsewdrag");
  const frame = ["width", "height"].map((side) => Number(area.getAttribute(side)));
  const [across, up] = [pixelsOn(plot.layout.xaxis, frame[0], false), pixelsOn(plot.layout.yaxis, frame[1], true)];
  const pixels = ([x, y]) => [x === undefined ? 0 : across(x), y === undefined ? frame[1] : up(y)];
  const [taken, strokes] = [[], []];
  let labels = scene.labels.map((label) => {
    const [point, from] = [pixels([label.x, label.y]), label.from && pixels(label.from)];
    const lines = wrapped(label.text, label.kind === "column" ? Math.max(80, frame[0] / 4) : 190);
    const size = [Math.max(...lines.map(widthOf)) * (label.kind === "group" ? 1.18 : 1) + 4, 16 * lines.length];
    if (label.kind === "column") strokes.push(...stroke(from, point));
    if (label.kind === "limit") strokes.push(...stroke(point, label.x === undefined ? [frame[0], point[1]] : [point[0], 0]));
    if (label.gap) taken.push([point[0] - 6, point[1] - 6, point[0] + 6, point[1] + 6]);
    const angle = from ? Math.atan2(point[1] - from[1], point[0] - from[0]) : -Math.PI / (label.kind === "limit" ? 4 : 2);
    return { ...label, point, lines, size, angle };
  });
  labels = labels.filter(({ point }) => point.every((value, side) => value >= 0 && value <= frame[side]));
  labels.sort((a, b) => (a.kind === "row") - (b.kind === "row"));
  const surroundings = { labels, taken, strokes, frame, crowd: scene.crowd.map(pixels) };
  const soft = scene.theme.of(colours.SOFT);
  const shadow = ["1px 0", "-1px 0", "0 1px", "0 -1px"].map((offset) => `${offset} 1px ${scene.theme.paper}`).join(", ");
  return labels.flatMap((label) => {
    const { spot, hasLeader } = bestSpot(label, surroundings) ?? {};
    if (!spot) return [];
    taken.push(spot);
    const [x, y] = label.point;
    const [dx, dy] = [(spot[0] + spot[2]) / 2 - x, (spot[1] + spot[3]) / 2 - y];
    const leader = { ax: dx, ay: dy, arrowhead: 0, arrowwidth: 0.7, arrowcolor: colours.GREY, standoff: 2 };
    const isBold = label.kind === "group";
    return {
      // In the paper's coordinates they neither widen the axes nor make Plotly draw the points again.
      ...{ xref: "paper", yref: "paper", x: x / frame[0], y: 1 - y / frame[1], xanchor: "center", yanchor: "middle" },
      ...(hasLeader ? leader : { showarrow: false, xshift: dx, yshift: -dy }),
      ...{ text: label.lines.map(escaped).join("<br>"), borderpad: 0, borderwidth: 0 },
      font: { color: label.colour ?? (isBold ? scene.ink : soft), weight: isBold ? 700 : 400, shadow },
    };
  });
}
