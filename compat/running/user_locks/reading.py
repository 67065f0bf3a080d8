"""Finds a project's lock, reads any kind, and says which indexes it needs."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from compat.checks.catalog import specs
from compat.envfiles.documents import parse_lock
from compat.envfiles.listing import Listing
from compat.envfiles.reader import read_environment
from compat.envfiles.requirements import is_everything
from compat.errors import InputError
from compat.files import read_text
from compat.locking.builds import FAMILY
from compat.locking.client import local_path
from compat.locking.index import BUILD
from compat.locking.lockfile import PYTORCH_INDEX
from compat.locking.settings import IndexSettings, public_index
from compat.locking.target import Target
from compat.locking.user_lock import OwnProject, UserLock
from compat.locking.user_locker import BROUGHT_BY_TORCH
from compat.planning.base_python import LOCK_LIMIT
from compat.planning.matrix import Sources
from compat.planning.stack import MAIN_PACKAGES
from compat.redact import without_logins
from compat.running.user_locks.places import Places
from compat.running.user_locks.requirements import RequirementsReader
from compat.running.user_locks.solved import read_solved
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
_MEANT_AS_A_PIN = re.compile(r"(?i)[\w.-]+(\[.*\])? *[=<>~!]|(?!python|cuda|version)[\w.-]+:? +v?\d+\.\d\S*$")
_TORCH_INDEX = re.compile(rf"(.*/whl)(?:/nightly|/test)?/({BUILD.pattern}|rocm[\d.]+|xpu)(?:/simple)?")


def find_lock(folder: Path) -> Path | None:
    return next((folder / name for name in LOCK_NAMES if (folder / name).is_file()), None)


def read_user_lock(path: Path, python: str, project: OwnProject, places: Places) -> UserLock:
    """`-` is standard input."""
    file, target = places.as_committed(path.absolute()), Target(python)
    if str(path) == "-":
        return _finished(_of_listing(read_environment(path)), path, project)
    text = read_text(file, limit=LOCK_LIMIT)
    try:
        if document := parse_lock(text):
            return _finished(read_solved(document, target, project, places), path, project)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        said = error if isinstance(error, ValueError) else "it is not laid out as a lock. Make it again"
        raise InputError(f"{path}: {said}.") from None
    reader = RequirementsReader(target, places)
    if not re.search(r"(?m)^\s*(\[|\{|dependencies:)|^(FROM|RUN|import) ", text):  # not another format
        reader.read(path.absolute(), text)
    lock = reader.lock
    if len(lock.pins) + len(lock.origins) > len(reader.unread) or (lock.requirements and not reader.unread):
        for line in (line for line in reader.unread if _MEANT_AS_A_PIN.match(line)):
            raise InputError(f"{path}: {line[:80]!r} is not a requirement. Write it as name==1.0.")
        lock.asked = set() if is_everything(lock.pins) or lock.tool != "requirements" else lock.names
        lock.build = next(iter(re.findall(r"(?m)^# It needs the (\w+) build", text)), None)
        return _finished(lock, path, project)
    return _finished(_of_listing(read_environment(file)), path, project)


def _of_listing(listing: Listing) -> UserLock:
    lock = UserLock("listing", has_system_packages=True, build=listing.build, notes=list(listing.notes))
    for name in sorted({*listing.versions, *listing.ranges}.difference(PSEUDO)):
        try:
            lock.requirements.append(str(Requirement(name + listing.ranges.get(name, ""))))
            lock.pins |= {name: str(Version(listing.versions[name]))} if name in listing.versions else {}
        except (InvalidRequirement, InvalidVersion):
            lock.notes.append(f"The version of {name} cannot be read, so it is not held.")
    lock.asked = set() if listing.complete else lock.names
    return lock


def _finished(lock: UserLock, path: Path, project: OwnProject) -> UserLock:
    """Takes the project itself out, however the file spells it, and finds torch's build."""
    gone = {project.name} & lock.names if project.is_package else set()
    lock.own_extras = () if gone else lock.own_extras
    for origin, extras in list(lock.origins):
        file = local_path(origin.read_from or "")
        if origin.source == "." or origin.name in gone:
            lock.own_extras = (*(lock.own_extras or ()), *extras)
            lock.origins.remove((origin, extras))
        elif (
            origin.name and file and not os.path.exists(file.parent) and not lock.is_solved
        ):  # as conda's are
            lock.notes.append(
                f"{origin.name} was installed from a folder that is not here, so it is not held."
            )
            lock.origins.remove((origin, extras))
    lock.pins = {name: version for name, version in lock.pins.items() if name not in gone}
    if "torch" in lock.pins:
        gone |= {name for name in lock.pins if BROUGHT_BY_TORCH.fullmatch(name)} - lock.asked
    lock.requirements = [text for text in lock.requirements if Requirement(text).name not in gone]
    lock.asked -= gone

    indexes = [*filter(None, [lock.index_of.get("torch")]), *lock.indexes]
    builds = [found[2] for url in indexes if (found := _TORCH_INDEX.fullmatch(url))]
    label = lock.pins.get("torch", "").partition("+")[2]
    lock.build = label if re.match("cu|cpu|rocm|xpu", label) else lock.build or next(iter(builds), None)
    if "torch" not in lock.names or (
        lock.build and lock.build.startswith("cu") and not BUILD.fullmatch(lock.build)
    ):
        lock.build = None
    if lock.build and not BUILD.fullmatch(lock.build):
        raise InputError(
            f"{path}: its torch is a {lock.build} build. Only CUDA and CPU builds can be locked."
        )
    return lock


