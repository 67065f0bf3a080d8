// One row, opened. compat/report/page_detail.py has put it into words.

const OUTCOME_SHAPES = { fail: "broken", flaky: "flaky", error: "untested", skipped: "untested" };
const LINE_STYLES = 4;

const block = (title, ...content) => present(content).length > 0 && h("section", {}, h("h3", {}, title), content);
const factList = (pairs) => h("dl", { class: "facts" }, present(pairs.map((pair) => pair && [h("dt", {}, pair[0]), h("dd", {}, pair[1])])));

// A word of the page's own, with its meaning from the list at the page's end.
const term = (word) => h("abbr", { title: byId(`term-${word}`).nextElementSibling.textContent.replace(/\s+/g, " ") }, word);

function problemList({ problems, kind }) {
  const heading = (where, log) => h("p", {}, spaced([where && h("strong", {}, where), logLink(log)]));
  return problems.map(({ where, reason, log }) => h("div", { class: `problem ${kind}` }, heading(where, log), h("code", {}, reason)));
}

function resultLine(entry, { place, outcome, is_rehearsal, is_reused, log, brief, remarks }) {
  const shape = mark(OUTCOME_SHAPES[outcome] ?? deviceName(entry.device).toLowerCase(), is_rehearsal ? term("rehearsal") : outcome);
  const evidence = spaced([...brief, is_reused && term("reused"), logLink(log, is_reused ? "log of that run" : "log")]);
  const said = [shape, " ", h("span", { class: "quiet small" }, evidence), remarks.map((remark) => h("p", { class: "quiet small" }, remark))];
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

// pip reads a lock from a URL or a whole path, so the command works in any folder.
function installation({ install, lock, find_install, lock_is_for, image }) {
  if (!install) return null;
  if (!index.has_files) return [command(find_install), h("p", { class: "quiet small" }, "That prints the command that installs this lock.")];
  const address = insideFolder(lock) && new URL(insideFolder(lock), location.href);
  const path = address && (isServed ? address.origin + address.pathname : decodeURIComponent(address.pathname));
  return [
    command(path ? install.replace(lock, () => quoted(path)) : install),
    h("p", { class: "quiet small" }, `The lock is for ${lock_is_for}. Run that in a new virtual environment.`),
    image && command(`docker pull ${image}`),
  ];
}

// A click keeps the reader's filters, and works however often it is repeated.
const stackLink = (key, ...label) => pageLink(`#${new URLSearchParams({ stack: key })}`, label, () => {
  update({ stack: key });
  showOpenRow();
});

function detail(entry) {
  const row = rowOf(entry);
  const where = deviceName(entry.device);
  const cards = row.measured.map(({ title, curves, facts }) =>
    h("div", { class: "measured" }, h("h4", {}, title), curves.length > 0 && lossChart(curves), factList(facts)),
  );
  const about = factList([
    ["Stack", stackLink(entry.key, entry.id)],
    ...row.facts,
    entry.repair_of && ["Repairs", stackLink(entry.repair_of, "this stack")],
    fileLink(row.lock, row.lock) && ["Lock", fileLink(row.lock, row.lock)],
  ]);
  const results = row.results.map((each) => resultLine(entry, each));
  const mending = repairOf(entry) ? repairText(repairOf(entry)) : askLink("Ask about these versions", row.specs);
  const findings = [
    block("Cause", problemList(entry)),
    block("Fix", (entry.status === "broken" || repairOf(entry)) && h("p", {}, mending)),
    entry.unrun && h("p", { class: "caveat" }, entry.unrun),
    block(term("notes"), entry.caveats.map((caveat) => h("p", {}, caveat))),
    block(`Checks on ${where}`, results.length > 0 ? h("table", { class: "checks" }, results) : "No check ran."),
    block(entry.status === "good" ? "Install" : "Reproduce", installation(row)),
  ];
  const versions = Object.entries(row.versions).map(([name, version]) => [name, valueLabel(version)]);
  const history = row.history.map(({ text, lock }) => h("p", { class: "small" }, spaced([text, fileLink("lock", lock)])));
  const stack = [block("Versions", factList(versions)), block("Stack", about), block("History", history)];
  const measured = block(`Measurements on ${where}`, cards.length > 0 && h("div", { class: "cards" }, cards));
  return h("div", { class: "detail" }, h("div", {}, findings), h("div", {}, stack), measured);
}
