"""index.html: the files in assets/ and the table, as one file that needs no server and no network."""

import base64
import gzip
import hashlib
from collections.abc import Sequence
from pathlib import Path
from string import Template

from compat.report.document import compact
from compat.report.page_index import page_index
from compat.rows import facts
from compat.rows.schema import Table

_ASSETS = Path(__file__).with_name("assets")
# Joined in this order into one script, so each sees the names of those before it.
_ANSWERING = ("versions", "data", "words", "knowledge", "moves", "prediction", "question", "verdict")
_SHOWING = (
    "dom",
    "state",
    "logs",
    "curves",
    "detail",
    "answer",
    "chart",
    "overview",
    "filters",
    "grid",
    "list",
)


def as_page(table: Table, lines: Sequence[str], pins: facts.PinReader, *, has_files: bool = True) -> str:
    """`lines` are the table's rows, each made `compact`. The page parses one only when it is opened."""
    style = _asset("page.css")
    script = "\n".join(_asset(f"{name}.js") for name in (*_ANSWERING, *_SHOWING, "main"))
    earlier = [each for row in table["rows"] for each in facts.earlier_locks(row)]
    return Template(_asset("page.html")).substitute(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        index=_packed(compact(page_index(table, earlier, pins) | {"has_files": has_files})),
        rows=_packed("\n".join([*lines, *map(compact, earlier)])),
    )


def _packed(text: str) -> str:
    """A twentieth of the size. And in base64, no text can end the script element that holds it."""
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=5, mtime=0)).decode()


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
