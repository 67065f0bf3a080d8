// What the model and the runs say of one question, as compat/advice/{assessment,verdict,answer}.py have it.

const SILENT = "wrong-result";
const LLAMA = "models/llama";
const MOST_INSTALLER_MOVES = 3;

const modelOf = cached((key, ...extras) => new Model(index.models[key] ?? index.models[""], extras));
const evidenceFor = (question) => [...index.hardware.keys()].filter((number) => question.runsOn(index.hardware[number]));
const modelFor = (question = new Question()) => modelOf(evidenceFor(question).join(), ...question.extras);

class Assessment {
  isTooHard; // only `compat check` can tell what is installed and whether it fits, so only breaks of the pins count

  constructor(question) {
    const model = modelFor(question);
    Object.assign(this, { question, model });
    this.ranged = Object.keys(question.ranges).filter((name) => !PSEUDO.includes(name) && this.inRange(name).length > 0);
    this.stack = this.asInstalled();
    this.wheels = wheelFacts(question, this.stack);
    this.isTooHard ||= this.wheels.isUnsettled;
    this.implied = Object.keys(this.stack).filter((name) => !question.has(name) && !question.lacks(name));
    const required = Object.entries(this.stack).flatMap((release) => model.requirements(...release)).map(([name]) => name);
    for (const name of model.missed) if (!(name in question.ranges) && !required.includes(name)) this.stack[name] ??= ABSENT;
    this.parts = this.applyingParts();
    this.objections = this.ownObjections();
    this.unjudged = question.names.filter((name) => model.chosen.includes(name) && !(name in this.stack) && !PSEUDO.includes(name));
    this.lacking = [...index.companions, ["transformers", "torch"]].filter(([asker, name]) => question.has(asker) && question.lacks(name));
    this.outcomes = this.outcomesOfParts();
    this.breaks = this.knownBreaks();
  }

  // The known releases in the reader's range of a package. A commit is none of them.
  inRange(name) {
    const { ranges, unreleased } = this.question;
    return name in unreleased ? [] : this.model.releases(name).filter((version) => admits(ranges[name] ?? "", version));
  }

  // Returns the pins, the newest releases in the ranges that fit them, and the packages that all of these require.
  asInstalled() {
    const { question, model } = this;
    const absent = Object.keys(model.packages).filter((name) => question.lacks(name)).map((name) => ({ [name]: ABSENT }));
    const stack = dictionary(...absent, question.pins, ...this.ranged.map((name) => ({ [name]: this.inRange(name).at(-1) })));
    this.resolve(stack);
    const isRelevant = (name) => (model.chosen.includes(name) || model.deciding.includes(name)) && !PSEUDO.includes(name) && model.releases(name)[0];
    const waiting = Object.keys(stack).filter((name) => stack[name] !== ABSENT);
    for (const asker of waiting) {
      const declared = model.requirements(asker, stack[asker]).map(([name]) => [asker, name]);
      for (const [, name] of [...declared, ...index.companions.filter(([each]) => each === asker)]) {
        if (name in stack || name in question.ranges || !isRelevant(name)) continue;
        const fits = (version) => model.objectionsTo(name, dictionary(stack, { [name]: version }), []).length === 0;
        stack[name] = model.releases(name).findLast(fits) ?? model.releases(name).at(-1);
        waiting.push(name);
      }
    }
    this.resolve(stack);
    return stack;
  }

  // Moves what is not pinned until nothing conflicts with it. No run says where the releases of a package that no stack
  // chose really stop, so moving one of those is too hard.
  resolve(stack) {
    const free = Object.keys(stack).filter((name) => !(name in this.question.pins) && stack[name] !== ABSENT);
    const search = new MoveSearch(this.model, stack, [], free, (name) => (free.includes(name) ? this.inRange(name) : []));
    const [moves] = search.best(MOST_INSTALLER_MOVES);
    this.isTooHard ||= moves ? Object.keys(moves).some((name) => !this.model.chosen.includes(name) && name in this.question.ranges) : search.isCutShort;
    Object.assign(stack, moves);
  }

  applyingParts() {
    const { question, model, stack } = this;
    const has = (name) => name in question.ranges || (stack[name] ?? ABSENT) !== ABSENT;
    const applies = ({ check_needs, needs, loads }) => check_needs.every(has) && loads.some(has) && !needs.some((name) => question.lacks(name));
    // Someone who names no model gets Llama's part where that raises an error.
    const raises = (part) => model.objections(stack, [part]).some((each) => each.part === part && isCertain(each) && each.region.known.cause !== SILENT);
    const isWanted = (part) => !model.parts[part].is_optional || part === question.family || (!question.family && part === LLAMA && raises(part));
    return Object.keys(model.parts).filter((part) => isWanted(part) && applies(model.parts[part]));
  }

