// The page's scripts are joined into one module. This part unpacks what packing.py wrote.
// Text from the data reaches the page only through textContent, and Plotly only through `escaped`.

function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

function unpacked(id) {
  const packed = new Response(bytesOf(document.getElementById(id).textContent));
  return new Response(packed.body.pipeThrough(new DecompressionStream("deflate"))).text();
}

function add(parent, tag, attributes = {}, text = "") {
  const node = Object.assign(document.createElement(tag), { textContent: text });
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return parent.appendChild(node);
}

const content = JSON.parse(await unpacked("data"));
const vectors = content.vectors.map((text) => new Float64Array(bytesOf(text).buffer));

function withVectors(thing) {
  if (!thing || typeof thing !== "object") return thing;
  if ("vector" in thing) return vectors[thing.vector];
  for (const key of Object.keys(thing)) thing[key] = withVectors(thing[key]);
  return thing;
}

const { cloud, charts, tables, colours } = withVectors(content);
const wholeNames = new Map(content.whole_names);
add(document.head, "script", {}, await unpacked("library"));

// What all figures share. `marked` are the rows that are found or selected.
const state = { colouring: 0, ellipses: true, hidden: new Set(), marked: [] };
const colouring = () => cloud.colourings[state.colouring];
const shownGroups = () => colouring().groups.filter((group) => !state.hidden.has(group));

const whole = (name) => wholeNames.get(name) ?? name;
const counted = (count, noun, plural = `${noun}s`) => `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
const spelled = (value) => (Number.isNaN(value) ? "" : String(Number(value.toPrecision(Math.abs(value) < 1e4 ? 4 : 10))));

// Plotly reads tags and entities. Its export also decodes "&name;" twice, which the joiner prevents.
const escaped = (text) =>
  text.replace(/&(?=#?\w+;)/g, "&\u2060").replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);

const CONFIG = { typesetMath: false, displaylogo: false, doubleClick: "autosize", showTips: false, showAxisRangeEntryBoxes: false };

const DAY = 864e5;
const dateOf = (days) => (Number.isNaN(days) ? null : new Date(Math.round(days * DAY)).toISOString().slice(0, -1));
const daysOf = (date) => Date.parse(`${date.replace(" ", "T")}${"1970-01-01T00:00".slice(date.length)}Z`) / DAY;

const FONT = { size: 12, family: "system-ui, Arial, sans-serif" };
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: `${FONT.size}px ${FONT.family}` });
const widthOf = (text) => ruler.measureText(text).width;

// A text that is too wide, as two lines. It breaks between words, unless none ends near the middle.
function wrapped(text, room) {
  if (widthOf(text) <= room || /^[a-z\d()]{1,18}$/i.test(text)) return [text];
  const letters = [...text];
  const cost = (i) => Math.abs(i - letters.length / 2) + (/[\s_/….-]/.test(letters[i - 1]) ? 0 : 7);
  const cut = [...letters.keys()].slice(1).reduce((best, i) => (cost(i) < cost(best) ? i : best), 1);
  return [letters.slice(0, cut), letters.slice(cut)].map((line) => line.join("").trim());
}

const THEMES = {
  light: { paper: "#ffffff", grid: "#edf0f4", zero: "#aeb8c2", blank: "#d5dae0", of: (colour) => colour },
  dark: { paper: "#14191f", grid: "#232b34", zero: "#4d5a67", blank: "#39434e", of: (colour) => colours.ON_DARK[colour] ?? colour },
};
