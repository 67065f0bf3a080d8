// The answer under the box: first whether it works, then why not and what mends it, then how far to trust it.

const FIRST_BREAKS = 3;

function ask(text) {
  byId("search").value = text;
  refilter({ q: text || null, pair: null, known: null });
}

const sentence = (label, ...content) => h("p", {}, h("strong", {}, `${label} `), content);

function more(items, first, noun) {
  const rest = items.slice(first);
  return [
    items.length > 0 && h("ul", { class: "breaks" }, items.slice(0, first)),
    rest.length > 0 && h("details", {}, h("summary", {}, plural(rest.length, noun)), h("ul", { class: "breaks" }, rest)),
  ];
}

const missingOf = ({ cause, when }) => (cause === "missing-dependency" ? Object.keys(when).filter((name) => when[name][1] === ABSENT) : []);

// One known incompatibility. `title` says what it means for the reader's own releases.
function breakItem(known, title, ...start) {
  const names = Object.keys(known.when).filter((name) => mappedPackages.has(name));
  const go = (changes, id) => () => {
    changes();
    byId(id).scrollIntoView();
  };
  const showStacks = go(() => clearFilters({ known: known.text }), "stacks-title");
  const showChart = go(() => update({ pair: setKey(names) }), "chart-title");
  const range = [h("strong", {}, releasesText(known.when)), `: ${effectText(known)}`];
  const evidence = [
    title && known.stacks.length > 0 && `Holds for ${releasesText(known.when)}`,
    !title && known.fix && `Works with ${known.fix}`,
    missingOf(known).map((name) => `Installing ${name} may mend it`)[0],
    known.stacks.length === 0 && "From the package's own metadata",
    known.stacks.length > 0 && button({ class: "link", onclick: showStacks }, `${plural(known.stacks.length, "stack")} on ${deviceName(known.device)}`),
    start.length === 0 && chartPairs.has(setKey(names)) && button({ class: "link", onclick: showChart }, "chart"),
  ];
  return h(
    "li",
    { "data-break": known.text },
    h("p", {}, start, title ?? range),
    known.stacks.length > 0 && h("code", {}, known.reason),
    h("p", { class: "quiet small" }, spaced(evidence)),
  );
}

// Without those that only add a further reason for which the same packages fail the same checks.
function distinctFirst(breaks) {
  const kept = [];
  for (const each of breaks) {
    const alike = kept.filter((other) => setKey(Object.keys(other.when)) === setKey(Object.keys(each.when)));
    if (!alike.some(({ checks }) => checks.length === 0 || each.checks.every((part) => checks.includes(part)))) kept.push(each);
  }
  return [kept, breaks.filter((each) => !kept.includes(each))];
}

function whyUnknown({ question, run, prediction, limits, works, matches }) {
  const { pins, untested, gaps, doubts, outcome } = prediction;
  const ranged = Object.keys(works).filter((name) => question.explicit.has(name));
  const strange = untested.find((name) => gaps.flat().some(([each]) => each === name));
  const ends = (name) => [0, -1].map((end) => mappedReleases(name).at(end));
  const uncovered = (name, wanted) => `no run covers ${name}${wanted}; the table has ${spanText(ends(name))}`;
  const hasRun = (name) => runs.some(({ versions }) => own(versions, name) && seriesOf(versions[name]) === seriesOf(pins[name]));
  const empty = ranged.find((name) => inRange(question, name).length === 0);
  if (run) return `it both passed and failed on ${run.hardware}`;
  if (empty) return uncovered(empty, question.ranges[empty]);
  if (ranged.some((name) => works[name].length > 0)) return `it depends on the release of ${joined(ranged)}`;
  if (ranged.length > 0) return `no run shows that any release of ${joined(ranged.map((name) => name + question.ranges[name]))} works with the rest`;
  if (outcome === "good" && Object.keys(limits).length > 0) return `it depends on the release of ${joined(Object.keys(limits))}`;
  if (strange && between(pins[strange], ends(strange))) return `no stack with ${strange} ${pins[strange]} has ${hasRun(strange) ? "passed" : "been run"}`;
  if (strange) return uncovered(strange, ` ${pins[strange]}`);
  if (doubts.length > 0) return `one run suggests that ${failureText(doubts[0], pins)}`;
  if (gaps.length > 0) return `no run shows whether ${gaps[0].map((release) => releaseText(...release)).join(" works with ")}`;
  if (matches.some(({ status }) => status !== "untested")) return "stacks with these releases were run, but the outcome depends on packages that you did not give";
  return question.names.some((name) => namedPackages.has(name)) ? "this stack was never run" : "the table has no run of these packages";
}

