"""What a setuptools project requires: setup.py, which is never run, and setup.cfg."""

import ast
import configparser
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from compat.envfiles.folders import Folder
from compat.envfiles.listing import Claims, Trust, refuse_long_program
from compat.envfiles.static_python import Computed, FileText, setup_arguments
from compat.envfiles.wanted import add_python, add_requirement, included_requirements
from compat.errors import InputError
from compat.locking.target import Target

_FIRST_STATEMENT = re.compile(
    r"^[ \t]*(?:import \w|from [\w.]+ import |\w+ *= *[\[({\"']|setup\()", re.MULTILINE
)


def read_setup_files(folder: Folder) -> Claims:
    """Read the setup.py or setup.cfg that lies beside a pyproject.toml."""
    for name, read in (("setup.py", read_setup_py), ("setup.cfg", read_setup_cfg)):
        with suppress(InputError):
            claims = read(*folder.open(name))
            if {*claims.pins, *claims.ranges} - {"python"}:
                return claims
    return Claims(Trust.WANTED)


def read_setup_py(text: str, folder: Folder) -> Claims:
    refuse_long_program(text, "a setup.py")
    arguments = setup_arguments(_parse(text.lower() if text.isupper() else text))
    if arguments is None:
        return Claims(Trust.WANTED, notes=["The call of setup() cannot be found without running setup.py."])
    claims = _read_arguments(arguments, folder)
    if "install_requires" not in arguments:
        if "**" in arguments:
            _add(claims, arguments["**"], folder, folder.target(""))
        else:
            claims.miss("setup.py has no install_requires: see setup.cfg or pyproject.toml.")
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


def read_setup_cfg(text: str, folder: Folder) -> Claims:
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
    return _read_arguments(arguments, folder)


def _listed(value: str) -> tuple[str | FileText, ...]:
    if value.strip().lower().startswith("file:"):
        return tuple(FileText(name.strip()) for name in value.partition(":")[2].split(","))
    # On one line, a semicolon separates requirements. On several, it starts a marker.
    lines = value.splitlines() if "\n" in value else re.split(r";(?![^;]*['\"])", value)
    return tuple(line for line in lines if "%(" not in line)  # another extra, which is read anyway


def _read_arguments(arguments: Mapping[str, Any], folder: Folder) -> Claims:
    claims = Claims(Trust.WANTED)
    if isinstance(supported := arguments.get("python_requires"), str) and supported.strip():
        add_python(claims, supported)
    target = folder.target(f"requires-python = '{supported}'")
    _add(claims, arguments.get("install_requires"), folder, target)

    extras = []
    declared = arguments.get("extras_require") or {}
    for name, value in declared.items() if isinstance(declared, dict) else [("", declared)]:
        if target.meets(str(name).partition(":")[2]):
            extras.append(Claims(Trust.WANTED))
            _add(extras[-1], value, folder, target)
    claims.add_optional(extras)
    return claims


def _add(claims: Claims, value: Any, folder: Folder, target: Target) -> None:
    for item in _requirements(value):
        if isinstance(item, FileText):
            claims.absorb(included_requirements(folder, item.path, target.python))
        elif isinstance(item, Computed):
            claims.miss(
                f"Line {item.line} of setup.py computes requirements. The file is never run, so they were not read."
            )
        elif isinstance(item, str) and (line := re.split(r"(?:^|\s)#", item)[0].strip()):
            named = re.match(r"[\"']?(\w[\w.-]*)", line)
            if not add_requirement(claims, line, target) and named:
                claims.allow(named[1])
                claims.notes.append(f"The requirement for {named[1]} is not valid, so it is not pinned.")


def _requirements(value: Any) -> Iterator[Any]:
    for item in value if isinstance(value, tuple) else (value,):
        yield from item.splitlines() if isinstance(item, str) else (item,)
