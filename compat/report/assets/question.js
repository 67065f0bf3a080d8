// Reads the box: versions as people type them, a pasted requirements file, or an error. See advice/question.py.

const INCIDENTAL = ["certifi", "charset-normalizer", "filelock", "idna", "markupsafe", "mpmath", "typing-extensions"];
const FILLERS = /^(and|with|on|does|do|is|works?|together|compatible|pip3?|uv|install|add|compat|check|package|version|-+|[+&,;])$/;
const ALIASES = { pytorch: "torch", "lm-evaluation-harness": "lm-eval" };
const LONGEST_QUESTION = 1_000_000;
const ERROR_LINE = /\w*(?:Error|Exception)\b(?::|$)/;

const NAME = String.raw`([a-z][\w.-]*?)(?:\[[\w, -]*\])?`;
const NUMBER = String.raw`\d+(?:\.\d+)*(?:\.[*x]|[a-z\d.]*(?:\+[\w.]+)?)`;
const CLAUSE = String.raw`\s*(?:===?|[<>!~]=|[<>])\s*v?(?:${NUMBER}|none|cpu|cu\d+)`;
// A name with specifiers, a name with a bare version, or any other word.
const TERM = new RegExp(String.raw`${NAME}(?:(${CLAUSE}(?:\s*,${CLAUSE})*)|(\s*[:=]\s*|\s+|-?)v?(${NUMBER}))(?=[\s,;]|$)|[^\s,]+`, "g");

class Question {
  constructor({ pins = dictionary(), ranges = dictionary(), explicit = new Set(), complete = false } = {}) {
    Object.assign(this, { pins, ranges, explicit, complete });
  }

  get names() {
    return inOrder([...Object.keys(this.pins), ...Object.keys(this.ranges)]);
  }

  get specs() {
    return this.names.map((name) => (name in this.pins ? `${name}==${this.pins[name]}` : name + this.ranges[name]));
  }

  has(name) {
    return name in this.ranges || (this.pins[name] ?? ABSENT) !== ABSENT;
  }

  lacks(name) {
    return this.complete && ![...PSEUDO, ...INSTALLERS].includes(name) ? !this.has(name) : this.pins[name] === ABSENT;
  }

  satisfied(name, version) {
    return name in this.pins ? same(this.pins[name], version) : !(name in this.ranges) || admits(this.ranges[name], version);
  }
}

const questionOf = (pins) => new Question({ pins: dictionary(pins), explicit: new Set(Object.keys(pins)) });
const isKnownPackage = (name) => namedPackages.has(name) || mappedPackages.has(name) || isDeclared(name) || PSEUDO.includes(name);

