"""Finds a project's lock, prepares its contents for the resolver, and says which indexes it needs."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from compat.checks.catalog import specs
from compat.cuda_facts import PYTORCH_INDEX
from compat.envfiles.documents import is_lock, parse_lock
from compat.envfiles.folders import Folder
from compat.envfiles.listing import Listing, is_everything, within_limits
from compat.envfiles.pyproject import add_uv_settings
from compat.envfiles.reader import read_environment
from compat.envfiles.requirements import read_requirements
from compat.errors import InputError
from compat.files import read_text
from compat.locking.builds import FAMILY
from compat.locking.client import local_path
from compat.locking.index import BUILD
from compat.locking.lockfile import Lock
from compat.locking.settings import IndexSettings, public_index
from compat.locking.target import Target
from compat.locking.user_lock import Contents, OwnProject, Package, UserLock
from compat.locking.user_locker import BROUGHT_BY_TORCH
from compat.planning.base_python import LOCK_LIMIT
from compat.planning.matrix import Sources
from compat.planning.stack import MAIN_PACKAGES
from compat.redact import without_logins
from compat.running.user_locks.places import Places
from compat.versions import PSEUDO

LOCK_NAMES = (
    "uv.lock",
    "poetry.lock",
    "pylock.toml",
    "pdm.lock",
    "Pipfile.lock",
    "requirements.lock",
    "requirements.txt",
)
# Packages that are compiled against torch, or pin it.
NOTABLE = ("vllm", "sglang", "flash-attn", "liger-kernel", "xformers", "unsloth", "deepspeed", "bitsandbytes")
_ANOTHER_FORMAT = re.compile(r"(?m)^[ \t]*(\[|\{|dependencies:)|^(FROM|RUN|import|from) ")
_MEANT_AS_A_PIN = re.compile(r"(?i)[\w.-]+(\[.*\])? *[=<>~!]|(?!python|cuda|version)[\w.-]+:? +v?\d+\.\d\S*$")
# A compiled file says under each pin what brought it. If only other pins did, a move may take it away.
_VIA = re.compile(r"(?m)^([\w.-]+)==[^\n#]*+(?:\n +--hash.*+)*+\s+# via(.*(?:\n +#   .*)*)")
_TORCH_INDEX = re.compile(rf"(.*/whl)(?:/nightly|/test)?/({BUILD.pattern}|rocm[\d.]+|xpu)(?:/simple)?")


def find_lock(folder: Path) -> Path | None:
    return next((folder / name for name in LOCK_NAMES if (folder / name).is_file()), None)


def read_user_lock(path: Path, python: str, project: OwnProject, places: Places) -> UserLock:
    """Read a lock or a requirements file exactly, and any other file, or `-` for standard input, as a listing."""
    file, target = places.as_committed(path.absolute()), Target(python)
    if str(path) == "-":
        return _finished(_of_listing(read_environment(path)), path, project)
    text = read_text(file, limit=LOCK_LIMIT)
    contents = Contents("requirements")
    try:
        if is_lock(within_limits(text)):
            contents, _ = parse_lock(text, target, project)
        elif not _ANOTHER_FORMAT.search(text):
            contents = read_requirements(text, target, Folder.of(path, places.as_committed))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if contents.unread:
        raise InputError(f"{path}: {contents.unread[0]}")
    pinned = sum(bool(each.version or each.place) for each in contents.packages)
    is_clean = contents.packages and not contents.stray
    if not (contents.is_solved or is_clean or pinned > len(contents.stray)):
        return _finished(_of_listing(read_environment(file)), path, project)
    if line := next(filter(_MEANT_AS_A_PIN.match, contents.stray), None):
        raise InputError(f"{path}: {line[:80]!r} is not a requirement. Write it as name==1.0.")
    if contents.tool in ("uv pip compile", "uv export", "pylock"):  # these do not record uv's settings
        add_uv_settings(settings := Contents("uv"), project.settings("uv"), target)
        contents.rewrites, contents.overridden = settings.rewrites, settings.overridden
    lock = _of_contents(contents, path, places)
    if not lock.is_solved:
        via = {name: set(re.findall(r"[\w.-]+", askers)) for name, askers in _VIA.findall(text)}
        brought = {name for name, askers in via.items() if askers <= lock.pins.keys()}
        lock.requirements = [line for line in lock.requirements if Requirement(line).name not in brought]
        lock.asked = set() if is_everything(lock.pins) or lock.tool != "requirements" else lock.names
        lock.build = Lock(text).build
    return _finished(lock, path, project)


def _of_contents(contents: Contents, path: Path, places: Places) -> UserLock:
    """Sort a file's packages into pins, requirements and origins, and find its paths on this machine."""
    lock = UserLock(**vars(contents), own_extras=() if contents.tool in ("poetry", "pdm") else None)
    lock.indexes = list(map(places.index, lock.indexes))
    lock.find_links = [url if re.match("https?://", url) else places.index(url) for url in lock.find_links]
    lock.members = {name: places.path(str(folder)) for name, folder in lock.members.items()}
    for package in lock.packages:
        try:
            _add(lock, package, places)
        except ValueError as error:
            raise InputError(f"{package.where or path}: {error}.") from None
    names = lock.names
    for package in (each for each in lock.elsewhere if each.name):
        version = package.version or package.specifier
        if package.name not in names:
            lock.unselected[package.name] = version
        elif package.name in lock.pins:
            lock.alternatives.setdefault(package.name, set()).add(version)
    dropped = [each.name for each in lock.rewrites if each.name and not each.requirements]
    if dropped := sorted(set(dropped) - names):
        lock.notes.append(f"Your settings for uv leave out {', '.join(dropped)}, and so does compat.")
    return lock