// The outcome in `compat check`'s words, its shape, and the rest of the sentence.
function headlineOf(found) {
  const { verdict, predicted, run, prediction } = found;
  if (verdict === "good") return ["good", run.kind, `${joined(activities(run.passed))} passed on ${run.hardware}`];
  if (verdict === "broken") return ["broken", run.kind, run.failed.length > 0 ? `${failsText(run.failed)} on ${run.hardware}` : "it does not install"];
  if (predicted === "good") return ["likely good", "predicted", `${joined(activities(prediction.works))} should work`];
  if (predicted !== "broken") return ["unknown", "untested", whyUnknown(found)];
  const [first] = prediction.breaks;
  return ["likely broken", "broken", first ? failureText(first, prediction.pins) : "no known release in that range works with the rest"];
}

// What mends a run or a prediction: a repair that was run, or else the least move that the maps vouch for.
function mending(run, fixes, question, breaks) {
  const repair = run?.repairs.map((key) => entryByKey.get(key))[0];
  if (repair) return [stackLink(repair.key, repair.pins.join(" ")), `, which passed on ${repair.hardware}`];
  const way = (moves) => {
    const moved = new Question({ ...question, pins: dictionary(question.pins, moves), ranges: dictionary(question.ranges) });
    Object.keys(moves).forEach((name) => delete moved.ranges[name]);
    const specs = moved.specs.filter((spec) => question.explicit.size > 0 || isKnownPackage(spec.match(/^[\w-]+/)[0]));
    const askMoved = (event) => {
      event.stopPropagation();
      ask(specs.join(" "));
      byId("search").scrollIntoView({ block: "nearest" });
    };
    return button({ class: "link fix", title: "Ask again with this change", onclick: askMoved }, specsOf(moves).join(" "));
  };
  // A fix has passed if a good stack has the asked releases after it, and ran what failed.
  const trust = (moves) => {
    const unrun = Object.keys(moves).filter((name) => !namedPackages.has(name));
    if (unrun.length > 0) return `from the metadata of ${joined(unrun.sort())}, not run`;
    const pins = Object.entries(dictionary(question.pins, moves)).filter(([name]) => namedPackages.has(name));
    const hasPins = (each) => pins.every(([name, version]) => same(own(each.versions, name) ?? ABSENT, version));
    const ranAll = (each) => breaks.every(({ checks }) => checks.every((part) => each.passed.includes(part)));
    const passed = entries.find((each) => each.status === "good" && !each.is_overruled && hasPins(each) && ranAll(each));
    if (passed) return `passed on ${passed.hardware}`;
    return fixes.areMapped ? "predicted" : "not tested, but nothing is known against it";
  };
  const missing = new Set(breaks.map((each) => missingOf(each)[0]));
  const installs = missing.size === 1 ? present([...missing]).map((name) => [`install ${name} (not tested)`]) : [];
  const ways = [...installs, ...fixes.ways.slice(0, 2).map((moves) => [way(moves), ` (${trust(moves)})`])];
  return ways.length > 0 && ways.flatMap((each, place) => [place > 0 && " or ", ...each]);
}

function rangeLines({ question, knowledge, works, prediction, limits }) {
  const assumed = Object.keys(prediction.assumed).length > 0 && sentence("Not pinned,", `so taken at the newest that fits: ${stackText(prediction.assumed)}.`);
  const company = Object.keys(question.pins).some((name) => mappedPackages.has(name)) ? " with your pins" : "";
  const hasSpans = Object.values(works).some((found) => found.length > 0);
  const isBesideThePoint = (name) => works[name].length === 0 && prediction.breaks.some(({ when }) => !own(when, name));
  const spans = Object.entries(hasSpans ? works : {}).filter(([name]) => !isBesideThePoint(name)).map(([name, found]) =>
    h("p", { "data-works": name }, h("strong", {}, `Works${company}: `), found.length > 0 ? `${name} ${found.map(spanText).join(", ")}.` : `no known release of ${name} in that range.`),
  );
  const kept = Object.entries(limits).map(([name, first]) => sentence("Keep", `${name}<${first}: you did not give it, and its newest release fails.`));
  // Breaks that lie inside a range, or that some release of a package that was not given would bring.
  const overlaps = ([name, span]) =>
    name in question.pins || question.lacks(name)
      ? between(standIn(name, question.pins[name] ?? ABSENT), span)
      : span[0] !== ABSENT && (!(name in question.ranges) || releasesOf(name).some((v) => between(v, span) && admits(question.ranges[name], v)));
  const said = new Set(prediction.breaks.map(({ text }) => text));
  const possible = statements.filter(({ when, text, sure }) => sure && !said.has(text) && Object.entries(when).every(overlaps) && Object.keys(when).some((name) => question.has(name)));
  const isInside = ({ when, checks }) => Object.keys(when).every((name) => question.has(name) || question.lacks(name)) && checks.some((part) => knowledge.applies(part));
  const inside = possible.filter((each) => isInside(each) && Object.keys(each.when).some((name) => name in question.ranges));
  const outside = possible.filter(({ when }) => Object.keys(when).some((name) => !question.has(name) && !question.lacks(name)));
  return {
    lines: [assumed, spans, kept, inside.length > 0 && [h("h3", {}, "Known breaks inside that range"), more(inside.map((each) => breakItem(each)), FIRST_BREAKS, "further break")]],
    outside: outside.length > 0 && h("details", {}, h("summary", {}, `${plural(outside.length, "known break")} with packages that you did not give`), h("ul", { class: "breaks" }, outside.map((each) => breakItem(each)))),
  };
}

