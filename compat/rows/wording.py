"""Puts what a row says into words. Every format takes them from here, so that none claims more than another."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from compat.checks.catalog import specs
from compat.ordering import ABSENT
from compat.rows import facts
from compat.rows.facts import FAILED, IMPORTS, VERDICTS, Cell, check_of, with_outcome
from compat.rows.schema import Evidence, Failure, Incompatibility, Map, Note, Range, Result, Row

# A status, with good split by what it is evidence for. In the order in which they are listed.
KINDS = {
    "gpu": "good on GPU",
    "cpu": "good on CPU",
    "gpu-imports": "good on GPU (imports only)",
    "cpu-imports": "good on CPU (imports only)",
    "flaky": "flaky",
    "broken": "broken",
    "unresolvable": "unresolvable",
    "untested": "untested",
}
_NO_REASON = "no reason was recorded"


class Problem(NamedTuple):
    """One independent failure, and everywhere it showed."""

    where: str  # "imports, finetune ×2"; empty if no check ran
    reason: str
    log: str | None

    @property
    def line(self) -> str:
        return f"{self.where}: {self.reason}" if self.where else self.reason


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size_text(ranks: int, nodes: int) -> str:
    return f"{nodes} nodes × {ranks} ranks" if nodes > 1 else count(ranks, "rank")


def kind(row: Row) -> str:
    if row["status"] != "good":
        return row["status"]
    return device(row).lower() + ("-imports" if facts.imports_only(row) else "")


def tally(rows: Sequence[Row]) -> str:
    counts = Counter(map(kind, rows))
    return ", ".join(f"{counts[name]:,} {label}" for name, label in KINDS.items() if counts[name])


def scope(rows: Sequence[Row]) -> str:
    """Say what was tested, and what `good` means."""
    ran = [row for row in rows if with_outcome(row, *VERDICTS)]
    if not ran:
        return "No stack has been run yet."
    platforms = " and ".join(sorted({row.get("arch", "x86_64").replace("_", "-") for row in ran}))
    newest = max(row.get("date", "") for row in ran)
    checks = activities({result["check"] for row in ran for result in with_outcome(row, *VERDICTS)})
    return (
        f"{count(len(ran), 'stack')} of versions {'were' if ran[1:] else 'was'} installed and run on {ran_on(ran)}, "
        f"under Linux {platforms}{f', up to {newest}' if newest else ''}. "
        f"A stack is good if it passed every check that it was given, out of: {', '.join(checks)}."
    )


def ran_on(runs: Iterable[Row | Evidence]) -> str:
    """Name the hardware of some runs: "H100 80GB HBM3, CPU", or "CPU (none on a GPU)"."""
    models = sorted(set(map(short_hardware, runs)), key=lambda name: (name == "CPU", name))
    return "CPU (none on a GPU)" if models == ["CPU"] else ", ".join(models)


def predicted_from(evidence: Sequence[Evidence]) -> str:
    """Say what a prediction rests on: "3,985 other stacks on CPU (none on a GPU)"."""
    return f"{count(sum(each['stacks'] for each in evidence), 'other stack')} on {ran_on(evidence)}"


def device(row: Row | Incompatibility) -> str:
    return "GPU" if row["device"] == "cuda" else "CPU"


def card(row: Row | Evidence | Incompatibility | Map) -> str:
    return "CPU" if row["device"] == "cpu" else row.get("gpu") or "GPU"


def hardware(row: Row) -> str:
    name = card(row)
    if row["device"] == "cuda" and row.get("driver"):
        name += f", driver {row['driver']}"
    arch = row.get("arch", "x86_64")
    return name if arch == "x86_64" else f"{name} ({arch})"


def short_hardware(row: Row | Evidence) -> str:
    """Name the hardware, shortly enough for a column."""
    return card(row).removeprefix("NVIDIA ")


def grouped(results: Iterable[Result], *, braces: bool = True) -> list[tuple[str, list[Result]]]:
    """Name results, size by size: "finetune" if every part is among them, else "finetune/{lora,full}".

    Without `braces` each such part is named in full, as failures are.
    """
    groups: dict[Cell, list[Result]] = {}
    for result in results:
        groups.setdefault(Cell.of(result).whole, []).append(result)
    found = []
    for whole, members in groups.items():
        parts = [part for result in members if (part := result.get("part"))]
        if not parts or (len(parts) > 1 and set() < facts.parts_of(whole) <= set(parts)):
            found.append((whole.check, members))
        elif braces and len(parts) == len(members) > 1:
            found.append((f"{whole.check}/{{{','.join(parts)}}}", members))
        else:
            found += [(Cell.of(result).name, [result]) for result in members]
    return found


def places(results: Iterable[Result], *, braces: bool = True) -> str:
    return _distinct(name + _at_size(members[0]) for name, members in grouped(results, braces=braces))


def passed_checks(row: Row) -> list[str]:
    """Name what passed at any size. A check that passed whole at one is not named for its parts at another."""
    names = dict.fromkeys(name for name, _ in grouped(with_outcome(row, "pass")))
    return [name for name in names if "/" not in name or check_of(name) not in names]


def suite(row: Row) -> str:
    """Name the row's checks and their workload: "finetune, eval on tiny-llama; imports, smoke"."""
    ran = list(dict.fromkeys(result["check"] for result in row["results"] if result["outcome"] != "skipped"))
    info = row.get("suite") or {"checks": ran, "workload": ""}
    if info["checks"] == [IMPORTS]:
        return "imports only"
    using = info.get("on_workload", [])
    trained = f"{', '.join(using)} on {info['workload']}" if using else ""
    others = ", ".join(check for check in info["checks"] if check not in using)
    return "; ".join(filter(None, [trained, others])) or "no checks"


