"""index.html: the files in assets/ and the table, as one file that needs no server and no network."""

import base64
import gzip
import hashlib
import html
from pathlib import Path
from string import Template

from compat.report.document import compact
from compat.report.page_detail import detail
from compat.report.page_index import page_index
from compat.rows import facts, wording
from compat.rows.schema import Table

_ASSETS = Path(__file__).with_name("assets")
# Joined in this order into one script, so each sees the names of those before it.
_ANSWERING = ("versions", "data", "model", "wheels", "assessment", "question", "words")
_SHOWING = ("dom", "state", "logs", "detail", "answer", "chart", "overview", "list")


def as_page(table: Table, pins: facts.PinReader, *, has_files: bool = True) -> str:
    """Return the page. Without `has_files`, no locks or logs lie beside it."""
    rows = table["rows"]
    style = _asset("page.css")
    script = "\n".join(_asset(f"{name}.js") for name in (*_ANSWERING, *_SHOWING, "main"))
    earlier = [each for row in rows for each in facts.earlier_locks(row)]
    return Template(_asset("page.html")).substitute(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        scope=html.escape(wording.scope(rows)),
        tally=f"{wording.tally(rows)}." if rows else "No stacks yet.",
        index=_packed(compact(page_index(table, earlier, pins, has_files=has_files))),
        rows=_packed("\n".join(compact(detail(row)) for row in (*rows, *earlier))),
    )


def _packed(text: str) -> str:
    """A twentieth of the size. And in base64, no text can end the script element that holds it."""
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=5, mtime=0)).decode()


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
