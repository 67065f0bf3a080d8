// Which runs are of the stack that was asked about, and what they add up to: advice/verdict.py and answer.py.
// The page knows of a lock only the packages that some stack names. So where a question has others, it gives a
// prediction, even if `compat check` can tell that this very lock was run.

const testedIn = (run, name) => own(run.versions, name) ?? own(run.locked, name) ?? ABSENT;

// Whether a run has the asked releases, of the packages that the table names.
function agrees(run, question) {
  const names = question.names.filter((name) => namedPackages.has(name));
  if (run.status === "unresolvable") {
    return Object.entries(run.locked).every((release) => question.satisfied(...release)) && names.some((name) => own(run.locked, name));
  }
  return names.length > 0 && names.every((name) => question.satisfied(name, testedIn(run, name)));
}

// Whether the question holds every package that one of the run's failures concerns.
const isAskedAbout = (run, question) => run.concerns.some((names) => names.every((name) => name in question.pins));

// Not a stack that ran only trl, for someone who has no trl and whose packages call for another check.
function isOfUse(run, knowledge) {
  const parts = run.passed.filter((part) => part !== "imports");
  return parts.length === 0 || knowledge.calledFor.size === 0 || parts.some((part) => knowledge.applies(part));
}

// What is known to fail with the releases of a good stack, which did not run it.
const unrunBreaks = (run, knowledge) => knowledge.breaks(dictionary(run.versions)).filter(({ sure }) => sure);

// Whether a broken run keeps a pasted file from being called good. It must have the file's versions of the packages
// that it names, and have failed a part that no good run of those versions passed.
function castsDoubt(run, good, question) {
  const differing = question.names.filter((name) => namedPackages.has(name) && !question.satisfied(name, testedIn(run, name)));
  const isIncidental = (name) => !question.explicit.has(name) && !own(run.versions, name) && own(run.locked, name);
  const isShared = (name) => !PSEUDO.includes(name) && own(run.versions, name);
  const isAnswered = run.failed.every((part) => good.some((each) => each.passed.includes(part)));
  return run.status === "broken" && !isAnswered && differing.every(isIncidental) && question.names.some(isShared);
}

function judge(knowledge, matches) {
  const { question } = knowledge;
  const isRanged = (name) => question.explicit.has(name) || (namedPackages.has(name) && name !== "python");
  const mayMatter = (name) => question.explicit.has(name) || usedPackages.has(name);
  const others = question.names.filter((name) => !namedPackages.has(name) && question.has(name) && mayMatter(name));
  if (Object.keys(question.ranges).some(isRanged) || others.length > 0 || question.complete) return { verdict: "unknown" };

  const withStatus = (...wanted) => matches.filter((run) => wanted.includes(run.status));
  const resolved = new Set(withStatus("good").map((run) => run.versions.python));
  const refused = withStatus("unresolvable").filter((run) => !resolved.has(run.locked.python) && isAskedAbout(run, question));
  const bad = [...withStatus("broken"), ...refused];
  const good = withStatus("good").filter((run) => !run.is_overruled && isOfUse(run, knowledge));
  if (good.length > 0 && bad.length + withStatus("flaky").length === 0) {
    const isDoubted = runs.some((run) => castsDoubt(run, good, question)) || knowledge.breaks(question.pins).some(({ sure }) => sure);
    return isDoubted ? { verdict: "unknown" } : { verdict: "good", run: bestOf(good) };
  }
  if (good.length > 0) return { verdict: "unknown" };
  if (withStatus("flaky").length > 0) return { verdict: "unknown", run: bestOf(withStatus("flaky")) };
  const asked = bad.filter((run) => isAskedAbout(run, question));
  return asked.length > 0 ? { verdict: "broken", run: bestOf(asked) } : { verdict: "unknown" };
}

const bestOf = (some) =>
  sortedBy(some.toSorted((a, b) => b.date.localeCompare(a.date)), (run) => [
    +run.kind.endsWith("imports"),
    +(run.device === "cpu"),
    +run.forces_nccl,
    -run.passed.length,
  ])[0];

// The good stacks with the fewest packages that differ, then with the closest versions.
function nearestGood(knowledge, count) {
  const { question } = knowledge;
  const names = question.names.filter((name) => namedPackages.has(name));
  const gap = cached((name, version) => {
    if (question.satisfied(name, version)) return [0, 0];
    const [ours, theirs] = [question.pins[name] ?? version, version].map((each) => numbersOf(each, 3));
    const steps = [1000, 20, 1].reduce((sum, scale, place) => sum + scale * Math.abs(ours[place] - theirs[place]), 0);
    return [PSEUDO.includes(name) || !index.axes.includes(name) ? 1 : 3, Math.min(steps, 2000)];
  });
  const distance = (run) => names.map((name) => gap(name, testedIn(run, name))).reduce((a, b) => [a[0] + b[0], a[1] + b[1]], [0, 0]);
  const offered = entries.filter((run) => run.status === "good" && !run.is_overruled);
  const closest = names.length > 0 ? sortedBy(offered, (run) => [...distance(run), -run.passed.length]) : [];
  return closest.values().filter((run) => isOfUse(run, knowledge) && unrunBreaks(run, knowledge).length === 0).take(count).toArray();
}

function answerTo(question) {
  const knowledge = new Knowledge(question);
  const matches = runs.filter((run) => agrees(run, question));
  const { verdict, run } = judge(knowledge, matches);
  const prediction = predict(knowledge);
  const limits = neededLimits(knowledge);
  // The maps know only pairs. A failed run of this very stack overrules their `good`.
  const isThisStack = (each) =>
    ["broken", "flaky"].includes(each.status) &&
    (!each.forces_nccl || each.versions.nccl === prediction.pins.nccl) &&
    Object.entries(each.versions).every(([name, v]) => PSEUDO.includes(name) || same(prediction.pins[name] ?? ABSENT, v));
  const isDoubted = prediction.outcome === "good" && (Object.keys(limits).length > 0 || matches.some(isThisStack));
  const predicted = verdict !== "unknown" || run || isDoubted ? null : prediction.outcome;
  const ranged = inOrder(Object.keys(question.ranges)).filter((name) => mappedPackages.has(name));
  const works = Object.fromEntries(ranged.map((name) => [name, workingSpans(knowledge, name)]));
  const assumed = Object.fromEntries(Object.keys(prediction.assumed).map((name) => [name, question.ranges[name]]));
  const fixes = fixesFor(knowledge, prediction.pins, prediction.breaks, assumed);
  return { question, knowledge, matches, verdict, run, prediction, predicted, limits, works, fixes };
}
