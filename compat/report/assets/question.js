// Reads the box: versions as people type them, a pasted requirements file, or an error. See compat/advice/question.py.

const INCIDENTAL = ["certifi", "charset-normalizer", "filelock", "idna", "markupsafe", "mpmath", "typing-extensions"];
const FILLERS = /^(and|with|on|does|do|is|works?|together|compatible|pip3?|uv|install|add|compat|check|package|version|-+|[+&,;])$/;
const ALIASES = { pytorch: "torch", "lm-evaluation-harness": "lm-eval" };
const LONGEST_QUESTION = 1_000_000;
const HOW_TO_WRITE = "Write versions as torch 2.6 or transformers>=5.";
const REPORT_LINE = /^(?:\[pip3?\] )?([\w.-]+[<>=~!][^\s]+)$|^(pytorch|python|cuda)(?: version| used to build pytorch)(: \d\S+)/gim;
const ERROR_LINE = /\w*(?:Error|Exception)\b(?::|$)/;

const NAME = String.raw`([a-z][\w.-]*?(?:\[[\w, -]*\])?)`;
const NUMBER = String.raw`\d+(?:\.\d+)*(?:\.[*x]|[a-z\d.]*(?:\+[\w.]+)?)`;
const CLAUSE = String.raw`\s*(?:===?|[<>!~]=|[<>])\s*v?(?:${NUMBER}|none)`;
// A name with specifiers, a name with a bare version, or any other word.
const TERM = new RegExp(String.raw`${NAME}(?:(${CLAUSE}(?:\s*,${CLAUSE})*)|(\s*[:=]\s*|\s+|-?)v?(${NUMBER}))(?=[\s,;]|$)|[^\s,]+`, "g");

const CARD = String.raw`'[^']+'|(?:(?:nvidia|tesla|quadro|geforce|titan|[rg]tx|pro) )*[a-z]{0,3}\d+[a-z]{0,2}\b(?: ada| ti)?`;
const lettersOf = (name) => name.toLowerCase().replace(/[-_. ]/g, ""); // people write "Gemma-3" for gemma3
const OPTIONS = {
  on: [new RegExp(String.raw`(?<!\S)(?:(?:--)?on[ =]+)?(${CARD})(?![\w.=<>~-])`, "gi"), (card) => capabilityOf(card) && card.replaceAll("'", "")],
  driver: [/(?<![\w-])(?:--)?driver[ =:]+r?(\d{3}(?:\.\d+){0,2})/gi, String],
  model: [/(?<![\w-])(?:--)?model[ =:]+([\w.-]+)/gi, (name) => Object.keys(index.model_types).find((type) => lettersOf(type) === lettersOf(name))],
};

