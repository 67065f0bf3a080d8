// Everything that the reader chose lives in the URL's fragment, which also works for a file on disk:
//
//   q        the box                          pair     the chart's two packages
//   status   kinds of row, joined by commas   package  only the known breaks of this package
//   rows     how many are listed              known    only the known break with this id, and the rows behind it
//   stack    the open row                     file     the open lock or log

const FILTERS = ["q", "status", "known"];
let state = new URLSearchParams();
let reading; // what the box holds, as `readBox` reads it, with the `answer`

// An empty value removes a key. `replace` keeps each letter typed out of the browser's history.
function update(changes, { replace = false } = {}) {
  for (const [key, value] of Object.entries(changes)) {
    if (value) state.set(key, value);
    else state.delete(key);
  }
  history[replace ? "replaceState" : "pushState"](null, "", `#${state}`);
  render();
}

const refilter = (changes, options) => update({ rows: null, stack: null, ...changes }, options);
const chosenKinds = () => present((state.get("status") ?? "").split(","));
const chosenBreak = () => knownBreaks.find(({ id }) => id === state.get("known"));

// A link to a view of the page. A click keeps the rest of the reader's view, unless it opens another tab.
function viewLink(changes, label, href = null) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    update(changes);
  };
  return h("a", { href: href || `#${new URLSearchParams(changes)}`, onclick }, label);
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
