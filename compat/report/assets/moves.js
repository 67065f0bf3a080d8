// The fewest packages that must move, and how little, to leave some breaks behind: advice/moves.py.

const [MOST_FIXING_MOVES, MOST_ALIKE, MOST_STEPS] = [3, 12, 3000];

// The ways, the best first, and whether the maps vouch for them. `ranges` are those in which a release was assumed.
function fixesFor(knowledge, pins, breaks, ranges = {}) {
  const clashes = breaks.map(({ when }) => Object.keys(when));
  // With no map of a break's packages, the next release may fail alike.
  const areMapped = breaks.every(({ when, stacks }) => {
    const pairs = pairsOf(Object.keys(when).filter((name) => mappedPackages.has(name)).sort());
    return stacks.length === 0 || pairs.length === 0 || pairs.some((pair) => knowledge.layers(...pair).length > 0);
  });
  if (clashes.length > 0 && Object.keys(ranges).length > 0) {
    const ways = new MoveSearch(knowledge, pins, clashes, true, ranges).best();
    if (ways.length > 0) return { ways, areMapped };
  }
  for (const surely of clashes.length > 0 ? [true, false] : []) {
    const ways = new MoveSearch(knowledge, pins, clashes, surely).best();
    if (ways.length > 0) return { ways, areMapped: surely && areMapped };
  }
  return { ways: [], areMapped: false };
}

class MoveSearch {
  steps = 0;

  // With `ranges`, only those packages move, and only within them.
  constructor(knowledge, pins, clashes, surely, ranges) {
    Object.assign(this, { knowledge, pins, clashes, surely, ranges });
    this.distance = cached((name, version) => this.#distance(name, version));
  }

  best() {
    for (let budget = 0; budget <= MOST_FIXING_MOVES; budget++) {
      const found = sortedBy(this.solutions({}, budget), (moves) => this.cost(moves));
      if (found.length > 0) return [...Map.groupBy(found, (moves) => setKey(Object.keys(moves))).values()].map(([first]) => first);
    }
    return [];
  }

  solutions(moves, budget) {
    this.steps += 1;
    const clash = this.clash(moves);
    const spare = budget - Object.keys(moves).length - 1;
    if (!clash) return [moves];
    if (spare < 0 || this.steps >= MOST_STEPS) return [];
    const all = [];
    const isMovable = (name) => (this.ranges ? Object.hasOwn(this.ranges, name) : (this.pins[name] ?? ABSENT) !== ABSENT);
    for (const name of clash.filter((each) => !own(moves, each) && isMovable(each)).sort()) {
      const effort = new Map();
      for (const [version, misfits] of this.choices(name, moves, spare)) {
        const spent = effort.get(setKey(misfits)) ?? 0;
        if (spent >= MOST_ALIKE) continue;
        const found = this.solutions({ ...moves, [name]: version }, budget);
        all.push(...found);
        effort.set(setKey(misfits), spent + (found.length > 0 ? MOST_ALIKE / 2 : 1));
        if (found.length > 0 && misfits.length === 0 && spare === 0) break;
      }
    }
    return all;
  }

  // Packages of which one more must move.
  clash(moves) {
    const pins = dictionary(this.pins, moves);
    const only = (names) => dictionary(...names.map((name) => ({ [name]: pins[name] ?? ABSENT })));
    const left = this.clashes.find((names) => this.knowledge.hasBreak(only(names)));
    if (left || Object.keys(moves).length === 0) return left;
    const misfit = Object.entries(moves).flatMap((release) => this.misfits(...release, pins)).slice(0, 1);
    if (misfit.length > 0) return misfit;
    const larger = this.knowledge.breaks(pins).map(({ when }) => Object.keys(when));
    return larger.find((names) => names.length > 2 && names.some((name) => own(moves, name)));
  }

  misfits(name, version, pins) {
    const isOther = (other) => other !== name && pins[other] !== ABSENT && (mappedPackages.has(other) || isDeclared(other) || other === "python");
    return Object.keys(pins).filter((other) => isOther(other) && !this.knowledge.fits(this.surely, name, version, other, pins[other]));
  }

  *choices(name, moves, spare) {
    const pins = dictionary(this.pins, moves);
    for (const version of sortedBy(releasesOf(name), (each) => this.distance(name, each))) {
      if (version === this.pins[name] || !this.knowledge.fits(this.surely, name, version)) continue;
      if (!admits(this.ranges?.[name] ?? "", version)) continue;
      if (this.surely && mappedPackages.has(name) && !hasPassed(name, version)) continue;
      if (!mappedPackages.has(name) && !this.ranges?.[name] && this.onlyPredatesCap(name, version, pins)) continue;
      const misfits = this.misfits(name, version, pins);
      if (misfits.length <= spare && !misfits.some((other) => own(moves, other))) yield [version, misfits];
    }
  }

  // vllm 0.11.2 requires transformers<5. That 0.11.0 has no such cap says only that 5 was not yet out.
  onlyPredatesCap(name, version, pins) {
    const older = Object.fromEntries(requirementsOf(name, version));
    const isTooNew = (other, wanted) =>
      (pins[other] ?? ABSENT) !== ABSENT && wanted.split(",").some((cap) => cap.startsWith("<") && !admits(cap, baseOf(pins[other])));
    const escapes = ([other, wanted]) => isTooNew(other, wanted) && !/<|==|~=/.test(own(older, other) ?? "");
    return compareVersions(version, this.pins[name]) < 0 && requirementsOf(name, this.pins[name]).some(escapes);
  }

  // By series. In another series the last release is the nearest, since it has that series' fixes.
  #distance(name, version) {
    const [releases, now] = [releasesOf(name), this.pins[name]];
    const place = releases.indexOf(version);
    const [low, high] = [seriesOf(now), seriesOf(version)].sort(compareVersions);
    const series = [...new Set(releases.map((each) => seriesOf(each)))];
    const steps = series.filter((each) => each !== low && between(each, [low, high])).length / series.length;
    return [steps, low !== high || compareVersions(version, now) < 0 ? -place : place];
  }

  cost(moves) {
    const names = Object.keys(moves).sort();
    const distances = names.map((name) => this.distance(name, moves[name]));
    const unrun = names.filter((name) => !mappedPackages.has(name)).length;
    return [unrun, +names.includes("torch"), distances.reduce((sum, [steps]) => sum + steps, 0), distances, names];
  }
}
