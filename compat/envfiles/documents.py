"""Reads JSON and TOML: pip's and conda's JSON, Pipfile.lock, uv, Poetry and PDM locks, pylock and pyproject."""

import json
import re
from contextlib import suppress
from typing import Any

from compat.envfiles.conda import add_conda_package
from compat.envfiles.folders import Folder
from compat.envfiles.listing import Claims, Trust, is_unfiltered, normalise, without_title
from compat.envfiles.wanted import add_python, add_requirement, claims_of
from compat.errors import InputError
from compat.files import parse_toml
from compat.locking.target import Target
from compat.locking.user_lock import Contents, OwnProject

_JSON_START = re.compile(r'^[ \t]*(?=\[\s*\{|\{\s*")', re.MULTILINE)
_TOML_KIND = re.compile(
    r"^[ \t]*(\[\[packages?\]\]|\[(project|dependency-groups|build-system|tool\.(?:poetry|uv))[\w.-]*\])",
    re.MULTILINE,
)
_TOML_START = r"^[ \t]*(\[[\w.\[\]\"-]+\]\s*(#.*)?$|[\w.\"-]+ *= *\S)"
_LOCK = re.compile(r"(?im)^[ \t]*\[\[packages?\]\]")
# Most of a lock is lists of files, one on each line. Only an install needs more than the first.
_FILE = r'    +\{ ?(?:url|file|name) = "[^"\n]*\.whl", .*\bhash.*\},\n'
_FURTHER_FILES = re.compile(rf"(?m)^({_FILE})(?:{_FILE})+")
_MOST_ENTRIES = 50_000
_WRONG_SHAPE = (AttributeError, KeyError, TypeError, IndexError)


def read_json(text: str, folder: Folder) -> Claims:
    text = text.lower()
    start = _JSON_START.search(text)
    if not start or '"version"' not in text:
        return Claims()
    try:
        document, _ = json.JSONDecoder().raw_decode(text, start.end())
        if len(document) > _MOST_ENTRIES:
            raise InputError(f"it lists more than {_MOST_ENTRIES:,} packages. Give those of one environment.")
        claims = Claims(Trust.INSTALLED, complete=True)
        if isinstance(document, list):
            _add_list(claims, document, folder)
        elif "_meta" in document:
            _add_pipfile(claims, document, folder)
        else:
            _add_inspected(claims, document)
        return claims
    except json.JSONDecodeError as error:
        if text.count("\n", 0, start.start()) > 5:
            return Claims()  # some JSON inside another kind of file
        raise InputError(f"line {error.lineno}: not valid JSON ({error.msg}). Save it again.") from None
    except (RecursionError, *_WRONG_SHAPE):
        return Claims()


def _add_list(claims: Claims, entries: Any, folder: Folder) -> None:
    """Read `pip list --format json` or `conda list --json`."""
    target = folder.target("")
    for entry in entries:
        if "build_string" in entry:
            add_conda_package(claims, entry["name"], entry["version"], entry["build_string"])
        elif entry.get("name"):
            add_requirement(claims, "==".join(filter(None, [entry["name"], entry.get("version")])), target)
    claims.complete = is_unfiltered(claims.pins) and "latest_version" not in entries[0]


def _add_pipfile(claims: Claims, lock: Any, folder: Folder) -> None:
    if python := lock["_meta"].get("requires", {}).get("python_version"):
        claims.pin("python", python)
    target = folder.target("", claims.python)
    for name, entry in (lock.get("develop", {}) | lock["default"]).items():
        place = f"git+{entry['git']}" if "git" in entry else entry.get("file") or entry.get("path")
        extras = ",".join(entry.get("extras", ()))
        version = f" @ {place}" if place else entry.get("version", "")
        if place != ".":
            add_requirement(claims, f"{name}[{extras}]{version} ; {entry.get('markers', '')}", target)


def _add_inspected(claims: Claims, report: Any) -> None:
    """Read `pip inspect`."""
    for entry in report["installed"]:
        claims.pin(entry["metadata"]["name"], entry["metadata"]["version"])
        add_direct_url(claims, entry["metadata"]["name"], entry.get("direct_url", {}))
    claims.pin("python", report["environment"]["python_version"])


def add_direct_url(claims: Claims, name: str, origin: dict[str, Any]) -> None:
    """Mark an installed package that is a checkout, by the record that its installer left (PEP 610)."""
    if "vcs_info" in origin:
        claims.unreleased[normalise(name)] = "commit"
    elif origin.get("dir_info", {}).get("editable"):  # conda's releases come from plain folders
        claims.unreleased[normalise(name)] = "folder"


def read_toml(text: str, folder: Folder) -> Claims:
    """Read a lock or a pyproject.toml."""
    if not _TOML_KIND.search(text.lower()):
        return Claims()
    from compat.envfiles import pyproject  # here, so that other formats do not pay for it

    target = folder.target(text)
    if _LOCK.search(text):
        project = OwnProject()
        with suppress(InputError, ValueError, *_WRONG_SHAPE):  # Poetry's lock omits what was asked for
            project = pyproject.read_pyproject(_parse(folder.open("pyproject.toml")[0])[1], target)
        contents, python = parse_lock(text, target, project)
        contents.packages = [each for each in contents.packages if each.place != "."]
        claims = claims_of(contents, target)
        add_python(claims, python)
        return claims
    try:
        return pyproject.project_claims(pyproject.read_pyproject(_parse(text)[1], target), target, folder)
    except (ValueError, *_WRONG_SHAPE):
        raise InputError("valid TOML, but neither a lock nor a pyproject.toml. Make it again.") from None


def without_further_files(text: str) -> str:
    """Keep the first of each package's files. Later lines keep their numbers."""
    return _FURTHER_FILES.sub(lambda files: files[1] + "\n" * (files[0].count("\n") - 1), text)


def is_lock(text: str) -> bool:
    return bool(_LOCK.search(text)) and "```" not in text


def parse_lock(text: str, target: Target, project: OwnProject) -> tuple[Contents, str | None]:
    """Return a lock's contents, and the Pythons that it allows."""
    from compat.envfiles.locks import read_lock  # here, so that other formats do not pay for it

    text, document = _parse(text)
    try:
        python = document.get("requires-python") or document.get("metadata", {}).get("python-versions")
        return read_lock(text, document, target, project), python and str(python)
    except (ValueError, *_WRONG_SHAPE) as error:
        said = error if isinstance(error, ValueError) else "it is not laid out as a lock. Make it again"
        raise InputError(f"{said}.") from None


def _parse(text: str) -> tuple[str, dict[str, Any]]:
    """Return the TOML in a text, and its document."""
    text = without_title(text if _TOML_KIND.search(text) else text.lower(), _TOML_START)
    try:
        return text, parse_toml(text)
    except ValueError as error:
        raise InputError(f"not valid TOML: {error}. Mend that, or make the file again.") from None
