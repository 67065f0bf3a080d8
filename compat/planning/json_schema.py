"""A JSON Schema of the matrix file, for editors. Its keys are the reader's, and its types those of `Matrix`."""

from dataclasses import fields
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from compat.checks.catalog import selectors
from compat.planning.matrix import STRATEGIES, Axes, Include, Matrix, OwnCheck
from compat.planning.reader import KEYS, MOST_RANKS

Schema = dict[str, Any]

_MEANINGS = {
    "as-of": 'Which uploads count: a date, "latest", or "release" for up to 14 days after the newest named release',
    "ranks": "Processes on each node. Counts above the GPUs present are skipped",
    "cpu-ranks": "In place of ranks where there is no GPU",
    "nodes": "Node counts, for --executor slurm",
    "checks": "Built-in checks and their parts. Default: all that apply",
    "strategy": "Run every combination, cover every pair of versions, or map where pairs stop working",
    "pairs": "The pairs of packages that a frontier maps, the most wanted first",
    "base": "Your lock. Every stack keeps its pins, but for what the axes name",
    "project": 'Your own package, installed into every stack: "." or ".[gpu]"',
    "metadata-only": "Packages whose declared requirements a frontier reads, and that it never runs",
    "extra": "Requirements added to the stack. They make no further stacks",
    "axes": 'The versions of each package: "2.6.0", a series, a range, "latest" or "none"',
    "exclude": "Combinations to leave out",
    "include": "Stacks to add",
    "required": "Exit 1 unless this stack is good",
    "workload": "A real model in place of the tiny one. In a check: give it that model",
    "model": "A hub name or a folder",
    "tasks": "lm-eval's task names, or folders",
    "steps": "Training steps",
    "check": "Checks of your own",
    "name": "What the table calls it",
    "command": 'Such as ["python", "train.py"], where python is the one of the stack',
    "timeout": "Seconds",
    "no-progress": "Seconds of silence that count as a hang",
    "collective-timeout": "Seconds that a rank may wait for the others",
    "distributed": "Start it with torchrun, at each count of ranks",
    "needs": "Packages without which it is skipped",
    "inputs": "Its files, folders or globs. Without this key it runs again in every run",
    "env": "Variables to set for it",
    "pass-env": "Inherited variables that decide its result",
    "sources": "Where packages come from. Default: as set for uv or pip",
    "index": "An address or a folder",
    "torch-index": "Where the CUDA builds of torch are",
    "find-links": "Folders or pages of wheels",
    "no-index": "Use only find-links and torch-index",
    "limits": "Time limits of the built-in checks",
    "slurm": "For --executor slurm",
    **{key: f"Slurm's --{key}" for key in ("partition", "account", "constraint", "qos")},
    "gpu-type": 'The type in --gres=gpu:TYPE:N, such as "a100"',
    "minutes": "The time limit of a job",
    "memory-gb": "For each node",
    "cpus-per-rank": "Cores for each process",
    "max-jobs": "Queued or running at once",
    "max-array": "Jobs in one array",
    "attempts": "For a job that is cancelled, pre-empted or lost",
}
_PLAIN: dict[object, Schema] = {
    str: {"type": "string"},
    bool: {"type": "boolean"},
    int: {"type": "integer", "minimum": 1},
    float: {"type": "number", "exclusiveMinimum": 0},
}


def matrix_schema() -> Schema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A matrix for compat",
        **_table(Matrix),
    }


def _table(kind: type) -> Schema:
    hints, defaults = get_type_hints(kind), {field.name: field.default for field in fields(kind)}
    properties = {}
    for key in KEYS[kind]:
        name = key.replace("-", "_")
        properties[key] = {"description": _MEANINGS[key], **(_written_otherwise(key) or _of(hints[name]))}
        if type(defaults[name]) in _PLAIN:
            properties[key]["default"] = defaults[name]
    required = {"required": ["name", "command"]} if kind is OwnCheck else {}
    others = _of(Axes)["additionalProperties"] if kind is Include else False
    return {"type": "object", "properties": properties, "additionalProperties": others, **required}


def _written_otherwise(key: str) -> Schema | None:
    """Where the file says more, or says it differently, than the field's type."""
    special: dict[str, Schema] = {
        "strategy": {"enum": list(STRATEGIES)},
        **dict.fromkeys(("ranks", "cpu-ranks"), _one_or_more({**_PLAIN[int], "maximum": MOST_RANKS})),
        "as-of": {"type": "string", "pattern": r"^(latest|release|\d{4}-\d\d-\d\d.*)$"},
        "checks": _one_or_more({"enum": selectors()}),
        "pairs": {
            "type": "array",
            "items": {"type": "array", "items": _PLAIN[str], "minItems": 2, "maxItems": 2},
        },
        "env": {"type": "object", "additionalProperties": {"type": ["string", "integer"]}},
    }
    return special.get(key)


def _of(hint: Any) -> Schema:
    if hint == Axes:
        return {"type": "object", "additionalProperties": _one_or_more({"type": ["string", "number"]})}
    if get_origin(hint) is UnionType:
        return _of(next(each for each in get_args(hint) if each is not NoneType))
    if get_origin(hint) is tuple:
        return _one_or_more(_of(get_args(hint)[0]))
    return _table(hint) if hint in KEYS else _PLAIN[hint]


def _one_or_more(item: Schema) -> Schema:
    return {"anyOf": [{"type": "array", "items": item}, item]}
