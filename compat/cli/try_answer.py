"""The answer of `compat try` in words: whether the move is safe, what moved and why, and what to do."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from compat.locking.user_locker import BROUGHT_BY_TORCH
from compat.planning.stack import in_order
from compat.report.text import escaped, fenced, plain, shorten
from compat.rows.facts import IMPORTS
from compat.search.trying.answer import Answer, Failure

_LINES, _COLUMNS = 12, 100


def headline(answer: Answer) -> str:
    moved = [name for name in answer.moved if name in answer.changes]
    what = (
        _listed([_change(answer, name) for name in moved], 52)
        if moved
        else "the move"
        if answer.moved
        else "this lock"
    )
    if answer.verdict == "unknown":
        return f"unknown: {what} could not be judged here"
    if answer.verdict == "broken" and not answer.regressions:
        return f"broken: {what} cannot be installed with the rest"
    if answer.verdict == "broken":
        checks = dict.fromkeys(failure.check for failure in answer.regressions)
        return f"broken: {what} breaks {_listed(list(checks), _COLUMNS - 16 - len(what))}"
    if not answer.changes:
        return f"good: nothing {'that is installed here ' * bool(answer.untested)}moves, so nothing was run"
    if dead := [each.part for each in answer.already_failing if each.check == IMPORTS and each.part in moved]:
        return f"good: {what} breaks nothing new, but {dead[0]} imports on neither side"
    if not answer.passed:
        return f"good: {what} breaks nothing, but no check passes"
    return f"good: {what} is safe on {answer.hardware}{', with a warning' * bool(answer.warnings)}"


def brief(answer: Answer) -> list[str]:
    """At most 12 lines of 100 columns, but for a command, which is never cut. The less vital gives way first."""
    advice, command = _advice(answer)
    end = [*_wrapped(advice, 1), *_command(command)]
    remarks = list(_remarks(answer))
    room = max(_LINES - 1 - len(end), 2)
    kept = sorted(range(len(remarks)), key=lambda number: remarks[number][0])[:room]
    heights = dict.fromkeys(kept, 1)
    for number in kept:
        heights[number] = len(_wrapped(remarks[number][1], min(3, 1 + room - sum(heights.values()))))
    middle = [line for number in sorted(kept) for line in _wrapped(remarks[number][1], heights[number])]
    return [shorten(plain(headline(answer)), _COLUMNS), *middle, *end]


def _remarks(answer: Answer) -> Iterator[tuple[int, str]]:
    """In the order in which they are shown, each after its rank."""
    others = in_order(answer.changes.keys() - set(answer.moved))
    others.sort(key=lambda name: bool(BROUGHT_BY_TORCH.fullmatch(name)))
    if others:
        yield 3, f"Moves with it: {_listed([_change(answer, name) for name in others], 80)}"
    elif answer.changes and (answer.verdict != "broken" or answer.regressions):
        yield 6, "No other pin moves."
    for number, text in enumerate(_by_reason(answer.regressions)):
        yield (0 if number == 0 else 4 if number < 3 else 9), text
    if answer.verdict != "good" and not answer.regressions:
        yield from ((0 if number == 0 else 7, reason) for number, reason in enumerate(answer.reasons))
    if answer.culprits:
        yield 1, f"Culprit: {'; '.join(_culprits(answer))}."
    if later := answer.mended_later:
        name = answer.culprits[0].package
        yield 2, f"It is mended later: {name} {later.pins[name]} was run too, and works."
    if answer.verdict != "broken" and answer.passed:
        yield 5, f"Passed: {', '.join(answer.passed)}."
    for number, warning in enumerate(answer.warnings):
        yield (2 if number < 3 else 8), f"Warning: {warning}"
    if answer.already_failing:
        titles = list(dict.fromkeys(failure.title for failure in answer.already_failing))
        yield 2, f"Fails without the move too: {_listed(titles, 68)}."
    if missed := [
        *sorted(answer.untested),
        *(f"the {name} check ({why})" for name, why in answer.not_run.items()),
    ]:
        yield 1, f"Not tested here: {', '.join(missed)}."
    if answer.by_hand and (answer.command or (answer.repair and not answer.repair.is_base)):
        yield 3, f"The command below does not change {answer.by_hand}: edit the pin there as well."


def _culprits(answer: Answer) -> Iterator[str]:
    for each in answer.culprits:
        if each.last_good and each.first_bad:
            yield f"{each.package} {each.first_bad} is the first release that fails, after {each.last_good}"
        else:
            yield f"adding {each.package} {each.first_bad}" if each.first_bad else f"removing {each.package}"


def _by_reason(failures: Iterable[Failure]) -> Iterator[str]:
    """What the user's own code meets comes first."""
    alike: dict[str, list[Failure]] = {}
    for failure in sorted(failures, key=lambda failure: failure.check != "usage"):
        alike.setdefault(failure.reason, []).append(failure)
    for reason, same in alike.items():
        places = [same[0].title] if len(same) == 1 else dict.fromkeys(failure.check for failure in same)
        yield f"{', '.join(places)}: {reason}"


