"""What a user's pyproject.toml declares. Nothing is run."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from compat.envfiles.documents import poetry_specifier
from compat.errors import InputError
from compat.files import parse_toml, read_text
from compat.locking.settings import with_named_login
from compat.locking.user_lock import OwnProject
from compat.locking.wheelhouse import Origin
from compat.planning.addresses import logins_in
from compat.planning.base_python import LOCK_LIMIT
from compat.planning.document import suggestion
from compat.running.user_locks.places import Places

_EXTRA_INDEXES = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL")


def read_project(folder: Path, extras: tuple[str, ...] | None, *, is_wanted: bool) -> OwnProject:
    file = folder / "pyproject.toml"
    text = read_text(file, limit=LOCK_LIMIT) if file.is_file() else ""
    try:
        return _project(folder, text, extras, is_wanted)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        said = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"{file}: cannot be read ({said}). Mend the file.") from None


def _project(folder: Path, text: str, extras: tuple[str, ...] | None, is_wanted: bool) -> OwnProject:
    document = parse_toml(text)
    project, tool = document.get("project", {}), document.get("tool", {})
    uv, poetry = tool.get("uv", {}), tool.get("poetry", {})
    optional = _by_name(project.get("optional-dependencies", {}))
    requirements = _requirements(project.get("dependencies", ()))
    for extra, lines in optional.items():
        requirements += _requirements(lines, extra)
    of_poetry = _by_name(poetry.get("dependencies", {}))
    for extra, names in _by_name(poetry.get("extras", {})).items():
        optional[extra] = names
        requirements += _requirements(_poetry_lines(of_poetry, set(map(canonicalize_name, names))), extra)
    requirements += _requirements(_poetry_lines({} if "dependencies" in project else of_poetry))

    declared = _by_name(document.get("dependency-groups", {}))
    groups = {name: list(_group(declared, name)) for name in declared}
    defaults = uv.get("default-groups", ["dev"])
    defaults = list(groups) if defaults == "all" else list(map(canonicalize_name, defaults))
    groups.setdefault("dev", []).extend(
        [*uv.get("dev-dependencies", ()), *_poetry_lines(poetry.get("dev-dependencies", {}))]
    )
    for name, group in _by_name(poetry.get("group", {})).items():
        groups.setdefault(name, []).extend(_poetry_lines(group.get("dependencies", {})))
        defaults += [] if group.get("optional") else [name]
        of_poetry |= _by_name(group.get("dependencies", {}))

    is_static = (
        bool(project or poetry)
        and "workspace" not in uv
        and "optional-dependencies" not in project.get("dynamic", ())
    )
    for name in (name for name in extras or () if is_static and name not in (*optional, *groups)):
        raise InputError(
            f'{folder / "pyproject.toml"} has no extra or group "{name}". {suggestion(name, [*optional, *groups])}'
        )
    has_build = "build-system" in document or (folder / "setup.py").is_file() or bool(poetry)
    own = project.get("name") or poetry.get("name") or _name_in_setup(folder)
    return OwnProject(
        folder=folder,
        name=own and canonicalize_name(own),
        is_package=bool(uv.get("package", poetry.get("package-mode", has_build))),
        is_wanted=is_wanted,
        extras=extras,
        all_extras=tuple(optional),
        requirements=tuple(requirements),
        groups={name: tuple(_requirements(lines)) for name, lines in groups.items() if lines},
        default_groups=tuple(defaults),
        origins=tuple(_origins(Places(folder, folder), of_poetry | _by_name(uv.get("sources", {})))),
        logins=tuple(_logins(text, uv, poetry)),
    )


def _by_name(table: Mapping[str, Any]) -> dict[str, Any]:
    return {canonicalize_name(name): value for name, value in table.items()}


def _requirements(lines: Iterable[str], extra: str = "") -> list[Requirement]:
    found = []
    for line in lines:
        with suppress(InvalidRequirement):  # such as PDM's "-e file:///..."
            each = Requirement(line)
            conditions = [f"({each.marker})"] * bool(each.marker) + [f"extra == '{extra}'"] * bool(extra)
            each.name, each.marker = canonicalize_name(each.name), None
            found.append(Requirement(" ; ".join(filter(None, [str(each), " and ".join(conditions)]))))
    return found


def _group(declared: Mapping[str, Any], name: str) -> Iterator[str]:
    for entry in declared[name]:
        yield from (
            [entry] if isinstance(entry, str) else _group(declared, canonicalize_name(entry["include-group"]))
        )


def _poetry_lines(table: Mapping[str, Any], only: set[Any] | None = None) -> Iterator[str]:
    """Those that are not optional, or else those of `only`."""
    for name, written in table.items():
        for each in written if isinstance(written, list) else [written]:
            entry = each if isinstance(each, dict) else {"version": each}
            if name != "python" and (not entry.get("optional") if only is None else name in only):
                platform = [f"sys_platform == '{entry['platform']}'"] if "platform" in entry else []
                marker = " and ".join([*filter(None, [entry.get("markers")]), *platform])
                line = f"{name}[{','.join(entry.get('extras', ()))}]{poetry_specifier(entry.get('version', '*'))}"
                yield f"{line} ; {marker}" if marker else line


def _origins(places: Places, sources: Mapping[str, Any]) -> Iterator[Origin]:
    for name, written in sources.items():
        source = written[0] if isinstance(written, list) else written
        if isinstance(source, dict) and "git" in source:
            yield places.origin(
                git_address(
                    source["git"],
                    source.get("rev") or source.get("tag") or source.get("branch"),
                    source.get("subdirectory"),
                ),
                name,
            )
        elif isinstance(source, dict) and (place := source.get("path") or source.get("url")):
            yield places.origin(place, name)


def git_address(repository: str, ref: str | None, subdirectory: str | None) -> str:
    """Poetry also takes git@host:path."""
    repository = re.sub(r"^([\w.-]+@[\w.-]+):(?!//)/?", r"ssh://\1/", repository.removeprefix("git+"))
    repository = f"file://{repository}" if repository.startswith("/") else repository
    return (
        f"git+{repository}{f'@{ref}' if ref else ''}{f'#subdirectory={subdirectory}' if subdirectory else ''}"
    )


def _logins(text: str, uv: Mapping[str, Any], poetry: Mapping[str, Any]) -> Iterator[str]:
    """A lock names its indexes without their credentials."""
    named = [with_named_login(index.get("name", ""), index["url"]) for index in uv.get("index", ())]
    for source in poetry.get("source", ()):
        named.append(with_named_login(source["name"], source.get("url", ""), "POETRY_HTTP_BASIC_"))
    for written in " ".join(os.environ.get(name, "") for name in _EXTRA_INDEXES).split():
        found = re.fullmatch(r"([\w.-]+)=(\w+://.*)", written)
        named.append(with_named_login(found[1], found[2]) if found else written)
    yield from logins_in(" ".join([*named, text]))


def _name_in_setup(folder: Path) -> str | None:
    for name, pattern in (
        ("setup.cfg", r"(?m)^name *= *([\w.-]+)"),
        ("setup.py", r"""\bname *= *["']([\w.-]+)["']"""),
    ):
        if (folder / name).is_file() and (
            found := re.search(pattern, read_text(folder / name, limit=LOCK_LIMIT))
        ):
            return found[1]
    return None
