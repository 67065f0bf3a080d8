// The rows that match, fifty at a time, so that the size of the table costs the browser no layout.

const BATCH = 50;
const HEADINGS = ["status", ...index.columns, "hardware", "date", "ranks"];
const kinds = Object.keys(index.kinds).filter((kind) => entries.some((entry) => entry.kind === kind));

// The buttons that filter by status are also the legend.
function kindButton(kind, some) {
  const isPressed = chosenKinds().includes(kind);
  const toggled = isPressed ? chosenKinds().filter((other) => other !== kind) : [...chosenKinds(), kind];
  const onclick = () => refilter({ status: toggled.join(",") || null });
  const count = h("span", { class: "quiet" }, some.filter((entry) => entry.kind === kind).length.toLocaleString("en"));
  return button({ "data-focus": `status ${kind}`, "aria-pressed": String(isPressed), onclick }, mark(kind), count);
}

function showOpenRow() {
  const opened = document.querySelector("#stacks .open");
  opened?.querySelector("button").focus({ preventScroll: true });
  opened?.scrollIntoView();
}

function entryRows(entry, isOpen) {
  const toggle = () => update({ stack: isOpen ? null : entry.key });
  const pins = entry.pins.length > 0 && h("span", { class: "pins" }, ` with ${entry.pins.join(", ")}`);
  const verdict = h("span", { class: "verdict" }, mark(entry.kind, entry.label), pins);
  // The button is for the keyboard. Its click reaches the row.
  const opener = button({ "data-focus": `stack ${entry.key}`, "aria-expanded": String(isOpen), title: entry.id }, verdict);
  const onclick = ({ target }) => (opener.contains(target) || getSelection().isCollapsed) && toggle();
  const cells = entry.cells.map((text, place) => h("td", { "data-name": HEADINGS[place + 1] }, valueLabel(text)));
  const remarks = [
    entry.others && h("span", { class: "others" }, `With ${entry.others}`),
    ...entry.problems.map(({ where, reason }) => [where && h("strong", {}, `${where}: `), reason]),
    repairOf(entry) && [h("strong", {}, "Fix: "), repairText(repairOf(entry))],
    entry.works && `Passed: ${entry.works}`,
    entry.unrun,
    ...entry.warnings,
  ];
  const content = isOpen ? detail(entry) : remarks.filter(Boolean).map((remark) => h("p", {}, remark));
  const below = h("tr", { class: isOpen ? "opened" : "remarks" }, h("td", { colspan: HEADINGS.length }, content));
  return h("tbody", { class: isOpen && "open" }, h("tr", { class: "summary", onclick }, h("td", {}, opener), cells), below);
}

function renderList() {
  const known = knownBreaks.find(({ id }) => id === state.get("known"));
  const asked = entries.filter((entry) => fitsBox(entry) && (!known || isBehind(entry, known)));
  const matches = asked.filter(({ kind }) => chosenKinds().length === 0 || chosenKinds().includes(kind));
  // A link may name a row by its key, or by its stack id alone. No filter hides that row.
  const wanted = state.get("stack");
  const isWanted = (entry) => entry.key === wanted || entry.id === wanted;
  const first = matches.slice(0, parseInt(state.get("rows")) || BATCH);
  const shown = first.some(isWanted) ? first : present([entries.find(isWanted), first]);
  const opened = shown.find(isWanted);

  fill("kinds", kinds.map((kind) => kindButton(kind, asked)));
  byId("clear").hidden = !FILTERS.some((key) => state.has(key));
  fill(
    "matches",
    matches.length < entries.length && `${matches.length.toLocaleString("en")} of `,
    plural(entries.length, "stack"),
    known && ` show ${known.id}`,
    opened && !matches.includes(opened) && ". The open one is shown although it does not match",
    wanted && !opened && `. The stack ${wanted} is not in this table`,
  );
  byId("more").hidden = first.length === matches.length;
  byId("more").onclick = () => update({ rows: first.length + BATCH });
  const heading = h("thead", {}, h("tr", {}, HEADINGS.map((name) => h("th", { scope: "col" }, name))));
  fill("stacks", shown.length > 0 && heading, shown.map((entry) => entryRows(entry, entry === opened)));
}
