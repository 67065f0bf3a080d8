// The table, as compat/report/page.py prepares it. A row's detail is parsed only when it is shown.

async function unpacked(id) {
  const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

const [indexText, rowsText] = await Promise.all([unpacked("index"), unpacked("rows")]);
const index = JSON.parse(indexText);
const runs = index.entries; // with the earlier locks that still answer, which the list does not show
const entries = runs.filter((entry) => !entry.is_earlier_lock);
const entryByKey = new Map(entries.map((entry) => [entry.key, entry]));
const namedPackages = new Set(index.named);
const knownBreaks = index.breaks;
for (const known of knownBreaks) known.ranges.forEach((range) => (range.known = known));

const rowLines = cached(() => rowsText.split("\n"));
const rowOf = (entry) => JSON.parse(rowLines()[runs.indexOf(entry)]);

// For each package of a row's lock, its version and whether a check loaded it.
const lockedPins = index.pins.map(([name, version, isLoaded]) => ({ [name]: { version, isLoaded } }));
const lockOf = cached((entry) => dictionary(...entry.locked.map((number) => lockedPins[number])));
const testedIn = (entry, name) => lockOf(entry)[name]?.version ?? ABSENT;

// The main packages, and then the others by name.
const inOrder = (names) => sortedBy([...names], (name) => [[...index.main, name].indexOf(name), name]);
