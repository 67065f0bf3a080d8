"""The ways to write a version on an axis, and which releases each one means."""

import re
import sys
from collections.abc import Iterable

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from compat.planning.addresses import Git, is_git
from compat.versions import CANDIDATE, PSEUDO, cuda_of_build

NONE, LATEST, DEFAULT = "none", "latest", "default"
PRE = "pre"  # the newest release, pre-releases included
COMPATIBLE = "compatible"  # the newest that resolves with the rest of the stack, which only locking can tell
CHANNELS = ("nightly", "test")  # of PyTorch's index, where a torch is before its release
RUNNING_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_SERIES = re.compile(r"\d+(\.\d+)?")


def normalise(axis: str, written: str) -> str:
    """Return the one spelling of a value. Raise ValueError, with the fix, for what is not a version."""
    if is_git(written.strip()) and axis not in PSEUDO:
        return str(Git.parse(written.strip()))
    value = "".join(written.lower().split())
    if axis == "python":
        return _python(value)
    if axis == "cuda":
        return _cuda(value)
    if value == LATEST or value == (DEFAULT if axis == "nccl" else NONE):
        return value
    if (axis == "torch" and value in CHANNELS) or (axis != "nccl" and value in (PRE, COMPATIBLE)):
        return value
    value = re.sub(r"^(?:==)?(\d+(?:\.\d+)?)\.[*x]$", r"\1", value)
    value = re.sub(r"^(?:==)?(\d+(?:\.\d+)+)\.[*x]$", r"==\1.*", value)  # 0.4.9.* holds 0.4.9.2
    try:
        if not value.startswith(("<", ">", "=", "!", "~")):
            return _plain(Version(value))
        (first, *rest) = specifiers = SpecifierSet(value)
        if not rest and first.operator in ("==", "===") and "*" not in first.version:
            plain = _plain(Version(first.version))
            return f"=={plain}" if _SERIES.fullmatch(plain) else plain
        return str(specifiers)
    except (InvalidVersion, InvalidSpecifier):
        words = [LATEST, DEFAULT] if axis == "nccl" else [LATEST, NONE, PRE, COMPATIBLE, "git+https://..."]
        others = ", ".join(f'"{word}"' for word in (*words, *(CHANNELS if axis == "torch" else ())))
        usual = '"2.6.0", a series such as "2.6", a range such as ">=2.4,<2.7"'
        raise ValueError(f'"{written}" is not a version. Write {usual}, or one of {others}') from None


def _plain(version: Version) -> str:
    if version.local:
        raise ValueError(f'"{version}" names a build. Write "{version.public}", and use the cuda axis')
    return str(version)


def _python(value: str) -> str:
    if value == DEFAULT:
        return RUNNING_PYTHON
    found = re.fullmatch(r"(?:==)?3\.(\d+)(\.(\d+|\*))?", value)
    if not found or int(found[1]) < 9:
        raise ValueError(f'"{value}" is not a Python from 3.9 on. List each one, as in ["3.11", "3.12"]')
    return f"3.{found[1]}"


def _cuda(value: str) -> str:
    if value in (DEFAULT, "cpu"):
        return value
    if found := re.fullmatch(r"(?:==)?(\d\d?\.\d)(\.\d+)?", value):
        return found[1]
    if re.fullmatch(r"cu\d{3}", value) and (cuda := cuda_of_build(value)):
        return cuda
    raise ValueError(f'"{value}" is not a CUDA build. Write "default", "cpu", "12.6" or "cu126"')


def exact(axis: str, value: str) -> str | None:
    """Return the one choice that a value stands for, or None if only the index can tell."""
    if axis in ("python", "cuda") or value in (NONE, DEFAULT, COMPATIBLE):
        return value
    if is_git(value):
        return value if Git.parse(value).is_locked else None
    if re.fullmatch(r"==[^,*=]+", value):
        return value[2:]
    return None if value == LATEST or _SERIES.fullmatch(value) or not value[0].isdigit() else value


def _specifier(value: str) -> SpecifierSet:
    if value == LATEST:
        return SpecifierSet()
    if _SERIES.fullmatch(value):
        return SpecifierSet(f"=={value}.*")
    return SpecifierSet(f"=={value}" if value[0].isdigit() else value)


def choose(value: str, releases: Iterable[Version]) -> list[str]:
    """Return the newest release that fits; for a range, the newest of each series in it."""
    if value == PRE:
        return [str(version) for version in sorted(releases)[-1:]]
    fitting = sorted(_specifier(value).filter(releases))
    if value == LATEST or _SERIES.fullmatch(value):
        return [str(version) for version in fitting[-1:]]
    return list({(version.major, version.minor): str(version) for version in fitting}.values())


def condition(axis: str, written: str) -> str:
    """Normalise a value that selects among choices, where python and cuda take ranges too."""
    is_range = written.lstrip().startswith(("<", ">", "!", "~"))
    return normalise("" if is_range else axis, written)


def matches(value: str, chosen: str) -> bool:
    """Tell whether a choice meets a condition other than "latest" and "pre"."""
    if value == chosen:
        return True
    if value in CHANNELS:
        return ".dev" in chosen if value == "nightly" else chosen.endswith(CANDIDATE)
    if is_git(value):  # a branch stands for whichever of its repository's commits was chosen
        is_same = is_git(chosen) and Git.parse(value).repository == Git.parse(chosen).repository
        return is_same and not Git.parse(value).is_locked
    if value in (NONE, DEFAULT, LATEST, PRE, COMPATIBLE, "cpu"):
        return False
    try:
        return _specifier(value).contains(Version(chosen), prereleases=True)
    except InvalidVersion:
        return False
