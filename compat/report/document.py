"""table.json: one compact row a line, so that it parses quickly and a changed row is a changed line."""

import json

from compat.rows.schema import Table


def compact(value: object) -> str:
    """Return JSON without spaces. JSON has no NaN, so a loss that diverged becomes null."""
    try:
        return json.dumps(value, separators=(",", ":"), allow_nan=False)
    except ValueError:
        return compact(json.loads(json.dumps(value), parse_constant=lambda name: None))


def as_json(table: Table) -> str:
    members = []
    for key, value in {"format": table["format"], "rows": table["rows"], **table}.items():
        text = "[\n" + ",\n".join(map(compact, value)) + "\n]" if isinstance(value, list) else compact(value)
        members.append(f'"{key}":{text}')
    return "{" + ",".join(members) + "}\n"
