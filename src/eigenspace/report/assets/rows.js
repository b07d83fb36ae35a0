// Finding and selecting rows. Both mark them in every plot, and list them.

const MOST_LISTED = 200;
const search = document.getElementById("search");
const [query, answer, bar] = [search.querySelector("input"), search.querySelector("[role=status]"), document.getElementById("marked")];
let listed = [];

const rowHead = [cloud.noun, ...[...cloud.labels, ...cloud.measures].map(([title]) => title)];
const rowLine = (row) => [cloud.names[row], ...[...cloud.labels, ...cloud.measures].map(([, cells]) => cells[row])];

function fill(panel, head, lines) {
  panel.hidden = !lines.length;
  const table = panel.querySelector("table");
  table.replaceChildren();
  const style = (cell) => (typeof cell === "number" ? {} : { class: "text" });
  const top = table.createTHead().insertRow();
  head.forEach((title, i) => add(top, "th", { scope: "col", ...style(lines[0]?.[i]) }, title));
  const body = table.createTBody();
  for (const [name, ...cells] of lines) {
    const line = body.insertRow();
    add(add(line, "th", { scope: "row" }), "bdi", {}, name);
    for (const cell of cells) add(line, "td", style(cell), typeof cell === "number" ? spelled(cell) : cell);
  }
  fitColumns(table.parentNode);
}

function show({ marked = [], rows = marked, columns = [], sentences = [] }) {
  listed = rows;
  const cut = rows.length > MOST_LISTED && `The list shows the first ${MOST_LISTED}, and the CSV has all.`;
  answer.textContent = [...sentences, cut].filter(Boolean).join(" ");
  fill(search.querySelector(".rows"), rowHead, rows.slice(0, MOST_LISTED).map(rowLine));
  fill(search.querySelector(".columns"), columns.length ? tableHead(columnTable) : [], columns.slice(0, MOST_LISTED).map((i) => tableLine(columnTable, i)));
  bar.hidden = !marked.length;
  bar.querySelector("span").textContent = `${counted(marked.length, cloud.noun)} marked`;
  if (marked.length || state.marked.length) change({ marked });
}

const columnTable = tables.find((table) => table.row_title === "column");

// Splits items into those with a text that equals what is wanted, and those with one that contains it.
function matches(items, textsOf, wanted) {
  const numbered = /^\d+$/.test(wanted) ? `row ${wanted}` : wanted;
  const isExact = (text) => text === wanted || text === numbered || text.endsWith(`, ${numbered}`);
  const [exact, partial] = [[], []];
  for (const item of items) {
    const texts = textsOf(item).map((text) => text.toLowerCase());
    if (texts.some(isExact)) exact.push(item);
    else if (texts.some((text) => text.includes(wanted))) partial.push(item);
  }
  return [exact, partial];
}

function find() {
  const wanted = query.value.trim().toLowerCase();
  if (!wanted) return show({});
  const [exact, partial] = matches(cloud.names.keys(), (row) => [cloud.names[row], ...cloud.labels.map(([, texts]) => texts[row])], wanted);
  const [skipped, nearlySkipped] = matches(cloud.skipped, ([name, , position]) => [name, position], wanted);
  const columns = matches(columnTable?.rows.keys() ?? [], (i) => [columnTable.rows[i]], wanted).flat();
  const isExact = exact.length + skipped.length > 0;
  const absent = isExact ? skipped : nearlySkipped;
  const sentences = [
    ...absent.slice(0, 3).map(([name, why]) => `${name} was left out, for ${why}.`),
    absent.length > 3 && `So ${absent.length > 4 ? "were" : "was"} ${(absent.length - 3).toLocaleString("en")} more.`,
    exact.length && `${counted(exact.length, "exact match", "exact matches")}.`,
    partial.length && `${counted(partial.length, `${isExact ? "other " : ""}${cloud.noun}`)} ${partial.length > 1 ? "contain" : "contains"} it.`,
    columns.length && `${counted(columns.length, "column")} found.`,
  ];
  const isAbsent = !sentences.some(Boolean);
  if (isAbsent || (!isExact && !columns.length)) sentences.push(isAbsent && "Not found.", cloud.scope);
  show({ marked: isExact ? exact : partial, rows: [...exact, ...partial], columns, sentences });
}

function isInside([xs, ys], x, y) {
  let inside = false;
  for (let i = 0, j = xs.length - 1; i < xs.length; j = i++)
    if (ys[i] > y !== ys[j] > y && x < xs[i] + ((xs[j] - xs[i]) * (y - ys[i])) / (ys[j] - ys[i])) inside = !inside;
  return inside;
}

// Plotly knows only the points that are drawn, so its outline is applied to all rows here.
function select(scene, { range, lassoPoints }) {
  const outline = range ?? lassoPoints;
  const panel = outline && scene.panels.find(({ across, up }) => outline[`x${across}`] && outline[`y${up}`]);
  if (!panel) return;
  const axes = [scene.layout[`xaxis${panel.across}`], scene.layout[`yaxis${panel.up}`]];
  const [xs, ys] = [outline[`x${panel.across}`], outline[`y${panel.up}`]].map((values, side) =>
    values.map((value) => (axes[side].type === "date" ? daysOf(value) : scaledOn(axes[side], value))));
  const corners = range ? [pick(xs, [0, 1, 1, 0]), pick(ys, [0, 0, 1, 1])] : [xs, ys];
  const [x, y] = flat(scene.chart.marks.find(({ type }) => type === "Dots").at, { ...scene, panel });
  const rows = shownGroups().flatMap((group) => group.rows);
  const marked = rows.filter((row) => isInside(corners, scaledOn(axes[0], x[row]), scaledOn(axes[1], y[row]))).sort((a, b) => a - b);
  const drawn = new Set(cloud.drawn);
  const nUndrawn = marked.filter((row) => !drawn.has(row)).length;
  query.value = "";
  show({ marked, sentences: [`${counted(marked.length, cloud.noun)} selected${nUndrawn ? `, with ${nUndrawn.toLocaleString("en")} that the sample had left out` : ""}.`] });
  change({}); // takes Plotly's outline away, even if it holds no row
}

search.hidden = false;
query.addEventListener("input", find);
addButton(search.querySelector(".save"), "CSV", "Save as CSV", () => saveCsv(`${cloud.noun}s`, [rowHead, ...listed.map(rowLine)]));
addButton(bar, "List", "Go to the list", () => search.scrollIntoView());
addButton(bar, "Clear", "Clear the marks", () => find((query.value = "")));
