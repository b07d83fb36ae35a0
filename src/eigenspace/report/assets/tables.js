// Tabs, and tables that are wider than the window.

// Gives the columns one width, such that a whole number of them fits beside the names. With the
// snapping of page.css, no number is then cut off at the edge.
function fitColumns(scroll) {
  const table = scroll.querySelector("table");
  scroll.classList.remove("paged");
  if (table.offsetWidth <= scroll.clientWidth || table.querySelector(".words")) return;
  const [names, ...others] = [...table.rows[0].cells].map((cell) => Math.ceil(cell.getBoundingClientRect().width));
  const room = scroll.clientWidth - names;
  const widest = Math.max(...others.filter((_, i) => !table.rows[0].cells[i + 1].matches(".text")));
  const column = Math.floor(room / Math.max(1, Math.floor(room / widest)));
  const first = names + (room % column);
  for (const [name, pixels] of Object.entries({ first, column, whole: first + column * others.length }))
    scroll.style.setProperty(`--${name}`, `${pixels}px`);
  scroll.classList.add("paged");
}

// It also runs when a table that was hidden is shown.
const tableWatcher = new ResizeObserver((entries) => requestAnimationFrame(() => entries.forEach(({ target }) => fitColumns(target))));
for (const scroll of document.querySelectorAll(".scroll")) tableWatcher.observe(scroll);

for (const group of document.querySelectorAll(".tabs")) {
  const panels = [...group.querySelectorAll(".panel")];
  const open = (chosen) =>
    panels.forEach((panel, i) => {
      panel.classList.toggle("away", i !== chosen);
      buttons[i].setAttribute("aria-pressed", i === chosen);
    });
  const buttons = panels.map(({ dataset }, i) => addButton(group.querySelector("nav"), dataset.name, dataset.name, () => open(i)));
  open(0);
}
