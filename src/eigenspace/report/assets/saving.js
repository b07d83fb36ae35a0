// Saves tables as CSV, and figures as SVG or PNG.

function download(url, title, extension) {
  const name = title.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "").toLowerCase();
  const link = add(document.body, "a", { href: url, download: `${name}.${extension}` });
  link.click();
  link.remove();
}

// Text is guarded as in io/writing.py: a spreadsheet would run a cell that starts like a formula.
function csvCell(cell) {
  if (typeof cell === "number") return Number.isNaN(cell) ? "" : String(cell);
  const isNumber = /^[-+]?\d*[.,]?\d*([eE][-+]?\d+)?$/.test(cell);
  const text = isNumber ? cell : cell.replace(/(^|[;\t\r\n])(\s*[-+=@])/g, "$1'$2");
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

// The byte order mark makes Excel read UTF-8.
function saveCsv(title, lines) {
  const text = lines.map((cells) => `${cells.map(csvCell).join(",")}\n`).join("");
  download(URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" })), title, "csv");
}

const tableLine = (table, row) => [table.rows[row], ...table.values.map((column) => column[row])];
const tableHead = (table) => [table.row_title, ...table.columns];

async function saveImage({ data, layout }, title, format) {
  const TITLE_ROOM = 12;
  const margin = { ...layout.margin, t: layout.margin.t + TITLE_ROOM };
  const heading = { text: escaped(title), x: 0.02, y: 1, yanchor: "top", pad: { t: 12 }, font: { size: 15, weight: 700 } };
  const size = { width: layout.width, height: layout.height + TITLE_ROOM };
  const figure = { data, layout: { ...layout, ...size, margin, title: heading }, config: CONFIG };
  download(await Plotly.toImage(figure, { format, ...size, scale: format === "png" ? 3 : 1 }), title, format);
}

// A gallery as a figure: its images in a grid, each above its caption.
function galleryFigure(gallery) {
  const rows = [...gallery.querySelectorAll(".pictures")].map((row) => [...row.querySelectorAll("img")]);
  const { naturalWidth, naturalHeight } = rows[0][0];
  const [STEP, SIDE, CAPTION] = [128, 120, 24];
  const tall = Math.min(200, (SIDE * naturalHeight) / naturalWidth);
  const [width, height] = [STEP * Math.max(4, rows[0].length), (tall + CAPTION) * rows.length];
  const cells = rows.flatMap((images, row) =>
    images.map((image, column) => ({ image, x: (STEP * (column + 0.5)) / width, y: 1 - row / rows.length })));
  const place = { xref: "paper", yref: "paper", xanchor: "center", yanchor: "top" };
  // Enlarged here, as Plotly would blur the pixels of a small image.
  const enlarged = (image) => {
    const canvas = Object.assign(document.createElement("canvas"), { width: 4 * SIDE, height: (4 * SIDE * naturalHeight) / naturalWidth });
    Object.assign(canvas.getContext("2d"), { imageSmoothingEnabled: false }).drawImage(image, 0, 0, canvas.width, canvas.height);
    return canvas.toDataURL();
  };
  const layout = {
    ...{ width, height: height + 26, margin: { t: 26, r: 0, b: 0, l: 0 }, font: FONT, xaxis: { visible: false }, yaxis: { visible: false } },
    images: cells.map(({ image, x, y }) => ({ ...place, x, y, source: enlarged(image), sizex: SIDE / width, sizey: tall / height })),
    annotations: cells.filter(({ image }) => image.alt).map(({ image, x, y }) => ({ ...place, x, y: y - tall / height, text: escaped(image.alt), showarrow: false, font: { size: 11 } })),
  };
  return { data: [], layout };
}

function offerImages(element, figureOf) {
  const title = element.querySelector("h3").textContent;
  for (const format of ["svg", "png"])
    addButton(element.querySelector(".save"), format.toUpperCase(), `Save as ${format.toUpperCase()}`, () => saveImage(figureOf(), title, format));
}

function addButton(parent, text, label, action) {
  const button = add(parent, "button", { type: "button", "aria-label": label, title: label }, text);
  button.addEventListener("click", action);
  return button;
}

for (const gallery of document.querySelectorAll("figure.gallery")) offerImages(gallery, () => galleryFigure(gallery));
for (const panel of document.querySelectorAll("[data-table]")) {
  const table = tables[panel.dataset.table];
  const lines = () => [tableHead(table), ...table.rows.map((_, row) => tableLine(table, row))];
  addButton(panel.querySelector(".save"), "CSV", "Save as CSV", () => saveCsv(panel.dataset.name, lines()));
}
