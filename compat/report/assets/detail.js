// Everything known about one row.

const OUTCOME_SHAPES = { fail: "broken", flaky: "flaky", error: "untested", skipped: "untested" };

const sizeOf = (result) =>
  result.nodes > 1 ? `${result.nodes} nodes × ${plural(result.ranks, "rank")}` : plural(result.ranks, "rank");
const nameOf = (result) => (result.part ? `${result.check}/${result.part}` : result.check);
const placeOf = (result) => `${nameOf(result)}, ${sizeOf(result)}`;
const memory = (bytes) => (bytes >= 1e9 ? `${figure(bytes / 1e9)} GB` : `${Math.round(bytes / 1e6)} MB`);

function block(title, ...content) {
  return present(content).length > 0 && h("section", {}, h("h3", {}, title), content);
}

function factList(pairs) {
  const known = pairs.filter(([, value]) => value);
  const item = ([name, value]) => [h("dt", {}, name), h("dd", {}, value)];
  return known.length > 0 && h("dl", { class: "facts" }, known.map(item));
}

function problemList(entry) {
  return entry.problems.map(({ where, reason, log }) =>
    h(
      "div",
      { class: `problem ${entry.kind}` },
      h("p", {}, spaced([where && h("strong", {}, where), logLink(log)])),
      h("code", {}, reason),
    ),
  );
}

function resultCell(row, result) {
  const shape = OUTCOME_SHAPES[result.outcome] ?? deviceName(row.device).toLowerCase();
  const reused = result.evidence === "reused" && term("reused");
  const log = logLink(result.log, reused ? "log of that run" : "log");
  const repeats = result.runs > 1 && `passed ${result.passes} of ${result.runs}`;
  const seconds = result.seconds > 0 && !reused && `${Number(result.seconds.toFixed(1))} s`;
  const earlier = result.earlier_version && "earlier version of the check";
  const remarks = [
    result.outcome === "skipped" && result.reason,
    result.rehearsal?.reason,
    ...(result.unloaded ?? []).map(({ part, reason }) => `${part} was skipped: ${reason}`),
    result.signalled_by && `stopped by ${result.signalled_by}`,
    result.transport && `over ${result.transport}`,
    ...(result.notes ?? []),
  ];
  return [
    mark(shape, result.rehearsal ? term("rehearsal") : result.outcome),
    " ",
    h("span", { class: "quiet small" }, spaced([result.cause, repeats, seconds, reused, earlier, log])),
    present(remarks).map((remark) => h("p", { class: "quiet small" }, remark)),
  ];
}

function checksByRanks(row) {
  if (row.results.length === 0) return h("p", { class: "quiet" }, "No check ran.");
  const ascending = row.results.toSorted((a, b) => (a.nodes ?? 1) - (b.nodes ?? 1) || a.ranks - b.ranks);
  const sizes = [...new Set(ascending.map(sizeOf))];
  const checks = [...new Set(row.results.map(nameOf))];
  const cell = (check, size) => {
    const results = row.results.filter((result) => nameOf(result) === check && sizeOf(result) === size);
    return h("td", {}, results.map((result) => resultCell(row, result)));
  };
  const table = h(
    "table",
    { class: "checks" },
    h("tr", {}, h("td"), sizes.map((size) => h("th", { scope: "col" }, size))),
    checks.map((check) => h("tr", {}, h("th", { scope: "row" }, check), sizes.map((size) => cell(check, size)))),
  );
  return h("div", { class: "scroll" }, table);
}

