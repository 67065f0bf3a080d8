"""Chooses the releases that "latest", a series or a range stands for."""

import difflib
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from compat import clock
from compat.errors import InputError, MachineError
from compat.locking.builds import nccl_packages, newest_of_channel
from compat.locking.checkouts import locked_commit
from compat.locking.index import Index
from compat.locking.target import Target
from compat.planning import forms
from compat.planning.addresses import Git, is_git
from compat.planning.remembered import question
from compat.planning.stack import MAIN_PACKAGES
from compat.versions import PSEUDO

_USUAL = {*MAIN_PACKAGES, *PSEUDO, "accelerate"}


class IndexChooser:
    """A `Chooser` that asks the index. `chosen` is what it answered, for listing sessions later with no network."""

    def __init__(self, index: Index, matrix: Path) -> None:
        self._index = index
        self._matrix = matrix
        self.chosen: dict[str, Sequence[str]] = {}

    def __call__(self, axis: str, value: str, python: str, as_of: str) -> Sequence[str]:
        asked = question(axis, value, python, as_of)
        if asked not in self.chosen:
            self.chosen[asked] = self._choose(axis, value, python, as_of)
        return self.chosen[asked]

    def _choose(self, axis: str, value: str, python: str, as_of: str) -> Sequence[str]:
        if is_git(value):
            return [str(locked_commit(self._index.settings, Git.parse(value)))]
        until = None if as_of in ("latest", "release") else clock.end_of_day(as_of)
        wanted = f"for Python {python} as of {as_of}" if until else f"for Python {python}"
        if value in forms.CHANNELS:
            if newest := newest_of_channel(self._index, value, Target(python), until):
                return [newest]
            raise MachineError(
                f'{self._matrix}: torch = "{value}", but that channel of the torch index has no torch {wanted}. '
                "Check torch-index under [sources], and the date."
            )
        names = nccl_packages(self._index, until) if axis == "nccl" else [axis]
        found = {version for name in names for version in self._index.available(name, Target(python), until)}
        releases = sorted({Version(v.base_version if axis == "nccl" else v.public) for v in found})
        if chosen := forms.choose(value, releases):
            return chosen
        self._index.confirm_reachable(names)
        if releases:
            fix = f"Its newest releases: {', '.join(map(str, releases[-8:]))}."
        else:
            close = difflib.get_close_matches(axis, _USUAL - {axis}, n=1, cutoff=0.8)
            fix = f'Did you mean "{close[0]}"?' if close else "Check the name, the date and [sources]."
        raise InputError(f'{self._matrix}: {axis} = "{value}" matches no release {wanted}. {fix}')
