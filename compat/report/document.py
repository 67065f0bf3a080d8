"""table.json: one compact row a line, so that it parses quickly and a changed row is a changed line."""

import json
import math
from collections.abc import Sequence

from compat.rows.schema import Table


def compact(value: object) -> str:
    try:
        return json.dumps(value, separators=(",", ":"), allow_nan=False)
    except ValueError:  # a loss that diverged; JSON has no NaN
        return json.dumps(_finite(value), separators=(",", ":"))


def as_json(table: Table, rows: Sequence[str]) -> str:
    """`rows` are the table's rows, each made `compact`."""
    parts = [f'"format":{table["format"]}', _array("rows", rows)]
    if "checks_digest" in table:
        parts.append(f'"checks_digest":{compact(table["checks_digest"])}')
    if "incompatibilities" in table:
        parts.append(_array("incompatibilities", [compact(known) for known in table["incompatibilities"]]))
    if "evidence" in table:
        parts.append(_array("evidence", list(map(compact, table["evidence"]))))
    if "maps" in table:
        parts.append(_array("maps", list(map(compact, table["maps"]))))
    if "declared" in table:
        parts.append(f'"declared":{compact(table["declared"])}')
    return "{" + ",".join(parts) + "}\n"


def _array(key: str, lines: Sequence[str]) -> str:
    return f'"{key}":[\n' + ",\n".join(lines) + "\n]"


def _finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
