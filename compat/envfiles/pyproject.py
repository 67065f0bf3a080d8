"""Reads what a pyproject.toml declares, in the standard tables and in those of uv and Poetry. Nothing is run."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement

from compat.envfiles import wanted
from compat.envfiles.folders import Folder
from compat.envfiles.listing import Claims, normalise
from compat.locking import metadata
from compat.locking.target import Target
from compat.locking.user_lock import Contents, OwnProject, Package, Rewrite
from compat.planning.base_python import poetry_specifier

Table = Mapping[str, Any]


def read_pyproject(document: dict[str, Any], target: Target) -> OwnProject:
    """Read a project. Raise ValueError, KeyError, TypeError or AttributeError for a file that is laid out otherwise."""
    project, tool = document.get("project", {}), document.get("tool", {})
    uv, poetry = tool.get("uv", {}), tool.get("poetry", {})
    optional = _by_name(project.get("optional-dependencies", {}))
    requirements = _requirements(project.get("dependencies", ()))
    for extra, lines in optional.items():
        requirements += _requirements(lines, extra)
    of_poetry = _by_name(poetry.get("dependencies", {}))
    for extra, names in _by_name(poetry.get("extras", {})).items():
        optional[extra] = names
        requirements += _requirements(_poetry_lines(of_poetry, set(map(normalise, names))), extra)
    requirements += _requirements(_poetry_lines({} if "dependencies" in project else of_poetry))

    declared = _by_name(document.get("dependency-groups", {}))
    groups = {name: _group(declared, name) for name in declared}
    defaults = uv.get("default-groups", ["dev"])
    defaults = list(groups) if defaults == "all" else list(map(normalise, defaults))
    old_style = _by_name(poetry.get("dev-dependencies", {}))
    groups.setdefault("dev", []).extend([*uv.get("dev-dependencies", ()), *_poetry_lines(old_style)])
    for name, group in _by_name(poetry.get("group", {})).items():
        groups.setdefault(name, []).extend(_poetry_lines(group.get("dependencies", {})))
        if not group.get("optional"):
            defaults.append(name)
        of_poetry |= _by_name(group.get("dependencies", {}))
    own = project.get("name") or poetry.get("name")
    named = [*uv.get("index", ()), *poetry.get("source", ())]
    indexes = {each.get("name"): each.get("url", "") for each in named}
    return OwnProject(
        name=own and normalise(own),
        requirements=tuple(requirements),
        all_extras=tuple(optional),
        groups={name: tuple(_requirements(lines)) for name, lines in groups.items() if lines},
        default_groups=tuple(defaults),
        sources=dict(_sources(old_style | of_poetry | _by_name(uv.get("sources", {})), indexes, target)),
        document=document,
    )


def _by_name(table: Table) -> dict[str, Any]:
    return {normalise(name): value for name, value in table.items()}


def _requirements(lines: Iterable[str], extra: str = "") -> list[Requirement]:
    found = []
    for line in lines:
        with suppress(InvalidRequirement):  # such as PDM's "-e file:///..."
            each = Requirement(line)
            each.name = normalise(each.name)
            if extra:
                each.marker = Marker(_all_of(str(each.marker or ""), f"extra == '{extra}'"))
            found.append(each)
    return found


def _all_of(*markers: str) -> str:
    return " and ".join(f"({marker})" for marker in markers if marker)


def tables_of(written: Any) -> list[Table]:
    """Return a package's entries. Poetry and uv take a version, a table, or a list of tables."""
    entries = written if isinstance(written, list) else [written]
    return [each if isinstance(each, dict) else {"version": each} for each in entries]


def _group(declared: Table, name: str) -> list[str]:
    """Return a dependency group's lines, with those of the groups that it includes."""
    names = [name]
    for each in names:  # it grows
        included = {normalise(e["include-group"]) for e in declared[each] if not isinstance(e, str)}
        names += sorted(included.intersection(declared).difference(names))
    return [entry for each in names for entry in declared[each] if isinstance(entry, str)]


def _poetry_lines(table: Table, only: Collection[str] | None = None) -> Iterator[str]:
    """Yield the requirements that are not optional, or else those of `only`."""
    for name, written in table.items():
        for entry in tables_of(written):
            if name != "python" and (not entry.get("optional") if only is None else name in only):
                extras, versions = ",".join(entry.get("extras", ())), entry.get("version", "*")
                line = f"{name}[{extras}]{poetry_specifier(versions)}"
                yield " ; ".join(filter(None, [line, _poetry_marker(entry)]))


def _poetry_marker(entry: Table) -> str:
    pythons = re.findall(r"([<>=!]+)([^,]+)", poetry_specifier(entry.get("python", "*")))
    conditions = [f"python_full_version {operator} '{version}'" for operator, version in pythons]
    platform = entry.get("platform", "")
    return _all_of(*conditions, platform and f"sys_platform == '{platform}'", entry.get("markers", ""))


def _sources(table: Table, indexes: Table, target: Target) -> Iterator[tuple[str, Package]]:
    for name, written in table.items():
        entries = [e for e in tables_of(written) if target.meets(e.get("marker") or _poetry_marker(e))]
        for entry in entries[:1]:
            place = entry.get("path") or entry.get("url") or ""
            if "git" in entry:
                ref = entry.get("rev") or entry.get("tag") or entry.get("branch")
                place = git_address(entry["git"], ref, entry.get("subdirectory"))
            index = indexes.get(entry.get("index") or entry.get("source") or "", "")
            yield name, Package(name, place=place, index=index if len(entries) == 1 else "")  # else by extra


