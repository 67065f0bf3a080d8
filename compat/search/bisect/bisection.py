"""`compat bisect`: locks the good and the bad side, finds what fails, and has its culprits searched for."""

import asyncio
import os
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from compat import clock
from compat.checks.catalog import specs
from compat.checks.common.findings import some
from compat.envfiles.listing import Listing
from compat.envfiles.reader import read_environment
from compat.errors import CompatError, InputError
from compat.locking.choices import IndexChooser
from compat.locking.companions import companion_names
from compat.locking.lockfile import Lock
from compat.locking.resolvers import Unresolvable
from compat.locking.user_lock import UserLock
from compat.planning.base_python import python_of
from compat.planning.expansion import expand
from compat.planning.forms import NONE, RUNNING_PYTHON
from compat.planning.selection import Selection
from compat.planning.stack import Stack
from compat.records.model import Device
from compat.records.store import Store
from compat.rows.build import row_of
from compat.running.backends import Options
from compat.running.checklist import check_requirements
from compat.running.comparison import Base, Comparison
from compat.running.environments import stored_lock
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.running.run import open_run
from compat.running.user_locks.reading import checked_names
from compat.search.bisect.culprits import Bisection, find_culprits, title
from compat.search.bisect.mixes import Mixes, difference
from compat.search.trials import FLAKY, NOT_RUN, Trials
from compat.versions import NCCL_PACKAGE, PSEUDO, cuda_axis, cuda_of_build, derived


class _Given(NamedTuple):
    """What --good or --bad stands for."""

    lock: Lock
    named: tuple[str, ...] = ()
    user_lock: UserLock | None = None


async def bisect(packages: Packages, options: Options, good: str, bad: str) -> tuple[Bisection, int, Device]:
    """Return the culprits, the number of real runs that were made, and where they ran."""
    matrix, store, progress = packages.matrix, Store(options.out), Progress()
    old, new = await asyncio.to_thread(_read, packages, store, progress, {"--good": good, "--bad": bad})
    named = {*old.named, *new.named, *matrix.named, *matrix.axes}.union(
        *(each.axes for each in matrix.include)
    )
    named.update(
        Requirement(text).name for text in chain(matrix.extra, *(each.extra for each in matrix.include))
    )
    named.update(*(spec.needs for spec in specs().values()), *(check.needs for check in matrix.check))
    base = Base(Stack.of({"python": old.lock.python or ""}), old.lock) if matrix.base else None
    comparison = Comparison(base, matrix.project_folder)
    async with open_run(packages, options, store, progress, comparison=comparison) as run:
        files = [each.user_lock for each in (old, new) if each.user_lock]
        mixes = await asyncio.to_thread(Mixes, Trials(run), (old.lock, new.lock), named - {*PSEUDO}, files)
        if not (differing := difference(mixes.good, mixes.bad)):
            raise InputError("--good and --bad hold the same versions, so there is nothing to narrow.")
        progress.say(f"Packages that differ: {len(differing)}.")
        return await _search(mixes, good), run.counts["ran"], run.hardware.device


async def _search(mixes: Mixes, good: str) -> Bisection:
    trials, locked = mixes.trials, await mixes.prepared(mixes.bad)
    if not locked.tasks:
        raise InputError(
            "no check of the matrix applies to --bad. Add a [[check]], or name its packages on axes."
        )
    await trials.check(locked)
    failing, doubts = [], []
    for cell, records in trials.records(locked).items():
        if not records or records[-1].outcome == "error":
            doubts.append(f"{title(cell)} could not be run on --bad: {records[-1].reason if records else ''}")
        elif (fault := trials.fault_in(records)) == FLAKY:
            doubts.append(f"{title(cell)} both passes and fails on --bad, so it cannot be followed.")
        elif fault not in (None, NOT_RUN):
            failing.append(cell)
    if doubts and not failing:
        raise CompatError(" ".join(doubts))
    if not failing:
        raise InputError("--bad is not bad: no check fails on it. Add the [[check]] that does to the matrix.")
    found = await find_culprits(mixes, failing)
    if found.is_complete and not found.culprits:
        raise InputError(f"--good {good} is not good. {' '.join(found.notes)} Give one that passes.")
    for doubt in doubts:
        found.doubt(doubt)
    return found