def _add(lock: UserLock, package: Package, places: Places) -> None:
    name, version, specifier = package.name, package.version, package.specifier
    if package.place:
        lock.origins.append((places.origin(package.place, name or None, package.hashes), package.extras))
    elif version and _is_the_systems(version):
        lock.has_system_packages = True
        lock.notes.append(f"{name} {version} is not a release that an index has, so it is left out.")
        return
    elif version:
        earlier = lock.pins.setdefault(name, version)
        if not SpecifierSet(specifier).contains(earlier, prereleases=True):
            fix = 'Choose extras, as in project = ".[cpu]"' if lock.is_solved else "Keep one of the two"
            raise ValueError(f"{name} is pinned to {earlier} already. {fix}")
        lock.hashes.setdefault(name, set()).update(package.hashes)
        if package.index:
            lock.index_of[name] = places.index(package.index)
        specifier = ""
    # Where a lock tells what was asked for, a move may take the rest away.
    if name and (lock.tool not in ("uv", "poetry") or name in lock.asked or package.place):
        lock.requirements.append(str(Requirement(f"{name}[{','.join(package.extras)}]{specifier}")))


def _is_the_systems(version: str) -> bool:
    """Recognise Debian's and Ubuntu's builds, which pip freeze shows as 2.4.0+ubuntu1 or 1.1build1."""
    try:
        return bool(re.search(r"ubuntu|deb\d|dfsg|nmu", Version(version).local or ""))
    except InvalidVersion:
        return True


def _of_listing(listing: Listing) -> UserLock:
    lock = UserLock("listing", has_system_packages=True, build=listing.build, notes=list(listing.notes))
    for name in sorted({*listing.versions, *listing.ranges}.difference(PSEUDO)):
        if name in listing.unreleased:  # the index's package of that name may be a stranger's
            lock.notes.append(
                f"{name} comes from no index, so it is installed only if your project asks for it."
            )
            continue
        try:
            lock.requirements.append(str(Requirement(name + listing.ranges.get(name, ""))))
            if name in listing.versions:
                lock.pins[name] = str(Version(listing.versions[name]))
        except (InvalidRequirement, InvalidVersion):
            lock.notes.append(f"The version of {name} cannot be read, so it is not held.")
    lock.asked = set() if listing.complete else lock.names
    return lock


