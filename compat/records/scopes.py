"""What a frontier run set out to map, kept in `scopes/` so that a table can be drawn from the folder alone."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from compat.digest import digest
from compat.errors import InputError
from compat.files import write_atomic

_FORMAT = 1


@dataclass(frozen=True)
class Scope:
    python: str
    # For each pair, as "peft transformers": the checks that it can affect.
    pairs: dict[str, list[str]] = field(default_factory=dict)
    releases: dict[str, list[str]] = field(default_factory=dict)  # whether or not they have been run
    # What packages require of each other: {"vllm": {"0.10.0": {"torch": "==2.7.1"}}}.
    declared: dict[str, dict[str, dict[str, str]]] = field(default_factory=dict)


def read_scopes(folder: Path) -> dict[str, Scope]:
    """Return the scope of each Python. Runs and shards each leave a file, and a scope is all that they say."""
    return _joined(map(_read, _files(folder)))


def add_scopes(folder: Path, scopes: Iterable[Scope] = ()) -> None:
    """Join these to the folder's, in one file for each Python. Its content names it, so merging stays a copy."""
    old = _files(folder)
    kept = set()
    for scope in _joined([*map(_read, old), *scopes]).values():
        text = json.dumps({"format": _FORMAT, **vars(scope)}, separators=(",", ":"), sort_keys=True)
        kept.add(path := folder / "scopes" / f"{digest(text)}.json")
        if path not in old:
            write_atomic(path, text + "\n")
    for path in set(old) - kept:
        path.unlink(missing_ok=True)


def _files(folder: Path) -> list[Path]:
    return sorted((folder / "scopes").glob("[!.]*.json"))


def _read(path: Path) -> Scope | None:
    """Read a file, or return None if another run has just joined it to its own."""
    import msgspec  # here, since `compat check` needs `Scope` and not this

    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > _FORMAT:
            raise InputError(f"{path}: this file is from a newer compat. Upgrade compat to read it.")
        return msgspec.convert(fields, Scope)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path}: damaged. Remove it, and `compat run` writes it again.") from None


def _joined(scopes: Iterable[Scope | None]) -> dict[str, Scope]:
    found: dict[str, Scope] = {}
    for scope in filter(None, scopes):
        whole = found.setdefault(scope.python, Scope(scope.python))
        for ours, theirs in ((whole.pairs, scope.pairs), (whole.releases, scope.releases)):
            for key, items in theirs.items():
                ours[key] = sorted({*ours.get(key, ()), *items})
        for name, releases in scope.declared.items():
            for version, requirements in releases.items():
                limits = whole.declared.setdefault(name, {}).setdefault(version, {})
                # A matrix notes no limit on a package that it does not map, so "" must not replace another's.
                limits |= {needed: limit or limits.get(needed, "") for needed, limit in requirements.items()}
    return found
