"""Reads what a setuptools project requires: setup.py, which is never run, and setup.cfg."""

import ast
import configparser
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from compat.envfiles.folders import Folder
from compat.envfiles.listing import Claims, refuse_long_program, without_title
from compat.envfiles.requirements import logical_lines
from compat.envfiles.static_python import Computed, setup_arguments
from compat.envfiles.wanted import add_python, add_requirement, included_requirements
from compat.errors import InputError
from compat.locking.target import Target

_FIRST_STATEMENT = r"^[ \t]*(?:import \w|from [\w.]+ import |\w+ *= *[\[({\"']|setup\()"


def read_setup_files(folder: Folder) -> Claims:
    """Read the setup.py or setup.cfg that lies beside a pyproject.toml."""
    for name, read in (("setup.py", read_setup_py), ("setup.cfg", read_setup_cfg)):
        with suppress(InputError):
            claims = read(*folder.open(name))
            if claims.names - {"python"}:
                return claims
    return Claims()


def read_setup_py(text: str, folder: Folder) -> Claims:
    refuse_long_program(text, "a setup.py")
    arguments = setup_arguments(_parse(text.lower() if text.isupper() else text), folder)
    if arguments is None:
        return Claims(notes=["The call of setup() cannot be found without running setup.py."])
    claims = _read_arguments({"install_requires": arguments.get("**")} | arguments, folder)
    if not arguments.keys() & {"install_requires", "**"}:
        claims.unread.append("setup.py has no install_requires: see setup.cfg or pyproject.toml.")
    return claims


def _parse(text: str) -> ast.Module:
    for source in (text, without_title(text, _FIRST_STATEMENT)):
        try:
            with warnings.catch_warnings(action="ignore"):  # invalid escapes in the user's strings
                return ast.parse(source)
        except SyntaxError as error:
            problem = f"line {error.lineno or 1}: not valid Python ({error.msg})"
        except (ValueError, RecursionError, MemoryError):
            problem = "not valid Python"
    raise InputError(f"{problem}. Mend that, or give a pip freeze instead.")


def read_setup_cfg(text: str, folder: Folder) -> Claims:
    parser = configparser.RawConfigParser(strict=False, delimiters=("=",), allow_no_value=True)
    text = re.sub(r"(?m)^([\w.-]+) *:", r"\1 =", without_title(text, r"^[ \t]*\[[\w.:-]+\]"))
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


def _listed(value: str) -> list[str | Path]:
    if value.strip().lower().startswith("file:"):
        return [Path(name.strip()) for name in value.partition(":")[2].split(",")]
    # On one line, a semicolon separates requirements. On several, it starts a marker.
    lines = value.splitlines() if "\n" in value else re.split(r";(?![^;]*['\"])", value)
    return [line for line in lines if "%(" not in line]  # another extra, which is read anyway


def _read_arguments(arguments: Mapping[str, Any], folder: Folder) -> Claims:
    claims = Claims()
    supported = value if isinstance(value := arguments.get("python_requires"), str) else ""
    add_python(claims, supported)
    target = folder.target(f"requires-python = '{supported}'")
    claims.absorb(_required(arguments.get("install_requires"), folder, target))
    declared = arguments.get("extras_require", {})
    extras = declared.items() if isinstance(declared, dict) else [("", declared)]
    here = (value for name, value in extras if target.meets(str(name).partition(":")[2]))
    claims.add_optional([_required(value, folder, target) for value in here])
    return claims


def _required(value: Any, folder: Folder, target: Target) -> Claims:
    """Read what setuptools takes for requirements: a text of several lines, or anything that holds such texts."""
    claims = Claims()
    if isinstance(value, Computed):
        claims.unread.append(value.why)
    elif isinstance(value, Path):
        claims.absorb(included_requirements(folder, str(value), target.python))
    elif isinstance(value, str):
        for _, line in logical_lines(value):
            if not add_requirement(claims, line, target) and (named := re.match(r"[\"']?(\w[\w.-]*)", line)):
                claims.allow(named[1])
                claims.notes.append(f"The requirement for {named[1]} is not valid, so it is not pinned.")
            elif re.match("-[rc]|--(requirement|constraint)", line):
                claims.unread.append("A requirement in setup.py names another file, which was not read.")
    elif isinstance(value, Iterable):
        for item in value:
            if isinstance(item, str | Path | Computed):
                claims.absorb(_required(item, folder, target))
            else:
                claims.unread.append("A requirement in setup.py is no text, so it was not read.")
    return claims