function nearestList({ question, knowledge, run }) {
  const item = (entry) => {
    const names = inOrder(new Set([...entry.named, ...question.names.filter((name) => namedPackages.has(name))]));
    const release = (name) => h(question.satisfied(name, testedIn(entry, name)) ? "span" : "mark", {}, releaseText(name, testedIn(entry, name)));
    return h("li", {}, mark(entry.kind), " ", stackLink(entry.key, names.flatMap((name, place) => [place > 0 && ", ", release(name)])));
  };
  const nearest = nearestGood(knowledge, 3).filter((entry) => entry !== run);
  return nearest.length > 0 && [h("h3", {}, "Nearest good stacks"), h("ul", { class: "nearest" }, nearest.map(item))];
}

function basisText({ knowledge, run, prediction: { pins } }) {
  if (run) return run.lock ? `It ran on ${run.date}, with ${stackText(run.versions)}. ` : "";
  const map = knowledge.maps.find(({ releases }) => Object.keys(releases).some((name) => name in pins || knowledge.question.has(name)));
  const where = map?.device === "cpu" ? "CPU (none on a GPU)" : map?.gpu ?? "GPUs";
  const yours = pins.python && pins.python !== map?.python ? `; yours is ${pins.python}` : "";
  return map ? `Predicted, not run: from ${plural(map.stacks, "other stack")} on ${where}, with Python ${map.python}${yours}.` : "";
}

// For a name that lacks, adds or changes one letter of a known package's.
function didYouMean(question, names) {
  const shortened = (name) => [name, ...[...name].map((_, place) => name.slice(0, place) + name.slice(place + 1))];
  const typed = names.filter((name) => question.explicit.has(name) && !isKnownPackage(name) && name.length > 4).flatMap(shortened);
  const meant = [...mappedPackages].filter((name) => shortened(name).some((each) => typed.includes(each)));
  return meant.length > 0 && ` Did you mean ${joined(meant)}?`;
}

// Without a verdict, a warning comes from a stack whose other packages the reader may not have.
function gpuWarnings({ question, run, matches }) {
  const warned = new Map((run ? [run] : matches).flatMap((each) => each.warnings.map((text) => [text, each])));
  return [...warned].slice(0, FIRST_BREAKS).map(([text, { named, versions }]) => {
    const theirs = run ? [] : named.filter((name) => !(name in question.pins) && !PSEUDO.includes(name));
    const whose = theirs.length > 0 && `with ${theirs.map((name) => releaseText(name, versions[name])).join(", ")}, `;
    return h("p", { class: "caveat small" }, "Warning: ", whose, text);
  });
}

// Warnings stay in view, and notes are a click away.
function caveatsOf({ caveats, warnings }) {
  const notes = caveats.filter((text) => !warnings.includes(text));
  return [
    warnings.map((text) => h("p", { class: "caveat small" }, text)),
    notes.length > 0 && h("details", { class: "small" }, h("summary", {}, plural(notes.length, "note")), notes.map((text) => h("p", {}, text))),
  ];
}

