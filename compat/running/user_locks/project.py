"""Reads a user's project as it lies in its folder: whether it is a package, its sources, and its logins."""

import os
import re
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from compat.envfiles.pyproject import read_pyproject
from compat.errors import InputError
from compat.files import parse_toml, read_text
from compat.locking.settings import with_named_login, without_name
from compat.locking.target import Target
from compat.locking.user_lock import OwnProject
from compat.planning.addresses import logins_in
from compat.planning.base_python import LOCK_LIMIT, python_for
from compat.planning.document import suggestion
from compat.running.user_locks.places import Places

_EXTRA_INDEXES = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL")
_NAME_IN = {"setup.cfg": r"(?m)^name *= *([\w.-]+)", "setup.py": r"""\bname *= *["']([\w.-]+)["']"""}


def read_project(folder: Path, extras: tuple[str, ...] | None, *, is_wanted: bool) -> OwnProject:
    file = folder / "pyproject.toml"
    text = read_text(file, limit=LOCK_LIMIT) if file.is_file() else ""
    try:
        project = replace(read_pyproject(parse_toml(text), Target(python_for(text, folder))), folder=folder)
        _refuse_unknown(extras or (), project)
        places = Places(folder, folder)
        return replace(
            project,
            name=project.name or _name_in_setup(folder),
            is_package=_is_package(project),
            is_wanted=is_wanted,
            extras=extras,
            origins=tuple(
                places.origin(each.place, each.name) for each in project.sources.values() if each.place
            ),
            logins=_logins(text, project),
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        said = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"{file}: cannot be read ({said}). Mend the file.") from None


def _refuse_unknown(extras: tuple[str, ...], project: OwnProject) -> None:
    table, offered = project.document.get("project", {}), [*project.all_extras, *project.groups]
    dynamic = table.get("dynamic", ())
    may_have_more = "workspace" in project.settings("uv") or "optional-dependencies" in dynamic
    unknown = [name for name in extras if name not in (*offered, "dev")]
    if unknown and (table or project.settings("poetry")) and not may_have_more:
        file = project.folder / "pyproject.toml"
        raise InputError(f'{file} has no extra or group "{unknown[0]}". {suggestion(unknown[0], offered)}')


def _is_package(project: OwnProject) -> bool:
    poetry = project.settings("poetry")
    has_build = "build-system" in project.document or (project.folder / "setup.py").is_file() or poetry
    return bool(project.settings("uv").get("package", poetry.get("package-mode", has_build)))


def _logins(text: str, project: OwnProject) -> tuple[str, ...]:
    """Return the addresses that hold a login, since a lock names its indexes without their credentials."""
    of_uv = project.settings("uv").get("index", ())
    named = [with_named_login(index.get("name", ""), index["url"]) for index in of_uv]
    for source in project.settings("poetry").get("source", ()):
        named.append(with_named_login(source["name"], source.get("url", ""), "POETRY_HTTP_BASIC_"))
    named += (without_name(url) for name in _EXTRA_INDEXES for url in os.environ.get(name, "").split())
    return logins_in(" ".join([*named, text]))


def _name_in_setup(folder: Path) -> str | None:
    for name, pattern in _NAME_IN.items():
        text = read_text(folder / name, limit=LOCK_LIMIT) if (folder / name).is_file() else ""
        if found := re.search(pattern, text):
            return canonicalize_name(found[1])
    return None