def _finished(lock: UserLock, path: Path, project: OwnProject) -> UserLock:
    """Take the project itself out, however the file spells it, and find torch's build."""
    gone = {project.name} & lock.names if project.is_package else set()
    lock.own_extras = () if gone else lock.own_extras
    for origin, extras in list(lock.origins):
        file = local_path(origin.read_from or "")
        if origin.source == "." or origin.name in gone:
            gone |= {origin.name}
            lock.own_extras = (*(lock.own_extras or ()), *extras)
            lock.origins.remove((origin, extras))
        elif (name := origin.name) and file and not os.path.exists(file.parent) and not lock.is_solved:
            # conda's packages are all like this in a pip freeze.
            lock.notes.append(f"{name} was installed from a folder that is not here, so it is not held.")
            lock.origins.remove((origin, extras))
    lock.pins = {name: version for name, version in lock.pins.items() if name not in gone}
    if "torch" in lock.pins:
        gone |= {name for name in lock.pins if BROUGHT_BY_TORCH.fullmatch(name)} - lock.asked
    lock.requirements = [text for text in lock.requirements if Requirement(text).name not in gone]
    lock.asked -= gone
    lock.build = _build_of(lock) if "torch" in lock.names else None
    if lock.build and not BUILD.fullmatch(lock.build):
        raise InputError(
            f"{path}: its torch is a {lock.build} build. Only CUDA and CPU builds can be locked."
        )
    return lock


def _build_of(lock: UserLock) -> str | None:
    """Return torch's build, by its pin or its index. A CUDA build that PyTorch does not publish is left open."""
    indexes = map(_TORCH_INDEX.fullmatch, [lock.index_of.get("torch", ""), *lock.indexes])
    build = lock.pins.get("torch", "").partition("+")[2]
    if not re.match("cu|cpu|rocm|xpu", build):
        build = lock.build or next((found[2] for found in indexes if found), "")
    return build if BUILD.fullmatch(build) or build[:2] not in ("", "cu") else None


def checked_names(lock: UserLock) -> set[str]:
    """Return the packages that get checks, as if an axis named them."""
    return lock.asked | notable(lock)


def notable(lock: UserLock) -> set[str]:
    """Return the lock's packages that belong to the fine-tuning stack."""
    of_checks = (name for spec in specs().values() for name in spec.needs)
    return lock.names & {*MAIN_PACKAGES, *NOTABLE, *of_checks}


def with_indexes(
    settings: IndexSettings, sources: Sources, locks: Sequence[UserLock], project: OwnProject
) -> IndexSettings:
    """Add the locks' indexes. The main index stands in for PyPI, and the torch index for PyTorch's."""
    main = {urlsplit(public_index()).hostname, without_logins(settings.index or "").rstrip("/")}

    def is_main(url: str) -> bool:
        return urlsplit(url).hostname in main - {None} or without_logins(url).rstrip("/") in main

    tied = [(name, url) for lock in locks for name, url in lock.index_of.items()]
    urls = [*(url for _, url in tied), *(url for lock in locks for url in lock.indexes)]
    of_torch = [found[1] for url in urls if (found := _TORCH_INDEX.fullmatch(url))]
    others = Counter(url for url in urls if not is_main(url) and not _TORCH_INDEX.fullmatch(url))
    remote = [url for url, _ in others.most_common() if not local_path(url)]
    if sources.no_index:
        others = Counter(filter(local_path, others))
    elif sources.index and tied and remote and not any(map(is_main, urls)):
        del others[remote[0]]  # it was locked from another mirror
    elsewhere = {name for name, url in tied if url in others}
    indexes_of: dict[str, tuple[str, ...]] = {}
    for name, url in tied:
        stand_in = None if name in FAMILY else settings.index  # torch's family comes with its build
        index = url if url in others else stand_in
        if name in elsewhere and index and index not in indexes_of.get(name, ()):
            indexes_of[name] = (*indexes_of.get(name, ()), index)
    logins = (*settings.logins, *project.logins, *(url for lock in locks for url in lock.logins))
    # uv installs from the main index, and has no login but the one in that address.
    of_main = (url for url in logins if without_logins(url).rstrip("/") == (settings.index or "").rstrip("/"))
    links = [*settings.find_links, *(url for lock in locks for url in lock.find_links)]
    if of_torch and settings.torch_index == PYTORCH_INDEX:
        settings = replace(settings, torch_index=of_torch[0])
    return replace(
        settings,
        index=next(of_main, settings.index),
        find_links=tuple(dict.fromkeys(links)),
        indexes_of=indexes_of,
        extra_indexes=tuple(dict.fromkeys(url for lock in locks for url in lock.indexes if url in others)),
        logins=logins,
    )
