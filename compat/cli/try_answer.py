"""The answer of `compat try` in words: whether the move is safe, what must change, and what to do."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from compat.locking.user_locker import BROUGHT_BY_TORCH
from compat.planning.stack import in_order
from compat.report.text import escaped, fenced, plain
from compat.trying.answer import PartFailure, Score, TryAnswer

_COLUMNS = 100
_USAGE = "usage"  # the check whose failure `to_change` gives in full


class Printer:
    """Prints a break as soon as it is known, and later only what has been added to the answer."""

    def __init__(self, answer: TryAnswer, file: TextIO) -> None:
        self._answer, self._file = answer, file
        self._printed: set[str] = set()
        self._has_begun = False

    def news(self) -> None:
        if self._answer.verdict == "broken":
            self._print(_findings(self._answer))

    def finish(self) -> None:
        answer = self._answer
        advice, command = _advice(answer)
        self._print([*_findings(answer), *_remarks(answer), *filter(None, [advice])])
        if command:
            print(_continued(command), file=self._file)

    def _print(self, paragraphs: Iterable[str]) -> None:
        lines = [] if self._has_begun else [plain(headline(self._answer))]
        for text in paragraphs:
            if text not in self._printed:
                self._printed.add(text)
                lines += _wrapped(text)
        self._has_begun = True
        print("".join(f"{line}\n" for line in lines), end="", file=self._file, flush=True)


def headline(answer: TryAnswer) -> str:
    moved = [name for name in answer.moved if name in answer.changes]
    what = "the move" if answer.moved else "this lock"
    what = _listed([_change(answer, name) for name in moved], 52) if moved else what
    if answer.refusal:
        return f"broken: {what} cannot be installed with the rest"
    if answer.regressions:
        checks = ["your code" if each.check == _USAGE else each.check for each in answer.regressions]
        if len(checks) == 1 and answer.regressions[0].part:
            checks = [answer.regressions[0].title]
        return f"broken: {what} breaks {_listed(list(dict.fromkeys(checks)), _COLUMNS - 16 - len(what))}"
    if answer.verdict == "broken":
        return f"broken: {what} is ruled out by what is known of these releases"
    if answer.verdict == "unknown":
        if blind := [name for name in in_order(answer.untested) if name in answer.changes]:
            return f"unknown: {what} could not be judged: nothing here exercised {_listed(blind, 24)}"
        if tasks := [name for name, found in answer.task_changes.items() if found]:
            return f"unknown: {what} changes the definition of {_listed(tasks, 30)}"
        return f"unknown: {what} could not be judged here"
    if not answer.changes:
        nothing = "nothing that is installed here" if answer.untested else "nothing"
        return f"good: {nothing} moves, so nothing was run"
    return f"good: {what} is safe on {answer.hardware}{', with a warning' if answer.warnings else ''}"


def _findings(answer: TryAnswer) -> Iterator[str]:
    """Yield what moves and what breaks. A text that starts with a dash is an item of the list above it."""
    others = in_order(answer.changes.keys() - set(answer.moved))
    others.sort(key=lambda name: bool(BROUGHT_BY_TORCH.fullmatch(name)))
    if others:
        yield f"Moves with it: {_listed([_change(answer, name) for name in others], 80)}"
    elif answer.changes and not answer.refusal:
        yield "No other pin moves."
    if answer.refusal:
        yield answer.refusal
    if answer.to_change:
        yield "To change:"
        yield from (f"- {text}" for text in _to_change(answer))
    alike: dict[tuple[str, int], list[PartFailure]] = {}
    for failure in answer.regressions:
        if not (failure.check == _USAGE and answer.to_change):
            alike.setdefault((failure.reason, failure.ranks), []).append(failure)
    for same in alike.values():
        places = ", ".join([same[0].title] if len(same) == 1 else dict.fromkeys(each.check for each in same))
        if same[0].tests:
            yield f"{places}: these tests fail only after the move:"
            yield from (f"- {name}: {message}" for name, message in same[0].tests.items())
        else:
            yield f"{places}: {same[0].reason}"
    yield from answer.ruled_out
    if answer.scores:
        yield "Scores:"
        yield from (f"- {_score(each)}" for each in answer.scores)


def _remarks(answer: TryAnswer) -> Iterator[str]:
    yield from answer.doubts
    if same := [name for name, found in answer.task_changes.items() if not found]:
        yield f"lm-eval defines these as before: {', '.join(same)}."
    if answer.verdict != "broken" and answer.passed:
        yield f"Passed: {', '.join(answer.passed)}."
    yield from answer.facts
    yield from (f"Warning: {warning}" for warning in answer.warnings)
    if answer.already_failing:
        titles = dict.fromkeys(failure.title for failure in answer.already_failing)
        yield f"Fails without the move too: {', '.join(titles)}."
    by_reason: dict[str, list[str]] = {}
    for name, why in answer.not_run.items():
        by_reason.setdefault(why, []).append(name)
    checks = (f"{', '.join(names)} ({why})" for why, names in by_reason.items())
    if missed := [*sorted(answer.untested), *checks]:
        yield f"Not tested here: {'; '.join(missed)}."
    if answer.culprits:
        yield f"Culprit: {'; '.join(_culprits(answer))}."
    if later := answer.mended_later:
        name = answer.culprits[0].package
        yield f"It is mended later: {name} {later.pins[name]} was run too, and works."
    if answer.by_hand and (answer.command or (answer.repair and not answer.repair.is_base)):
        yield f"The command below does not change {answer.by_hand}: edit the pin there as well."


def _to_change(answer: TryAnswer) -> list[str]:
    return [f"{each}{', if that line runs' if each.kind == 'maybe' else ''}" for each in answer.to_change]


def _score(score: Score) -> str:
    before, after = ("none" if value is None else f"{value:.4g}" for value in (score.before, score.after))
    return f"{score.task} {score.metric}: {before} → {after}"


def _culprits(answer: TryAnswer) -> Iterator[str]:
    for each in answer.culprits:
        if each.last_good and each.first_bad:
            yield f"{each.package} {each.first_bad} is the first release that fails, after {each.last_good}"
        else:
            yield f"adding {each.package} {each.first_bad}" if each.first_bad else f"removing {each.package}"


def _advice(answer: TryAnswer) -> tuple[str, str | None]:
    """Return the last sentence, and the command that follows it."""
    if answer.command:
        also = f" (pyproject.toml's {', '.join(answer.overstepped)} must change too)"
        return f"To take it{also if answer.overstepped else ''}:", answer.command
    if repair := answer.repair:
        asked = (*answer.moved, *(each.package for each in answer.culprits))
        names = [name for name in repair.pins if name in asked] or list(repair.pins)
        pins = ", ".join(f"{name} {repair.pins[name]}" for name in names)
        take = " To take it:" if repair.command else ""
        if not pins:
            return f"Another lock was run too, and works.{take}", repair.command
        if not all(each.last_good and each.first_bad for each in answer.culprits):
            return f"It works with {pins}, verified.{take}", repair.command
        if repair.is_base:
            return f"Stay on {pins}: it is the last that works before the break.", repair.command
        return f"The newest that works before that is {pins}, verified.{take}", repair.command
    if answer.verdict == "good":
        return "", None
    return "For the logs and all else that was found, add --verbose.", None


def _continued(command: str) -> str:
    """Break a command over lines as a shell reads them."""
    lines = [""]
    for word in plain(command).split(" "):
        if lines[-1] and len(lines[-1]) + len(word) > _COLUMNS - 6 and lines[-1].count("'") % 2 == 0:
            lines[-1:] = [f"{lines[-1]} \\", ""]
        lines[-1] += f" {word}"
    return "\n".join(f"   {line}" for line in lines)


def _change(answer: TryAnswer, name: str) -> str:
    old, new = answer.changes[name]
    return f"{name} {old} → {new}" if old and new else f"{name} {new} (new)" if new else f"{name} (removed)"


def _listed(items: Sequence[str], room: int) -> str:
    """Join as many as fit, and at least one."""
    text = ", ".join(items)
    for count in range(len(items) - 1, 0, -1):
        if len(text) > room:
            text = f"{', '.join(items[:count])} and {len(items) - count} more"
    return text


def _wrapped(text: str) -> list[str]:
    """Leave an item of a list on one line, for grep and for editors."""
    if text.startswith("- "):
        return [f"    {plain(text[2:])}"]
    indents = {"initial_indent": "  ", "subsequent_indent": "    "}
    wrapper = textwrap.TextWrapper(_COLUMNS, break_on_hyphens=False, break_long_words=False, **indents)  # type: ignore[arg-type]
    return wrapper.wrap(plain(text))


def _details(answer: TryAnswer) -> Iterator[tuple[str, list[str]]]:
    """Yield everything, under headings."""
    tests = [f"{name}: {message}" for each in answer.regressions for name, message in each.tests.items()]
    tasks = [f"{name}: {', '.join(found) or 'as before'}" for name, found in answer.task_changes.items()]
    yield "To change", _to_change(answer)
    yield "What breaks", answer.breaks
    yield "Tests that fail only after the move", tests
    yield "Scores", list(map(_score, answer.scores))
    yield "Changes in lm-eval's tasks", tasks
    yield "What could not be judged", answer.doubts
    yield "Culprits", list(_culprits(answer))
    if later := answer.mended_later:
        yield "Mended in a later release, verified", [f"{name} {pin}" for name, pin in later.pins.items()]
    yield "Warnings", answer.warnings
    yield "Changes", [_change(answer, name) for name in in_order(answer.changes)]
    yield f"Passed on {answer.hardware}", [", ".join(answer.passed)] if answer.passed else []
    yield "Fails without the move too", [f"{each.title}: {each.reason}" for each in answer.already_failing]
    yield "Not tested here", [f"{name}: {why}" for name, why in (answer.untested | answer.not_run).items()]
    yield "Notes", list(dict.fromkeys([*answer.facts, *answer.notes]))


def evidence(answer: TryAnswer, out: Path) -> Iterator[str]:
    failures = [*answer.regressions, *answer.already_failing]
    logs = {each.log: each.title for each in reversed(failures) if each.log}
    files = [f"{side} lock: {out / path}" for side, path in answer.locks.items()]
    files += [f"log of {title}: {out / log}" for log, title in logs.items()]
    for heading, lines in (*_details(answer), ("Files", files)):
        if lines:
            yield f"\n{heading}:"
            yield from (f"  {plain(line)}" for line in lines)
    yield f"\nChecks run now: {answer.runs}."


def as_markdown(answer: TryAnswer) -> str:
    advice, command = _advice(answer)
    blocks = [f"## compat try\n\n**{escaped(headline(answer))}**"]
    if command:
        blocks += [escaped(advice), fenced(command)]
    elif answer.repair:
        blocks.append(escaped(advice))
    for heading, lines in _details(answer):
        if lines:
            blocks += [f"### {escaped(heading)}", "\n".join(f"- {escaped(line)}" for line in lines)]
    return "\n\n".join(blocks) + "\n\n"