const quoted = (text) => (/^[\w./:=+@-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);

class Question {
  pins = dictionary(); // `ABSENT` for a package that is said not to be there
  ranges = dictionary();
  unreleased = dictionary(); // "commit", "folder" or "archive"
  labels = dictionary(); // what follows the "+" in a version
  extras = []; // such as "trl[vllm]"
  explicit = new Set(); // typed, and not from a file, so a run must have exactly that
  unread = []; // lines of a file that were not understood
  options = {}; // `on`, `driver` and `model`, as they were typed. A `card` or a `driver` may also have been pasted
  family; // the part that answers for their model: "models/gemma3"

  get names() {
    return inOrder([...Object.keys(this.pins), ...Object.keys(this.ranges)]);
  }

  get specs() {
    const wanted = (name) => this.ranges[name] ?? `==${present([this.pins[name], this.labels[name]]).join("+")}`;
    return this.names.map((name) => (this.extras.find((extra) => extra.startsWith(`${name}[`)) ?? name) + wanted(name));
  }

  get flags() {
    return Object.entries(this.options).flatMap(([name, value]) => [`--${name}`, quoted(value)]);
  }

  // What to put into the box to ask this again.
  get text() {
    return [...this.specs, this.flags.join(" ")].join(this.isFile ? "\n" : " ").trim();
  }

  get command() {
    return ["compat check", ...(this.isFile ? ["--from FILE"] : this.specs.map(quoted)), ...this.flags].join(" ");
  }

  // Whether a row, a break or some evidence is from the hardware that was asked about. An A10 is not an A100.
  runsOn({ device, gpu }) {
    const words = (text) => text?.toLowerCase().match(/[a-z0-9]+/g) ?? [];
    return !(this.options.on ?? this.options.driver) || (device === "cuda" && words(this.options.on).every((word) => words(gpu).includes(word)));
  }

  with(moves) {
    const ranges = Object.entries(this.ranges).filter(([name]) => !own(moves, name));
    return Object.assign(new Question(), this, { pins: dictionary(this.pins, moves), ranges: dictionary(Object.fromEntries(ranges)) });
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

const isKnownPackage = (name) => namedPackages.has(name) || name in modelFor().packages || PSEUDO.includes(name);

function packageName(text) {
  const name = text.replace(/\[.*/, "").replace(/[-_.]+/g, "-");
  return own(ALIASES, name) ?? name;
}

// "torch 2.6" is the series, unless the table has only one release of it. In a listing, the version of another package is exact.
function bareSpecifier(name, version, isListing) {
  if ((isListing && !modelFor().chosen.includes(name)) || PSEUDO.includes(name) || !/^\d+(\.\d+)?(\.[*x])?$/.test(version)) return `==${version.replace(/x$/, "*")}`;
  const series = `==${version.replace(/\.[*x]$/, "")}.*`;
  const releases = modelFor().releases(name).filter((each) => admits(series, each));
  return releases.length === 1 ? `==${releases[0]}` : series;
}

// A package from a repository, an archive or a folder: "trl @ git+https://…", or such an address alone.
function readAddress(line) {
  const [, named, address] = line.match(/^(?:-e\s+)?(?:([a-z][\w.-]*)(?:\[.*?\])?\s*@\s*)?((?:git\+|https?:|file:)\S+)$/) ?? [];
  const [, wheel, version] = address?.match(/\/([a-z]\w*)-(\d[^-/]*?)(?:%2b[^-]*)?(?:-[^/]*\.whl|\.tar\.gz)$/) ?? [];
  if (wheel) return { name: packageName(wheel), specifier: `==${version}` };
  const name = named ?? address?.match(/egg=([\w.-]+)/)?.[1] ?? address?.match(/^git\+.*?\/([\w-]+)(?:\.git)?(?:@.*)?$/)?.[1];
  return name && { name: packageName(name), specifier: "", kind: { g: "commit", h: "archive", f: "folder" }[address[0]] };
}

// Returns the specs of one line, and the words that are none.
function readLine(line, isFile) {
  const [specs, unread] = [[], []];
  if (readAddress(line)) return { specs: [readAddress(line)], unread };
  for (const [term, text, clauses, gap, version] of line.replace(/["']|(?<=\w)[.?!]+(?=\s|$)/g, "").matchAll(TERM)) {
    const name = packageName(text ?? term);
    const extras = (text ?? term).match(/\[(.*)\]/)?.[1].match(/[\w-]+/g);
    const isRelease = (each) => VERSION.test(each.replace(/\.[*x]$/, "")) || each === ABSENT;
    if (clauses && clauses.split(",").every((clause) => isRelease(clause.replace(/^[\s<>=!~]+/, "")))) {
      specs.push({ name, extras, specifier: clauses.replace(/\s|(?<=[<>=])\s*v/g, "").replace(/\.x\b/g, ".*") });
    } else if (version && isRelease(version) && (isKnownPackage(name) || (gap && version.includes(".")))) {
      specs.push({ name, extras, specifier: bareSpecifier(name, version, isFile && !gap.includes("=")) });
    } else if (!text && (isKnownPackage(name) || (isFile && term === line && /^[a-z][\w-]*$/.test(name)))) {
      specs.push({ name, extras, specifier: "" });
    } else if (!FILLERS.test(term)) {
      unread.push(term);
    }
  }
  return { specs, unread };
}

// Returns the question, or a sentence that says why there is none.
function questionFrom(specs, isFile) {
  const question = Object.assign(new Question(), { isFile });
  const { pins, ranges, unreleased } = question;
  const byName = sortedBy([...specs, ...buildSpecs(specs)], ({ name }) => [name]);
  for (const [name, alike] of Map.groupBy(byName, (each) => each.name)) {
    const clauses = present(alike.map(({ specifier }) => specifier.split(","))).map((clause) => clause.split("+")[0]);
    const version = clauses.find((clause) => /^==.*[^*]$/.test(clause))?.replace(/^=+/, "");
    const label = alike.map(({ specifier }) => specifier.split("+")[1]).find(Boolean);
    if (label) question.labels[name] = label;
    const kind = alike.find((each) => each.kind)?.kind;
    if (kind) unreleased[name] = kind;
    if (kind || !version) ranges[name] = kind ? "" : clauses.sort().join(",");
    else if (version !== ABSENT && !admits(clauses.join(), version)) return `The versions of ${name} contradict each other. Give one.`;
    else pins[name] = name === "python" || name === "cuda" ? version.split(".").slice(0, 2).join(".") : version;
    question.extras.push(...alike.flatMap(({ extras }) => extras ?? []).map((extra) => `${name}[${extra}]`));
  }
  question.build = question.labels.torch?.match(/^(?!cu\d).*/)?.[0]; // one that is not for CUDA, such as "cpu"
  question.explicit = new Set(isFile ? [] : question.names);
  question.complete = isFile && INCIDENTAL.filter((name) => question.has(name)).length >= 3;
  return question;
}

// `cuda` and `nccl` are not packages. They show in torch's label, and in NVIDIA's wheels.
function buildSpecs(specs) {
  const numbers = (named, pattern) => specs.filter(({ name }) => named.test(name)).map(({ specifier }) => specifier.match(pattern)).find(Boolean);
  const cuda = numbers(/^torch$/, /\+cu(\d+)(\d)$/) ?? numbers(/^nvidia-cuda-runtime/, /^==(\d+)\.(\d+)/);
  const nccl = numbers(new RegExp(`^nvidia-nccl-cu${cuda?.[1] ?? ""}`), /^==\d+\.\d+\.\d+/);
  return present([cuda && { name: "cuda", specifier: `==${cuda[1]}.${cuda[2]}` }, nccl && { name: "nccl", specifier: nccl[0] }]);
}

// Returns a line without its marker. It is empty for an installer's option, and for another system.
function requirementOf(line) {
  const [requirement, marker = ""] = line.split(/;(?=\s*[("']*(?:python_|sys_|platform_|os_|impl|extra))/);
  const isElsewhere = /(platform|system|os_name)\s*(==\s*["'](win|darwin|nt)|!=\s*["']linux)/.test(marker) && !/ or /.test(marker);
  return isElsewhere || /^--?(i|f|index|extra-index|find-links|no-|trusted)/.test(line) ? "" : requirement.trim();
}

// Puts what a line says of the hardware and the model, as "on A100, driver 535", into `options`. Returns the rest of it.
function takeOptions(line, options) {
  for (const [name, [pattern, read]] of Object.entries(OPTIONS)) {
    const found = [...line.matchAll(pattern)].find(([, value]) => read(value));
    if (found) [options[name], line] = [read(found[1]), line.replace(found[0], " ")];
  }
  return line.trim();
}

// Finds the card and the driver in nvidia-smi's output or collect_env's, by the patterns of compat/gpu_text.py.
function pastedGpu(text) {
  const cards = [...text.matchAll(new RegExp(index.pasted_card, "gim"))].map(([, name]) => name.trim()).filter(capabilityOf);
  const driver = text.match(new RegExp(index.pasted_driver, "im"))?.slice(1).find(Boolean);
  // A driver that offers a newer CUDA than its own has NVIDIA's cuda-compat package, and rules nothing out.
  const offered = text.match(new RegExp(index.offered_cuda, "im"))?.[1];
  const hasCompat = isTooOld(driver, index.builds.find(({ cuda }) => parseInt(cuda) === parseInt(offered)));
  return { card: sortedBy(cards, (name) => [-cards.filter((each) => each === name).length])[0], driver: !hasCompat && driver };
}

// Gives a `question` if there are versions, `errors` and the `known` breaks that give them, `notes`, and what was `unread`.
function readBox(typed) {
  const read = { question: null, errors: [], known: [], unread: [], notes: [], isFile: false };
  if (typed.length > LONGEST_QUESTION) return { ...read, notes: ["That is over a million characters. Use `compat check --from FILE`."] };
  const pasted = /\S\s*\n\s*\S/.test(typed) ? pastedGpu(typed) : {};
  const all = typed.replace(/\\[ \t]*\r?\n/g, " ").trim().split(/\s*[\r\n]\s*/).map((line) => line.slice(0, 2000));
  // Of the output of nvidia-smi or collect_env, only the lines that give a release are kept.
  const isReport = /NVIDIA-SMI|PyTorch version:/.test(typed);
  const given = isReport ? [...typed.matchAll(REPORT_LINE)].map((found) => found.slice(1).join("")) : all;
  read.errors = given.filter((line) => ERROR_LINE.test(line));
  const [options, specs] = [{}, []];
  const lines = present(given.map((line) => (read.errors.length > 0 ? line : takeOptions(line.split(/(?:^|\s)#|\s--hash/)[0], options))));
  read.isFile = (given.length > 1 || isReport) && read.errors.length === 0;
  for (const whole of lines.filter((line) => !ERROR_LINE.test(line))) {
    const found = readLine(requirementOf(whole.toLowerCase()), read.isFile);
    const isProse = found.unread.length > 0 && (lines.length > 1 || !found.specs.some(({ specifier }) => specifier));
    if (!isProse) specs.push(...found.specs);
    if (isProse && lines.length === 1) read.errors.push(whole);
    else if (read.errors.length === 0) read.unread.push(...(isProse ? [whole] : found.unread));
  }
  read.known = knownErrors(read.errors, typed);
  const gpu = { card: options.on ?? pasted.card, driver: options.driver ?? pasted.driver };
  read.gpu = (gpu.card || gpu.driver) && gpu;
  if (options.model && !specs.some(({ name }) => name === "transformers")) specs.push({ name: "transformers", specifier: "" });
  // Where most of a file is not understood, an answer from the rest would be a guess.
  if (specs.length === 0 || (read.isFile && specs.length <= read.unread.length)) return read;
  const question = questionFrom(specs, read.isFile);
  if (typeof question === "string") return { ...read, notes: [question] };
  const family = options.model && `models/${options.model}`;
  return { ...read, question: Object.assign(question, gpu, { options, family, unread: read.isFile ? read.unread : [] }) };
}

// Finds the breaks whose error is in one of the lines, by the words and the pattern of compat/model/errors.py.
function knownErrors(lines, log) {
  const lasting = lines.map((line) => ` ${line.replace(new RegExp(index.incidental, "g"), " ").match(/\w+/g)?.join(" ")} `);
  // "No module named 'requests'" is in many logs. It is this one only if the log names a package that has the break.
  const isNamed = ({ when }) => Object.keys(when).some((name) => when[name][0] !== ABSENT && log.includes(name.replace("-", "_")));
  const isThere = ({ error }) => error && lasting.some((line) => line.includes(` ${error} `));
  const found = knownBreaks.filter((known) => isThere(known) && (known.error.length >= 30 || isNamed(known.ranges[0])));
  const isOutdone = ({ error }) => found.some((other) => other.error !== error && other.error.includes(error));
  return sortedBy(found.filter((known) => !isOutdone(known)), ({ stacks }) => [-stacks.length]);
}