  // An implied package whose newest release fails, or may fail, can be held back, and then nothing about it counts.
  // How far is for `compat check` to say. The page only makes sure that there is a way.
  ownObjections() {
    const { question, model, stack, parts, implied } = this;
    const every = model.objections(stack, parts);
    const isOfBreak = ({ part, region }) => region?.known && region.checks.includes(part);
    const failing = every.filter((each) => isOfBreak(each) && overlap(each.packages, implied));
    this.avoidable = failing.some(isCertain) ? failing.filter(isCertain) : failing;
    this.held = inOrder(implied.filter((name) => this.avoidable.some(({ packages }) => packages.includes(name))));
    const search = new MoveSearch(model, stack, parts, this.held, (name) => (implied.includes(name) ? model.releases(name) : []));
    const hasWay = !search.ways(MOST_INSTALLER_MOVES).next().done;
    const hasConflict = every.some((each) => each.part === RESOLVING && isCertain(each));
    this.isTooHard ||= this.held.length > 0 && (hasWay ? hasConflict : search.isCutShort);
    if (this.isTooHard || !hasWay) this.held = [];
    if (this.isTooHard) this.ranged = [];
    const isPinned = (name) => name in question.pins || stack[name] === ABSENT;
    const counts = (each) => each.kind === "skip" || !overlap(each.packages, isCertain(each) ? this.held : implied);
    return every.filter((each) => (this.isTooHard ? each.packages.every(isPinned) : counts(each)));
  }

  // Returns a map from part to outcome. A part that these releases skip is left out, and so is a passing `imports`.
  outcomesOfParts() {
    const { model, objections } = this;
    const isRefused = objections.some((each) => each.part === RESOLVING && isCertain(each));
    const doubted = [...this.unjudged, ...this.lacking.map(([asker]) => asker)];
    const mayBeSkipped = (part) => model.skips.some(({ when, checks }) => checks.includes(part) && overlap(Object.keys(when), this.implied));
    const isDoubted = (part) => doubted.some((name) => model.loads(part, name)) || (this.held.length > 0 && mayBeSkipped(part));
    const outcomes = new Map();
    for (const part of this.parts) {
      const kinds = objections.filter((each) => each.part === part).map(({ kind }) => kind);
      if (isRefused || kinds.includes("break")) outcomes.set(part, "broken");
      else if (part === IMPORTS || kinds.includes("skip")) continue;
      else outcomes.set(part, this.isTooHard || kinds.length > 0 || isDoubted(part) ? "unknown" : "good");
    }
    return outcomes;
  }

  // Returns first what cannot be installed, then silent faults, and then the errors that stop the most.
  knownBreaks() {
    const { stack, implied } = this;
    // The table does not list the releases of some implied packages, so an installer may take another.
    const objections = this.objections.filter(({ packages }) => packages.every((name) => !implied.includes(name) || own(index.declared, name)));
    const conflicts = objections.filter(({ kind }) => kind === "conflict").map(({ packages: [asker, name], wanted }) => {
      const reason = `${asker} ${stack[asker]} requires ${name}${wanted}, not ${stack[name]}`;
      return { id: `${asker}-requires-${name}`, packages: [asker, name], checks: [], reason };
    });
    const inside = Map.groupBy(objections.filter(({ kind }) => kind === "break"), ({ region }) => region.known);
    const known = [...inside].map(([{ id, cause }, alike]) => {
      const checks = this.parts.filter((part) => alike.some((each) => each.part === part));
      return { id, cause, checks, packages: alike[0].packages, range: alike[0].region };
    });
    const every = sortedBy([...conflicts, ...known], ({ checks, cause, id }) => [+(checks.length > 0), +(cause !== SILENT), -checks.length, id]);
    // Where the reader's own pins conflict, no installer gets as far as choosing the rest.
    const isOwnConflict = ({ checks, packages }) => checks.length === 0 && !overlap(packages, implied);
    return every.some(isOwnConflict) ? every.filter((each) => each.checks.length > 0 || isOwnConflict(each)) : every;
  }

  // Returns the reader's packages that no evidence covers: those that they name, and those that build on the libraries.
  uncovered() {
    const { question, model, stack } = this;
    const having = (name) => model.within(name, model.standIn(name, stack[name]), model.standIn(name, stack[name]));
    const passed = model.passing(null);
    const isUncovered = (name) => {
      if ([...this.outcomes.keys()].some((part) => model.loads(part, name))) return false;
      const hasRun = model.used.includes(name) && !model.chosen.includes(name) && name in stack && model.packages[name] && having(name) & passed;
      return index.always_named.includes(name) || (question.explicit.has(name) && !hasRun);
    };
    const withTorch = "cuda" in stack && model.packages.cuda && (stack.torch ?? ABSENT) !== ABSENT && having("torch") & passed;
    const found = question.names.filter((name) => question.has(name) && !PSEUDO.includes(name) && isUncovered(name));
    return withTorch && !(withTorch & having("cuda")) ? [...found, "cuda"] : found;
  }

