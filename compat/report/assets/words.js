// Sentences that the page shares with `compat check`. See table/wording.py and advice/evidence.py.

const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const deviceName = (device) => (device === "cuda" ? "GPU" : "CPU");
const spanText = ([lowest, highest]) => (lowest === highest ? lowest : `${lowest} to ${highest}`);
const releaseText = (name, version) => (version === ABSENT ? `no ${name}` : `${name} ${version}`);
const specsOf = (pins) => inOrder(Object.keys(pins)).map((name) => `${name}==${pins[name]}`);
const checkOf = (part) => part.split("/")[0];

function joined(items, most = 8) {
  if (items.length > most) return `${items.slice(0, most).join(", ")} and ${items.length - most} more`;
  return [items.slice(0, -1).join(", "), items.at(-1)].filter(Boolean).join(" and ");
}

const stackText = (pins) => Object.entries(pins).map((pin) => releaseText(...pin)).join(", ");

// Checks and parts as a user would call them: ["resuming a checkpoint", "lm-eval"].
function activities(parts) {
  const known = Object.keys(index.checks);
  const checks = sortedBy([...new Set(parts.map(checkOf))], (check) => [[...known, check].indexOf(check), check]);
  return checks.filter((check) => check !== "imports" || checks.length === 1).flatMap((check) => {
    const spec = own(index.checks, check);
    const has = (part) => parts.includes(`${check}/${part.name}`);
    if (!spec) return [...new Set(parts)].filter((part) => checkOf(part) === check);
    if (parts.includes(check) || spec.parts.every((part) => has(part) || part.rehearsed_on_cpu)) return spec.activity;
    return spec.parts.filter(has).map((part) => part.activity || `${check}/${part.name}`);
  });
}

function failsText(parts) {
  const words = activities(parts);
  return `${joined(words, 3)} fail${words.length > 1 ? "" : "s"}`;
}

// "peft 0.18.0 to 0.20.0 with transformers 4.37.0 to 4.51.3".
function releasesText(when) {
  const present = Object.entries(when).filter(([, span]) => span[0] !== ABSENT);
  const [first = "any stack", ...rest] = present.map(([name, span]) => `${name} ${spanText(span)}`);
  const absent = Object.keys(when).filter((name) => when[name][0] === ABSENT);
  const ends = [rest.length > 0 && `with ${rest.join(" and ")}`, absent.length > 0 && `without ${absent.join(" or ")}`];
  return [first, ...ends].filter(Boolean).join(" ");
}

const effectText = ({ checks, cause }) =>
  checks.length > 0 ? failsText(checks) : cause === CONFLICT ? "they do not install together" : "it fails";

// "resuming a checkpoint fails with transformers 4.52.4 and torch 2.5.1".
function failureText(statement, pins) {
  if (statement.stacks.length === 0) return statement.text;
  const names = Object.keys(statement.when).filter((name) => name in pins || statement.when[name][0] === ABSENT);
  const releases = joined(names.map((name) => releaseText(name, pins[name] ?? ABSENT)));
  const isRefused = statement.checks.length === 0 && statement.cause === CONFLICT;
  return isRefused ? `${releases} do not install together` : `${effectText(statement)} with ${releases}`;
}
