"""Reads the locks of uv, Poetry and PDM, and pylock.toml: which packages are installed here, and from where."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any
from urllib.parse import unquote

from packaging.utils import canonicalize_name
from packaging.version import Version

from compat import processes
from compat.envfiles.folders import Folder
from compat.envfiles.listing import normalise
from compat.envfiles.pyproject import Table, add_uv_settings, git_address, tables_of
from compat.envfiles.requirements import read_requirements
from compat.locking import metadata
from compat.locking.target import Target
from compat.locking.user_lock import Contents, OwnProject, Package
from compat.planning.base_python import allows_python
from compat.redact import without_credentials

# Given what a lock offers, what it takes by default, and the sets that exclude each other, returns what to take.
Choose = Callable[[Collection[str], Collection[str], Sequence[Sequence[str]]], tuple[str, ...]]
_FOLDERS = ("editable", "directory", "virtual")
_MOST_EXCLUSIVE = 8


def read_lock(text: str, document: Table, target: Target, project: OwnProject) -> Contents:
    """Read a lock. Raise ValueError, KeyError, TypeError or AttributeError for a file that is laid out otherwise."""
    written = document.get("package") or document["packages"]
    entries = [{**each, "name": canonicalize_name(each["name"], validate=True)} for each in written]
    about = document.get("metadata", {})
    if "content-hash" in about or any("python-versions" in each for each in entries):
        read = _poetry
    elif "manifest" in document or any(_folder(each) == "." for each in entries):
        read = partial(_uv, text)
    else:
        read = _flat

    # Of extras that exclude each other, the one with a CUDA build of torch serves both a CPU and a GPU.
    turns = min(max(map(len, document.get("conflicts") or _exclusive_extras(entries))), _MOST_EXCLUSIVE)
    choices = (partial(_choose, project, turn) for turn in range(turns or 1))
    readings = (read(document, entries, target, project, choose) for choose in choices)
    first = next(readings)
    contents = next(filter(_runs_on_cuda, chain([first], readings)), first)

    taken = {(each.name, each.version) for each in contents.packages}
    placed = {project.name, *(each.name for each in contents.packages if each.place)}
    others = (_package(each) for each in entries if each["name"] not in placed)
    contents.elsewhere = [each for each in others if (each.name, each.version) not in taken]
    return contents


def _choose(
    project: OwnProject,
    turn: int,
    offered: Collection[str],
    defaults: Collection[str],
    conflicts: Sequence[Sequence[str]],
) -> tuple[str, ...]:
    """Take what the user chose, or else everything. Of each conflict, take the one whose turn it is."""
    chosen = set(offered)
    if project.extras is not None:
        chosen &= {*project.extras, *project.default_groups, *defaults}
    for conflict in conflicts:
        rivals = [name for name in dict.fromkeys(conflict) if name in chosen]
        named = [name for name in rivals if name in (project.extras or ())]
        if len(named) > 1:
            raise ValueError(f"it does not allow {named[0]} and {named[1]} together. Choose one in `project`")
        chosen -= set(rivals).difference(named or rivals[turn : turn + 1] or rivals[-1:])
    return tuple(sorted(chosen))


def _runs_on_cuda(contents: Contents) -> bool:
    torches = (f"{each.specifier} {each.index}" for each in contents.packages if each.name == "torch")
    return not any(re.search(r"[+/](cpu|rocm|xpu)", torch) for torch in torches)


def _package(entry: Table, place: str | None = None, index: str | None = None) -> Package:
    single = [entry.get("sdist", {}), entry.get("archive", {})]
    files = [*entry.get("wheels", ()), *entry.get("files", ()), *single]
    stated = (file.get("hash") or f"sha256:{file.get('hashes', {}).get('sha256', '')}" for file in files)
    hashes = tuple(sorted({value[7:] for value in stated if re.fullmatch(r"sha256:\w+", value)}))
    specifier = f"=={Version(entry['version'])}" if "version" in entry and not place else ""
    return Package(entry["name"], specifier, (), place or "", "" if place else index or "", hashes)


def _folder(entry: Table) -> str | None:
    return next(filter(None, map(entry.get("source", {}).get, _FOLDERS)), None)


def _uv(
    text: str, document: Table, entries: list[Any], target: Target, project: OwnProject, choose: Choose
) -> Contents:
    """Have uv say what the lock installs, and look up each package's name and index in the lock."""
    manifest = document.get("manifest", {})
    members = {e["name"]: e for e in entries if e["name"] in manifest.get("members", ()) or _folder(e) == "."}
    root = next((name for name, entry in members.items() if _folder(entry) == "."), None)
    starts = [name for name in members if name == project.name != root] or list(members)

    def edges(kind: str, name: str) -> Table:
        return dict(members[name].get("optional-dependencies" if kind == "extra" else "dev-dependencies", {}))

    # A conflict names extras, groups, or whole members, which are marked with "@" here.
    conflicts = []
    for conflict in document.get("conflicts", ()):
        rivals = sorted(conflict, key=lambda each: each["package"] != root)
        choices = [each.get("extra") or each.get("group") or f"@{each['package']}" for each in rivals]
        conflicts.append(choices)
        if len(set(choices)) < len(choices):  # uv gives `--extra vllm` to every member that has one
            conflicts.append([f"@{each['package']}" for each in rivals])
    whole = [f"@{name}" for name in starts]
    loose_groups = manifest.get("dependency-groups", {})
    offered = [choice for name in starts for kind in ("extra", "group") for choice in edges(kind, name)]
    chosen = choose([*whole, *offered, *loose_groups], whole, conflicts)
    starts = [name for name in starts if f"@{name}" in chosen]
    tables = [(kind, edges(kind, name)) for name in starts for kind in ("extra", "group")]
    tables.append(("group", loose_groups))
    taken = [(kind, choice, table[choice]) for kind, table in tables for choice in chosen if choice in table]
    options = [f"--package={name}" for name in starts] if len(starts) < len(members) else ["--all-packages"]
    options += sorted({f"--{kind}={choice}" for kind, choice, _ in taken})
    done = _export(text, members, root, options)
    if done.returncode:  # an excerpt, or a file that was edited by hand
        said = without_credentials(" ".join(done.stderr.rpartition("error:")[2].split()))[:200]
        why = f"uv cannot read this lock ({said}). Make it again with `uv lock`."
        return replace(_flat(document, entries, target, project, choose), unread=[why])

    asked = [*manifest.get("requirements", ()), *(edge for _, _, listed in taken for edge in listed)]
    asked += (edge for name in starts for edge in members[name].get("dependencies", ()))
    extras = defaultdict(set)
    for edge in asked:
        if "extra" in (marker := edge.get("marker", "")) or target.meets(marker):
            extras[edge["name"]].update(edge.get("extra") or edge.get("extras", ()))
    found = defaultdict(list)
    for entry in entries:
        path = _folder(entry) or entry.get("source", {}).get("path")
        for key in {entry["name"], path and os.path.normpath(path)}:
            found[key].append(entry)

    contents = Contents("uv", choices=tuple(sorted({choice for _, choice, _ in taken})))
    for package in read_requirements(done.stdout, target, Folder()).packages:
        key = package.name or os.path.normpath(unquote(package.place.removeprefix("file://")))
        entry = max(found[key], key=partial(_likeness, package, target))
        index = entry.get("source", {}).get("registry", "")
        wanted = tuple(sorted(extras.get(entry["name"], ())))
        contents.packages.append(replace(package, name=entry["name"], extras=wanted, index=index, where=""))
    contents.asked = {*extras, *starts} & {each.name for each in contents.packages}
    contents.members = {name: Path(_folder(e) or ".") for name, e in members.items() if name != project.name}
    add_uv_settings(contents, manifest, target)
    return contents