def _read(packages: Packages, store: Store, progress: Progress, given: dict[str, str]) -> list[_Given]:
    """Lock both sides. Files are read first, since the indexes that they name serve both."""
    files = {flag: Path(text) for flag, text in given.items() if text == "-" or os.path.exists(text)}
    whole = {flag: found for flag, path in files.items() if (found := _whole_lock(packages, path))}
    listings = {flag: read_environment(path) for flag, path in files.items() if flag not in whole}
    sides: dict[str, _Given] = {}
    for flag in sorted(given, key=listings.__contains__):  # a listing may need the other side's Python
        place = f"{flag} {given[flag]}"
        try:
            if flag in whole:
                stack, user_lock = whole[flag]
                lock = packages.user_locker.on_base(stack, user_lock)
                sides[flag] = _Given(lock, (*checked_names(user_lock), *lock.direct), user_lock)
            elif flag in listings:
                pythons = [each.versions.get("python") for each in (listings[flag], *listings.values())]
                pythons += [each.lock.python for each in sides.values()]
                python = next(
                    filter(None, [*pythons, *packages.matrix.axes.get("python", ())]), RUNNING_PYTHON
                )
                sides[flag] = _Given(_of_listing(packages, progress, place, listings[flag], python))
            else:
                sides[flag] = _of_stack(packages, store, flag, given[flag])
        except (Unresolvable, InvalidRequirement) as refusal:
            raise InputError(
                f"{place}: it cannot be installed from the matrix's sources. {refusal} "
                "Correct or remove the versions at fault."
            ) from None
    return [sides[flag] for flag in given]


def _whole_lock(packages: Packages, path: Path) -> tuple[Stack, UserLock] | None:
    """Return None for a mere list of releases, which is completed as a matrix's stack would be."""
    if not path.is_file():
        return None
    python = python_of(path)
    python = packages.matrix.axes.get("python", [python])[0] if python == RUNNING_PYTHON else python
    lock = packages.read_lock(path, python)
    if lock.is_solved or lock.origins or lock.indexes or lock.find_links or packages.project.goes_with(lock):
        return Stack.of({"python": python}), lock
    return None


def _of_stack(packages: Packages, store: Store, flag: str, text: str) -> _Given:
    """Find a stack by its id. For --good, take its last good lock, so one id serves both sides of a regression."""
    matrix = packages.matrix
    known = {name: records[-1].as_stack() for name, records in store.stacks.items() if records}
    if text not in known:
        known |= {
            each.id: each for each in expand(matrix, IndexChooser(packages.index, matrix.path), Selection())
        }
    names = [text] if text in known else [name for name in known if name.startswith(text)]
    if len(names) != 1:
        nothing = f"no file, and no stack of {matrix.path} or {store.folder}"
        problem = f"the start of {len(names)} stack ids" if names else nothing
        raise InputError(
            f"{flag} {text}: this is {problem}. Give a lock, a freeze or an id from `compat plan`."
        )
    stack, records = known[names[0]], store.stacks.get(names[0], [])[::-1]
    if flag == "--good":
        records.sort(key=lambda record: row_of([record], store.evidence).row["status"] != "good")
    lock = next(filter(None, (stored_lock(store, record.lock) for record in records)), None)
    return _Given(lock or packages.lock(stack), tuple(stack.named))


def _of_listing(packages: Packages, progress: Progress, place: str, listing: Listing, python: str) -> Lock:
    """Resolve what the file leaves open as the matrix would."""
    if listing.build not in (None, "cpu") and not cuda_of_build(listing.build or ""):
        raise InputError(
            f"{place}: its torch is a {listing.build} build. Only CUDA and CPU builds can be locked."
        )
    wanted = {name: f"=={version}" for name, version in listing.versions.items()} | dict(listing.ranges)
    wanted = {name: text for name, text in wanted.items() if name not in (*PSEUDO, *listing.unreleased)}
    if listing.unreleased:  # the index's package of the same name may be a stranger's
        progress.say(f"{place}: these are no releases, so they are left out: {', '.join(listing.unreleased)}")
    # An NCCL override contradicts torch's own pin, so the resolver must not see it.
    of_nccl = [name for name in wanted if NCCL_PACKAGE.fullmatch(name) and "torch" in wanted]
    extra = [str(Requirement(name + text)) for name, text in wanted.items() if name not in of_nccl]
    axes = {"python": python, "cuda": cuda_axis(listing.build)}
    for_checks = check_requirements(packages.matrix, Stack.of(axes, extra))
    if listing.complete:
        axes |= {
            name: NONE for name in companion_names(Stack.of(axes, extra), for_checks) if name not in wanted
        }

    def resolve(axes: dict[str, str]) -> Lock:
        try:
            return packages.locker.lock(Stack.of(axes, extra, packages.matrix.as_of), for_checks=for_checks)
        except Unresolvable:  # the file may be newer than the matrix's date
            return packages.locker.lock(Stack.of(axes, extra, clock.now()[:10]), for_checks=for_checks)

    lock, nccl = resolve(axes), listing.versions.get("nccl")
    if of_nccl and nccl and nccl != derived(lock.versions).get("nccl"):
        lock = resolve(axes | {"nccl": nccl})
    if added := sorted(name for name in lock.pins if name not in wanted and name not in listing.versions):
        progress.say(f"{place} does not list all that it needs, so these were added: {some(added, most=5)}")
    return lock