def _advice(answer: Answer) -> tuple[str, str | None]:
    if answer.command:
        edit = (
            f" (pyproject.toml's {_listed(answer.overstepped, 50)} must change too)"
            if answer.overstepped
            else ""
        )
        return f"To take it{edit}:", answer.command
    if repair := answer.repair:
        names = [
            name for name in repair.pins if name in (*answer.moved, *(c.package for c in answer.culprits))
        ]
        pins = _listed([f"{name} {repair.pins[name]}" for name in names or repair.pins], 48)
        if not pins:
            return "This was run too, and works:", repair.command
        if not all(each.last_good and each.first_bad for each in answer.culprits):
            return f"It works with {pins}, verified. To take that:", repair.command
        if repair.is_base:
            return f"Stay on {pins}: it is the last that works before the break.", repair.command
        return f"The newest that works before that is {pins}, verified. To take it:", repair.command
    if answer.verdict == "good":
        return "", None
    return "For the logs and all else that was found, add --verbose.", None


def _command(command: str | None) -> list[str]:
    """Continued over lines as a shell reads them."""
    lines = [""] if command else []
    for word in plain(command or "").split(" ") if command else ():
        if lines[-1] and len(lines[-1]) + len(word) > _COLUMNS - 6 and lines[-1].count("'") % 2 == 0:
            lines[-1:] = [f"{lines[-1]} \\", ""]
        lines[-1] += f" {word}"
    return [f"   {line}" for line in lines]


def _change(answer: Answer, name: str) -> str:
    old, new = answer.changes[name]
    return f"{name} {old} → {new}" if old and new else f"{name} {new} (new)" if new else f"{name} (removed)"


def _listed(items: Sequence[str], room: int) -> str:
    """As many as fit, and at least one."""
    texts = (
        ", ".join(items[:count]) + f" and {len(items) - count} more" * (count < len(items))
        for count in range(len(items), 0, -1)
    )
    shortest = ""
    for shortest in texts:
        if len(shortest) <= room:
            break
    return shortest


def _wrapped(text: str, most: int) -> list[str]:
    lines = textwrap.wrap(
        plain(text), _COLUMNS, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
    )
    return (
        lines
        if len(lines) <= most
        else [*lines[: most - 1], shorten(f"{lines[most - 1]} {lines[most].strip()}", _COLUMNS)]
    )


def _details(answer: Answer) -> Iterator[tuple[str, list[str]]]:
    """Everything, uncut, under headings."""
    yield "Regressions", [f"{each.title}: {each.reason}" for each in answer.regressions]
    yield "Why", [] if answer.regressions or answer.verdict == "good" else answer.reasons
    yield "Culprits", list(_culprits(answer))
    yield "Mended in a later release, verified", [answer.mended_later.command] if answer.mended_later else []
    yield "Warnings", answer.warnings
    yield "Changes", [_change(answer, name) for name in in_order(answer.changes)]
    yield f"Passed on {answer.hardware}", [", ".join(answer.passed)] * bool(answer.passed)
    yield "Fails without the move too", [f"{each.title}: {each.reason}" for each in answer.already_failing]
    yield "Not tested here", [f"{name}: {why}" for name, why in (answer.untested | answer.not_run).items()]
    yield "Notes", list(dict.fromkeys(answer.notes))


def evidence(answer: Answer, out: Path) -> Iterator[str]:
    logs = {
        each.log: each.title for each in reversed([*answer.regressions, *answer.already_failing]) if each.log
    }
    files = [f"{side} lock: {out / path}" for side, path in answer.locks.items()]
    files += [f"log of {title}: {out / log}" for log, title in logs.items()]
    for heading, lines in (*_details(answer), ("Files", files)):
        yield from ["", f"{heading}:", *(f"  {plain(line)}" for line in lines)] if lines else ()
    yield f"\nChecks run now: {answer.runs}."


def as_markdown(answer: Answer) -> str:
    advice, command = _advice(answer)
    blocks = [f"## compat try\n\n**{escaped(headline(answer))}**"]
    blocks += [escaped(advice), fenced(command)] if command else []
    for heading, lines in _details(answer):
        blocks += (
            [f"### {escaped(heading)}", "\n".join(f"- {escaped(line)}" for line in lines)] if lines else []
        )
    return "\n\n".join(blocks) + "\n\n"
