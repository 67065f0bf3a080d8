"""The locks of uv, Poetry and PDM, and pylock.toml: which of their packages are installed here, and from where."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from compat.locking import metadata
from compat.locking.target import Target
from compat.locking.user_lock import OwnProject, UserLock
from compat.planning.base_python import allows_python
from compat.running.user_locks.places import Places
from compat.running.user_locks.project import git_address

Entry = Mapping[str, Any]
_FOLDERS = ("editable", "directory", "virtual")


def read_solved(document: Entry, target: Target, project: OwnProject, places: Places) -> UserLock:
    """Raises ValueError, KeyError, TypeError or AttributeError for a file that is laid out otherwise."""
    packages = [
        {**each, "name": canonicalize_name(each["name"])}
        for each in document.get("package") or document["packages"]
    ]
    about = document.get("metadata", {})
    if "content-hash" in about or any("python-versions" in each for each in packages):
        lock = _poetry(document, packages, target, project, places)
    elif "packages" in document or "lock_version" in about:
        lock = _flat(document, packages, target, project, places)
    else:
        lock = _uv(document, packages, target, project, places)
    taken = {*lock.names, project.name}
    lock.unselected = {
        each["name"]: each.get("version", "") for each in packages if each["name"] not in taken
    }
    for each in (each for each in packages if each["name"] in lock.pins and "version" in each):
        if Version(each["version"]) != Version(lock.pins[each["name"]]):
            lock.alternatives.setdefault(each["name"], set()).add(each["version"])
    return lock


def _add(
    lock: UserLock,
    package: Entry,
    places: Places,
    place: str | None,
    index: str | None,
    extras: Collection[str] = (),
) -> None:
    """`place` is where the package is, if on no index."""
    name = package["name"]
    files = [
        *package.get("wheels", ()),
        *package.get("files", ()),
        package.get("sdist", {}),
        package.get("archive", {}),
    ]
    stated = (file.get("hash") or f"sha256:{file.get('hashes', {}).get('sha256', '')}" for file in files)
    hashes = {value[7:] for value in stated if re.fullmatch(r"sha256:\w+", value)}
    if name in lock.pins and Version(lock.pins[name]) != Version(package.get("version", "0")):
        raise ValueError(f'it has {name} twice for this platform. Choose extras, as in project = ".[cpu]"')
    if place is None:
        lock.pins[name], lock.hashes[name] = str(Version(package["version"])), hashes
        lock.index_of |= {name: places.index(index)} if index else {}
    elif (origin := places.origin(place, name, sorted(hashes))).source == ".":
        lock.own_extras = ()
    else:
        lock.origins.append((origin, tuple(sorted(extras))))


def _uv(
    document: Entry, packages: list[Any], target: Target, project: OwnProject, places: Places
) -> UserLock:
    """Markers stand on the edges, so the graph is walked from the project."""
    lock, manifest = UserLock("uv"), document.get("manifest", {})
    by_name = defaultdict(list)
    for package in packages:
        by_name[package["name"]].append(package)

    def folder(package: Entry) -> str | None:
        return next(filter(None, map(package.get("source", {}).get, _FOLDERS)), None)

    own = [each for each in packages if each["name"] == project.name and folder(each)]
    members = [
        each for each in packages if each["name"] in manifest.get("members", ()) or folder(each) == "."
    ]
    starts = own if own and folder(own[0]) != "." else members or own
    lock.members = {each["name"]: places.path(folder(each) or ".") for each in members if each not in own}
    chosen = _uv_choices(document, starts, project)
    active = {canonicalize_name(f"{kind}-{len(name)}-{name}-{choice}") for name, kind, choice in chosen}
    lock.choices = tuple(sorted({choice for _, _, choice in chosen}))

    def applying(edges: Collection[Entry]) -> list[Entry]:
        return [edge for edge in edges if target.meets(edge.get("marker", ""), active)]

    first = [edge for each in starts for edge in each.get("dependencies", ())]
    for name, kind, choice in chosen:
        table = "optional-dependencies" if kind == "extra" else "dev-dependencies"
        first += by_name[name][0][table][choice]
    first += [{"name": each["name"]} for each in starts]
    groups = manifest.get("dependency-groups", {}).values()
    loose = [*manifest.get("requirements", ()), *(entry for group in groups for entry in group)]
    first += [{"name": e["name"], "extra": e.get("extras", ()), "marker": e.get("marker", "")} for e in loose]
    first = applying(first or [{"name": name} for name in by_name])

    reached: dict[int, tuple[Entry, set[str]]] = {}
    pending = list(first)
    while pending:
        edge = pending.pop()
        for package in by_name[edge["name"]]:
            forks = (
                []
                if "version" in edge or len(by_name[edge["name"]]) == 1
                else package.get("resolution-markers", [])
            )
            if any(edge.get(key) not in (None, package.get(key)) for key in ("version", "source")):
                continue
            if forks and not any(target.meets(marker, active) for marker in forks):
                continue
            if id(package) not in reached:
                reached[id(package)] = package, set()
                pending += applying(package.get("dependencies", ()))
            for extra in set(edge.get("extra", ())) - reached[id(package)][1]:
                reached[id(package)][1].add(extra)
                pending += applying(package.get("optional-dependencies", {}).get(extra, ()))
                first += applying(package.get("optional-dependencies", {}).get(extra, ())) * (
                    package in starts
                )

    for package, extras in reached.values():
        source = package.get("source", {})
        place = (
            f"git+{source['git']}"
            if "git" in source
            else source.get("url") or source.get("path") or folder(package)
        )
        if package in own:
            lock.own_extras = ()
        elif "virtual" in source:
            first += applying(package.get("dependencies", ()))
        else:
            place = place and place + "#subdirectory=" * ("subdirectory" in source)
            _add(lock, package, places, place, source.get("registry"), extras)
    installed = lock.names
    lock.requirements = sorted(
        {f"{e['name']}[{','.join(e.get('extra', ()))}]" for e in first if e["name"] in installed}
    )
    lock.asked = {edge["name"] for edge in first} & installed
    limits = [*manifest.get("constraints", ()), *manifest.get("overrides", ())]
    lock.constraints = [each["name"] + each.get("specifier", "") for each in applying(limits)]
    lock.overridden = {each["name"] for each in applying(manifest.get("overrides", ()))}
    return lock


def _uv_choices(document: Entry, starts: list[Entry], project: OwnProject) -> list[tuple[str, str, str]]:
    """Each as its package, "extra" or "group", and its name. Of two that exclude each other, the first is taken."""
    chosen = [
        (package["name"], kind, name)
        for package in starts
        for kind, table in (("extra", "optional-dependencies"), ("group", "dev-dependencies"))
        for name in package.get(table, {})
        if project.extras is None
        or name in project.extras
        or (kind == "group" and name in project.default_groups)
    ]
    for conflict in document.get("conflicts", ()):
        rivals = [
            (each["package"], kind, each[kind])
            for each in conflict
            for kind in ("extra", "group")
            if kind in each
        ]
        rivals = sorted(
            (each for each in rivals if each in chosen),
            key=lambda each: each[2] not in (project.extras or ()),
        )
        if len([each for each in rivals if each[2] in (project.extras or ())]) > 1:
            raise ValueError(
                f"it does not allow {rivals[0][2]} and {rivals[1][2]} together. Choose one in `project`"
            )
        chosen = [each for each in chosen if each not in rivals[1:]]
    return chosen


def _choices(
    offered: Collection[str], defaults: Collection[str], packages: list[Any], project: OwnProject
) -> tuple[str, ...]:
    """The extras and groups to take. Markers such as `extra != "cpu"` show those that exclude each other."""
    if project.extras is not None:
        return tuple(sorted({*project.extras, *defaults, *project.default_groups}.intersection(offered)))
    markers = " ".join(str(each.get("markers") or each.get("marker")) for each in packages)
    rivals = re.findall(r"""extra != \\?["']([\w.-]+)|([\w.-]+)\\?["'] not in extras""", markers)
    return tuple(sorted(set(offered).difference(sorted({"".join(rival) for rival in rivals})[1:])))


def _declared(project: OwnProject, choices: Collection[str], target: Target) -> set[str]:
    groups = [each for name in choices for each in project.groups.get(name, ())]
    return {
        each.name for each in metadata.needed(project.name, [*project.requirements, *groups], choices, target)
    }


def _poetry(
    document: Entry, packages: list[Any], target: Target, project: OwnProject, places: Places
) -> UserLock:
    """Before Poetry 2, markers stood only on the edges."""
    lock = UserLock("poetry", own_extras=())
    offered = {*map(canonicalize_name, document.get("extras", ())), *project.all_extras, *project.groups}
    lock.choices = _choices(offered, (), packages, project)
    here: dict[str, Entry] = {}
    for package in sorted(packages, key=lambda package: Version(package["version"])):
        markers = package.get("markers", "")
        markers = (
            [markers.get(group, "") for group in package.get("groups", markers)]
            if isinstance(markers, dict)
            else [markers]
        )
        fits = allows_python(package.get("python-versions", "*"), int(target.python[2:]))
        if (fits or package["name"] not in here) and any(
            target.meets(each, lock.choices) for each in markers
        ):
            here[package["name"]] = package

    def edges(package: Entry) -> Iterator[str]:
        for name, written in package.get("dependencies", {}).items():
            for each in written if isinstance(written, list) else [written]:
                marker = each.get("markers", "") if isinstance(each, dict) else ""
                if target.meets(marker, list(map(canonicalize_name, package.get("extras", ())))):
                    yield canonicalize_name(name)

    required = {canonicalize_name(name) for each in packages for name in each.get("dependencies", ())}
    known = {each.name for group in (project.requirements, *project.groups.values()) for each in group}
    unknown = (
        name
        for name in here.keys() - required - known
        if project.extras is None or not here[name].get("optional")
    )
    lock.asked = {*_declared(project, lock.choices, target), *unknown} & here.keys()
    lock.requirements = sorted(lock.asked)
    reached = list(lock.requirements)
    for name in reached:  # it grows
        reached += sorted({each for each in edges(here[name]) if each in here}.difference(reached))
        source = here[name].get("source", {})
        kind, place = source.get("type"), source.get("url")
        if kind == "git":
            place = git_address(
                place, source.get("resolved_reference") or source.get("reference"), source.get("subdirectory")
            )
        _add(lock, here[name], places, None if kind == "legacy" else place, place)
    return lock


def _flat(
    document: Entry, packages: list[Any], target: Target, project: OwnProject, places: Places
) -> UserLock:
    """pylock.toml and pdm.lock, where each package has its own marker."""
    lock = UserLock("pylock") if "packages" in document else UserLock("pdm", own_extras=())
    defaults = [*document.get("default-groups", ()), "default"]
    offered = [
        *document.get("extras", ()),
        *document.get("dependency-groups", ()),
        *document.get("default-groups", ()),
    ]
    choices = _choices(
        [*offered, *document.get("metadata", {}).get("groups", ())], defaults, packages, project
    )
    lock.choices = tuple(choice for choice in choices if choice not in defaults)
    for package in packages:
        is_chosen = "groups" not in package or not set(choices).isdisjoint(package["groups"])
        if not (is_chosen and target.meets(package.get("marker", ""), choices)):
            continue
        where = package.get("directory") or package.get("archive") or package
        place = where.get("url") or where.get("path")
        if vcs := package.get("vcs"):
            repository = vcs.get("url") or str(places.path(vcs["path"]))
            place = git_address(repository, vcs["commit-id"], vcs.get("subdirectory"))
        elif "git" in package:
            place = git_address(package["git"], package["revision"], package.get("subdirectory"))
        files = [*package.get("wheels", ()), package.get("sdist", {})]
        paths = [
            file.get("path") or file.get("url", "")
            for file in files
            if "path" in file or "file:" in file.get("url", "")
        ]
        _add(
            lock, package, places, place, os.path.dirname(paths[0]) or "." if paths else package.get("index")
        )
    lock.requirements = sorted(lock.names)
    lock.asked = (
        _declared(project, [*lock.choices, *project.all_extras, *project.groups], target) & lock.names
    )
    return lock