def git_address(repository: str, ref: str | None, subdirectory: str | None) -> str:
    """Write a repository as pip takes it. Poetry also takes git@host:path."""
    repository = re.sub(r"^([\w.-]+@[\w.-]+):(?!//)/?", r"ssh://\1/", repository.removeprefix("git+"))
    repository = f"file://{repository}" if repository.startswith("/") else repository
    address = f"git+{repository}@{ref}" if ref else f"git+{repository}"
    return f"{address}#subdirectory={subdirectory}" if subdirectory else address


def add_uv_settings(contents: Contents, settings: Table, target: Target) -> None:
    """Add uv's constraints, overrides, exclusions and stated metadata, from [tool.uv] or a lock's [manifest]."""

    def entries(*keys: str) -> list[Any]:
        return [entry for key in keys for entry in settings.get(key, ())]

    def parsed(written: Iterable[Any]) -> list[Requirement]:
        """Parse requirements, which a lock spells as tables."""
        return _requirements(
            " ; ".join(filter(None, [each["name"] + each.get("specifier", ""), each.get("marker")]))
            if isinstance(each, dict)
            else each
            for each in written
            if isinstance(each, str) or "package" not in each
        )

    def applying(written: Iterable[Any]) -> list[Requirement]:
        return metadata.needed(None, parsed(written), (), target)

    overrides = entries("overrides", "override-dependencies")
    for written, keeps in ((entries("excludes", "exclude-dependencies"), False), (overrides, True)):
        scoped = [each for each in written if isinstance(each, dict) and "package" in each]
        for scope in [*scoped, {"package": {"name": ""}, "dependencies": written}]:
            package, version = normalise(scope["package"]["name"]), scope["package"].get("version", "")
            kept = applying(scope["dependencies"]) if keeps else []
            for name in sorted({each.name for each in parsed(scope["dependencies"])}):
                instead = tuple(str(each) for each in kept if each.name == name)
                if package or not instead:  # an override of all packages is kept below, as a constraint
                    contents.rewrites.append(Rewrite(package, version, name, instead))
    for stated in entries("dependency-metadata"):
        requires = tuple(stated.get("requires-dist", ()))
        contents.rewrites.append(Rewrite(normalise(stated["name"]), stated.get("version", ""), "", requires))
    limits = applying([*entries("constraints", "constraint-dependencies"), *overrides])
    contents.constraints += (each.name + str(each.specifier) for each in limits)
    contents.overridden |= {each.name for each in applying(overrides)}


def project_claims(project: OwnProject, target: Target, folder: Folder) -> Claims:
    """Return what a project asks for, with its extras and groups wherever they do not contradict it."""
    settings = Contents("uv")
    add_uv_settings(settings, project.settings("uv"), target)
    replaced = settings.overridden | {each.name for each in settings.rewrites if not each.package}

    def claimed(requirements: Collection[Requirement], *extras: str) -> Claims:
        return wanted.claims_on(metadata.needed(project.name, requirements, extras, target))

    claims = claimed(project.requirements)
    optional = [claimed(project.requirements, extra) for extra in project.all_extras]
    optional += map(claimed, project.groups.values())
    _add_dynamic(claims, optional, project, target, folder)
    claims.add_optional(optional)
    for name in replaced:
        claims.pins.pop(name, None)
        claims.ranges.pop(name, None)
    # A project limits only the packages that it gets, so its constraints count as requirements.
    claims.absorb(wanted.claims_on(map(Requirement, settings.constraints)))
    for name in project.sources.keys() & claims.names:
        if project.sources[name].place:
            wanted.add_package(claims, project.sources[name])
        elif name == "torch":
            claims.build = wanted.build_of_index(project.sources[name].index)
    claims.overridden = settings.overridden
    if claims:
        of_poetry = project.settings("poetry").get("dependencies", {}).get("python")
        wanted.add_python(claims, project.document.get("project", {}).get("requires-python") or of_poetry)
    return claims


def _add_dynamic(
    claims: Claims, optional: list[Claims], project: OwnProject, target: Target, folder: Folder
) -> None:
    """Read the requirements that a build backend would take from other files."""

    def from_files(names: str | list[str]) -> Claims:
        found = Claims()
        for name in [names] if isinstance(names, str) else names:
            found.absorb(wanted.included_requirements(folder, name, target.python))
        return found

    setuptools = project.settings("setuptools").get("dynamic", {})
    hatch = project.settings("hatch").get("metadata", {}).get("hooks", {}).get("requirements_txt", {})
    optional += (from_files(each["file"]) for each in setuptools.get("optional-dependencies", {}).values())
    optional += map(from_files, hatch.get("optional-dependencies", {}).values())
    table = project.document.get("project", {"dynamic": ["dependencies"]})
    if names := setuptools.get("dependencies", {}).get("file") or hatch.get("files"):
        claims.absorb(from_files(names))
    elif "dependencies" in table.get("dynamic", ()) and not project.settings("poetry"):
        from compat.envfiles.setup_files import read_setup_files  # here, so that other projects do not pay

        if computed := read_setup_files(folder):
            claims.absorb(computed)
        elif "project" in project.document:
            claims.unread.append(
                "Its dependencies are dynamic, and were not read. Give a pip freeze instead."
            )
