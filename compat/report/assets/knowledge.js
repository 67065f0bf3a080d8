// What the table says about releases that were never run together: advice/maps.py and advice/knowledge.py.

const CONFLICT = "resolution-conflict";
const [LACKING, UNKNOWN] = ["-", "."];
const isWorking = (letter) => letter === "G" || letter === "g";
const pairsOf = (items) => items.flatMap((one, place) => items.slice(place + 1).map((other) => [one, other]));
const setKey = (names) => [...names].sort().join(" ");

const mappedPackages = new Set(index.maps.flatMap((map) => Object.keys(map.releases)));
const isDeclared = (name) => Object.hasOwn(index.declared, name);
const namedPackages = new Set(index.named);

const mappedReleases = cached((name) => {
  const every = index.maps.flatMap((map) => own(map.releases, name) ?? []).sort(compareVersions);
  return every.filter((version, place) => place === 0 || !same(version, every[place - 1]));
});
const releasesOf = cached((name) =>
  mappedPackages.has(name) ? mappedReleases(name) : Object.keys(own(index.declared, name) ?? {}).sort(compareVersions),
);
const releasesBetween = cached((name, low, high) => releasesOf(name).filter((each) => between(each, [low, high])).length);
const passedSeries = cached((name) => new Set(index.maps.flatMap((map) => own(map.passed, name) ?? []).map((v) => seriesOf(v))));
const hasPassed = (name, version) => passedSeries(name).has(seriesOf(version));

// The number of this release, or else those of its neighbours in the same series.
function beside(releases, version) {
  const after = releases.findLastIndex((each) => compareVersions(each, version) <= 0) + 1;
  if (after > 0 && same(releases[after - 1], version)) return [after - 1];
  return [after - 1, after].filter((place) => releases[place] && seriesOf(releases[place]) === seriesOf(version));
}

const numbersOn = cached((map, name, version) => beside(index.maps[map].releases[name], version));
const standIn = cached((name, version) => {
  const places = beside(mappedReleases(name), version);
  return places.length === 1 ? mappedReleases(name)[places[0]] : version;
});

const requirementsOf = cached((name, version) =>
  Object.entries(Object.entries(own(index.declared, name) ?? {}).find(([each]) => same(each, version))?.[1] ?? {}),
);

function conflictsOf(pins) {
  return Object.keys(pins).filter(isDeclared).flatMap((name) =>
    requirementsOf(name, pins[name])
      .filter(([needed, wanted]) => (pins[needed] ?? ABSENT) !== ABSENT && !admits(wanted, baseOf(pins[needed])))
      .map(([needed, wanted]) => {
        const reason = `${name} ${pins[name]} requires ${needed}${wanted}`;
        const when = { [name]: [pins[name], pins[name]], [needed]: [pins[needed], pins[needed]] };
        return { text: `${reason}, not ${pins[needed]}`, when, checks: [], cause: CONFLICT, reason, stacks: [], sure: true };
      }),
  );
}

const covers = (statement, pins) =>
  Object.entries(statement.when).every(([name, span]) => between(standIn(name, pins[name] ?? ABSENT), span));

const surveyedWith = (name) => index.maps.flatMap((map) => (map.surveyed ? map.pairs : [])).filter(({ packages }) => packages.includes(name));

// If a statement says that a package cannot be imported: the checks of that package, and of those that may import it.
function endangeredBy({ checks, when }) {
  if (!checks.includes("imports")) return [];
  const [name] = Object.keys(when);
  const required = new Set(["torch", ...Object.values(own(index.declared, name) ?? {}).flatMap(Object.keys)]);
  const importers = surveyedWith(name).flatMap(({ packages }) => packages.filter((each) => each === name || !required.has(each)));
  return importers.flatMap(surveyedWith).flatMap(({ layers }) => layers.flatMap((layer) => layer.checks.map(checkOf)));
}

// Packages that the table knows only as missing. They count as absent, unless the question names or requires them.
const onlyMissed = new Set(
  [...Map.groupBy(statements.flatMap(({ when }) => Object.entries(when)), ([name]) => name)]
    .filter(([name, spans]) => spans.every(([, span]) => span[1] === ABSENT) && !namedPackages.has(name) && !INSTALLERS.includes(name))
    .map(([name]) => name),
);

// What the asked releases require. Of a range, an installer takes the newest.
const broughtBy = (question) =>
  question.names.filter((name) => question.has(name) && isDeclared(name)).flatMap((name) => {
    const version = question.pins[name] ?? inRange(question, name).at(-1);
    const found = version ? [version, standIn(name, version)].map((each) => requirementsOf(name, each)) : [];
    return (found.find((each) => each.length > 0) ?? []).map(([needed]) => needed);
  });

