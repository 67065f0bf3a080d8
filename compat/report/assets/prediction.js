// What to expect of a stack that was never run: advice/prediction.py, and the limits of advice/answer.py.

function predict(knowledge) {
  const { question } = knowledge;
  const assumed = asInstalled(knowledge);
  const pins = dictionary(question.pins, assumed, newestIfAllWork(knowledge, dictionary(question.pins, assumed)));
  const known = knowledge.breaks(pins);
  const breaks = known.filter(({ sure }) => sure);
  const failing = new Set(known.flatMap(({ checks }) => checks));
  const mapped = inOrder(mappedPackages).filter((name) => (pins[name] ?? ABSENT) !== ABSENT).map((name) => [name, pins[name]]);

  const [letters, paired, gaps] = [new Map(), new Set(), []];
  for (const pair of pairsOf(mapped)) {
    for (const [part, letter] of knowledge.place(...pair)) {
      letters.set(part, [...(letters.get(part) ?? []), letter]);
      pair.forEach(([name]) => paired.add(name));
      if (!isWorking(letter) && letter !== LACKING && !failing.has(part)) gaps.push(pair);
    }
  }
  const untested = untestedOf(question, pins);
  gaps.push(...mapped.filter(([name]) => !paired.has(name) && untested.includes(name)).map((release) => [release]));
  const parts = [...letters.keys()].filter((part) => !failing.has(part));
  let works = paired.size > 0 ? parts.filter((part) => letters.get(part).every(isWorking)) : passedAlone(knowledge, mapped);
  works = works.filter((part) => !known.some((each) => endangeredBy(each).includes(checkOf(part))));
  if (known.some(({ checks }) => checks.length === 0)) works = []; // it cannot be installed

  const asked = Object.keys(question.ranges).filter((name) => question.explicit.has(name) && !(name in pins));
  const hasOtherBuild = ["cuda", "nccl"].some((name) => question.explicit.has(name) && untested.includes(name));
  const isGood = works.some((part) => part !== "imports") && gaps.length + known.length + asked.length === 0 && !hasOtherBuild;
  const outcome = breaks.length > 0 || noReleaseWorks(knowledge, pins, asked) ? "broken" : isGood ? "good" : null;
  const skipped = parts.filter((part) => letters.get(part).includes(LACKING));
  return { outcome, pins, assumed, breaks, doubts: known.filter(({ sure }) => !sure), works, skipped, gaps, untested };
}

const inRange = (question, name) => releasesOf(name).filter((version) => admits(question.ranges[name], version));

// Where every release in the ranges that were asked about works with all the rest, the newest speak for them.
function newestIfAllWork(knowledge, pins) {
  const { question } = knowledge;
  const ranged = Object.keys(question.ranges).filter((name) => question.explicit.has(name));
  const releases = ranged.flatMap((name) => inRange(question, name).map((version) => [name, version]));
  const others = [...Object.entries(pins).filter(([, version]) => version !== ABSENT), ...releases];
  const works = (one) =>
    hasPassed(...one) && knowledge.fits(true, ...one) && others.every((other) => other[0] === one[0] || knowledge.fits(true, ...one, ...other));
  const newest = Object.fromEntries(releases);
  const isKnown = (name) => own(newest, name) && index.maps.some((map) => map.surveyed && own(map.releases, name));
  const allWork = ranged.length > 0 && ranged.every(isKnown) && releases.every(works);
  return allWork && !knowledge.hasBreak(dictionary(pins, newest)) ? newest : {};
}

// Of some range that the user asks about, or of two such ranges together.
function noReleaseWorks(knowledge, pins, asked) {
  const left = asked
    .map((name) => inRange(knowledge.question, name).map((version) => ({ [name]: version })))
    .filter((releases) => releases.length > 0)
    .map((releases) => releases.filter((release) => !knowledge.hasBreak(dictionary(pins, release))));
  const neverMeet = ([ones, others]) => ones.every((x) => others.every((y) => knowledge.hasBreak(dictionary(x, y))));
  return left.some((releases) => releases.length === 0) || [...pairsOf(left)].some(neverMeet);
}

// For a file's ranges, the newest releases that the packages' requirements allow, as an installer takes them.
function asInstalled(knowledge) {
  const { question } = knowledge;
  const chosen = dictionary();
  for (const name of inOrder(Object.keys(question.ranges))) {
    const isFree = (version) => !knowledge.refusals(dictionary(question.pins, chosen, { [name]: version })).some(({ when }) => own(when, name));
    const version = inRange(question, name).findLast(isFree);
    if (version && !question.explicit.has(name) && !PSEUDO.includes(name)) chosen[name] = version;
  }
  return chosen;
}

