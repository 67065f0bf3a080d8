// Versions and specifiers, as PEP 440 and compat/ordering.py have them, and a few tools for lists.

const ABSENT = "none";
const PSEUDO = ["python", "cuda", "nccl"];
const INSTALLERS = ["pip", "setuptools", "wheel"]; // `pip freeze` leaves them out
const VERSION = /^v?(\d+(?:\.\d+)*)(?:[.-]?(a|b|rc)\.?(\d*))?(?:[.-]?post(\d*))?(?:[.-]?dev(\d*))?(?:\+[\w.]+)?$/;

const present = (items) => items.flat(Infinity).filter(Boolean);
const unique = (items) => [...new Set(items)];
const overlap = (items, others) => items.some((item) => others.includes(item));
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

// Package names come from users, and "constructor" must not find what every object inherits.
const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);
const dictionary = (...parts) => Object.assign(Object.create(null), ...parts);

// Remembers results in a tree of maps, with a level for each argument.
function cached(compute) {
  const root = new Map();
  return (...values) => {
    const leaf = values.reduce((node, value) => node.get(value) ?? node.set(value, new Map()).get(value), root);
    return "result" in leaf ? leaf.result : (leaf.result = compute(...values));
  };
}

function compareLists(one, other) {
  for (let place = 0; place < Math.max(one.length, other.length); place++) {
    const [a, b] = [one[place] ?? 0, other[place] ?? 0];
    const order = Array.isArray(a) ? compareLists(a, b) : (a > b) - (a < b);
    if (order) return order;
  }
  return 0;
}

const sortedBy = (items, key) =>
  items.map((item) => [key(item), item]).sort(([a], [b]) => compareLists(a, b)).map(([, item]) => item);

// [release, pre-release, post, dev, text]. What is no version, `ABSENT` included, comes before every release.
const versionKey = cached((version) => {
  const [whole, release, stage, number, post, dev] = version.match(VERSION) ?? [];
  if (!whole) return [[0], [3], -1, Infinity, version];
  const pre = stage ? [["a", "b", "rc"].indexOf(stage), +number] : [dev !== undefined && post === undefined ? -1 : 3];
  return [release.split(".").map(Number), pre, post === undefined ? -1 : +post, dev === undefined ? Infinity : +dev, ""];
});

const compareVersions = cached((one, other) => compareLists(versionKey(one), versionKey(other)));
const same = (one, other) => compareVersions(one, other) === 0;
const between = (version, [low, high]) => compareVersions(low, version) <= 0 && compareVersions(version, high) <= 0;
const numbersOf = (version, count) => Array.from({ length: count }, (_, n) => versionKey(version)[0][n] ?? 0);
const seriesOf = (version) => versionKey(version)[0].concat(0).slice(0, 2).join(".");
const baseOf = (version) => versionKey(version)[0].join(".");

function meets(version, operator, bound) {
  const startsWith = (numbers) => compareLists(numbersOf(version, numbers.length), numbers) === 0;
  if (bound.endsWith(".*")) return startsWith(versionKey(bound.slice(0, -2))[0]) === (operator === "==");
  const order = compareVersions(version, bound);
  const isAround = same(baseOf(version), bound); // 2.6rc1 is not below 2.6, nor is 2.6.post1 above it
  return {
    "==": order === 0,
    "===": order === 0,
    "!=": order !== 0,
    "<=": order <= 0,
    ">=": order >= 0,
    "<": order < 0 && !isAround,
    ">": order > 0 && !isAround,
    "~=": order >= 0 && startsWith(versionKey(bound)[0].slice(0, -1)),
  }[operator];
}

const admits = cached(
  (specifier, version) =>
    VERSION.test(version) &&
    [...specifier.matchAll(/([<>=!~]+)\s*([^,\s]+)/g)].every(([, operator, bound]) => meets(version, operator, bound)),
);
