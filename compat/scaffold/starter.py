"""A first matrix where there is no lock: the stack that someone has today, and its likely upgrades."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from compat.envfiles.listing import Listing
from compat.locking.builds import FAMILY
from compat.planning import forms
from compat.planning.reader import PACKAGE_NAME
from compat.planning.stack import in_order
from compat.running.user_locks.reading import NOTABLE
from compat.versions import PSEUDO

_MAIN = ("torch", "torchtune", "transformers", "lm-eval")  # each is upgraded alone
_SUPPORTING = ("torchvision", "torchaudio", "torchao", "peft", "accelerate", "datasets", "trl", "numpy")
_WITHOUT_ANY = ("torch", "transformers", "lm-eval")
_SHORT_LIST = 8  # with none of the main packages, a list this short is itself the stack
HEAD = """\
# `compat plan` lists these stacks, and `nox -s matrix` tests them.

as-of = "latest"       # resolve anew each time, to catch drift in packages that nobody pinned
ranks = [1, 2, 4, 8]   # counts above the cards present are skipped
cpu-ranks = [1, 2]     # in place of ranks where there is no GPU
"""
TAIL = """\
# Your own program, run in every stack:
# [[check]]
# name = "our-training"
# command = ["python", "train.py"]
# inputs = []   # its results last until a file changes that git does not ignore
"""


@dataclass
class CurrentStack:
    """What can be locked of an environment."""

    axes: dict[str, str]
    ranges: dict[str, str] = field(default_factory=dict)  # named, and not pinned
    notes: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        pinned = (name for name, value in self.axes.items() if name not in PSEUDO and value != forms.NONE)
        return in_order({*pinned, *self.ranges})


def current_stack(listing: Listing) -> CurrentStack:
    current = CurrentStack({"python": forms.RUNNING_PYTHON}, notes=list(listing.notes))
    try:
        current.axes["python"] = forms.normalise("python", listing.versions.get("python", forms.DEFAULT))
    except ValueError:
        current.notes.append(
            f"Python {listing.versions['python']} is too old to test, so {forms.RUNNING_PYTHON} stands in."
        )
    for name in _chosen(listing):
        if name in listing.unreleased and name not in (*_MAIN, *_SUPPORTING, *NOTABLE):
            # A package of that name on an index may be a stranger's.
            current.notes.append(f"{name} comes from no index, so it is left out.")
        elif name in listing.unreleased:
            current.ranges[name] = ""
            current.notes.append(f"{name} is not a release that an index has, so it is not pinned.")
        elif name not in listing.versions:
            current.ranges[name] = _specifier(listing.ranges[name])
        elif _is_release(version := listing.versions[name]):
            current.axes[name] = forms.normalise(name, f"=={version}")
        else:
            current.ranges[name] = ""
            current.notes.append(f"{name} {version} is not a release that an index has, so it is not pinned.")
    if "torchtune" in current.names and "torchao" not in current.names and listing.complete:
        current.axes["torchao"] = forms.NONE
    if listing.build and "torch" in current.names:
        try:
            current.axes["cuda"] = forms.normalise("cuda", listing.build)
        except ValueError:
            current.notes.append(
                f"The {listing.build} build of torch cannot be tested, so the default one stands in."
            )
    if current.names and (others := {*listing.versions, *listing.ranges} - {*current.names, *PSEUDO}):
        current.notes.append(
            f"The other {len(others)} packages are not held. To hold every pin, save the listing in your repository, "
            'and add base = "FILE" to the matrix.'
        )
    if not current.names:
        current.notes.append(
            f"None of {', '.join(_MAIN)} was found, so the matrix tests the newest releases only. "
            "To start from your stack, give its pip freeze with --from FILE."
        )
    return current


def _chosen(listing: Listing) -> list[str]:
    listed = [
        n for n in (*listing.versions, *listing.ranges) if n not in PSEUDO and PACKAGE_NAME.fullmatch(n)
    ]
    if any(name in listed for name in _MAIN):
        return [name for name in listed if not listing.complete or name in (*_MAIN, *_SUPPORTING, *NOTABLE)]
    return listed if len(listed) <= _SHORT_LIST else []


def _is_release(version: str) -> bool:
    try:
        return not Version(version).is_devrelease
    except InvalidVersion:
        return False


def _specifier(text: str) -> str:
    try:
        return str(SpecifierSet(text))
    except InvalidSpecifier:
        return ""


def matrix_text(current: CurrentStack) -> str:
    upgradable = [name for name in current.names if name in _MAIN] or current.names
    # The supporting packages are left to the resolver: the newest of each is often above another's cap.
    newest = {"python": current.axes["python"]} | dict.fromkeys(upgradable or _WITHOUT_ANY, forms.LATEST)
    blocks = [HEAD, block("[axes]", "the newest of everything", {axis: [v] for axis, v in newest.items()})]
    if current.names:
        fields = _fields(current.axes, current.ranges) | {"required": True}
        blocks.append(block("[[include]]", "today's stack. The run fails unless it is good", fields))
    if len(current.names) <= 1:  # its upgrade is already under [axes]
        upgradable = []
    for name in upgradable:
        axes, ranges = current.axes | {name: forms.LATEST}, current.ranges.copy()
        ranges.pop(name, None)
        if name == "torch":  # the newest has other builds, and what is compiled against it moves too
            axes.pop("cuda", None)
            followers = [other for other in FAMILY[1:] if other in current.names and other != "torchao"]
            axes = {axis: value for axis, value in axes.items() if axis not in followers}
            ranges |= dict.fromkeys(followers, "")
            axes |= dict.fromkeys(axes.keys() & {*NOTABLE}, forms.COMPATIBLE)
        blocks.append(block("[[include]]", f"the same, with the newest {name}", _fields(axes, ranges)))
    return "\n".join([*blocks, TAIL])


def _fields(axes: Mapping[str, str], ranges: Mapping[str, str]) -> dict[str, object]:
    """Put ranges under `extra`, where each gives one stack. On an axis it would give one for each series."""
    fields: dict[str, object] = {axis: axes[axis] for axis in in_order(axes)}
    return fields | ({"extra": [name + ranges[name] for name in in_order(ranges)]} if ranges else {})


def block(heading: str, comment: str, fields: Mapping[str, object]) -> str:
    lines = [f"{heading:<22} # {comment}", *(f"{key} = {json.dumps(value)}" for key, value in fields.items())]
    return "\n".join(lines) + "\n"
