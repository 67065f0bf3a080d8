"""Short names for the stacks of a run: "torch 2.6.0, peft 0.18.0", where those two tell them apart."""

import threading
from collections import Counter
from collections.abc import Iterable, Sequence

from compat.planning.forms import NONE
from compat.planning.stack import Stack, in_order

_LONGEST = 60  # characters, past which a name keeps only what it needs to be different
_AS_OF, _EXTRA = " as of", " extra"  # no axis can have these names


class StackNames:
    """A name, once given, stays. It is never given to another stack, or to another lock of the same stack."""

    def __init__(self, stacks: Iterable[Stack] = ()) -> None:
        self._shown: list[str] = []
        self._rare: list[str] = []  # packages that only some of the stacks have, the rarest first
        self._introduced = 0
        self._having: Counter[str] = Counter()  # how many of those have each package
        self._names: dict[str, str] = {}  # by id
        self._taken: dict[str, dict[str, str]] = {}  # by name, the first stack that had it
        self._locks: dict[str, str] = {}  # the first that each stack was seen with
        self._guard = threading.Lock()
        self.introduce(stacks)

    def introduce(self, stacks: Iterable[Stack]) -> None:
        """Choose what to show of stacks that will be in view together."""
        described = [_described(stack) for stack in {stack.id: stack for stack in stacks}.values()]
        keys = in_order({key for each in described for key in each})
        keys.sort(key=lambda key: key in (_AS_OF, _EXTRA))
        varying = [key for key in keys if len({each.get(key) for each in described}) > 1]
        axes = [key for key in varying if key not in (_AS_OF, _EXTRA)]
        shown = axes if _count(described, axes) == _count(described, varying) else varying
        if any(len(_words(each, shown)) > _LONGEST for each in described):
            shown = _fewest(described, varying)
        self._shown = shown or self._shown
        self._introduced += len(described)
        self._having.update(key for each in described for key in each)
        rare = (key for key in reversed(axes) if self._having[key] < self._introduced)
        self._rare = sorted(rare, key=self._having.__getitem__)

    def __call__(self, stack: Stack, lock: str | None = None) -> str:
        with self._guard:
            if stack.id not in self._names:
                name = self._short(stack) or ("your lock" if stack.base else f"python {stack.python}")
                self._names[stack.id] = f"{name} [{stack.id[-6:]}]" if name in self._taken else name
                self._taken.setdefault(name, _described(stack))
            is_other = lock and self._locks.setdefault(stack.id, lock) != lock
        return f"{self._names[stack.id]} [lock {lock[:6]}]" if lock and is_other else self._names[stack.id]

    def _short(self, stack: Stack) -> str:
        """Name a stack by what varies. Add rare packages too, since in a survey they are the ones being tried."""
        described, keys = _described(stack), list(self._shown)
        for key in self._rare:
            if key not in keys and len(_words(described, [*keys, key])) <= _LONGEST:
                keys.append(key)
        keys = keys if _words(described, keys) else list(stack.packages)[:3]
        while namesake := self._taken.get(_words(described, keys)):  # from an earlier round
            telling = [k for k in described if k not in keys and described[k] not in ("", namesake.get(k))]
            if not telling:
                break
            keys.append(telling[-1])
        return _words(described, keys)


def _described(stack: Stack) -> dict[str, str]:
    """Return the words for each thing that may tell the stack from another."""
    words = {axis: f"{axis} {stack.versions.get(axis, value)}" for axis, value in stack.choices}
    words |= {axis: f"no {axis}" for axis, value in stack.choices if value == NONE}
    words[_AS_OF] = "" if stack.as_of == "release" else f"as of {stack.as_of}"
    return words | {_EXTRA: f"with {' '.join(stack.extra)[:_LONGEST]}" if stack.extra else ""}


def _words(described: dict[str, str], keys: Sequence[str]) -> str:
    return ", ".join(filter(None, map(described.get, keys)))


def _count(described: Sequence[dict[str, str]], keys: Sequence[str]) -> int:
    return len({tuple(map(each.get, keys)) for each in described})


def _fewest(described: Sequence[dict[str, str]], keys: Sequence[str]) -> list[str]:
    chosen: list[str] = []
    while _count(described, chosen) < _count(described, keys):
        chosen.append(max(keys, key=lambda key: _count(described, [*chosen, key])))
    return [key for key in keys if key in chosen]
