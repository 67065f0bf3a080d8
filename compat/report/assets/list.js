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

function verdictOf({ kind, label, pins }) {
  return h("span", { class: "verdict" }, mark(kind, label), pins.length > 0 && h("span", { class: "pins" }, ` with ${pins.join(", ")}`));
}

function entryRows(entry) {
  // The button is for the keyboard. Its click reaches the row.
  const opener = button({ "aria-haspopup": "dialog", title: entry.id }, verdictOf(entry));
  const onclick = ({ target }) => (opener.contains(target) || getSelection().isCollapsed) && update({ stack: entry.key });
  const cells = entry.cells.map((text, place) => h("td", { "data-name": HEADINGS[place + 1] }, valueLabel(text)));
  const remarks = [
    entry.others && h("span", { class: "others" }, `With ${entry.others}`),
    ...entry.problems.map(({ where, reason }) => [where && h("strong", {}, `${where}: `), reason]),
    repairOf(entry) && [h("strong", {}, "Fix: "), repairText(repairOf(entry))],
    entry.works && `Passed: ${entry.works}`,
    unrunText(entry),
    ...entry.warnings,
  ];
  const below = h("td", { colspan: HEADINGS.length }, remarks.filter(Boolean).map((remark) => h("p", {}, remark)));
  return h("tbody", {}, h("tr", { class: "summary", onclick }, h("td", {}, opener), cells), h("tr", { class: "remarks" }, below));
}

function renderList() {
  const known = chosenBreak();
  const asked = entries.filter((entry) => fitsBox(entry) && (!known || isBehind(entry, known)));
  const matches = asked.filter(({ kind }) => chosenKinds().length === 0 || chosenKinds().includes(kind));
  const shown = matches.slice(0, parseInt(state.get("rows")) || BATCH);
  fill("kinds", kinds.map((kind) => kindButton(kind, asked)));
  byId("clear").hidden = !FILTERS.some((key) => state.has(key));
  const some = matches.length < entries.length && `${matches.length.toLocaleString("en")} of `;
  fill("matches", some, plural(entries.length, "stack"), known && ` show ${known.id}`);
  byId("more").hidden = shown.length === matches.length;
  byId("more").onclick = () => update({ rows: shown.length + BATCH });
  const heading = h("thead", {}, h("tr", {}, HEADINGS.map((name) => h("th", { scope: "col" }, name))));
  fill("stacks", shown.length > 0 && heading, shown.map(entryRows));
}
