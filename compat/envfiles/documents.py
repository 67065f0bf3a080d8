"""JSON and TOML: pip's and conda's JSON, Pipfile.lock, uv, Poetry and PDM locks, pylock and pyproject."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from compat.envfiles.conda import add_conda_package
from compat.envfiles.listing import Claims, Trust
from compat.envfiles.requirements import add_requirement, applies, shows_everything
from compat.errors import InputError
from compat.files import parse_toml

_JSON_START = re.compile(r'^[ \t]*(?=\[\s*\{|\{\s*")', re.MULTILINE)
_TOML_KIND = re.compile(
    r"^[ \t]*(\[\[packages?\]\]|\[(project|dependency-groups|tool\.poetry)[\w.-]*\])", re.MULTILINE
)
_TOML_START = re.compile(r"^[ \t]*(\[[\w.\[\]\"-]+\]\s*(#.*)?$|[\w.\"-]+ *= *\S)", re.MULTILINE)
_WRONG_SHAPE = (AttributeError, KeyError, TypeError)


def read_json(text: str) -> Claims:
    claims = Claims(Trust.INSTALLED)
    text = text.lower()
    start = _JSON_START.search(text)
    if not start or '"version"' not in text:
        return claims
    try:
        document, _ = json.JSONDecoder().raw_decode(text, start.end())
    except json.JSONDecodeError as error:
        if text.count("\n", 0, start.start()) > 5:
            return claims  # some JSON inside another kind of file
        raise InputError(
            f"line {error.lineno}: not valid JSON ({error.msg}). Save it again, whole."
        ) from None
    except RecursionError:
        return claims
    try:
        if isinstance(document, list):
            for entry in document:
                if "build_string" in entry:
                    add_conda_package(claims, entry["name"], entry["version"], entry["build_string"])
                elif entry.get("name"):
                    add_requirement(claims, "==".join(filter(None, [entry["name"], entry.get("version")])))
            whole = "pip" in claims.pins or len(claims.pins) >= 10 or shows_everything(claims)
            claims.complete = whole and "latest_version" not in document[0]
        elif "_meta" in document:
            for name, entry in (document.get("develop", {}) | document["default"]).items():
                marker = f" ; {entry['markers']}" if "markers" in entry else ""
                add_requirement(claims, name + entry.get("version", "") + marker)
            if python := document["_meta"].get("requires", {}).get("python_version"):
                claims.pin("python", python)
            claims.complete = True
        else:  # pip inspect
            for entry in document["installed"]:
                claims.pin(entry["metadata"]["name"], entry["metadata"]["version"])
            claims.pin("python", document["environment"]["python_version"])
            claims.complete = True
    except _WRONG_SHAPE:
        return Claims(Trust.INSTALLED)
    return claims


def read_toml(text: str) -> Claims:
    lowered = text.lower()
    if not _TOML_KIND.search(lowered):
        return Claims(Trust.WANTED)
    document = _parse_toml(lowered, text)
    try:
        if packages := document.get("package") or document.get("packages"):
            return _read_lock(document, packages)
        return _read_project(document)
    except _WRONG_SHAPE:
        raise InputError(
            "valid TOML, but not laid out as a lock or a pyproject.toml. Make it again."
        ) from None


def parse_lock(text: str) -> dict[str, Any] | None:
    """The document as it is spelled, if it is a lock in TOML."""
    is_lock = re.search(r"(?m)^[ \t]*\[\[packages?\]\]", text)
    return _parse_toml(text) if is_lock and "```" not in text else None


def _parse_toml(*spellings: str) -> dict[str, Any]:
    problems = []
    for text in spellings:
        for start in islice(_TOML_START.finditer(text), 1):
            try:  # what stands above the first key is a title or a prompt
                return parse_toml("\n" * text.count("\n", 0, start.start()) + text[start.start() :])
            except (ValueError, RecursionError) as error:
                problems.append(f": {error}")
    raise InputError(f"not valid TOML{''.join(problems[-1:])}. Mend that, or make the file again.")


def _read_lock(document: dict[str, Any], packages: list[dict[str, Any]]) -> Claims:
    claims = Claims(Trust.INSTALLED, complete=True)
    metadata = document.get("metadata", {})
    _add_poetry(claims, "python", document.get("requires-python") or metadata.get("python-versions", "*"))
    python = min(claims.pins.get("python", ()), default=None)
    for package in _needed_on_linux(packages, python):
        markers = package.get("resolution-markers") or package.get("marker") or package.get("markers") or []
        if isinstance(markers, dict):  # Poetry: one for each group
            markers = list(markers.values())
        markers = [markers] if isinstance(markers, str) else markers
        if markers and not any(applies(marker, python) for marker in markers):
            continue
        source = package.get("source", {})
        checkout = "vcs" in package or "git" in source or source.get("type") == "git"
        if "version" in package and not checkout:
            claims.pin(package["name"], package["version"])
        else:
            claims.allow(package["name"])
    return claims


def _needed_on_linux(packages: list[dict[str, Any]], python: str | None) -> list[dict[str, Any]]:
    """uv.lock puts a marker on the way to a package, so one that only Windows needs has none of its own."""

    def edges(package: dict[str, Any]) -> list[dict[str, Any]]:
        groups = (package.get(key, {}).values() for key in ("optional-dependencies", "dev-dependencies"))
        return [
            *package.get("dependencies", ()),
            *(edge for each in groups for group in each for edge in group),
        ]

    pending = [package for package in packages if {"editable", "virtual"} & set(package.get("source", ()))]
    if not pending:
        return packages
    required = {edge["name"] for package in packages for edge in edges(package)}
    pending += [package for package in packages if package["name"] not in required]
    by_name: dict[str, list[dict[str, Any]]] = {}
    for package in packages:
        by_name.setdefault(package["name"], []).append(package)
    needed = {}
    while pending:
        if id(package := pending.pop()) not in needed:
            needed[id(package)] = package
            for edge in edges(package):
                if "marker" not in edge or applies(edge["marker"], python):
                    named = by_name.get(edge["name"], ())
                    pending += [p for p in named if edge.get("version") in (None, p.get("version"))]
    return list(needed.values())


def _read_project(document: dict[str, Any]) -> Claims:
    claims, optional = Claims(Trust.WANTED), Claims(Trust.WANTED)
    project, tool = document.get("project", {}), document.get("tool", {})
    poetry = tool.get("poetry", {})
    if "requires-python" in project:
        _add_poetry(claims, "python", project["requires-python"])
    python = min(claims.pins.get("python", ()), default=None)
    for line in project.get("dependencies", ()):
        add_requirement(claims, line, python)
    for name, constraint in poetry.get("dependencies", {}).items():
        _add_poetry(claims, name, constraint)

    groups = [
        *project.get("optional-dependencies", {}).values(),
        *document.get("dependency-groups", {}).values(),
        tool.get("uv", {}).get("dev-dependencies", ()),
    ]
    for line in (line for group in groups for line in group if isinstance(line, str)):
        add_requirement(optional, line, python)
    for group in (*poetry.get("group", {}).values(), {"dependencies": poetry.get("dev-dependencies", {})}):
        for name, constraint in group.get("dependencies", {}).items():
            _add_poetry(optional, name, constraint)
    claims.pins = optional.pins | claims.pins
    claims.ranges = optional.ranges | claims.ranges
    return claims


def _add_poetry(claims: Claims, name: str, constraint: Any) -> None:
    """Poetry's constraints include PEP 440's."""
    if isinstance(constraint, list):
        for alternative in constraint:
            _add_poetry(claims, name, alternative)
    elif isinstance(constraint, dict):
        platform = constraint.get("platform", "linux")
        if platform == "linux" and ("markers" not in constraint or applies(constraint["markers"])):
            _add_poetry(claims, name, constraint.get("version", "*"))
    else:
        try:
            claims.require(name, SpecifierSet(",".join(_clauses(constraint))))
        except InvalidSpecifier:
            claims.allow(name)


def poetry_specifier(constraint: str) -> str:
    return ",".join(_clauses(constraint))


def _clauses(constraint: str) -> Iterator[str]:
    if "|" in constraint:
        return
    for operator, version in re.findall(r"([\^~<>=!]*)\s*(\d[\w.!+*]*)", constraint):
        if operator not in ("^", "~"):
            yield f"{operator if operator not in ('', '=') else '=='}{version}"
            continue
        parts = [int(part) for part in re.findall(r"\d+", version)[:3]]
        first_nonzero = next((i for i, part in enumerate(parts) if part), len(parts) - 1)
        fixed = first_nonzero if operator == "^" else min(1, len(parts) - 1)
        yield f">={version},<{'.'.join(map(str, [*parts[:fixed], parts[fixed] + 1]))}"