function measurementCard(result, row) {
  const measured = result.measurements ?? {};
  const rate = measured.throughput;
  const numbers = (values, text) =>
    Object.entries(values ?? {}).filter(([, value]) => Number.isFinite(value)).map(text);
  const content = present([
    lossChart(withUnbrokenRuns(measured.losses ?? {}, row.results.filter((other) => sizeOf(other) === sizeOf(result) && other.check === result.check))),
    factList([
      ["Throughput", rate?.mean && `${figure(rate.mean)} ${rate.unit}/s ± ${rate.sem_percent?.toFixed(1)}%`],
      ["Processor", rate && measured.processor],
      ["Peak memory", measured.peak_memory && memory(measured.peak_memory)],
      ["Peak GPU memory", measured.peak_gpu_memory && memory(measured.peak_gpu_memory)],
      ...numbers(measured.scores, ([name, score]) => [name, figure(score)]),
      ...numbers(measured.bus_bandwidth, ([name, speed]) => [name, `${figure(speed)} GB/s`]),
    ]),
  ]);
  const title = `${placeOf(result)}${result.evidence === "reused" ? " (reused)" : ""}`;
  const isTelling = Object.keys(measured).some((key) => !["peak_memory", "processor", "cpu_wait"].includes(key));
  return (isTelling || !result.part) && content.length > 0 && h("div", { class: "measured" }, h("h4", {}, title), content);
}

function historyList(row) {
  const good = (past) => (past.status === "good" ? `good on ${deviceName(row.device)}` : past.status);
  const remark = (past) => (past.retested && "retested since") || (past.stands && "tested further than the newest lock");
  const omitted = (past) => past.omitted && `(and ${past.omitted} more before it with this status)`;
  const item = (past) =>
    h("li", {}, spaced([past.date, h("strong", {}, good(past)), fileLink("lock", past.lock), remark(past), past.reason, omitted(past)]));
  return row.history?.length > 0 && h("ol", { class: "history" }, row.history.map(item));
}

// It keeps the reader's filters and theme, and works however often it is followed.
function stackLink(key, ...label) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    event.stopPropagation();
    update({ stack: key });
    showOpenRow();
  };
  const address = () => `#${new URLSearchParams({ ...Object.fromEntries(state), stack: key })}`;
  const refresh = ({ currentTarget }) => currentTarget.setAttribute("href", address());
  return h("a", { href: address(), onclick, onpointerenter: refresh, onfocus: refresh }, label);
}

// A word of the page's own, with its meaning from the list at the page's end.
const term = (word) => h("abbr", { title: byId(`term-${word}`).nextElementSibling.textContent.replace(/\s+/g, " ") }, word);

function detail(entry) {
  const row = rowOf(entry);
  const loaded = Object.assign({}, ...row.results.map((result) => result.loaded));
  const versions = versionList(entry, [...packages.values()]);
  const cards = present(row.results.map((result) => measurementCard(result, row)));
  const about = factList([
    ["Stack", stackLink(entry.key, entry.id)],
    ["Hardware", entry.hardware + (row.capability ? `, capability ${row.capability}` : "")],
    ["Platform", platformOf(row)],
    ["Checks", entry.suite],
    ["Run", present([row.date, row.runner, row.executor]).join(", ")],
    ["Resolved as of", row.as_of === "release" ? "two weeks after its newest release" : row.as_of],
    ["Extra", row.extra?.join(", ")],
    ["Repairs", row.repair && stackLink(entry.repair_of ?? row.repair.of, row.repair.of)],
    ["Required", row.required && "yes"],
    ["Lock", fileLink(row.lock, row.lock)],
    ["Loaded", Object.entries(loaded).map((pair) => pair.join(" ")).join(", ")],
  ]);
  return h(
    "div",
    { class: "detail" },
    h(
      "div",
      {},
      block("Cause", problemList(entry)),
      block("Fix", mendingOf(entry) && h("p", {}, mendingOf(entry))),
      unrunFailure(entry) && h("p", { class: "caveat" }, unrunFailure(entry)),
      block(term("notes"), entry.caveats.map((caveat) => h("p", {}, caveat))),
      block(`Checks on ${deviceName(row.device)}`, checksByRanks(row)),
      block(row.status === "good" ? "Install" : "Reproduce", installation(row)),
    ),
    h("div", {}, block("Stack", versions, about), block("History", historyList(row))),
    block(`Measurements on ${deviceName(row.device)}`, cards.length > 0 && h("div", { class: "cards" }, cards)),
  );
}
