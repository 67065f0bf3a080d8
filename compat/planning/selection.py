"""Narrowing a plan: by `--only`, and into shards."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from compat.errors import InputError
from compat.planning import forms
from compat.planning.stack import Stack

_TERM = re.compile(r"([A-Za-z0-9][\w.-]*)(===?|=|(?=[<>!~]))(.+)")


def split_terms(text: str) -> list[str]:
    """Split `torch >= 2.4, <2.7 peft==0.1` into two terms."""
    text = re.sub(r"\s*([<>=!~]+)\s*", r"\1", text.strip())
    return [term for term in re.split(r"[\s,]+(?=[A-Za-z])", text) if term]


def parse_term(
    term: str, flag: str, spell: Callable[[str, str], str] = forms.normalise
) -> tuple[str, str] | None:
    """Return the axis and value of `torch==2.6.0`, `torch=2.6` or `torchtune=none`; None for a bare word."""
    found = _TERM.fullmatch(term)
    if not found:
        return None
    axis, operator, value = canonicalize_name(found[1]), found[2], found[3]
    is_exact = operator.startswith("==") and value[0].isdigit()
    try:
        return axis, spell(axis, f"=={value}" if is_exact else value)
    except ValueError as error:
        raise InputError(f"{flag} {term}: {error}.") from None


@dataclass(frozen=True)
class Selection:
    """A stack is selected if it meets every condition, and has one of the ids where any is given."""

    conditions: tuple[tuple[str, str], ...] = ()
    ids: tuple[str, ...] = ()

    @classmethod
    def parse(cls, specs: Iterable[str]) -> "Selection":
        written = [term for spec in specs for term in split_terms(spec)]
        terms = {term: parse_term(term, "--only", forms.condition) for term in written}
        conditions = tuple(parsed for parsed in terms.values() if parsed)
        return cls(conditions, tuple(term for term, parsed in terms.items() if not parsed))

    def holds(self, stack: Stack) -> bool:
        """Test a stack that is already planned, where "latest" can no longer be told."""
        chosen = {"cuda": forms.DEFAULT, "nccl": forms.DEFAULT} | stack.axes
        met = (forms.matches(value, chosen.get(axis, forms.NONE)) for axis, value in self.conditions)
        return all(met) and self.has_id(stack)

    def has_id(self, stack: Stack) -> bool:
        """Test a stack's id. The word "required" stands for the id of each required stack."""
        if not self.ids or (stack.required and "required" in self.ids):
            return True
        # The digest at its end is enough, since earlier releases spelled the rest of a long id otherwise.
        return stack.id.startswith(self.ids) or any(each.endswith(stack.id[-13:]) for each in self.ids)


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--shard {text}: write I/N with I from 1 to N, as in 2/3.")
    return int(found[1]), int(found[2])


def shard(stacks: Sequence[Stack], index: int, count: int) -> list[Stack]:
    """Return shard `index`, from 1. A torch build is split only to fill an idle shard, or above twice a fair share."""
    builds: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for stack in sorted(stacks, key=lambda stack: stack.id):
        builds[tuple(stack.axes.get(axis, "") for axis in ("python", "torch", "cuda"))].append(stack.id)
    whole = list(builds.values())
    parts = [math.ceil(len(ids) / (2 * math.ceil(len(stacks) / count))) for ids in whole]
    for _ in range(min(count, len(stacks)) - sum(parts)):
        parts[max(range(len(whole)), key=lambda build: len(whole[build]) / parts[build])] += 1
    pieces = [
        ids[len(ids) * part // n : len(ids) * (part + 1) // n]
        for ids, n in zip(whole, parts, strict=True)
        for part in range(n)
    ]
    shards: list[list[str]] = [[] for _ in range(count)]
    for piece in sorted(pieces, key=len, reverse=True):
        min(shards, key=len).extend(piece)
    chosen = set(shards[index - 1])
    return [stack for stack in stacks if stack.id in chosen]
