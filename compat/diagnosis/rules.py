"""Loads the rules: one file per cause in `causes/`, and `marks.toml` for lines that name no cause.

Beside them, `names.toml` says which package owns a module or class, and `launchers.toml` has each launcher's options.
"""

import re
import tomllib
from collections.abc import Set
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from functools import cache
from pathlib import Path
from typing import Any

from compat.diagnosis.model import Blame
from compat.diagnosis.phrases import PhraseIndex

VERSION_FAULTS = ("api-mismatch", "missing-dependency", "binary-abi-mismatch", "cuda-library-mismatch")
OUT_OF_SPACE = ("disk-full", "shm-too-small")

_HERE = Path(__file__).parent


class Weight(IntEnum):
    """How near to the root a line is. The heaviest decides; among equals, the earliest."""

    FAILED = 10  # says that the run failed, and nothing of why
    ECHO = 20  # a peer went away
    HANDLED = 25  # a fault that was only warned of, or retried
    SIGNAL = 30  # a polite signal, which launchers also send when they clean up
    WAIT = 40  # someone gave up waiting for someone else
    VAGUE = 45  # an error that several causes share
    KILLED = 50  # a fatal signal, sender unknown
    GUESS = 55  # an error that usually has this cause
    STOPPED = 58  # the scheduler says why it ended the job
    FATAL = 60  # the process itself crashed
    LIKELY = 70  # names the cause, but may be wrapped round a more exact error
    TRACED = 75  # read from a traceback's frames
    CERTAIN = 80  # names the cause
    MACHINE = 90  # the machine ran out or broke, which makes any other error suspect


class Mark(StrEnum):
    """The kinds of line that name no cause. `marks.toml` says what each means."""

    NOISE = "noise"
    HANDLED = "handled"
    ASIDE = "aside"
    WRAPPER = "wrapper"
    RESTARTED = "restarted"
    STARTING = "starting"
    PROGRESS = "progress"
    SAVING = "saving"
    FINISHED = "finished"
    CLOSING = "closing"
    TRACEBACK = "traceback"


@dataclass(frozen=True, eq=False)
class LogRule:
    """The keys of a `[[rule]]` table, such as:

        weight = "certain"
        phrases = ["{CUDA|HIP} out of memory", "KV cache & {not enough|insufficient}"]

    A line must hold one of the `phrases`, as whole words in any letter case. `*` is any text, `#` a number, `{a|b}` a
    choice, `^` and `$` the ends of the line, and ` & ` joins parts that may come in any order. Where the message says
    little, `raised_in` matches "PATH in FUNCTION" of the two innermost frames.
    """

    cause: str
    weight: Weight
    alternatives: tuple[str, ...] = ()  # causes that the line cannot rule out; they make the confidence low
    advice: str = ""  # replaces the cause's own
    unless: tuple[str, ...] = ()  # phrases that the line must not hold
    explains: tuple[str, ...] = ()  # the line is a warning, and counts only if a failure holds one of these
    packages: tuple[str, ...] = ()  # who lacked it, or who asked and who lacked it
    instead_of: str = ""  # with `raised_in`: replaces this cause, whatever the message says
    stops: bool = False  # the job was ended from outside, so later errors are consequences
    silent: bool = False  # the run can finish in spite of it, as with a NaN loss
    warns: bool = False  # counts even when logged as a warning
    common: bool = False  # programs print this and carry on, so outside an exception it weighs little
    near_script: bool = False  # does not hold when one library raised it and another had called
    blame: Blame | None = None  # None: its cause's


@dataclass(frozen=True)
class Cause:
    title: str
    advice: str
    blame: Blame
    test: str = ""  # what tells it from its alternatives
    advice_while_saving: str = ""
    advice_inside: dict[str, str] = field(default_factory=dict)  # by a package in the traceback


@dataclass(frozen=True)
class Rulebook:
    causes: dict[str, Cause]
    phrases: PhraseIndex[LogRule | Mark]
    places: PhraseIndex[LogRule]  # matched against a frame, as `PATH in FUNCTION`


def read_data(name: str) -> dict[str, Any]:
    return tomllib.loads((_HERE / name).read_text(encoding="utf-8"))


@cache
def rulebook() -> Rulebook:
    causes = {}
    entries: list[tuple[str, LogRule | Mark]] = []
    places: list[tuple[str, LogRule]] = []
    for path in sorted((_HERE / "causes").glob("*.toml")):
        data = read_data(f"causes/{path.name}")
        for table in data.pop("rule", ()):
            phrases, raised_in = table.pop("phrases", ()), table.pop("raised_in", ())
            weight = Weight[table.pop("weight").upper()]
            options: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in table.items()}
            rule = LogRule(path.stem, weight, **options)
            entries += [(phrase, rule) for phrase in phrases]
            places += [(place, rule) for place in raised_in]
        causes[path.stem] = Cause(**data)
    for name, phrases in read_data("marks.toml").items():
        entries += [(phrase, Mark(name)) for phrase in phrases]
    return Rulebook(causes, PhraseIndex(entries), PhraseIndex(places))


def blame_of(cause: str | None) -> Blame:
    """Return whose fault a cause usually is. `Diagnosis.blame` knows better: a missing compiler is the machine's."""
    known = rulebook().causes.get(cause or "")
    return known.blame if known else "unclear"


_LAUNCHERS = read_data("launchers.toml")
_SIGNS = [(sign, name) for name, launcher in _LAUNCHERS.items() for sign in launcher["signs"]]


def launchers_in(line: str) -> list[str]:
    """Return the launchers whose signs a line shows."""
    return [name for sign, name in _SIGNS if sign in line]


def fit_advice(advice: str, seen: Set[str]) -> str:
    """Fill the blanks of some advice with the options of the launcher that the log shows."""
    launcher: dict[str, str] = next((table for name, table in _LAUNCHERS.items() if name in seen), {})
    wording = _LAUNCHERS["other"] | launcher
    return re.sub(r"\{(logs|port)\}", lambda blank: wording[blank[1]], advice)