def verdict(row: Row) -> str:
    """Give the status and what qualifies it: "good with torchao==0.15.0", "good (imports only)"."""
    words: str = row["status"]
    if "repair" in row and row["repair"]["pins"]:
        words += f" with {', '.join(row['repair']['pins'])}"
    return f"{words} (imports only)" if facts.imports_only(row) else words


def outcome(row: Row) -> str:
    """Give the verdict with its hardware: "good with torchao==0.15.0 on CPU"."""
    return "unresolvable" if row["status"] == "unresolvable" else f"{verdict(row)} on {hardware(row)}"


def headline(row: Row) -> str:
    """Return what follows "good:" or "broken:" when a good or an unresolvable row is the answer."""
    if not row["lock"]:
        return f"does not resolve: {row.get('reason')}"
    where = "CPU (no GPU run)" if row["device"] == "cpu" else hardware(row)
    needed = f", with {', '.join(row['repair']['pins'])}" if "repair" in row else ""
    if facts.imports_only(row):
        text = f"imports only, on {where}; nothing was trained or evaluated"
    else:
        text = f"passed {listed(passed_checks(row))} on {where}{needed}"
    return f"{text}; {listed(skipped)} not tested" if (skipped := unloaded(row)) else text


def _size(result: Result) -> str:
    nodes = result.get("nodes", 1)
    return f"{nodes}×{result['ranks']}" if nodes > 1 else str(result["ranks"])


def place(result: Result) -> str:
    """Name a check or part at its size: "eval", "finetune/resume ×2", or "finetune/lora 2×8" on two nodes."""
    return Cell.of(result).name + _at_size(result)


def ranks(row: Row) -> str:
    """List the sizes at which a check reached a verdict."""
    return _sizes(with_outcome(row, *VERDICTS))


def passed(row: Row) -> str:
    """Say what passed at which sizes: "imports, eval at 1 rank; finetune at 1, 2 ranks"."""
    by_name: dict[str, list[Result]] = {}
    for name, members in grouped(with_outcome(row, "pass")):
        by_name.setdefault(name, []).extend(members)
    by_sizes: dict[str, list[str]] = {}
    for name, members in by_name.items():
        by_sizes.setdefault(_sizes(members), []).append(name)
    return "; ".join(
        f"{', '.join(names)} at {sizes} rank{'' if sizes == '1' else 's'}"
        for sizes, names in by_sizes.items()
    )


def still_works(row: Row) -> str:
    """Name what passed in a row where something else failed."""
    return places(with_outcome(row, "pass")) if with_outcome(row, *FAILED) else ""