// The parts of a range that work with the user's pins, and with some release in each of their other ranges.
function workingSpans(knowledge, name) {
  const { question } = knowledge;
  const pins = Object.entries(question.pins).filter(([other, v]) => v !== ABSENT && (mappedPackages.has(other) || isDeclared(other)));
  const choices = Object.keys(question.ranges)
    .filter((other) => other !== name && mappedPackages.has(other))
    .map((other) => inRange(question, other).map((version) => [other, version]).reverse())
    .filter((releases) => releases.length > 0)
    .concat([[], ...pins].map((pin) => [pin]));
  const spans = [];
  let isRunning = false;
  for (const version of mappedReleases(name).filter((each) => admits(question.ranges[name] ?? "", each))) {
    const works = hasPassed(name, version) && choices.every((each) => each.some((pin) => knowledge.fits(true, name, version, ...pin)));
    if (works && isRunning) spans.at(-1)[1] = version;
    else if (works) spans.push([version, version]);
    isRunning = works;
  }
  return spans;
}

function passedAlone(knowledge, mapped) {
  const passed = mapped.map(([name, version]) => {
    const good = runs.filter((run) => run.status === "good" && own(run.versions, name));
    const exact = good.filter((run) => same(run.versions[name], standIn(name, version)));
    const alike = exact.length > 0 ? exact : good.filter((run) => seriesOf(run.versions[name]) === seriesOf(version));
    return alike.flatMap((run) => run.passed.filter((part) => knowledge.applies(part)));
  });
  return passed.every((parts) => parts.length > 0) ? [...new Set(passed.flat())] : [];
}

const usedPackages = new Set(index.maps.flatMap((map) => map.used));

function untestedOf(question, pins) {
  const names = inOrder(new Set([...Object.keys(pins), ...Object.keys(question.ranges)]));
  const isUntested = (name) =>
    mappedPackages.has(name)
      ? name in pins && !hasPassed(name, pins[name])
      : !usedPackages.has(name) && !/^(nvidia|cuda)-/.test(name) && !INSTALLERS.includes(name);
  const found = names.filter((name) => question.has(name) && !PSEUDO.includes(name) && isUntested(name));
  const torch = standIn("torch", pins.torch ?? ABSENT);
  const alike = runs.filter((run) => run.status === "good" && same(run.versions.torch ?? ABSENT, torch));
  const builds = ["cuda", "nccl"].filter((name) => name in pins && alike.length > 0 && !alike.some((run) => run.versions[name] === pins[name]));
  return [...sortedBy(found, (name) => [+!mappedPackages.has(name), +!isDeclared(name)]), ...builds];
}

// For packages that the question leaves out, though its own cannot do without them: the first release that fails,
// if the newest does.
function neededLimits({ question }) {
  const limits = dictionary();
  for (const [asker, name] of index.companions) {
    if (!question.has(asker) || question.has(name) || question.lacks(name)) continue;
    const wider = new Knowledge(new Question({ ...question, ranges: dictionary(question.ranges, { [name]: "" }) }));
    const known = wider.rulingOut(name, question.pins).filter(({ cause, when, sure }) => sure && cause !== CONFLICT && when[name][1] !== ABSENT);
    const releases = [...releasesOf(name), ...known.flatMap(({ when }) => when[name]).filter((v) => v !== ABSENT)].sort(compareVersions);
    const isMended = ({ when, checks }) => {
      const partners = Object.entries(question.pins).filter(([other]) => own(when, other));
      // A check may still fail with the later release, through a fault of the partner's own.
      const mends = (later, partner) =>
        wider.fits(!checks.some((part) => isWorking(wider.place([name, later], partner).get(part))), name, later, ...partner);
      const works = (later) => hasPassed(name, later) && partners.every((partner) => mends(later, partner));
      return releases.some((later) => compareVersions(later, when[name][1]) > 0 && works(later));
    };
    const oldestLeft = releases.find((version) => !known.some(({ when }) => between(version, when[name])));
    const lasting = known.filter((each) => oldestLeft && compareVersions(each.when[name][1], oldestLeft) > 0 && !isMended(each));
    if (lasting.length > 0) limits[name] = lasting.map(({ when }) => when[name][0]).sort(compareVersions)[0];
  }
  return limits;
}
