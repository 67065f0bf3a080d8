"""Reads an environment from whatever file people have, recognised by its content, or from an interpreter."""

import json
import re
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from compat import processes
from compat.envfiles import columns, conda, documents
from compat.envfiles.folders import Folder
from compat.envfiles.listing import Claims, Listing, Trust, combine, normalise, within_limits
from compat.envfiles.reports import read_report, read_short_labels
from compat.envfiles.wanted import requirements_claims
from compat.errors import InputError
from compat.files import decode, read_text
from compat.gpu_text import find_gpu

LIMIT = 20_000_000  # bytes
_REPORT = 100_000  # characters at each end of a long log in which a card is looked for
_GENERATED_LOCK = re.compile(r"version = 1\n|# This file (?:is|was) (?:auto|@generated)")
_FENCE = re.compile(r"^[ \t]*(?:```+|~~~+)[^`\n]*$|</?pre>", re.MULTILINE)
_DECORATION = re.compile(r"\x1b\[[\d;]*m|[\ufeff\u200b]|^(?: {0,3}> ?)+|</?code>", re.MULTILINE)
_SETUP_PY = re.compile(
    r"^[ \t]*(?:from|import) (?:setuptools|distutils|skbuild)\b|^[ \t]*setup\([^)]{0,5000}install_requires *=",
    re.MULTILINE,
)
_SETUP_CFG = re.compile(r"^[ \t]*\[options(?:\.extras_require)?\][ \t]*$", re.MULTILINE)
_DOCKERFILE = re.compile(
    r"^[ \t]*(?:(?i:from[ \t]+(?:--\S+ +)?\S+(?: +as +\S+)?)[ \t]*$|RUN .*\binstall\b)", re.MULTILINE
)
_ASK_PATHS = "import json, sys; print(json.dumps([sys.version, sys.path[1:]]))"


def read_environment(path: Path) -> Listing:
    """Read a file, or standard input for `-`."""
    if str(path) == "-":
        data = sys.stdin.buffer.read(LIMIT + 1)
        if len(data) > LIMIT:
            raise InputError(f"standard input: larger than the limit of {LIMIT / 1e6:.0f} MB. Shorten it.")
        return parse_environment(decode(data), "standard input")
    return parse_environment(read_text(path, limit=LIMIT), str(path), Folder.of(path))


def parse_environment(text: str, name: str, folder: Folder | None = None) -> Listing:
    try:
        text = _DECORATION.sub("", within_limits(documents.without_further_files(text))).replace("\xa0", " ")
        if _GENERATED_LOCK.match(text) and documents.is_lock(text):  # it is long, and holds nothing else
            return combine([documents.read_toml(text, folder or Folder())])
        blocks = _read_blocks(text, folder or Folder())
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except RecursionError:
        raise InputError(f"{name}: it is nested too deeply to read. Give a pip freeze instead.") from None
    gpu = find_gpu(text if len(text) < 2 * _REPORT else f"{text[:_REPORT]}\n{text[-_REPORT:]}")
    if not any(blocks) and not gpu:
        notes = "".join(f"{note} " for note in combine(blocks).notes)
        raise InputError(
            f"{name}: no packages or versions recognised. {notes}Give the output of pip freeze, pip list, "
            "conda list or collect_env, a requirements file, a lock, a pyproject.toml, a setup.py, a Dockerfile "
            "or an environment.yml."
        )
    return replace(combine(blocks), gpu=gpu.card, driver=gpu.driver)


def _read_blocks(text: str, folder: Folder) -> list[Claims]:
    report = read_report(text)
    pieces = _FENCE.split(text)
    # A fence that opens after the import of setuptools is in one of setup.py's strings.
    if len(pieces) == 1 or (_SETUP_PY.search(pieces[0]) and re.search("\"{3}|'{3}", pieces[0])):
        return [report, read_short_labels(text), _read_block(text, folder, among_prose=bool(report))]
    blocks, problems = [report], []
    for number, piece in enumerate(pieces):
        fenced = number % 2 == 1
        blocks.append(read_short_labels(piece))
        if not fenced:
            blocks[-1].trust = Trust.LOOSE
        try:
            block = _read_block(piece, Folder(), among_prose=not fenced)
        except InputError as error:  # an excerpt of a file need not be whole
            problems.append(error)
            continue
        if not fenced and not block.complete:
            block.trust = Trust.LOOSE
        blocks.append(block)
    if any(block for block in blocks if block.trust > Trust.LOOSE):
        return [block for block in blocks if block.trust > Trust.LOOSE]
    if problems and not any(blocks):
        raise problems[0]
    return blocks