  // Returns the releases in a range that work with the reader's pins and other asked ranges, and those that cannot.
  rangeOutcomes = cached((name) => {
    const { question, model } = this;
    const settled = this.parts.filter((part) => this.outcomes.get(part) !== "unknown");
    const outcome = (each, stack) => {
      const found = model.objectionsTo(each, stack, settled.length > 0 ? settled : this.parts);
      return found.some(isCertain) ? "broken" : found.some(({ kind }) => kind !== "skip") ? "unknown" : "good";
    };
    const withPins = (each, wanted) =>
      this.inRange(each).filter((version) => wanted.includes(outcome(each, dictionary(question.pins, { [each]: version }))));
    let [good, broken] = [withPins(name, ["good"]), withPins(name, ["broken"])];
    for (const other of this.ranged.filter((each) => each !== name && question.explicit.has(each))) {
      const beside = (version, partner) => outcome(name, dictionary({ [other]: partner, [name]: version }));
      const [fitting, usable] = [withPins(other, ["good"]), withPins(other, ["good", "unknown"])];
      good = good.filter((version) => fitting.some((partner) => beside(version, partner) === "good"));
      const neverMeets = (version) => usable.every((partner) => beside(version, partner) === "broken");
      broken = this.inRange(name).filter((version) => broken.includes(version) || neverMeets(version));
    }
    return { good, broken };
  });

  // Returns one or two ways to leave every break behind. Each is asked about in turn, so that it is known to hold.
  fixes() {
    const { question, model } = this;
    const theirs = dictionary(this.stack);
    for (const name of this.implied) delete theirs[name];
    const choices = (name) => (model.chosen.includes(name) && !PSEUDO.includes(name) ? this.inRange(name) : []);
    const about = unique(this.breaks.flatMap(({ packages }) => packages)).filter((name) => name in theirs);
    const search = new MoveSearch(model, theirs, this.parts, about, choices);
    const single = search.best(1);
    const ways = single.length > 0 ? single : search.best(2);
    const fixes = [];
    for (const alike of Map.groupBy(ways, (moves) => Object.keys(moves).sort().join()).values()) {
      const after = fixes.length < 2 && new Assessment(question.with(alike[0]));
      const canBeRun = after && !after.isTooHard && after.wheels.facts.every(({ holds }) => holds !== false);
      if (canBeRun && after.breaks.length === 0) fixes.push({ moves: alike[0], after });
    }
    return fixes;
  }
}

// Whether a stack that was run had the reader's releases, of all that its checks loaded.
function isRunOf(run, question) {
  if (!hasVersions(run, question) || run.status === "untested") return false;
  const lock = lockOf(run);
  if (!run.lock) return Object.keys(lock).every((name) => question.satisfied(name, lock[name].version));
  const differs = (name) => {
    const isStrict = question.explicit.has(name) || (PSEUDO.includes(name) && name !== "python");
    if (index.asked_for.includes(name) && question.has(name) && !own(run.versions, name)) return true;
    if (question.satisfied(name, testedIn(run, name))) return false;
    return isStrict || (lock[name]?.isLoaded ?? (name !== "python" && namedPackages.has(name)));
  };
  const isAbout = [...question.explicit, ...Object.keys(run.versions)].some((name) => !PSEUDO.includes(name) && question.has(name));
  const hasBuild = !question.build || (question.build === "cpu" && !run.versions.cuda);
  return isAbout && hasBuild && !question.names.some(differs);
}

const hasVersions = (run, question) => Object.entries(run.versions).every((release) => question.satisfied(...release));

