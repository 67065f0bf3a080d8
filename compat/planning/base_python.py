"""The Python that a user's lock is for. It is part of a stack's id, so listing nox's sessions needs it too."""

import re
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from compat.errors import InputError
from compat.files import read_text
from compat.planning.forms import RUNNING_PYTHON

LOCK_LIMIT = 20_000_000  # bytes
_ALLOWED = re.compile(
    r"""(?m)^requires[-_]python *= *["'](.*)["']"""
    r"""|^\[metadata\]\n(?:.+\n)*?python-versions *= *"(.*)"|^python = "(.*)\""""
)
_STATED = re.compile(r"(?im)^[-# \t\"]*+python(?:[ _]version)?[ \t=:\"]+3\.(\d\d?)")
_IN_HEADER = re.compile(
    r"(?im)^#(?: +python |.*(?:with python |(?:--python(?:-version)?| -p)[ =]))3\.(\d\d?)"
)
_HEADER = 4_000  # characters


def python_of(lock: Path, encoding: str | None = None) -> str:
    return python_for(read_text(lock, limit=LOCK_LIMIT, encoding=encoding), lock.parent, encoding)


def stated_python(text: str, *, in_comments: bool = False) -> str | None:
    found = _IN_HEADER.search(text, 0, _HEADER) or (None if in_comments else _STATED.search(text))
    return f"3.{found[1]}" if found else None


def python_for(text: str, folder: Path | None = None, encoding: str | None = None) -> str:
    """Return the folder's `.python-version` if the lock allows it; else the running Python, or the nearest."""
    allowed = _ALLOWED.search(text)
    if not allowed and (stated := stated_python(text)) and int(stated[2:]) >= 9:
        return stated
    running = int(RUNNING_PYTHON[2:])
    minors = sorted(range(9, 30), key=lambda minor: abs(minor - running))
    with suppress(InputError):
        chosen = read_text(folder / ".python-version", limit=10_000, encoding=encoding) if folder else ""
        minors[:0] = [int(minor) for minor in re.findall(r"\b3\.(\d\d?)\b", chosen) if int(minor) >= 9]
    written = next(filter(None, allowed.groups()), "") if allowed else ""
    fitting = (minor for minor in minors if allows_python(written, minor))
    return f"3.{next(fitting, minors[0])}"


def allows_python(written: str, minor: int) -> bool:
    """Tell whether a constraint, in the standard form or in Poetry's, allows some release of Python 3.`minor`."""
    for alternative in written.split("||"):
        with suppress(InvalidSpecifier):
            specifier = SpecifierSet(poetry_specifier(alternative))
            if any(f"3.{minor}.{patch}" in specifier for patch in range(30)):
                return True
    return False


def poetry_specifier(constraint: str) -> str:
    """Translate a constraint such as ^1.2 into PEP 440, whose own forms pass through. Alternatives allow all."""
    if "|" in constraint:
        return ""
    clauses = []
    for operator, version in re.findall(r"([\^~<>=!]*+)\s*+(\d[\w.!+*]*)", constraint):
        if operator not in ("^", "~"):
            clauses.append(f"{operator if operator not in ('', '=') else '=='}{version}")
            continue
        parts = [int(part) for part in re.findall(r"\d+", version)[:3]]
        first_nonzero = next((i for i, part in enumerate(parts) if part), len(parts) - 1)
        fixed = first_nonzero if operator == "^" else min(1, len(parts) - 1)
        clauses.append(f">={version},<{'.'.join(map(str, [*parts[:fixed], parts[fixed] + 1]))}")
    return ",".join(clauses)
