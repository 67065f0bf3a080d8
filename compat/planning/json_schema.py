"""A JSON Schema of the matrix file, for editors. It is made from the fields of `Matrix`."""

from typing import Any, get_args, get_origin

from compat.checks.catalog import selectors
from compat.planning.matrix import STRATEGIES, Axes, Include, Matrix, OwnCheck, keys_of
from compat.planning.reader import MOST_RANKS

Schema = dict[str, Any]


def _one_or_more(item: Schema) -> Schema:
    return {"anyOf": [{"type": "array", "items": item}, item]}


_VERSIONS = _one_or_more({"type": ["string", "number"]})
_BY_TYPE: dict[object, Schema] = {
    str: {"type": "string"},
    bool: {"type": "boolean"},
    int: {"type": "integer", "minimum": 1},
    float: {"type": "number", "exclusiveMinimum": 0},
    Axes: {"type": "object", "additionalProperties": _VERSIONS},
}
# Where the file says more than the field's type, or says it differently.
_BY_KEY: dict[str, Schema] = {
    "strategy": {"enum": list(STRATEGIES)},
    **dict.fromkeys(("ranks", "cpu-ranks"), _one_or_more({**_BY_TYPE[int], "maximum": MOST_RANKS})),
    "as-of": {"type": "string", "pattern": r"^(latest|release|\d{4}-\d\d-\d\d.*)$"},
    "checks": _one_or_more({"enum": selectors()}),
    "pairs": {
        "type": "array",
        "items": {"type": "array", "items": _BY_TYPE[str], "minItems": 2, "maxItems": 2},
    },
    "env": {"type": "object", "additionalProperties": {"type": ["string", "integer"]}},
}


def matrix_schema() -> Schema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A matrix for compat",
        **_of(Matrix),
    }


def _of(kind: Any) -> Schema:
    if kind in _BY_TYPE:
        return _BY_TYPE[kind]
    if get_origin(kind) is tuple:
        return _one_or_more(_of(get_args(kind)[0]))
    properties = {}
    for name, key in keys_of(kind).items():
        properties[name] = {"description": key.meaning, **(_BY_KEY.get(name) or _of(key.type))}
        if type(key.default) in _BY_TYPE:
            properties[name]["default"] = key.default
    required = {"required": ["name", "command"]} if kind is OwnCheck else {}
    others = _VERSIONS if kind is Include else False
    return {"type": "object", "properties": properties, "additionalProperties": others, **required}
