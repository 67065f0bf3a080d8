// The rows that match, a page at a time, so that the size of the table costs the browser no layout.

const PAGE_SIZE = 50;

const statusColumn = { key: "status", name: "status", values: Object.keys(index.kinds), of: (entry) => entry.kind };
const dateColumn = factDimension("date");
dateColumn.values.reverse();
// Two stacks can have the same versions and differ only in the day that the rest was resolved for. It is shown if there is room.
const asOfColumn = [dimensions.get("as_of")].filter(({ values }) => values.length > 1 && index.columns.length < 8);
const stackColumns = [...index.columns.map((name) => packages.get(name)), ...asOfColumn];
const sortable = [statusColumn, ...stackColumns, dimensions.get("hardware"), dateColumn];

// "sort=v.torch" lists the newest first, and "sort=-v.torch" the oldest.
function sorted(some) {
  const order = state.get("sort") ?? "";
  const column = sortable.find(({ key }) => key === order.replace(/^-/, ""));
  if (!column) return some;
  const sign = order.startsWith("-") ? -1 : 1;
  const position = new Map(column.values.map((value, place) => [value, sign * place]));
  return some.toSorted((a, b) => position.get(column.of(a)) - position.get(column.of(b)));
}

function sortHeading({ key, name }) {
  const order = state.get("sort");
  const direction = (order === key && "descending") || (order === `-${key}` && "ascending");
  const next = { descending: `-${key}`, ascending: null, false: key }[direction];
  const sort = button({ "data-focus": `sort ${key}`, onclick: () => update({ sort: next, page: null }) }, name);
  return h("th", { scope: "col", "aria-sort": direction }, sort);
}

const ownQuestion = (entry) => questionOf(Object.fromEntries(Object.entries(entry.versions).filter(([name]) => !PSEUDO.includes(name))));

// A good row may have left out a check that fails with its releases.
function unrunFailure(entry) {
  if (entry.status !== "good") return null;
  entry.unrun ??= activities(unrunBreaks(entry, new Knowledge(ownQuestion(entry))).flatMap(({ checks }) => checks));
  return entry.unrun.length > 0 && [h("strong", {}, "Not run here, and known to fail: "), joined(entry.unrun)];
}

// What `compat check` would offer for a row's own versions.
function mendingOf(entry) {
  if (entry.status !== "broken" && entry.repairs.length === 0) return null;
  const question = ownQuestion(entry);
  if (!entry.fixes) {
    const knowledge = new Knowledge(question);
    entry.breaks = knowledge.breaks(question.pins).filter(({ sure }) => sure);
    entry.fixes = fixesFor(knowledge, question.pins, entry.breaks);
  }
  return mending(entry, entry.fixes, question, entry.breaks);
}

function showOpenRow() {
  const opened = document.querySelector("#stacks .open");
  opened?.querySelector("button").focus({ preventScroll: true });
  opened?.scrollIntoView();
}

function entryRows(entry, open, page) {
  const toggle = () => update({ stack: open ? null : entry.key, page: page > 1 ? page : null });
  const cell = (name, text, style) => h("td", { "data-name": name, class: style }, text);
  const others = entry.named.filter((name) => !index.columns.includes(name) && packages.get(name)?.values.length > 1);
  const fix = mendingOf(entry);
  const remarks = [
    others.length > 0 && h("span", { class: "others" }, `With ${others.map((name) => releaseText(name, entry.versions[name])).join(", ")}`),
    ...entry.problems.map(({ where, reason }) => [where && h("strong", {}, `${where}: `), reason]),
    fix && [h("strong", {}, "Fix: "), fix],
    entry.passed.length > 0 && (entry.failed.length > 0 || dimensions.get("suite").values.length > 1) && `Passed: ${entry.works}`,
    unrunFailure(entry),
    ...entry.warnings,
  ];
  const wide = (style, content) => h("tr", { class: style }, h("td", { colspan: sortable.length + 1 }, content));
  const summary = h(
    "tr",
    { class: "summary", onclick: () => getSelection().isCollapsed && toggle() },
    h(
      "td",
      {},
      button(
        {
          "data-focus": `stack ${entry.key}`,
          "aria-expanded": String(open),
          title: entry.id,
          onclick: (event) => {
            event.stopPropagation();
            toggle();
          },
        },
        verdict(entry),
      ),
    ),
    stackColumns.map((column) => cell(column.name, column.of(entry) && valueLabel(column.of(entry)))),
    cell("on", h("span", { title: entry.hardware }, entry.model)),
    cell("date", entry.date, "quiet"),
    cell("ranks", entry.ranks),
  );
  const lines = remarks.filter(Boolean).map((remark) => h("p", {}, remark));
  const below = open ? wide("opened", detail(entry)) : lines.length > 0 && wide("remarks", lines);
  return h("tbody", { class: open && "open" }, summary, below);
}

function renderPager(page, pages) {
  const go = (to) => {
    update({ page: to, stack: null });
    byId("matches").focus({ preventScroll: true });
    byId("matches").scrollIntoView();
  };
  const turn = (label, to) => button({ disabled: to < 1 || to > pages, onclick: () => go(to) }, label);
  const position = h("span", { class: "quiet" }, `${page} of ${pages}`);
  fill("pager", pages > 1 && [turn("Previous", page - 1), position, turn("Next", page + 1)]);
}

function renderList() {
  const matches = sorted(matching());
  // A link may name a row by its key, or by its stack id alone. No filter hides that row.
  const wanted = state.get("stack");
  const isWanted = (entry) => entry.key === wanted || entry.id === wanted;
  const outsider = matches.some(isWanted) ? [] : entries.filter(isWanted).slice(0, 1);
  const shown = [...outsider, ...matches];
  const opened = shown.findIndex(isWanted);
  const pages = Math.max(1, Math.ceil(shown.length / PAGE_SIZE));
  const asked = opened >= 0 ? Math.floor(opened / PAGE_SIZE) + 1 : parseInt(state.get("page"), 10) || 1;
  const page = Math.min(Math.max(asked, 1), pages);

  const total = plural(entries.length, "stack");
  fill(
    "matches",
    matches.length === entries.length ? total : `${matches.length.toLocaleString("en")} of ${total}`,
    pages > 1 && `, page ${page} of ${pages}`,
    shown.length === 0 && entries.length > 0 && (reading.answer ? ". None has exactly these releases" : ". None matches"),
    outsider.length > 0 && ". The open one is shown although it does not match",
    wanted && opened < 0 && `. The stack ${wanted} is not in this table`,
  );
  renderPager(page, pages);
  const heading = h("thead", {}, h("tr", {}, sortable.map(sortHeading), h("th", { scope: "col" }, "ranks")));
  const visible = shown.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
  fill("stacks", shown.length > 0 && heading, visible.map((entry) => entryRows(entry, entry === shown[opened], page)));
}