function packageName(text) {
  const name = text.replace(/\[.*/, "").replace(/[-_.]+/g, "-");
  return own(ALIASES, name) ?? name;
}

// "torch 2.6" is the series, unless the table has only one release of it. A listing's versions are exact.
function bareSpecifier(name, version, isListing) {
  if (isListing || PSEUDO.includes(name) || !/^\d+(\.\d+)?(\.[*x])?$/.test(version)) return `==${version.replace(/x$/, "*")}`;
  const series = `==${version.replace(/\.[*x]$/, "")}.*`;
  const releases = releasesOf(name).filter((each) => admits(series, each));
  return releases.length === 1 ? `==${releases[0]}` : series;
}

// The [name, specifier] pairs of one line, and the words that are neither.
function readLine(line, isFile) {
  const [specs, unread] = [[], []];
  const address = line.match(/^([a-z][\w.-]*)(?:\[.*?\])?\s*@\s*\S+$/);
  if (address) return { specs: [[packageName(address[1]), ""]], unread };
  for (const [term, text, clauses, gap, version] of line.replace(/["']|(?<=\w)[.?!]+(?=\s|$)/g, "").matchAll(TERM)) {
    const name = packageName(text ?? term);
    const isRelease = (each) => VERSION.test(each.replace(/\.[*x]$/, "")) || /^(none|cpu|cu\d+)$/.test(each);
    if (clauses && clauses.split(",").every((clause) => isRelease(clause.replace(/^[\s<>=!~]+/, "")))) {
      specs.push([name, clauses.replace(/\s|(?<=[<>=])\s*v/g, "").replace(/\.x\b/g, ".*")]);
    } else if (version && isRelease(version) && (isKnownPackage(name) || (gap && version.includes(".")))) {
      specs.push([name, bareSpecifier(name, version, isFile && !gap.includes("="))]);
    } else if (!text && (isKnownPackage(name) || (isFile && term === line && /^[a-z][\w-]*$/.test(name)))) {
      specs.push([name, ""]);
    } else if (!FILLERS.test(term)) {
      unread.push(term);
    }
  }
  return { specs, unread };
}

function questionFrom(specs, isFile, notes) {
  const question = new Question();
  for (const [name, alike] of Map.groupBy(specs, ([each]) => each)) {
    const clauses = alike.flatMap(([, specifier]) => specifier.split(",")).filter(Boolean);
    const exact = clauses.filter((clause) => /^==.*[^*]$/.test(clause)).map((clause) => clause.replace(/^=+/, ""));
    const [version, build] = exact[0]?.split("+") ?? [];
    const cuda = (name === "cuda" ? version : name === "torch" && build)?.match?.(/^cu(\d+)(\d)$/);
    if (cuda) question.pins.cuda = `${cuda[1]}.${cuda[2]}`;
    if (version && VERSION.test(version) && !clauses.every((clause) => admits(clause.split("+")[0], version))) {
      notes.push(`The versions given for ${name} contradict each other. Give one.`);
      return null;
    }
    if (!version) {
      question.ranges[name] = clauses.join(",");
    } else if (name === "cuda" && !VERSION.test(version)) {
      if (!cuda) notes.push("The page does not tell torch's builds apart by cuda==cpu. `compat check` does.");
    } else {
      question.pins[name] = name === "python" || name === "cuda" ? version.split(".").slice(0, 2).join(".") : version;
    }
  }
  question.explicit = new Set(isFile ? [] : question.names);
  question.complete = isFile && INCIDENTAL.filter((name) => question.has(name)).length >= 3;
  return question;
}

// Whether a requirement's marker rules Linux out. Other markers are taken to hold.
const isForAnotherSystem = (marker) => /(platform|system|os_name)\s*(==\s*["'](win|darwin|nt)|!=\s*["']linux)/.test(marker) && !/ or /.test(marker);

// Gives a `question` if there are versions, `errors` to look up, `notes`, and what was `unread`.
function readBox(typed) {
  const read = { question: null, errors: [], unread: [], notes: [], isFile: false };
  if (typed.length > LONGEST_QUESTION) return { ...read, notes: ["That is over a million characters. Use `compat check --from FILE`."] };
  const lines = typed.replace(/\\[ \t]*\r?\n/g, " ").split(/[\r\n]+/).map((line) => line.trim()).filter(Boolean);
  read.errors = lines.filter((line) => ERROR_LINE.test(line));
  read.isFile = lines.length > 1 && read.errors.length === 0;
  const specs = [];
  for (const whole of lines.filter((line) => !ERROR_LINE.test(line))) {
    const [line, marker = ""] = whole.toLowerCase().split(/(?:^|\s)#|\s--hash/)[0].split(/;(?=\s*[("']*(?:python_|sys_|platform_|os_|impl|extra))/);
    if (!line || isForAnotherSystem(marker) || /^--?(i|f|index|extra-index|find-links|no-|trusted)/.test(line)) continue;
    const found = readLine(line.trim().slice(0, 2000), read.isFile);
    const isProse = found.unread.length > 0 && (lines.length > 1 || !found.specs.some(([, specifier]) => specifier));
    if (!isProse) specs.push(...found.specs);
    if (isProse && lines.length === 1) read.errors.push(whole);
    else if (read.errors.length === 0) read.unread.push(...(isProse ? [whole] : found.unread));
  }
  // Where most of a file is not understood, an answer from the rest would be a guess.
  if (specs.length > 0 && (!read.isFile || specs.length > read.unread.length)) read.question = questionFrom(specs, read.isFile, read.notes);
  return read;
}

// Looking errors up, as advice/known_errors.py does. Paths, numbers and the exception's class do not count.

function wordsOf(text) {
  const bare = text.replace(/^.*?\w*(?:Error|Exception): /, "").replace(/\([^()]*[/<][^()]*\)|\. Did you mean.*/g, " ");
  return (bare.toLowerCase().match(/[a-z_]\w*/g) ?? []).join(" ");
}

const errorWords = cached((reason) => wordsOf(reason.replace(/^[\w.-]+ needs [^:]*: /, "")).split(" ").slice(0, 16).join(" "));

const missingModule = (text) => text.match(/No module named '([\w.]+)'/)?.[1];

// Either the line holds the recorded error, or it is a piece of it.
function isError(line, reason) {
  const [asked, recorded] = [wordsOf(line), errorWords(reason)];
  const whole = ERROR_LINE.test(line) ? ` ${wordsOf(reason)} ` : reason.toLowerCase().match(/[a-z_]\w*/g)?.join(" ") ?? "";
  const isTooVague = !ERROR_LINE.test(line) && (asked.length < 8 || isKnownPackage(packageName(asked)));
  if (!asked || !recorded || isTooVague) return false;
  if (missingModule(line) && missingModule(reason)) return missingModule(line) === missingModule(reason);
  return ` ${asked} `.includes(` ${recorded} `) || whole.includes(ERROR_LINE.test(line) ? ` ${asked} ` : asked);
}
