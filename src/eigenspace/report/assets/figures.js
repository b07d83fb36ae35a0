// Puts the charts on the page, with their controls and hints, and keeps them up to date.

const hint = document.getElementById("hint");
const darkness = matchMedia("(prefers-color-scheme: dark)");
const isTouch = matchMedia("(pointer: coarse)").matches;
let isPrinting = false;

function showHint(lines, { clientX, clientY }) {
  hint.replaceChildren();
  for (const line of lines.filter(Boolean)) add(hint, "div", {}, line);
  hint.hidden = false;
  hint.style.left = `${Math.max(4, Math.min(clientX + 12, document.body.clientWidth - hint.offsetWidth - 4))}px`;
  hint.style.top = `${Math.max(4, clientY - hint.offsetHeight - 12)}px`;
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

class Figure {
  view = { x: 0, y: 1, turn: 0.6 };
  isZoomed = false;

  constructor(element) {
    this.element = element;
    this.plot = element.querySelector(".plot");
    this.chart = charts[element.dataset.chart];
    this.dots = this.chart.marks.find(({ type }) => type === "Dots");
    const tools = [["zoom2d", "pan2d", ...(this.dots ? ["select2d", "lasso2d"] : [])], ["autoScale2d"]];
    // Only these tools: by default Plotly has one that uploads the figure.
    this.config = { ...CONFIG, modeBarButtons: tools, displayModeBar: this.dots ? true : "hover" };
    this.addControls(element.querySelector(".controls"));
    offerImages(element, () => this.forExport());
  }

  addControls(bar) {
    const { chart, view } = this;
    if (chart.frame === "space") {
      const range = { type: "range", min: 0, max: 6.3, step: 0.05, value: view.turn };
      control(bar, "Turn", "input", range, (input) => this.look({ turn: input.valueAsNumber }));
    } else if (chart.axes.length > 2 && chart.frame !== "pairs") {
      const first = Number(chart.frame === "wide"); // a series keeps its time across
      const titles = chart.axes.slice(first).map((axis) => axis.title);
      const selects = {};
      for (const [side, other, name] of [["x", "y", "Across"], ["y", "x", "Up"]].slice(first))
        selects[side] = choice(bar, name, titles, view[side] - first, (index) => {
          if (index + first === view[other]) selects[other].selectedIndex = view[other] = view[side];
          this.look({ [side]: index + first });
        });
    }
    const titles = cloud.colourings.map(({ title }) => title || "nothing");
    if (this.dots && !this.dots.faint && titles.length > 1)
      this.colourChoice = choice(bar, "Colour by", titles, 0, (colouring) => change({ colouring }));
    if (this.dots?.outlined && cloud.colourings.some(({ groups }) => groups.some((group) => group.spread)))
      control(bar, "Ellipses", "input", { type: "checkbox", checked: "" }, (input) => change({ ellipses: input.checked }));
  }

  look(changes) {
    Object.assign(this.view, changes);
    this.isZoomed = false;
    refresh([this]);
  }

  sceneIn(theme, keepsRanges) {
    const scene = sceneOf(this.chart, this.view, theme, Math.max(this.plot.clientWidth, 240));
    for (const [name, axis] of Object.entries(scene.layout))
      if (keepsRanges && /^[xy]axis/.test(name)) Object.assign(axis, { range: [...this.plot.layout[name].range], autorange: false });
    return scene;
  }

  // Both calls of Plotly draw at once, so this may run just before printing.
  draw() {
    const isNew = !this.scene;
    this.scene = this.sceneIn(THEMES[darkness.matches && !isPrinting ? "dark" : "light"], this.isZoomed);
    const dragmode = this.plot.layout?.dragmode ?? (isTouch ? false : "zoom"); // a finger scrolls the page
    Plotly.react(this.plot, this.scene.traces, { ...this.scene.layout, dragmode }, this.config);
    this.drawLabels();
    if (isNew) this.listen();
    const { width, height } = this.scene.layout;
    for (const svg of this.plot.querySelectorAll(".main-svg")) svg.setAttribute("viewBox", `0 0 ${width} ${height}`); // to scale on paper
    this.plot.style.setProperty("--aspect", width / height);
    this.element.removeAttribute("aria-busy");
  }

  drawLabels() {
    const { plot } = this;
    if (this.scene.labels.length) Plotly.react(plot, plot.data, { ...plot.layout, annotations: annotationsOf(this.scene, plot) }, this.config);
    plot.classList.remove("moving");
  }

  listen() {
    const { plot } = this;
    plot.on("plotly_hover", ({ points: [point], event }) => showHint(this.scene.sources[point.curveNumber].describe(point.pointNumber), event));
    plot.on("plotly_unhover", () => (hint.hidden ||= !isTouch));
    plot.on("plotly_selected", (outline) => outline && select(this.scene, outline));
    plot.on("plotly_relayouting", () => plot.classList.add("moving"));
    plot.on("plotly_relayout", (changes) => {
      const names = Object.keys(changes);
      plot.classList.remove("moving");
      if (!names.some((name) => /axis\d*\.(auto)?range/.test(name))) return;
      this.isZoomed = !names.some((name) => name.endsWith("autorange"));
      hint.hidden = true;
      this.isZoomed ? this.drawLabels() : refresh([this]);
    });
    plot.on("plotly_legendclick", ({ curveNumber }) => {
      const { group } = this.scene.sources[curveNumber];
      if (group) change({ hidden: state.hidden.delete(group) ? state.hidden : state.hidden.add(group) });
      return !group; // Plotly itself switches the other entries
    });
  }

  // What is in view, on white.
  forExport() {
    if (this.element.hasAttribute("aria-busy")) this.draw();
    const scene = this.sceneIn(THEMES.light, true);
    scene.traces.forEach((trace, i) => (trace.visible = this.plot.data[i].visible ?? true));
    return { data: scene.traces, layout: { ...scene.layout, annotations: annotationsOf(scene, this.plot) } };
  }
}

const figures = [...document.querySelectorAll("figure[data-chart]")].map((element) => new Figure(element));

function change(changes) {
  Object.assign(state, changes);
  for (const { colourChoice } of figures) if (colourChoice) colourChoice.selectedIndex = state.colouring;
  refresh(figures.filter((figure) => figure.dots));
}

// Figures are drawn one at a time, the nearest to the window first, so that input never waits long.
let timer;
function refresh(stale) {
  hint.hidden = true;
  for (const { element } of stale) element.setAttribute("aria-busy", "true");
  clearTimeout(timer);
  timer = setTimeout(drawNext);
}

function drawNext() {
  const distance = ({ element }) => {
    const { top, bottom } = element.getBoundingClientRect();
    return Math.abs(top + bottom - innerHeight);
  };
  const [next] = figures.filter(({ element }) => element.hasAttribute("aria-busy")).sort((a, b) => distance(a) - distance(b));
  if (!next?.plot.clientWidth) return;
  timer = setTimeout(drawNext, 20);
  next.draw();
}

addEventListener("scroll", () => (hint.hidden = true));
darkness.addEventListener("change", () => isPrinting || refresh(figures));
addEventListener("beforeprint", () => {
  isPrinting = true;
  for (const figure of figures) figure.draw();
});
addEventListener("afterprint", () => {
  isPrinting = false;
  refresh(figures);
});
// A frame may have no width yet, and gets no resize event with its first one.
let drawnWidth;
new ResizeObserver(([{ contentRect }]) => {
  if (contentRect.width !== drawnWidth && !isPrinting) refresh(figures);
  drawnWidth = contentRect.width;
}).observe(document.querySelector("header"));
