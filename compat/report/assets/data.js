// The table. `entries` holds a summary of every row; a whole row is parsed only when it is shown.

async function unpacked(id) {
  const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

const [indexText, rowsText] = await Promise.all([unpacked("index"), unpacked("rows")]);
const index = JSON.parse(indexText);
const runs = index.entries; // with the earlier locks that still answer, which the list does not show
const entries = runs.filter((entry) => !entry.is_earlier_lock);
const entryByKey = new Map(entries.map((entry) => [entry.key, entry]));
const statements = index.incompatibilities;
let rowLines = null;

function rowOf(entry) {
  rowLines ??= rowsText.split("\n");
  return JSON.parse(rowLines[entry.line]);
}

// Package names come from users, and "constructor" must not find what every object inherits.
const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);
const dictionary = (...parts) => Object.assign(Object.create(null), ...parts);

// The main packages, and then the others by name.
const inOrder = (names) => sortedBy([...names], (name) => [[...index.main, name].indexOf(name), name]);

// A dimension is anything that rows can be filtered, sorted and gridded by. `key` names it in the URL.
function factDimension(key, name = key) {
  const values = [...new Set(entries.map((entry) => entry[key]))].sort();
  return { key, name, values, of: (entry) => entry[key] };
}

const packages = new Map(
  index.packages.map(({ name, values }, position) => [
    name,
    { key: `v.${name}`, name, values, of: (entry) => entry.shown[position] },
  ]),
);
const facts = [factDimension("hardware"), factDimension("suite", "checks"), factDimension("as_of", "resolved as of")];
const dimensions = new Map([...packages.values(), ...facts].map((dimension) => [dimension.key, dimension]));
const axes = index.axes.map((name) => packages.get(name));

const valueLabel = (value) => (value === ABSENT ? "left out" : value || "not chosen");