def flakiness(result: Result) -> str:
    if "runs" in result and "passes" in result:
        return f"passed {result['passes']} of {count(result['runs'], 'run')}"
    return "passed and failed"


def failures(result: Result) -> list[Failure]:
    return result.get("failures") or [
        Failure(part=None, cause=result["cause"], reason=result.get("reason"), packages=[], log=result["log"])
    ]


def problems(row: Row) -> list[Problem]:
    """Say why a row is not good, with each distinct reason once."""
    found: dict[str, dict[str, list[Result]]] = {}  # by reason, then by what qualifies the place
    logs: dict[str, str | None] = {}
    for result in with_outcome(row, *FAILED, "error"):
        for failure in failures(result):
            remarks = [failure["part"]] if failure["part"] and not result.get("part") else []
            if result["outcome"] == "flaky":
                remarks.append(flakiness(result))
            elif result["outcome"] == "error":
                remarks.append("not tested")
            reason = failure["reason"] or failure["cause"] or _NO_REASON
            remark = f" ({', '.join(remarks)})" if remarks else ""
            found.setdefault(reason, {}).setdefault(remark, []).append(result)
            logs[reason] = logs.get(reason) or failure["log"] or result["log"]
    listed = []
    for reason, seen in found.items():
        where = (
            name + _at_size(members[0]) + remark
            for remark, results in seen.items()
            for name, members in grouped(results, braces=False)
        )
        listed.append(Problem(_distinct(where), reason, logs[reason]))
    overall = row.get("reason")
    if overall and not any(reason in overall for reason in found):
        listed.insert(0, Problem("", overall, None))
    return listed


def skips(row: Row) -> dict[str, str]:
    """Return, for each reason, the checks that were skipped for it."""
    found: dict[str, list[Result]] = {}
    for result in with_outcome(row, "skipped"):
        if not result.get("warning"):
            found.setdefault(result.get("reason") or _NO_REASON, []).append(result)
    return {reason: places(results) for reason, results in found.items()}


def warnings(row: Row) -> list[str]:
    said = [result["reason"] or "" for result in row["results"] if result.get("warning")]
    return [*rehearsal_warnings(facts.failed_rehearsals(row)), *said]


def rehearsal_warnings(results: Iterable[Result]) -> list[str]:
    found: dict[str, list[Result]] = {}
    for result in results:
        found.setdefault(result["rehearsal"]["reason"] or _NO_REASON, []).append(result)
    return [
        f"{places(failed, braces=False)} may fail on GPUs, as it did in a rehearsal on CPU ranks: {reason}"
        for reason, failed in found.items()
    ]


def unloaded(row: Row) -> dict[str, str]:
    """Return the packages that `imports` skipped, and why. One whose own check passed was loaded after all."""
    passed = {result["check"] for result in with_outcome(row, "pass")}
    skipped = (each for result in row["results"] for each in result.get("unloaded", ()))
    return {each["part"]: each["reason"] for each in skipped if each["part"] not in passed}


def behaviour(row: Row) -> list[str]:
    """List what the checks noticed that is no fault, such as how a release averages its loss."""
    noted: dict[str, list[Result]] = {}
    for result in row["results"]:
        for text in result.get("notes", ()):
            noted.setdefault(text, []).append(result)
    return [f"{places(results)}: {text}" for text, results in noted.items()]


def caveats(row: Row) -> list[str]:
    """List what to know before relying on a row, whatever its status."""
    found = warnings(row)
    found += [f"{name} was not imported, so it is untested: {why}" for name, why in unloaded(row).items()]
    if row.get("is_earlier_lock"):
        found.append("this is an earlier lock of the stack: the newest has not been tested as far")
    found += behaviour(row)
    found += [_note(note) for note in row.get("notes", [])]
    ran = [result for result in row["results"] if result["outcome"] != "skipped" or result["log"]]
    earlier = [result for result in ran if result.get("earlier_version")]
    if earlier and earlier == ran:
        found.append("all results are from an earlier version of the checks")
    elif earlier:
        found.append(f"{places(earlier)}: from an earlier version of the check")
    override = row.get("axes", {}).get("nccl", "default")
    if row["device"] == "cpu" and override not in ("default", "none") and passed_checks(row):
        found.append(f"on CPU, the NCCL {override} override shows only that the library loads")
    return found


