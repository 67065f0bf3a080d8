"""What a setuptools project requires: setup.py, which is never run, and setup.cfg."""

import ast
import configparser
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from compat.envfiles.listing import Claims, Trust
from compat.envfiles.requirements import (
    IncludedFile,
    absorb,
    add_requirement,
    applies,
    include_or_note,
)
from compat.envfiles.static_python import Computed, FileText, setup_arguments
from compat.errors import InputError

_FIRST_STATEMENT = re.compile(
    r"^[ \t]*(?:import \w|from [\w.]+ import |\w+ *= *[\[({\"']|setup\()", re.MULTILINE
)


def read_setup_py(text: str, include: IncludedFile | None) -> Claims:
    arguments = setup_arguments(_parse(text.lower() if text.isupper() else text))
    if arguments is None:
        return Claims(Trust.WANTED, notes=["The call of setup() cannot be found without running setup.py."])
    claims = _read_arguments(arguments, include)
    if "install_requires" not in arguments:
        if "**" in arguments:
            _add(claims, arguments["**"], include, None)
        else:
            claims.notes.append("setup.py has no install_requires: see setup.cfg or pyproject.toml.")
    return claims


def _parse(text: str) -> ast.Module:
    start = _FIRST_STATEMENT.search(text)
    offset = start.start() if start else 0
    without_title = "\n" * text.count("\n", 0, offset) + textwrap.dedent(text[offset:])
    if "\0" in text:
        raise InputError("not valid Python: it holds a NUL character. Save it again as plain text.")
    for source in (text, without_title):
        try:
            with warnings.catch_warnings(action="ignore"):  # invalid escapes in the user's strings
                return ast.parse(source)
        except SyntaxError as error:
            problem = f"line {error.lineno}: not valid Python ({error.msg})"
        except (ValueError, RecursionError, MemoryError):
            problem = "not valid Python"
    raise InputError(f"{problem}. Mend that, or give a pip freeze instead.")


def read_setup_cfg(text: str, include: IncludedFile | None) -> Claims:
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, delimiters=("=",), allow_no_value=True
    )
    text = textwrap.dedent(text)
    start = re.search(r"^\[", text, re.MULTILINE)
    offset = start.start() if start else 0  # what stands above is a title or a prompt
    text = re.sub(r"(?m)^([\w.-]+) *:", r"\1 =", "\n" * text.count("\n", 0, offset) + text[offset:])
    try:
        parser.read_string(text)
    except (configparser.Error, AttributeError):  # the latter, for an indented line under a key without "="
        raise InputError("not a valid setup.cfg. Write each option as `name = value`.") from None
    sections = {name.lower(): parser[name] for name in parser}
    options = {key.replace("-", "_"): value or "" for key, value in sections.get("options", {}).items()}
    extras: Mapping[str, str | None] = sections.get("options.extras_require", {})
    arguments = {
        "python_requires": options.get("python_requires"),
        "install_requires": _listed(options.get("install_requires", "")),
        "extras_require": {name: _listed(value or "") for name, value in extras.items()},
    }
    return _read_arguments(arguments, include)


def _listed(value: str) -> tuple[str | FileText, ...]:
    if value.strip().lower().startswith("file:"):
        return tuple(FileText(name.strip()) for name in value.partition(":")[2].split(","))
    # On one line, a semicolon separates requirements. On several, it starts a marker.
    lines = value.splitlines() if "\n" in value else re.split(r";(?![^;]*['\"])", value)
    return tuple(line for line in lines if "%(" not in line)  # another extra, which is read anyway


def _read_arguments(arguments: Mapping[str, Any], include: IncludedFile | None) -> Claims:
    claims = Claims(Trust.WANTED)
    if isinstance(supported := arguments.get("python_requires"), str) and supported.strip():
        add_requirement(claims, f"python{'==' if supported.strip()[0].isdigit() else ''}{supported}")
    python = min(claims.pins.get("python", ()), default=None)
    _add(claims, arguments.get("install_requires"), include, python)

    extras = []
    declared = arguments.get("extras_require") or {}
    for name, value in declared.items() if isinstance(declared, dict) else [("", declared)]:
        marker = str(name).partition(":")[2]
        if not marker or applies(marker, python):
            extras.append(Claims(Trust.WANTED))
            _add(extras[-1], value, include, python)
    _add_extras(claims, extras)
    return claims


def _add_extras(claims: Claims, extras: list[Claims]) -> None:
    """Nobody need install an extra, so one cannot overrule the project's own requirements, or another extra."""
    named = {name for extra in extras for name in (*extra.pins, *extra.ranges)}
    for name in sorted(named - claims.pins.keys() - claims.ranges.keys()):
        wishes = {(frozenset(e.pins.get(name, ())), e.ranges.get(name, "")) for e in extras}
        wishes.discard((frozenset(), ""))
        if len(wishes) > 1:
            claims.allow(name)
            claims.notes.append(f"The extras ask for different versions of {name}, so it is not pinned.")
            continue
        versions, specifier = wishes.pop() if wishes else (frozenset(), "")
        claims.allow(name, specifier)
        for version in versions:
            claims.pin(name, version)
    claims.notes += (note for extra in extras for note in extra.notes)


def _add(claims: Claims, value: Any, include: IncludedFile | None, python: str | None) -> None:
    for item in _requirements(value):
        if isinstance(item, FileText):
            absorb(claims, include_or_note(include, item.path))
        elif isinstance(item, Computed):
            claims.notes.append(
                f"Line {item.line} of setup.py computes requirements. The file is never run, so they were not read."
            )
        elif isinstance(item, str) and (line := re.split(r"(?:^|\s)#", item)[0].strip()):
            named = re.match(r"[\"']?(\w[\w.-]*)", line)
            if not add_requirement(claims, line, python) and named:
                claims.allow(named[1])
                claims.notes.append(f"The requirement for {named[1]} is not valid, so it is not pinned.")


def _requirements(value: Any) -> Iterator[Any]:
    for item in value if isinstance(value, tuple) else (value,):
        yield from item.splitlines() if isinstance(item, str) else (item,)
