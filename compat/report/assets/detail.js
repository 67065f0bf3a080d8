// One row, opened. compat/report/page_detail.py has put it into words.

const OUTCOME_SHAPES = { fail: "broken", flaky: "flaky", error: "untested", skipped: "untested" };
const LINE_STYLES = 4;

const block = (title, ...content) => present(content).length > 0 && h("section", {}, h("h3", {}, title), content);
const factList = (pairs) => h("dl", { class: "facts" }, present(pairs.map((pair) => pair && [h("dt", {}, pair[0]), h("dd", {}, pair[1])])));

// A word of the page's own, with its meaning from the list at the page's end.
const term = (word) => h("abbr", { title: byId(`term-${word}`).nextElementSibling.textContent.replace(/\s+/g, " ") }, word);

function problemList({ problems, kind }) {
  const heading = (where, log) => h("p", {}, spaced([where && h("strong", {}, where), fileLink("log", log)]));
  return problems.map(({ where, reason, log }) => h("div", { class: `problem ${kind}` }, heading(where, log), h("code", {}, reason)));
}

function resultLine(entry, { place, outcome, is_rehearsal, is_reused, log, brief, remarks }) {
  const shape = mark(OUTCOME_SHAPES[outcome] ?? deviceName(entry.device).toLowerCase(), is_rehearsal ? term("rehearsal") : outcome);
  const evidence = spaced([...brief, is_reused && term("reused"), fileLink(is_reused ? "log of that run" : "log", log)]);
  const said = [shape, " ", h("span", { class: "quiet small" }, evidence), remarks.map((remark) => small(remark))];
  return h("tr", {}, h("th", { scope: "row" }, place), h("td", {}, said));
}

// Curves differ in their dashes as well as their colours.
function lossChart(curves) {
  const line = (d, number) => svg("path", { class: `curve style-${number % LINE_STYLES}`, d });
  const swatch = (number) => svg("svg", { class: "swatch", viewBox: "0 0 24 8", "aria-hidden": "true" }, line("M1 4H23", number));
  const attributes = { class: "chart", viewBox: "-4 -4 308 108", role: "img", "aria-label": "Loss by step" };
  const picture = svg("svg", attributes, curves.map(({ path }, number) => line(path, number)));
  return h("figure", {}, picture, h("figcaption", {}, curves.map(({ caption }, number) => h("div", {}, swatch(number), caption))));
}

// Says what is known to fail with a good row's releases, in the checks that it left out.
const unrunText = cached((entry) => {
  const model = modelFor();
  const left = Object.keys(model.parts).filter((part) => !entry.passed.includes(part) && !entry.skipped.includes(part));
  const failing = entry.status === "good" ? model.rangesAround(entry.versions).flatMap(({ checks }) => checks).filter((part) => left.includes(part)) : [];
  return failing.length > 0 && `Not run here, and known to fail: ${joined(activities(failing))}`;
});

// A link may name a row by its key, or by its stack id alone.
function stackView(wanted) {
  const entry = entryByKey.get(wanted) ?? entries.find(({ id }) => id === wanted);
  if (!entry) return h("p", {}, `The stack ${wanted} is not in this table.`);
  const row = rowOf(entry);
  const where = deviceName(entry.device);
  const cards = row.measured.map(({ title, curves, facts }) =>
    h("div", { class: "measured" }, h("h4", {}, title), curves.length > 0 && lossChart(curves), factList(facts)),
  );
  const about = factList([
    ["Stack", viewLink({ stack: entry.key }, entry.id)],
    ...row.facts,
    entry.repair_of && ["Repairs", viewLink({ stack: entry.repair_of }, "this stack")],
  ]);
  const results = row.results.map((each) => resultLine(entry, each));
  const mending = repairOf(entry) ? repairText(repairOf(entry)) : askLink("Ask about these versions", row.specs);
  const findings = [
    h("p", { class: "outcome" }, verdictOf(entry)),
    block("Cause", problemList(entry)),
    block("Fix", (entry.status === "broken" || repairOf(entry)) && h("p", {}, mending)),
    unrunText(entry) && h("p", { class: "caveat" }, unrunText(entry)),
    block(term("notes"), entry.caveats.map((caveat) => h("p", {}, caveat))),
    block(`Checks on ${where}`, results.length > 0 ? h("table", { class: "checks" }, results) : "No check ran."),
    block("Install", installation(row)),
  ];
  const versions = Object.entries(row.versions).map(([name, version]) => [name, valueLabel(version)]);
  const history = row.history.map(({ text, lock }) => h("p", { class: "small" }, spaced([text, fileLink("lock", lock)])));
  const stack = [block("Versions", factList(versions)), block("Stack", about), block("History", history)];
  const measured = block(`Measurements on ${where}`, cards.length > 0 && h("div", { class: "cards" }, cards));
  return h("div", { class: "detail" }, h("div", {}, findings), h("div", {}, stack), measured);
}
