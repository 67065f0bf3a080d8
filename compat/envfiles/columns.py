"""Reads listings that are laid out for the eye: pip list, conda list, poetry show, dependency trees and pip show."""

import re

from compat.envfiles.conda import add_conda_package
from compat.envfiles.listing import Claims, Trust, is_unfiltered

_HEADER = re.compile(r"^[# |\t]*(?:package|name)[ |\t]+version\b(.*)$", re.MULTILINE)
_ROW = re.compile(r"[ |\t]*([a-z0-9_][\w.-]*)(?: +\(!\))?([ |\t]+)(\d[\w.!+]*)(?:[ |\t]+(.*))?")
_CONDA_BUILD = re.compile(r"(\S*\d\S*|main|cuda|cpu|mkl)(\s+\S+)?")
_BRANCH = re.compile(
    r"^[ │├└─|`+-]*([a-z0-9][\w.-]*)(?:\[[\w, -]*\])?"
    r"(?: v(\d[\w.!+]*)(?: [(\[].*)?| \[required: .*, installed: (\d[\w.!+]*)\]|==(\d[\w.!+]*)) *$",
    re.MULTILINE,
)
_SHOWN = re.compile(r"^name: ([\w.-]+) *\n+version: (\d\S*)", re.MULTILINE)


def read_columns(text: str) -> Claims:
    """Read a table under its header."""
    claims = Claims(Trust.INSTALLED)
    text = text.lower()
    header = _HEADER.search(text)
    if header:
        _add_rows(claims, text[header.end() :].splitlines(), headed=True)
        # `pip list --outdated` and `conda list torch` have the header too.
        claims.complete = is_unfiltered(claims.pins) and "latest" not in header[1]
    return claims


def read_bare_rows(text: str) -> Claims:
    """Read rows without a header, as grep leaves them."""
    claims = Claims(Trust.INSTALLED)
    _add_rows(claims, text.lower().splitlines(), headed=False)
    claims.complete = claims.shows_everything
    return claims


def _add_rows(claims: Claims, lines: list[str], *, headed: bool) -> None:
    rows = [row for line in lines if (row := _ROW.fullmatch(line.rstrip(" |\t")))]
    if not headed:
        # A sentence can start with a name and a number. Columns are padded, or there is little else.
        padded = [row for row in rows if row[2] != " "]
        if padded:
            rows = [row for row in rows if row[2] != " " or row.start(3) == padded[0].start(3)]
        else:
            rows = [row for row in rows if not row[4] and "." in row[3]]
            if 2 * len(rows) <= sum(bool(line.strip()) for line in lines):
                return
    for row in rows:
        rest = row[4] or ""
        if _CONDA_BUILD.fullmatch(rest):
            add_conda_package(claims, row[1], row[3], rest.split()[0])
        elif row[2] != " " or not re.match(r"[a-z]+\b(?![:/\\])", rest) or row.start(3) == rows[0].start(3):
            claims.pin(row[1], row[3])


def read_tree(text: str) -> Claims:
    """Read uv tree, uv pip tree and pipdeptree."""
    claims = Claims(Trust.INSTALLED)
    branches = _BRANCH.findall(text.lower())
    if any(installed for _, _, installed, _ in branches) or ("──" in text and any(b[1] for b in branches)):
        for name, *versions in branches:
            claims.pin(name, "".join(versions))
    claims.complete = claims.shows_everything
    return claims


def read_shown(text: str) -> Claims:
    claims = Claims(Trust.INSTALLED)
    for name, version in _SHOWN.findall(text.lower()):
        claims.pin(name, version)
    return claims