class Knowledge {
  constructor(question) {
    this.question = question;
    this.missed = onlyMissed.difference(new Set(broughtBy(question)));
    const python = question.pins.python;
    const order = (number) => [+!index.maps[number].surveyed, +(index.maps[number].python !== python), -index.maps[number].stacks];
    this.mapNumbers = sortedBy([...index.maps.keys()], order);
    this.maps = this.mapNumbers.map((number) => index.maps[number]);
    this.layers = cached((first, second) => this.#layers(first, second));
    this.about = cached((open, ...given) => this.#about(open, given));
    this.applies = cached((part) => this.#applies(part));
    this.fits = cached((...releases) => this.#fits(...releases));
    const surveyed = pairsOf([...mappedPackages].filter((name) => question.has(name)).sort())
      .flatMap((pair) => this.layers(...pair))
      .filter(({ number }) => index.maps[number].surveyed);
    const isPossible = (check) => !this.#needs(check).some((name) => question.lacks(name));
    this.calledFor = new Set(surveyed.flatMap(({ layer }) => layer.checks.map(checkOf)).filter(isPossible));
    const applying = statements
      .filter(({ checks }) => checks.length === 0 || checks.some((part) => this.applies(part)))
      .filter(({ comes_along = [] }) => comes_along.every((name) => question.lacks(name)));
    this.byPackages = Map.groupBy(applying, ({ when }) => setKey(Object.keys(when)));
  }

  #layers(first, second) {
    const isSurveyed = this.maps.some((map) => map.surveyed && own(map.releases, first) && own(map.releases, second));
    return this.mapNumbers.flatMap((number) =>
      index.maps[number].pairs
        .filter(({ packages }) => packages[0] === first && packages[1] === second)
        .flatMap(({ layers }) => layers.map((layer) => ({ number, layer, isRequired: index.maps[number].surveyed || !isSurveyed }))),
    );
  }

  #needs(check) {
    return own(index.checks, check)?.needs ?? this.maps.map((map) => own(map.needs, check)).findLast(Boolean) ?? [];
  }

  #applies(part) {
    return this.calledFor.has(checkOf(part)) || this.#needs(checkOf(part)).every((name) => this.question.has(name));
  }

  // A letter for each check and part that two releases, each [name, version], can affect.
  place(one, other) {
    const [first, second] = one[0] < other[0] ? [one, other] : [other, one];
    const found = new Map();
    for (const { number, layer, isRequired } of this.layers(first[0], second[0])) {
      const [xs, ys] = [numbersOn(number, ...first), numbersOn(number, ...second)];
      const seen = xs.flatMap((x) => ys.map((y) => layer.grid[x][y]));
      const letters = new Set(seen.length > 1 ? seen.map((letter) => letter.toLowerCase()) : seen);
      const letter = letters.size === 1 ? [...letters][0] : UNKNOWN;
      const ranHere = "GB".includes(letter) && index.maps[number].python === this.question.pins.python;
      for (const part of layer.checks) {
        if (this.applies(part) && (found.has(part) ? found.get(part) === UNKNOWN || ranHere : isRequired)) found.set(part, letter);
      }
    }
    return found;
  }

  // The statements all of whose packages are given, but for `open`.
  #about(open, given) {
    const isGiven = (name) =>
      name === open || given.includes(name) || this.question.lacks(name) || (this.missed.has(name) && !this.question.has(name));
    const namesOf = (alike) => Object.keys(alike[0].when);
    return [...this.byPackages.values()].filter((alike) => namesOf(alike).every(isGiven) && (!open || namesOf(alike).includes(open))).flat();
  }

  covering(pins) {
    return this.about(null, ...Object.keys(pins)).filter((statement) => covers(statement, pins));
  }

  // Why an installer would not take these together: they say so, or a resolver has found it.
  refusals(pins) {
    return [...conflictsOf(pins), ...this.covering(pins).filter(({ cause }) => cause === CONFLICT)];
  }

  // The statements that would apply to these pins with some release of the package.
  rulingOut(name, pins) {
    return this.about(name, ...Object.keys(pins)).filter((each) => covers(each, dictionary(pins, { [name]: each.when[name][1] })));
  }

  hasBreak(pins) {
    return conflictsOf(pins).length > 0 || this.covering(pins).length > 0;
  }

  // The declared conflicts and known incompatibilities of these releases, the worst first.
  breaks(pins) {
    const found = conflictsOf(pins);
    for (const statement of this.covering(pins)) {
      const passed = this.#passed(statement, pins);
      const checks = statement.checks.filter((part) => this.applies(part) && !passed.has(part));
      if (checks.length > 0 || statement.checks.length + passed.size === 0) found.push({ ...statement, checks });
    }
    const size = ({ when }) => Object.entries(when).reduce((area, [name, span]) => area * releasesBetween(name, ...span), 1);
    return found.length > 1 ? sortedBy(found, (each) => [+(each.stacks.length > 0), -each.checks.length, size(each), each.text]) : found;
  }

  // What passed with exactly these releases all the same, as on another Python.
  #passed(statement, pins) {
    const names = Object.keys(statement.when);
    const isInside = (run) => names.every((name) => own(run.versions, name) && between(standIn(name, run.versions[name]), statement.when[name]));
    statement.exceptions ??= runs.filter((run) => run.status === "good" && run.device === statement.device && isInside(run));
    const python = this.question.pins.python;
    const exact = statement.exceptions.filter(
      (run) => names.every((name) => run.versions[name] === pins[name]) && (!python || python === run.versions.python),
    );
    return new Set(exact.flatMap((run) => run.passed));
  }

  // Whether nothing is known against one release or two. With `surely`, the maps must also vouch for them.
  #fits(surely, name, version, otherName, otherVersion) {
    const pins = dictionary({ [name]: version }, otherName && { [otherName]: otherVersion });
    if (surely && otherName) {
      const letters = [...this.place([name, version], [otherName, otherVersion]).values()];
      if (!letters.every((letter) => isWorking(letter) || letter === LACKING)) return false;
    } else if (surely && mappedPackages.has(name)) {
      if (!mappedReleases(name).includes(standIn(name, version)) && !hasPassed(name, version)) return false;
    }
    const alike = this.byPackages.get(setKey(Object.keys(pins))) ?? [];
    return conflictsOf(pins).length === 0 && !alike.some((statement) => covers(statement, pins));
  }
}