def version(row: Row, package: str) -> str:
    """Return the version installed, else the one asked for, or "" if the stack has no such package."""
    asked = row.get("axes", {}).get(package, "")
    return row["versions"].get(package) or ("" if asked == "default" else asked)


def stack(row: Row, packages: Iterable[str]) -> str:
    return ", ".join(f"{name} {found}" for name in packages if (found := version(row, name)))


def activities(parts: Collection[str]) -> list[str]:
    """Name checks and parts as a user would call them: ["resuming a checkpoint", "lm-eval"]."""
    words: list[str] = []
    checks = sorted({check_of(part) for part in parts}, key=facts.position)
    for check in [check for check in checks if check != IMPORTS] or checks:
        if not (spec := specs().get(check)):
            words += dict.fromkeys(part for part in parts if check_of(part) == check)
        elif check in parts or all(f"{check}/{p.name}" in parts or p.rehearsed_on_cpu for p in spec.parts):
            words.append(spec.activity or check)
        elif sum(part.startswith(f"{check}/") for part in parts) > max(3, len(spec.parts) // 2):
            words.append(f"most of {spec.activity or check}")
        else:
            words += [p.activity or f"{check}/{p.name}" for p in spec.parts if f"{check}/{p.name}" in parts]
    return words


def releases_text(when: Mapping[str, Sequence[str]]) -> str:
    """Name ranges: "peft 0.18.0 with transformers 4.37.0 to 4.51.3", or "torchtune 0.6.1 without torchao"."""
    present = [f"{name} {span_text(*span)}" for name, span in when.items() if span[0] != ABSENT]
    absent = [name for name, (lowest, _) in when.items() if lowest == ABSENT]
    text = present[0] if present else "any stack"
    text += f" with {' and '.join(present[1:])}" if present[1:] else ""
    return text + (f" without {' or '.join(absent)}" if absent else "")


def fails(parts: Collection[str], cause: str | None = None) -> str:
    """Say "SFT and DPO fail", or for a silent fault, "SFT gives wrong results"."""
    words = activities(parts) or ["installing"]
    if cause == "wrong-result":
        return with_verb(words, "gives wrong results", "give wrong results")
    return with_verb(words, "fails", "fail")


def with_verb(names: Sequence[str], one: str, many: str) -> str:
    return f"{joined(names, 4)} {many if names[1:] else one}"


def works_with(found: Range) -> str:
    """Name the ways out: "peft 0.13.2 or transformers 4.43.4 (with peft 0.14.0 to 0.15.2)"."""
    ways = []
    for each in found.get("works_with", ()):
        partners = " and ".join(f"{name} {span_text(*ends)}" for name, ends in each["only_with"].items())
        ways.append(f"{each['package']} {each['version']}" + (f" (with {partners})" if partners else ""))
    return " or ".join(ways)


def listed(items: Iterable[str], most: int = 8) -> str:
    every = list(items)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if every[most:] else "")


def joined(items: Iterable[str], most: int = 6) -> str:
    """Join words as a sentence does: "SFT, DPO and GRPO"."""
    every = list(items)
    if every[most:]:
        return listed(every, most)
    return " and ".join(filter(None, [", ".join(every[:-1]), *every[-1:]]))


def span_text(lowest: str, highest: str) -> str:
    return lowest if lowest == highest else f"{lowest} to {highest}"


def _note(note: Note) -> str:
    where = Cell(note["check"], note.get("part")).name + ("" if note["ranks"] == 1 else f" ×{note['ranks']}")
    text = note["text"] if note["kind"] in note["text"] else f"{note['kind']}: {note['text']}"
    return f"{where}: {text} (against {note['against']})"


def _at_size(result: Result) -> str:
    if result.get("nodes", 1) > 1:
        return f" {_size(result)}"
    return "" if result["ranks"] == 1 else f" ×{result['ranks']}"


def _distinct(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def _sizes(results: Iterable[Result]) -> str:
    ordered = sorted(results, key=lambda result: (result.get("nodes", 1), result["ranks"]))
    return _distinct(map(_size, ordered))
