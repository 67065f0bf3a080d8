// Everything that the reader chose lives in the URL's fragment, which also works for a file on disk:
//
//   q        the box                          pair    the chart's two packages
//   status   kinds of row, joined by commas   known   only the rows behind the known break with this id
//   stack    the open row                     rows    how many are listed

const FILTERS = ["q", "status", "known"];
let state = new URLSearchParams();
let reading = { text: null }; // what the box holds, as `readBox` reads it, with the `answer`

// A null value removes a key. `replace` keeps each letter typed out of the browser's history.
function update(changes, { replace = false } = {}) {
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) state.delete(key);
    else state.set(key, value);
  }
  render();
  history[replace ? "replaceState" : "pushState"](null, "", `#${state}`);
}

const refilter = (changes, options) => update({ rows: null, stack: null, ...changes }, options);
const chosenKinds = () => present((state.get("status") ?? "").split(","));

function clearFilters(keeping = {}) {
  byId("search").value = "";
  refilter({ ...Object.fromEntries(FILTERS.map((key) => [key, null])), ...keeping });
}

const isBehind = (entry, known) => entry.device === known.device && known.stacks.includes(entry.id);

// Whether a row has the releases in the box, or its error. Other text may be part of an error, an id or a note.
function fitsBox(entry) {
  const { question, errors, known } = reading;
  const texts = () => [entry.id, entry.hardware, ...entry.problems.map(({ reason }) => reason), ...entry.caveats];
  const holds = (line) => texts().some((text) => text.toLowerCase().includes(line.toLowerCase()));
  const hasRelease = (name) => !namedPackages.has(name) || question.satisfied(name, testedIn(entry, name));
  if (question && !(hasVersions(entry, question) && question.names.every(hasRelease))) return false;
  return errors.length === 0 || known.some((each) => isBehind(entry, each)) || errors.some(holds);
}
