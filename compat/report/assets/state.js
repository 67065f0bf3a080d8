// Everything that the reader chose lives in the URL's fragment, which also works for a file on disk:
//
//   q        the box                          pair    the chart's two packages
//   status   kinds of row, joined by commas   known   only the rows behind this known break
//   v.NAME, hardware, suite, as_of   filters  x, y    the grid's columns and rows
//   sort, page, stack (the open row), theme

const FILTERS = ["q", "status", "known", ...dimensions.keys()];
let state = new URLSearchParams();
let reading = { text: null }; // what the box holds, as `readBox` reads it, with the `answer`

function readQuestion() {
  const text = state.get("q") ?? "";
  if (text === reading.text) return;
  const read = readBox(text);
  reading = { text, ...read, answer: read.question && answerTo(read.question) };
}

function readState() {
  state = new URLSearchParams(location.hash.slice(1));
}

// A null value removes a key. `replace` keeps each letter typed out of the browser's history.
function update(changes, { replace = false } = {}) {
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) state.delete(key);
    else state.set(key, value);
  }
  render();
  history[replace ? "replaceState" : "pushState"](null, "", `#${state}`);
}

const refilter = (changes, options) => update({ page: null, stack: null, ...changes }, options);
const chosenKinds = () => present((state.get("status") ?? "").split(","));
const chosenIncompatibility = () => statements.find((known) => known.text === state.get("known"));

function clearFilters(keeping = {}) {
  byId("search").value = "";
  refilter({ ...Object.fromEntries(FILTERS.map((key) => [key, null])), ...keeping });
}

// Whether a row has the releases in the box, or its error. Other text may be part of an id or a note.
function fitsBox(entry) {
  const { question, errors } = reading;
  const holds = (line) =>
    entry.problems.some(({ reason }) => isError(line, reason)) ||
    [entry.id, entry.hardware, ...entry.caveats].some((text) => text.toLowerCase().includes(line.toLowerCase()));
  const isNamed = question?.names.some((name) => namedPackages.has(name));
  return (!isNamed || agrees(entry, question)) && (errors.length === 0 || errors.some(holds));
}

// The entries that pass every filter but those named in `except`.
function matching(except = []) {
  const tests = reading.text ? [fitsBox] : [];
  const kinds = chosenKinds();
  if (kinds.length > 0 && !except.includes("status")) tests.push((entry) => kinds.includes(entry.kind));
  const known = chosenIncompatibility();
  if (known) {
    const stacks = new Set(known.stacks);
    tests.push((entry) => entry.device === known.device && stacks.has(entry.id));
  }
  for (const [key, dimension] of dimensions) {
    const wanted = state.get(key);
    if (wanted !== null && !except.includes(key)) tests.push((entry) => dimension.of(entry) === wanted);
  }
  return entries.filter((entry) => tests.every((test) => test(entry)));
}

function countKinds(some) {
  const counts = new Map();
  for (const { kind } of some) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  return counts;
}
