"""The good or the bad side of a bisect, from a file or a stack id to a lock."""

import os
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from compat import clock
from compat.envfiles.listing import Listing
from compat.envfiles.reader import read_environment
from compat.errors import InputError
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
from compat.records.store import Store
from compat.rows.build import row_of
from compat.running.checklist import check_requirements
from compat.running.environments import stored_lock
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.running.user_locks.reading import checked_names
from compat.versions import NCCL_PACKAGE, PSEUDO, cuda_axis, cuda_of_build, derived


@dataclass(frozen=True)
class Side:
    lock: Lock
    named: tuple[str, ...] = ()
    user_lock: UserLock | None = None


def read_sides(packages: Packages, store: Store, progress: Progress, good: str, bad: str) -> list[Side]:
    given = {"--good": good, "--bad": bad}
    files = {flag: Path(text) for flag, text in given.items() if text == "-" or os.path.exists(text)}
    whole = {flag: found for flag, path in files.items() if (found := _whole_lock(packages, path))}
    listings = {flag: read_environment(path) for flag, path in files.items() if flag not in whole}
    sides = {
        flag: _of_stack(packages, store, flag, text) for flag, text in given.items() if flag not in files
    }
    for flag, (stack, user_lock) in whole.items():
        try:
            lock = packages.user_locker.on_base(stack, user_lock)
        except Unresolvable as refusal:
            raise InputError(f"{flag} {given[flag]}: it cannot be installed as it is. {refusal}") from None
        sides[flag] = Side(lock, (*checked_names(user_lock), *lock.direct), user_lock)
    pythons = [listing.versions.get("python") for listing in listings.values()]
    pythons += [*(side.lock.python for side in sides.values()), *packages.matrix.axes.get("python", ())]
    python = next(filter(None, pythons), RUNNING_PYTHON)
    for flag, listing in listings.items():
        sides[flag] = Side(_of_listing(packages, progress, f"{flag} {given[flag]}", listing, python))
    return [sides[flag] for flag in given]


def _whole_lock(packages: Packages, path: Path) -> tuple[Stack, UserLock] | None:
    """None for a mere list of releases, which is completed as a matrix's stack would be."""
    if not path.is_file():
        return None
    python = python_of(path)
    python = packages.matrix.axes.get("python", [python])[0] if python == RUNNING_PYTHON else python
    lock = packages.read_lock(path, python)
    has_more = (
        lock.is_solved or lock.origins or lock.indexes or lock.find_links or packages.project.goes_with(lock)
    )
    return (Stack.of({"python": python}), lock) if has_more else None


def _of_stack(packages: Packages, store: Store, flag: str, text: str) -> Side:
    """One id can stand for both sides of a regression: the good side is its last lock that was good."""
    matrix = packages.matrix
    recorded = {name: records for name, records in store.stacks.items() if records and name.startswith(text)}
    planned = {}
    if text not in recorded:
        stacks = expand(matrix, IndexChooser(packages.index, matrix.path), Selection())
        planned = {stack.id: stack for stack in stacks if stack.id.startswith(text)}
    names = [text] if text in (*recorded, *planned) else sorted({*recorded, *planned})
    if len(names) != 1:
        problem = (
            f"the start of {len(names)} stack ids"
            if names
            else f"no file, and no stack of {matrix.path} or {store.folder}"
        )
        raise InputError(
            f"{flag} {text}: this is {problem}. Give a lock, a freeze or an id from `compat plan`."
        )
    records = recorded.get(names[0], [])[::-1]
    stack = planned.get(names[0]) or records[0].as_stack()
    if flag == "--good":
        records.sort(key=lambda record: row_of([record], store.evidence).row["status"] != "good")
    lock = next(filter(None, (stored_lock(store, record.lock) for record in records)), None)
    try:
        return Side(lock or packages.lock(stack), tuple(stack.named))
    except Unresolvable as refusal:
        raise InputError(
            f"{flag} {text}: it does not resolve, so there is nothing to run. {refusal}"
        ) from None


def _of_listing(packages: Packages, progress: Progress, place: str, listing: Listing, python: str) -> Lock:
    """What the file leaves open is resolved as the matrix would."""
    if listing.build not in (None, "cpu") and not cuda_of_build(listing.build or ""):
        raise InputError(
            f"{place}: its torch is a {listing.build} build. Only CUDA and CPU builds can be locked."
        )
    wanted = {name: f"=={version}" for name, version in listing.versions.items()} | dict(listing.ranges)
    wanted = {name: text for name, text in wanted.items() if name not in (*PSEUDO, *listing.unreleased)}
    if listing.unreleased:  # the index's package of the same name may be a stranger's
        progress.say(f"{place}: these are no releases, so they are left out: {', '.join(listing.unreleased)}")
    nccl = None
    if "torch" in wanted:  # an override contradicts torch's own pin, so the resolver must not see it
        nccl = listing.versions.get("nccl") if any(map(NCCL_PACKAGE.fullmatch, wanted)) else None
        wanted = {name: text for name, text in wanted.items() if not NCCL_PACKAGE.fullmatch(name)}
    axes = {"python": listing.versions.get("python", python), "cuda": cuda_axis(listing.build)}
    try:
        lock = _lock(packages, axes, wanted, listing.complete)
        if nccl and nccl != derived({name: pin.version for name, pin in lock.pins.items()}).get("nccl"):
            lock = _lock(packages, axes | {"nccl": nccl}, wanted, listing.complete)
    except (Unresolvable, InvalidRequirement) as refusal:
        raise InputError(
            f"{place}: its versions cannot be installed together from the matrix's sources. {refusal} "
            "Correct or remove the lines at fault."
        ) from None
    if added := sorted(name for name in lock.pins if name not in wanted and name not in listing.versions):
        listed = ", ".join(added[:5]) + ", ..." * (len(added) > 5)
        progress.say(f"{place} does not list all that it needs, so these were added: {listed}")
    return lock


def _lock(packages: Packages, axes: dict[str, str], wanted: dict[str, str], is_complete: bool) -> Lock:
    matrix = packages.matrix
    extra = [str(Requirement(f"{name}{text}")) for name, text in wanted.items()]
    stack = Stack.of(axes, extra)
    if is_complete:
        axes = axes | {
            n: NONE for n in companion_names(stack, check_requirements(matrix, stack)) if n not in wanted
        }
    for_checks = check_requirements(matrix, stack)
    try:
        return packages.locker.lock(Stack.of(axes, extra, matrix.as_of), for_checks=for_checks)
    except Unresolvable:  # the file may be newer than the matrix's date
        return packages.locker.lock(Stack.of(axes, extra, clock.now()[:10]), for_checks=for_checks)