def _read_block(text: str, folder: Folder, *, among_prose: bool) -> Claims:
    try:
        recipe = _read_recipe(text, folder)
    except InputError:  # a log may quote a few lines of one
        if listed := _read_list(text, folder, among_prose=True):
            return listed
        raise
    if recipe:
        return recipe
    listed = conda.settle_nccl(_read_list(text, folder, among_prose=among_prose))
    return recipe if (recipe.notes or recipe.unread) and not listed else listed


def _read_recipe(text: str, folder: Folder) -> Claims:
    """Read a file that says how to install. The readers are imported here, so that other formats do not pay."""
    lowered = text.lower()
    if "setup" in lowered and _SETUP_PY.search(lowered):
        from compat.envfiles.setup_files import read_setup_py

        return read_setup_py(text, folder)
    if "[options" in lowered and _SETUP_CFG.search(lowered):
        from compat.envfiles.setup_files import read_setup_cfg

        return read_setup_cfg(text, folder)
    if ("from" in lowered or "RUN " in text) and _DOCKERFILE.search(text):
        from compat.envfiles.dockerfile import read_dockerfile

        return read_dockerfile(text, folder)
    return Claims()


def _read_list(text: str, folder: Folder, *, among_prose: bool) -> Claims:
    """Read a list of packages. The formats that cannot be mistaken are tried first."""
    claims = (
        documents.read_toml(text, folder)
        or documents.read_json(text, folder)
        or conda.read_environment_yaml(text, folder)
        or conda.read_export(text)
        or columns.read_columns(text)
        or columns.read_tree(text)
        or columns.read_shown(text)
    )
    if claims:
        return claims
    required = requirements_claims(text, folder)
    rows = columns.read_bare_rows(text)
    if len(rows.pins) > len(required.pins) and (rows.complete or not among_prose):
        return rows
    if among_prose:  # a heading of one word looks like a requirement
        for name in required.ranges.keys() - required.unreleased.keys():
            if not required.ranges[name]:
                del required.ranges[name]
    return required


def current_environment(python: str | None = None) -> Listing:
    """List what is installed for the running interpreter, or for another one. Nothing is imported."""
    version, paths = _ask(python) if python else (sys.version, sys.path)
    claims = Claims(Trust.INSTALLED, complete=True)
    claims.pin("python", version)
    for name, installed, record in _distributions(paths):
        if normalise(name) not in claims.pins:  # the first on the path is the one that is imported
            claims.pin(name, installed)
            with suppress(OSError, ValueError, TypeError, AttributeError):
                documents.add_direct_url(claims, name, json.loads((record / "direct_url.json").read_bytes()))
    return combine([claims])


def _ask(python: str) -> tuple[str, list[str]]:
    command = [python, "-c", _ASK_PATHS]
    processes.echo(command)
    try:
        answer = subprocess.run(command, capture_output=True, check=True, timeout=60)
        version, paths = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        raise InputError(f"{python}: does not run as Python. Give the path of an interpreter.") from None
    return version, paths


def _distributions(paths: Iterable[str]) -> Iterable[tuple[str, str, Path]]:
    # importlib.metadata parses every package's whole description, which takes longer than all the rest.
    for folder in map(Path, paths):
        for entry in sorted(folder.glob("*-info")) if folder.is_dir() else ():
            if named := re.fullmatch(r"(.+?)-(\d[^-]*)(-py.*)?\.(dist|egg)-info", entry.name):
                yield named[1], named[2], entry
            elif (metadata := entry / "PKG-INFO").is_file():
                fields = dict(re.findall(r"(?m)^(Name|Version): (\S+)", read_text(metadata, limit=LIMIT))[:2])
                if len(fields) == 2:
                    yield fields["Name"], fields["Version"], entry