// A verdict needs a run of the reader's own releases. `failed` are the failures of that run which they would meet too.
function judge(found) {
  const { question, breaks, parts } = found;
  const ruledOut = found.wheels.facts.find(({ holds }) => holds === false);
  if (ruledOut) return { verdict: "broken", ruledOut };
  const isOpen = (name) => question.explicit.has(name) || (name !== "python" && namedPackages.has(name));
  if (Object.keys(question.ranges).some(isOpen) || question.unread.length > 0) return { verdict: "unknown" };
  const differences = (run) => [
    ...question.names.filter((name) => !question.satisfied(name, testedIn(run, name))),
    ...Object.keys(run.versions).filter((name) => question.lacks(name)),
  ];
  const matches = sortedBy(runs.filter((run) => isRunOf(run, question)), (run) => [differences(run).length, run.rank]);

  const isOfUse = ({ passed, forces_nccl, versions }) =>
    found.implied.every((name) => !index.asked_for.includes(name) || own(versions, name)) &&
    (!forces_nccl || question.has("nccl")) &&
    overlap(passed.length > 1 ? passed.filter((part) => part !== IMPORTS) : passed, [IMPORTS, ...parts]);
  const wouldMeet = (run, { part, needs }) =>
    needs.every((name) => name in question.pins && question.has(name)) ||
    breaks.some((each) => each.range?.known.stacks.includes(run.id) && (each.checks[0] ? each.checks : [RESOLVING]).includes(part));
  const met = (run) => run.failures.filter((each) => (!isAboutFamily(each.part) || parts.includes(each.part)) && wouldMeet(run, each));
  const here = matches.filter((run) => question.runsOn(run));
  // What cannot be installed or imported on a CPU cannot be run on a GPU. Nothing else carries over.
  const holdsHere = (run) => here.includes(run) || (here.length === 0 && met(run).some(({ part }) => part === IMPORTS || part === RESOLVING));
  const good = here.filter((run) => (question.family ? run.passed.includes(question.family) : run.is_offered) && isOfUse(run));
  const bad = matches.filter((run) => met(run).length > 0 && holdsHere(run) && !(good.length > 0 && (run.is_outdated || !run.lock)));
  if (here.some(({ status }) => status === "flaky")) return { verdict: "unknown", isMixed: true };

  // A pass contradicts a failure of the same check and size, unless only an earlier version of the check passed.
  const contradicts = (pass, failure) =>
    (!pass.workload || !failure.workload || pass.workload === failure.workload) &&
    Object.entries(failure.failed_at).every(([place, isEarlier]) => own(pass.passed_at, place) <= isEarlier);
  const broken = bad.find((run) => !good.some((other) => contradicts(other, run)));
  if (broken) return { verdict: "broken", run: broken, failed: met(broken) };
  if (bad.length > 0) return { verdict: "unknown", isMixed: true };
  const overrules = ({ passed }) => breaks.every((each) => each.range && each.checks.every((part) => passed.includes(part)));
  const run = !found.isTooHard && !question.family && found.held.length + found.lacking.length === 0 && good.find(overrules);
  const onlyLoads = run?.device === "cpu" && found.wheels.facts.some(({ about }) => about === "nccl");
  return run && !onlyLoads ? { verdict: "good", run } : { verdict: "unknown", matches };
}

function answerTo(question) {
  const found = new Assessment(question);
  const { verdict, run, isMixed, ruledOut, failed = [], matches = [] } = judge(found);
  const asked = inOrder(found.ranged.filter((name) => question.explicit.has(name)));
  const isPartly = (outcome) => (name) => found.rangeOutcomes(name)[outcome].length < found.inRange(name).length;
  const openRanges = asked.filter((name) => isPartly("good")(name) || !found.model.surveyed.includes(name));
  // Of an asked range, only the breaks count that hold whichever release the reader takes.
  const breaks = verdict === "good" ? [] : found.breaks.filter(({ packages }) => !overlap(packages, asked.filter(isPartly("broken"))));

  const isStopped = (part) => breaks.some(({ checks }) => checks.includes(part) || (checks.length === 0 && found.outcomes.has(part)));
  const isOtherHardware = evidenceFor(question).length === 0;
  const isUndecided = isOtherHardware || openRanges.length > 0 || question.unread.length > 0 || isMixed;
  const parts = new Map(found.outcomes);
  if (!run && found.wheels.facts.some(({ about }) => about === "nccl")) parts.set("distributed", "unknown");
  for (const [part, outcome] of parts) if (!isStopped(part) && (outcome === "broken" || isUndecided)) parts.set(part, "unknown");
  const isTheirs = (part) => !isAboutFamily(part) || found.parts.includes(part);
  const passed = run && question.runsOn(run) ? run.passed.filter((part) => !isStopped(part) && isTheirs(part)) : [];
  for (const part of overlap(passed, found.parts) ? passed.filter((each) => found.parts.includes(each)) : passed) parts.set(part, "good");
  for (const { part } of run?.lock ? failed : []) parts.set(part, "broken");
  for (const part of ruledOut ? parts.keys() : []) parts.set(part, "broken");

  const uncovered = found.uncovered();
  const isCovered = !overlap(uncovered, [...question.explicit]) && found.held.length === 0 && (!question.family || parts.has(question.family));
  const isGood = isCovered && parts.size > 0 && [...parts.values()].every((outcome) => outcome === "good");
  const predicted = verdict !== "unknown" || isMixed ? null : breaks.length > 0 ? "broken" : isGood && "good";
  return { question, found, verdict, predicted, run, isMixed, ruledOut, isOtherHardware, failed, matches, openRanges, breaks, parts, uncovered };
}
