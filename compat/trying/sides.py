"""Turns the question into its two locks: the base, and the candidate."""

import difflib
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from compat.checks.common.findings import some
from compat.environments.cache import Cache
from compat.errors import InputError
from compat.files import read_text
from compat.gpu_text import Gpu
from compat.locking import metadata
from compat.locking.index import BUILD
from compat.locking.lockfile import Lock, changes
from compat.locking.resolvers import Unresolvable
from compat.locking.source_builds import BuildFailed
from compat.locking.target import Target
from compat.locking.user_lock import Origin, OwnProject, UserLock
from compat.locking.user_locker import BROUGHT_BY_TORCH
from compat.planning.addresses import Git, is_git, shareable
from compat.planning.base_python import LOCK_LIMIT, python_for, python_of
from compat.planning.forms import NONE
from compat.planning.matrix import Matrix
from compat.planning.selection import split_terms
from compat.planning.stack import Stack
from compat.running.backends import before_download
from compat.running.own_model import OwnModel
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.running.user_locks.places import is_project
from compat.running.user_locks.project import read_project
from compat.running.user_locks.reading import checked_names
from compat.trying.answer import Changes
from compat.trying.commands import not_locked
from compat.trying.committed import Commit
from compat.trying.exercising import main_packages
from compat.versions import cuda_axis

_CHANGED_ELSEWHERE = "it changed only for another platform, extra or group"


@dataclass(frozen=True)
class TryQuestion:
    lock: Path  # the user's own
    moves: tuple[Requirement, ...]
    base: str | None  # a file or a commit, in place of moves
    logins: tuple[str, ...]  # that the addresses of the moves held
    tasks: tuple[str, ...]  # of lm-eval, whose definitions are compared
    model: OwnModel | None
    gpu: Gpu  # the card and the driver that the lock is meant for
    tolerance: float  # by which a score may change
    search_seconds: float  # for finding the culprit


def read_moves(texts: Sequence[str]) -> tuple[Requirement, ...]:
    terms = ([text] if "@" in text or "[" in text else split_terms(text) for text in texts)
    moves: dict[str, Requirement] = {}
    for move in map(_move, chain.from_iterable(terms)):
        if moves.setdefault(move.name, move) is not move:
            raise InputError(f'{move.name} is given twice. Write one range, as in "{move.name}>=1,<2".')
    return tuple(moves.values())


def _move(term: str) -> Requirement:
    try:
        move = Requirement(term)
        move.url = move.url and (str(Git.parse(move.url)) if is_git(move.url) else shareable(move.url))
    except (InvalidRequirement, ValueError):
        raise InputError(
            f'"{term}" is not a move. Write one as "trl==0.20.0", "transformers>=5", trl or "trl @ git+https://...".'
        ) from None
    move.name, move.marker = canonicalize_name(move.name), None
    if move.name == "python":
        raise InputError(
            "python is not a package. To try another Python, put it on an axis of a matrix with `base`."
        )
    return move


def _entry(lock: UserLock, name: str) -> list[str | None]:
    return [lock.pins.get(name), *(origin.source for origin, _ in lock.origins if origin.name == name)]


