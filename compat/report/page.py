"""index.html: the files in assets/ and the table, as one file that needs no server and no network."""

import base64
import gzip
import hashlib
import html
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

from compat.report.document import compact
from compat.report.page_detail import detail
from compat.report.page_index import page_index
from compat.rows import facts, layout, wording
from compat.rows.schema import Row, Table

_ASSETS = Path(__file__).with_name("assets")
# Joined in this order into one script, so each sees the names of those before it.
_ANSWERING = ("versions", "data", "model", "wheels", "assessment", "question", "words")
_SHOWING = ("dom", "state", "files", "detail", "answer", "chart", "overview", "list")


def as_page(
    table: Table, pins: facts.PinReader, *, locks: bytes = b"", logs: Mapping[str, str] | None = None
) -> str:
    """Return the page. That of a compact folder holds its `locks`, as in locks.json.gz, and some `logs` by path."""
    rows = table["rows"]
    style = _asset("page.css")
    script = "\n".join(_asset(f"{name}.js") for name in (*_ANSWERING, *_SHOWING, "main"))
    runs = [row for family in layout.arranged(rows) for row in family]
    runs += [each for row in rows for each in facts.earlier_locks(row)]
    ran = [row for row in rows if facts.with_outcome(row, *facts.VERDICTS)]
    others = f" With {len(rows) - len(ran):,} that did not resolve or are untested, that makes {len(rows):,}."
    return Template(_asset("page.html")).substitute(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        meaning=html.escape(_meaning_of_good(ran)),
        scope=html.escape(wording.scope(rows) + (others if 0 < len(ran) < len(rows) else "")),
        index=_packed(compact(page_index(table, runs, pins) | {"is_compact": bool(locks)})),
        rows=_packed("\n".join(compact(detail(row)) for row in runs)),
        locks=base64.b64encode(locks).decode(),
        logs=_packed(compact(logs or {})),
    )


def _meaning_of_good(ran: Sequence[Row]) -> str:
    own = sorted({row["suite"]["workload"] for row in ran if "suite" in row} - {"tiny-llama"})
    models = wording.joined(["tiny models", *own])
    where = f", on {wording.ran_on(ran)}" if ran else ""
    return f"means that a stack passed its checks with {models}{where}. A run of your own may still fail."


def _packed(text: str) -> str:
    """Compress the text to a twentieth. And in base64, no text can end the script element that holds it."""
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=5, mtime=0)).decode()


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
