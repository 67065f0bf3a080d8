"""A plan written down, so that shards on other machines, and at later hours, work on the same stacks."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from compat.errors import InputError
from compat.files import read_text
from compat.planning import forms
from compat.planning.addresses import Git, is_git
from compat.planning.expansion import STACK_LIMIT
from compat.planning.matrix import Include, Matrix
from compat.planning.reader import PACKAGE_NAME
from compat.planning.stack import Stack

FORMAT = 1
_SIZE_LIMIT = 50_000_000


@dataclass(frozen=True)
class FrozenPlan:
    stacks: Sequence[Stack]
    planned_at: str  # no upload after this moment enters a lock

    def document(self, held: Callable[[Stack], dict[str, str]] = lambda stack: {}) -> dict[str, object]:
        """Return the plan as JSON values. `held` gives the main versions that a stack takes from its base."""
        stacks = [
            {
                "id": stack.id,
                "versions": held(stack) | stack.versions,
                "axes": stack.axes,
                "extra": stack.extra,
                "as_of": stack.as_of,
                "required": stack.required,
                **({"base": stack.base} if stack.base else {}),
            }
            for stack in self.stacks
        ]
        return {"format": FORMAT, "planned_at": self.planned_at, "stacks": stacks}


def read_plan(path: Path, matrix: Matrix | None = None) -> FrozenPlan:
    """Read a plan. It may come from elsewhere, so only `matrix` can say from which addresses to build."""
    parts: list[Matrix | Include] = [matrix, *matrix.include] if matrix else []
    addresses = {Requirement(text).url or "" for part in parts for text in part.extra}
    values = (value for part in parts for values in part.axes.values() for value in values)
    addresses |= {Git.parse(value).repository for value in values if is_git(value)}
    try:
        document = json.loads(read_text(path, limit=_SIZE_LIMIT))
        if document["format"] > FORMAT:
            raise InputError(f"{path}: format {document['format']} is from a newer compat. Upgrade compat.")
        moment = datetime.fromisoformat(document["planned_at"])
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
        stacks = [_stack(entry, addresses) for entry in document["stacks"]]
        if len(stacks) > STACK_LIMIT:
            raise InputError(f"{path}: holds more stacks than the limit of {STACK_LIMIT:,}. Plan fewer.")
        return FrozenPlan(stacks, moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ"))
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        fix = f"Write one with: compat plan --json > {path.name}"
        raise InputError(f"{path}: not a plan ({problem}). {fix}") from None


def _stack(entry: dict[str, Any], addresses: Collection[str]) -> Stack:
    axes, as_of = entry["axes"], entry["as_of"]
    for axis, value in axes.items():
        if not PACKAGE_NAME.fullmatch(axis):
            raise ValueError(f"{axis!r} is not an axis")
        written = f"=={value}" if value[:1].isdigit() else value
        if forms.exact(axis, forms.normalise(axis, written)) != value:
            raise ValueError(f"{value!r} is not one version of {axis}")
        if is_git(value) and Git.parse(value).repository not in addresses:
            raise ValueError(f"{axis} has an address that the matrix does not give")
    if as_of not in ("latest", "release"):
        as_of = date.fromisoformat(as_of).isoformat()
    requirements = [Requirement(text) for text in entry["extra"]]
    if any(requirement.url not in (None, *addresses) for requirement in requirements):
        raise ValueError("an extra requirement has an address that the matrix does not give")
    return Stack.of(axes, map(str, requirements), as_of, bool(entry["required"]), str(entry.get("base", "")))
