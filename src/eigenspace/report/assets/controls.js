// Part 3: hints and controls.

const redraws = [];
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
    const scene = { ...frame, isCircle: chart.frame === "circle", labels: [], hints: [], taken: [], crowd: [], strokes: [] };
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
// A frame may have no width yet, and gets no resize event with its first one.
new ResizeObserver(drawAll).observe(document.querySelector("header"));
matchMedia("print").addEventListener("change", drawAll);
drawAll();