def _likeness(package: Package, target: Target, entry: Table) -> tuple[bool, ...]:
    """Rank the entries of one name, since a lock may hold one version from two indexes."""
    locked = _package(entry)
    return (
        locked.version == package.version,
        locked.hashes == tuple(sorted(package.hashes)),
        any(map(target.meets, entry.get("resolution-markers", ()))),
    )


def _export(
    text: str, members: Collection[str], root: str | None, options: Sequence[str]
) -> "CompletedProcess[str]":
    """Run `uv export` on the lock alone, among projects that have only a name: it builds and fetches nothing."""
    from uv import find_uv_bin

    with tempfile.TemporaryDirectory(prefix="compat-") as scratch:
        top = Path(scratch)
        (top / "uv.lock").write_text(text, "utf-8")
        (top / "pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["member-*"]\n')
        for number, name in enumerate(members):
            (folder := top if name == root else top / f"member-{number}").mkdir(exist_ok=True)
            with (folder / "pyproject.toml").open("a", encoding="utf-8") as file:
                file.write(f'[project]\nname = {name!r}\nversion = "0"\n')
        quietly = ["--frozen", "--offline", "--no-config", "--no-annotate", "--no-default-groups"]
        command = [find_uv_bin(), "export", *quietly, "--cache-dir=cache", *options]
        return processes.run(command, env={"NO_COLOR": "1", "UV_NO_WRAP": "1"}, cwd=top)


def _exclusive_extras(entries: list[Any]) -> list[list[str]]:
    """Return the extras that exclude each other, as markers such as `extra != "cpu"` show them."""
    markers = " ".join(str(each.get("markers") or each.get("marker")) for each in entries)
    found = re.findall(r"""extra != \\?["']([\w.-]+)|([\w.-]++)\\?["'] not in extras""", markers)
    return [sorted({"".join(rival) for rival in found})]


def _declared(project: OwnProject, choices: Collection[str], target: Target) -> dict[str, tuple[str, ...]]:
    """Return the packages that the project asks for, each with its extras."""
    groups = [each for name in choices for each in project.groups.get(name, ())]
    found: dict[str, tuple[str, ...]] = {}
    for each in metadata.needed(project.name, [*project.requirements, *groups], choices, target):
        found[each.name] = tuple(sorted({*found.get(each.name, ()), *map(normalise, each.extras)}))
    return found


def _poetry(
    document: Table, entries: list[Any], target: Target, project: OwnProject, choose: Choose
) -> Contents:
    """Walk from the project, since before Poetry 2 markers stood only on the edges."""
    offered = {*map(normalise, document.get("extras", ())), *project.all_extras, *project.groups}
    contents = Contents("poetry", choices=choose(offered, (), _exclusive_extras(entries)))
    here: dict[str, Table] = {}
    for entry in sorted(entries, key=lambda entry: Version(entry["version"])):
        marker = entry.get("markers", "")
        markers = [marker]
        if isinstance(marker, dict):  # it has one for each group
            markers = [marker.get(group, "") for group in entry.get("groups", marker)]
        fits = allows_python(entry.get("python-versions", "*"), int(target.python[2:]))
        if (fits or entry["name"] not in here) and any(target.meets(m, contents.choices) for m in markers):
            here[entry["name"]] = entry

    def edges(entry: Table) -> Iterator[str]:
        extras = list(map(normalise, entry.get("extras", ())))
        for name, written in entry.get("dependencies", {}).items():
            if any(target.meets(each.get("markers", ""), extras) for each in tables_of(written)):
                yield normalise(name)

    required = {normalise(name) for each in entries for name in each.get("dependencies", ())}
    known = {each.name for group in (project.requirements, *project.groups.values()) for each in group}
    unknown = here.keys() - required - known  # without its pyproject.toml, what nothing requires is asked for
    unknown = {name for name in unknown if project.extras is None or not here[name].get("optional")}
    declared = _declared(project, contents.choices, target)
    contents.asked = {*declared, *unknown} & here.keys()
    reached = sorted(contents.asked)
    for name in reached:  # it grows
        reached += sorted({each for each in edges(here[name]) if each in here}.difference(reached))
        source = here[name].get("source", {})
        kind, place = source.get("type"), source.get("url")
        if kind == "git":
            ref = source.get("resolved_reference") or source.get("reference")
            place = git_address(place, ref, source.get("subdirectory"))
        package = _package(here[name], None if kind == "legacy" else place, place)
        contents.packages.append(replace(package, extras=declared.get(name, ())))
    return contents


def _flat(
    document: Table, entries: list[Any], target: Target, project: OwnProject, choose: Choose
) -> Contents:
    """Read pylock.toml, pdm.lock, or an excerpt of uv.lock, where each package has its own marker."""
    about = document.get("metadata", {})
    contents = Contents("pylock" if "packages" in document else "pdm" if "lock_version" in about else "uv")
    defaults = document.get("default-groups", [])
    offered = [*document.get("extras", ()), *document.get("dependency-groups", ()), *defaults]
    choices = choose([*offered, *about.get("groups", ())], [*defaults, "default"], _exclusive_extras(entries))
    contents.choices = tuple(choice for choice in choices if choice not in (*defaults, "default"))
    declared = _declared(project, [*contents.choices, *project.all_extras, *project.groups], target)
    for entry in entries:
        is_chosen = "groups" not in entry or not set(choices).isdisjoint(entry["groups"])
        markers = entry.get("resolution-markers") or [entry.get("marker", "")]
        if not (is_chosen and any(target.meets(marker, choices) for marker in markers)):
            continue
        source = entry.get("source", {})
        where = entry.get("directory") or entry.get("archive") or source or entry
        place = where.get("url") or where.get("path") or _folder(entry)
        if vcs := entry.get("vcs"):
            repository = vcs.get("url") or os.path.abspath(project.folder / vcs["path"])
            place = git_address(repository, vcs["commit-id"], vcs.get("subdirectory"))
        elif "git" in where:
            place = git_address(where["git"], entry.get("revision"), entry.get("subdirectory"))
        files = [*entry.get("wheels", ()), entry.get("sdist", {})]
        paths = [f.get("path") or f["url"] for f in files if "path" in f or "file:" in f.get("url", "")]
        index = source.get("registry") or (os.path.dirname(paths[0]) or "." if paths else entry.get("index"))
        extras = declared.get(entry["name"], ())
        contents.packages.append(replace(_package(entry, place, index), extras=extras))
    contents.asked = declared.keys() & {each.name for each in contents.packages}
    return contents