class Sides:
    """Locks the two sides, and the locks between them. It blocks. Of the matrix it takes no stack."""

    def __init__(self, question: TryQuestion, matrix: Matrix, resolver: str, progress: Progress) -> None:
        self.question, self.progress = question, progress
        lock = question.lock.absolute()
        is_its_base = matrix.base_path is not None and matrix.base_path.resolve() == lock.resolve()
        self._python = python = ((is_its_base and matrix.axes.get("python")) or [python_of(question.lock)])[0]
        is_elsewhere = lock.parent.resolve() not in (matrix.project_folder, matrix.folder)
        matrix = replace(
            matrix,
            base=os.path.relpath(lock, matrix.folder),
            project=None if is_elsewhere and is_project(lock.parent) and not is_its_base else matrix.project,
            python=python,
            as_of="release",
            axes={},
            exclude=(),
            include=(),
            sources=replace(matrix.sources, logins=(*matrix.sources.logins, *question.logins)),
        )
        self.packages = packages = Packages(matrix, resolver, installs_project=True)
        self.mine: UserLock = packages.base(python)
        self._before = self.mine
        self.commit: Commit | None = None
        if question.base and os.path.isfile(question.base):
            self._before = packages.read_lock(Path(question.base), python)
        elif question.base:
            self.commit = Commit(question.base, lock, Cache().area("tries"))
            self._before = packages.read_lock(lock, python, self.commit)
        for move in question.moves:
            self._refuse_unless_movable(move)
        # The matrix may add what its own checks need, and cannot move a pin.
        self._extra = tuple(text for text in matrix.extra if Requirement(text).name not in self.mine.names)
        self.left_out: dict[str, str] = {}  # packages that cannot be built here, each with why

    def _refuse_unless_movable(self, move: Requirement) -> None:
        name, file, project = move.name, self.question.lock, self.packages.project
        if name in self.mine.unselected:
            raise InputError(
                f"{file} has {name} only for another platform, or in an extra or group that is left out. "
                'Choose that in the matrix, as in project = ".[gpu]".'
            )
        if name == project.name and project.is_package:
            raise InputError(f"{name} is your own project. Name one of the packages that it uses.")
        # The index's package of that name may be a stranger's.
        source = next((origin.source for origin, _ in self.mine.origins if origin.name == name), None)
        if source and not (move.url or move.specifier):
            raise InputError(
                f'{file} takes {name} from {source}, not from an index. Write "{name} @ ADDRESS" for another '
                f'commit or file, or "{name}==VERSION" for a release from the index.'
            )

    def base(self) -> Lock:
        try:
            return self._locked(self._before, {})
        except Unresolvable as refusal:
            place = f"--base {self.question.base}" if self.question.base else self.question.lock
            raise InputError(
                f"{place}: it cannot be installed as it is. {refusal} Mend the lock, or name its index under [sources]."
            ) from None

    def candidate(self, base: Lock) -> Lock:
        """Lock the newest releases that the moves allow, or else the newest that resolve. It may refuse."""
        if self.question.base:
            return self._locked(self.mine, {}, near=base)
        moves = [move for move in self.question.moves if not move.url]
        allowed = {move.name: self.releases(move) for move in moves}
        try:
            return self.with_versions({name: releases[-1] for name, releases in allowed.items()})
        except Unresolvable as refusal:
            if all(len(releases) == 1 for releases in allowed.values()):
                raise
            ranges = [f"{move.name}{move.specifier}" for move in moves]
            for name, releases in allowed.items():
                if (old := base.pins.get(name)) and Version(old.public) < Version(releases[-1]):
                    ranges.append(f"{name}>{old.public}")
            try:
                return self.with_versions({}, ranges)
            except Unresolvable:
                raise refusal from None

    def as_asked(self, base: Lock) -> Changes:
        """Give the releases that the moves ask for, when there is no lock to read them from."""
        found: Changes = {}
        for move in (move for move in self.question.moves if not move.url):
            with suppress(Unresolvable):
                old = base.pins.get(move.name)
                found[move.name] = (old.public if old else None, self.releases(move)[-1])
        return found

    def with_old_code(self, base: Lock) -> Lock:
        """Build the project's own packages from the commit of `--base`. One that does not build there stays."""
        for pin in base.direct.values():
            if self.commit and pin.content and (folder := self.commit.old(self.packages.root / pin.source)):
                origin = Origin(pin.source, pin.name, read_from=folder.as_uri())
                with suppress(BuildFailed, InputError):
                    old = self.packages.wheelhouse.pinned(origin, self._python, partial(Lock, base.text)).pin
                    base = Lock(base.text.replace(pin.requirement(), old.requirement()))
        return base

    def lm_eval_wheel(self, lock: Lock) -> Path:
        if "lm-eval" not in lock.pins:
            raise InputError(
                f"--tasks needs lm-eval on both sides, and {self.question.lock} does not have it."
            )
        return self._wheel(lock, "lm-eval")

    def _wheel(self, lock: Lock, name: str) -> Path:
        announce = partial(before_download, self.progress, self.stack(lock))
        return self.packages.wheels.wheels(lock, announce, [lock.pins[name]])[0].path

    def with_versions(self, versions: Mapping[str, str], more: Sequence[str] = ()) -> Lock:
        """Return the user's lock with the moved packages at these releases."""
        moves = self.question.moves
        extra = [str(move) if move.url else str(metadata.without_versions(move)) for move in moves]
        labels = (each.version.partition("+")[2] for m in moves if m.name == "torch" for each in m.specifier)
        label = next(filter(BUILD.fullmatch, labels), None)
        build = {"cuda": cuda_axis(label)} if label else {}
        return self._locked(self.mine, {**versions, **build}, [*extra, *more])

    def releases(self, move: Requirement) -> list[str]:
        """Return those that meet it, the oldest first. Raise Unresolvable if there is none."""
        index, target = self.packages.index, Target(self._python)
        exact = [each.version for each in move.specifier if each.operator == "==" and "*" not in each.version]
        if exact and move.name == "torch" and ("+" in exact[0] or self.mine.build):
            return [Version(exact[0]).public]  # the torch index may be the only one to have it
        offered = list(index.releases(move.name)) if exact else index.available(move.name, target)
        if found := sorted({Version(version.public) for version in move.specifier.filter(offered)}):
            return list(map(str, found))
        index.confirm_reachable([move.name])
        if move.name not in self.mine.names and not index.releases(move.name):
            close = difflib.get_close_matches(move.name, self.mine.names, n=1)
            fix = f'Did you mean "{close[0]}"?' if close else 'Check the name. A move reads "trl==0.20.0".'
            raise InputError(f'neither {self.question.lock} nor the index has a package "{move.name}". {fix}')
        newest = ", ".join(map(str, index.available(move.name, target)[-4:]))
        fix = f"Its newest releases: {newest}." if newest else "Check the name."
        raise Unresolvable(f"No release for Python {self._python} matches {move}. {fix}")

    def _locked(
        self, lock: UserLock, axes: Mapping[str, str], extra: Sequence[str] = (), near: Lock | None = None
    ) -> Lock:
        locker = self.packages.user_locker
        while True:
            absent = {name: NONE for name in self.left_out if name not in lock.pins}
            stack = Stack.of({"python": self._python, **absent, **axes}, (*self._extra, *extra), "latest")
            try:
                return locker.after(stack, lock, self._before, near) if near else locker.on_base(stack, lock)
            except BuildFailed as failure:
                name = self.packages.project.name if failure.package == "." else failure.package
                if not name or name in self.left_out or any(Requirement(text).name == name for text in extra):
                    raise
                self.left_out[name] = str(failure)

    def installable(self, lock: Lock, *, is_base: bool = False) -> Lock:
        """Take out the packages that this machine cannot build. One that fails in the base is no news."""
        for name, pin in lock.pins.items():
            if name not in self.left_out and self.packages.index.is_built_here(pin, lock):
                try:
                    self._wheel(lock, name)
                except BuildFailed as failure:
                    if failure.lacks_toolchain or is_base:
                        self.left_out[name] = str(failure)
        return lock.without(self.left_out)

    def stack(self, lock: Lock, named: Collection[str] = ()) -> Stack:
        axes = {name: lock.pins[name].release for name in named if name in lock.pins}
        return Stack.of(axes | {"python": self._python, "cuda": cuda_axis(lock.build)})

    def named(self, base: Lock, candidate: Lock) -> set[str]:
        """Return the packages that get checks: the user's own choice, those that move, and their direct users."""
        index, target = self.packages.index, Target(self._python)
        moved = {name for name in changes(base, candidate) if not BROUGHT_BY_TORCH.fullmatch(name)}
        named = {*self.packages.matrix.named, *checked_names(self._before), *(moved & base.pins.keys())}
        named |= checked_names(self.mine) | (moved & main_packages())
        named.update(move.name for move in self.question.moves)
        if self.mine.asked:
            return named
        for pin in candidate.pins.values():  # a freeze does not say which of its packages the user chose
            if not index.is_built_here(pin, candidate) and not candidate.is_from_torch_index(pin):
                declared = list(metadata.declared(index.archives.metadata(index.locate(pin, candidate))))
                if any(each.name in moved for each in metadata.needed(pin.name, declared, (), target)):
                    named.add(pin.name)
        return named

    def not_installed(self, base: Lock) -> dict[str, str]:
        """Return the packages of the user's files, or releases of them, that neither side holds, and why."""
        old, new = self._before, self.mine
        unselected = [name for name, pin in new.unselected.items() if old.unselected.get(name) != pin]
        for name, releases in new.alternatives.items():
            if releases != old.alternatives.get(name) and new.pins[name] == old.pins.get(name):
                unselected.append(name)
        absent = dict.fromkeys(old.pins.keys() - base.pins.keys(), "no index has it")
        return dict.fromkeys(unselected, _CHANGED_ELSEWHERE) | absent | self.left_out

    def staleness(self) -> list[str]:
        """Return a sentence if the user's lock is behind their pyproject.toml."""
        unmet = not_locked(self.mine, self.projects, Target(self._python))
        said = (
            f"{self.question.lock} is out of date: pyproject.toml asks for {some(unmet)}. "
            f"compat tests only what is locked, so run `{self.mine.tool} lock` first."
        )
        return [said] if unmet else []

    def doubts(self, base: Lock, candidate: Lock) -> list[str]:
        """Say why the two locks may not show all that changes for the user."""
        if not self.question.base:
            return [
                f"{self.question.lock} does not pin {move.name}, so compat cannot tell which release you have. "
                "Give the output of pip freeze with --from FILE."
                for move in self.question.moves
                if move.name not in (*self.mine.pins, *base.direct, *changes(base, candidate))
                and move.name in base.pins
            ]
        groups = (group for each in self.projects for group in (each.requirements, *each.groups.values()))
        declared = {requirement.name for group in groups for requirement in group}
        declared |= main_packages() if self.mine.is_solved else {*self.mine.names, *self.mine.unselected}
        unbuilt = [name for name in self.left_out if _entry(self._before, name) != _entry(self.mine, name)]
        said = self.staleness() + self._other_python(Path(self.question.base))
        return said + [
            f"{name} could not be tested here: {why}"
            for name, why in self.not_installed(base).items()
            if name in unbuilt or (name in declared and why == _CHANGED_ELSEWHERE)
        ]

    def _other_python(self, base: Path) -> list[str]:
        """Say so if the base is for another Python, since both sides run on the present one."""
        lock = self.question.lock.absolute()
        chosen = lock.with_name(".python-version")
        if self.commit:
            base, chosen = self.commit(lock), self.commit(chosen)
        elif (beside := base.with_name(chosen.name)).exists():
            chosen = beside
        old, new = python_for(read_text(base, limit=LOCK_LIMIT), chosen.parent), python_of(lock)
        said = f"Python moves from {old} to {new}, which was not tested. Put it on an axis of a matrix with `base`."
        return [said] if old != new else []

    @cached_property
    def projects(self) -> list[OwnProject]:
        """Return the user's own project, and then the other members of its workspace."""
        members = (read_project(folder, None, is_wanted=False) for folder in self.mine.members.values())
        return [self.packages.project, *members]

    @property
    def user_locks(self) -> list[UserLock]:
        return [self._before, self.mine]