function versionsAnswer(found, isFile) {
  const { question, verdict, run, prediction, fixes } = found;
  const [outcome, shape, text] = headlineOf(found);
  const [distinct, repeated] = distinctFirst(prediction.breaks);
  const items = [...distinct, ...repeated].map((each) => breakItem(each, failureText(each, prediction.pins)));
  const fix = outcome.endsWith("broken") && mending(run, fixes, question, prediction.breaks);
  const isOpenRange = Object.keys(question.ranges).some((name) => question.explicit.has(name));
  const passed = outcome.endsWith("good") || isOpenRange ? [] : (verdict === "broken" ? run.passed.filter((part) => !run.failed.includes(part)) : prediction.works).filter((part) => part !== "imports");
  const untested = prediction.untested.map((name) => (namedPackages.has(name) && name in prediction.pins ? `${name} ${prediction.pins[name]}` : name));
  const { lines, outside } = rangeLines(found);
  const quoted = question.specs.map((spec) => (/^[\w.=-]+$/.test(spec) ? spec : `"${spec}"`));
  return h(
    "div",
    { class: `answer panel ${shape}`, "data-outcome": outcome },
    h("p", { class: "outcome", role: "status" }, mark(shape, `${capital(outcome)}:`), ` ${text}.`),
    untested.length > 0 && h("p", { "data-untested": prediction.untested.join(" ") }, h("strong", {}, "Not tested: "), `${joined(untested, 12)}.`, didYouMean(question, prediction.untested)),
    items.length > 0 ? more(items, Math.min(distinct.length, FIRST_BREAKS), "further break") : verdict === "broken" && problemList(run),
    fix && h("p", { class: "mend" }, h("strong", {}, "Fix: "), fix, "."),
    passed.length > 0 && sentence(verdict === "broken" ? "Passed:" : "Likely to work:", `${joined(activities(passed))}.`),
    outcome.endsWith("good") && prediction.skipped.length > 0 && sentence("Could not be run", `with these releases on this hardware: ${joined(activities(prediction.skipped))}.`),
    lines,
    verdict !== "good" && gpuWarnings(found),
    verdict === "good" ? [installation(rowOf(run)), caveatsOf(run)] : nearestList(found),
    outside,
    h("p", { class: "quiet small" }, basisText(found), run && !run.is_earlier_lock && stackLink(run.key, "See that run")),
    h("p", { class: "quiet small" }, "The same in a terminal: ", h("code", { id: "as-command" }, isFile ? "compat check --from FILE" : `compat check ${quoted.join(" ")}`)),
  );
}

function errorAnswer(errors) {
  const isExact = ({ reason }) => errors.some((line) => wordsOf(line) === errorWords(reason));
  const alike = statements.filter(({ reason }) => errors.some((line) => isError(line, reason)));
  const known = alike.some(isExact) ? alike.filter(isExact) : alike;
  const stacks = matching(FILTERS.filter((key) => key !== "q"));
  const isPasted = errors.some((line) => ERROR_LINE.test(line));
  let [shape, label, text] = ["broken", "Known error:", "these releases cause it. Compare them with yours."];
  const missing = errors.map(missingModule).find((name) => name && !name.includes("."));
  if (known.length === 0 && missing) [shape, label, text] = ["untested", "Not installed:", `Python found no ${missing}. Install it, or check which Python runs your code.`];
  else if (known.length === 0 && stacks.length > 0) [shape, label, text] = ["untested", "Found:", `that text is in ${plural(stacks.length, "stack")}, listed below.`];
  else if (known.length === 0 && isPasted) [shape, label, text] = ["untested", "Not seen:", "no run here gave that error. `compat diagnose LOG` reads the whole log."];
  else if (known.length === 0) [shape, label, text] = ["untested", "Not understood:", "that is no package with a version, and no error that a run gave. Write versions as torch 2.6 or transformers>=5."];
  return h(
    "div",
    { class: `answer panel ${shape}`, "data-outcome": label.slice(0, -1).toLowerCase() },
    h("p", { class: "outcome", role: "status" }, mark(shape, label), " ", withCode(text)),
    more(known.map((each) => breakItem(each)), FIRST_BREAKS, "further break"),
  );
}

let shownAnswer = null;

function renderAnswer() {
  if (shownAnswer === reading) return;
  const { errors, unread, notes, isFile, answer } = (shownAnswer = reading);
  const quotedWords = joined(unread.map((text) => `“${text.slice(0, 60)}”`), 4);
  const advice = isFile ? "`compat check --from FILE` reads more kinds of file." : "Write versions as torch 2.6 or transformers>=5.";
  const remarks = [...notes, unread.length > 0 && `Not understood${answer ? ", and left out" : ""}: ${quotedWords}. ${advice}`];
  fill(
    "answer",
    present(remarks).map((text) => h("p", { class: "caveat unread", role: "status" }, withCode(text))),
    errors.length > 0 && errorAnswer(errors),
    answer && versionsAnswer(answer, isFile),
  );
}