def checked_names(lock: UserLock) -> set[str]:
    """The packages that get checks, as if an axis named them."""
    return lock.asked | notable(lock)


def notable(lock: UserLock) -> set[str]:
    """Those of the fine-tuning stack."""
    return lock.names & {
        *MAIN_PACKAGES,
        *NOTABLE,
        *(name for spec in specs().values() for name in spec.needs),
    }


def with_indexes(
    settings: IndexSettings, sources: Sources, locks: Sequence[UserLock], project: OwnProject
) -> IndexSettings:
    """The main index stands in for PyPI, and the torch index for PyTorch's. Any other is asked as the lock says."""
    main = {urlsplit(public_index()).hostname, without_logins(settings.index or "").rstrip("/")}

    def is_main(url: str) -> bool:
        return urlsplit(url).hostname in main - {None} or without_logins(url).rstrip("/") in main

    homes = [(name, url) for lock in locks for name, url in lock.index_of.items()]
    urls = [*(url for _, url in homes), *(url for lock in locks for url in lock.indexes)]
    of_torch = [found[1] for url in urls if (found := _TORCH_INDEX.fullmatch(url))]
    others = Counter(url for url in urls if not is_main(url) and not _TORCH_INDEX.fullmatch(url))
    remote = [url for url, _ in others.most_common() if not local_path(url)]
    is_replaced = sources.index and not any(map(is_main, urls)) and homes  # it was locked from another mirror
    for url in remote if sources.no_index else remote[:1] if is_replaced else ():
        del others[url]
    indexes_of: dict[str, tuple[str, ...]] = {}
    for name, url in homes:
        if url in others and url not in indexes_of.get(name, ()):
            indexes_of[name] = (*indexes_of.get(name, ()), url)
        elif (
            url not in others
            and name not in FAMILY
            and settings.index
            and any(n == name and u in others for n, u in homes)
        ):
            indexes_of[name] = (*indexes_of.get(name, ()), settings.index)
    logins = (*settings.logins, *project.logins, *(url for lock in locks for url in lock.logins))
    # uv installs from the main index, and has no login but the one in that address.
    with_login = (
        url for url in logins if without_logins(url).rstrip("/") == (settings.index or "").rstrip("/")
    )
    return replace(
        settings,
        index=next(with_login, settings.index),
        torch_index=next(iter(of_torch), PYTORCH_INDEX)
        if settings.torch_index == PYTORCH_INDEX
        else settings.torch_index,
        find_links=tuple(
            dict.fromkeys([*settings.find_links, *(url for lock in locks for url in lock.find_links)])
        ),
        indexes_of=indexes_of,
        extra_indexes=tuple(dict.fromkeys(url for lock in locks for url in lock.indexes if url in others)),
        logins=logins,
    )
