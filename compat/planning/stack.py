"""A stack: one version per axis."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from packaging.requirements import Requirement

from compat.digest import digest
from compat.planning.addresses import Git, is_git
from compat.planning.forms import COMPATIBLE, DEFAULT, NONE, RUNNING_PYTHON
from compat.versions import PSEUDO

# The main packages, in the order in which they are shown, with their short names in an id.
_MAIN = {
    "python": "py",
    "torch": "torch",
    "cuda": "cuda",
    "nccl": "nccl",
    "torchtune": "tune",
    "torchao": "ao",
    "transformers": "hf",
    "lm-eval": "eval",
    "peft": "peft",
    "trl": "trl",
}
MAIN_PACKAGES = tuple(name for name in _MAIN if name not in PSEUDO)
_POSITION = {axis: position for position, axis in enumerate(_MAIN)}
_LONGEST_ID = 72  # without its digest


def in_order(packages: Iterable[str]) -> list[str]:
    """Sort the main packages first, and then the others by name."""
    return sorted(packages, key=lambda name: (_POSITION.get(name, len(_POSITION)), name))


@dataclass(frozen=True)
class Stack:
    choices: tuple[tuple[str, str], ...]
    extra: tuple[str, ...] = ()
    as_of: str = "release"
    required: bool = False
    base: str = ""  # the matrix's `base` and `project`, as written

    @classmethod
    def of(
        cls,
        axes: Mapping[str, str],
        extra: Iterable[str] = (),
        as_of: str = "release",
        required: bool = False,
        base: str = "",
    ) -> "Stack":
        """Make a stack. Spelling out a default, or writing axes in another order, gives the same one."""
        chosen = {"python": RUNNING_PYTHON} | {axis: v for axis, v in axes.items() if v != DEFAULT}
        choices = tuple((axis, chosen[axis]) for axis in in_order(chosen))
        return cls(choices, tuple(sorted(set(extra))), as_of, required, base)

    @cached_property
    def axes(self) -> dict[str, str]:
        return dict(self.choices)

    @property
    def python(self) -> str:
        return self.axes["python"]

    @property
    def versions(self) -> dict[str, str]:
        return {axis: _shown(v) for axis, v in self.choices if v != NONE and (axis, v) != ("cuda", "cpu")}

    @property
    def packages(self) -> dict[str, str]:
        """The releases that it names."""
        return {
            axis: value
            for axis, value in self.choices
            if axis not in PSEUDO and value not in (NONE, COMPATIBLE) and not is_git(value)
        }

    @cached_property
    def extra_requirements(self) -> tuple[Requirement, ...]:
        return tuple(map(Requirement, self.extra))

    @property
    def named(self) -> list[str]:
        """The packages that the user asked for, on an axis or as an extra."""
        on_axes = self.versions.keys() - {*PSEUDO}
        return in_order({*on_axes, *(requirement.name for requirement in self.extra_requirements)})

    @cached_property
    def id(self) -> str:
        """Return a name that is safe as a file name and as an image tag. It is stored, so it must never change."""
        ahead = [choice for choice in self.choices if choice[0] in _MAIN.keys() - {"peft", "trl"}]
        choices = [*ahead, *sorted(set(self.choices).difference(ahead))]
        identity = digest([choices, self.extra, self.as_of, *filter(None, [self.base])])
        readable = _words(choices) + ("-base" if self.base and len(choices) == 1 else "")
        if len(readable) > _LONGEST_ID:
            shortened = f"{readable[: _LONGEST_ID - 6].rstrip('.-_')}-{identity[:12]}"
            return showing_peft_and_trl(shortened, self.choices)
        return f"{readable}-{identity[:6]}"


def showing_peft_and_trl(shortened_id: str, choices: Iterable[tuple[str, str]]) -> str:
    """Return the id, or if peft or trl was cut off, one with the same digest that shows the main packages alone."""
    main = [choice for choice in choices if choice[0] in _MAIN]
    if all(_words([choice]) in shortened_id for choice in main if choice[0] in ("peft", "trl")):
        return shortened_id
    return f"{_words(main)[:110]}-{shortened_id[-12:]}"


def _shown(value: str) -> str:
    return f"git.{Git.parse(value).ref[:7]}" if is_git(value) else value


def _words(choices: Iterable[tuple[str, str]]) -> str:
    words = []
    for axis, version in choices:
        short, version = _MAIN.get(axis, axis), _shown(version)
        if version == "cpu":
            words.append(version)
        elif version != NONE:
            words.append(f"{short}_{version}" if short[-1].isdigit() else short + version)
    return re.sub(r"[^a-z0-9._-]", "_", "-".join(words))
