"""Converts what earlier releases stored into today's form as it is read, so that no other module knows an old format.

Each function changes parsed JSON in place, and leaves what is already in today's form as it is. Files are never
rewritten. `tests/released/` holds what those releases really wrote.
"""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from compat.planning.stack import Stack, showing_peft_and_trl
from compat.records.scopes import Scope

Json = dict[str, Any]

# The built-in checks in format 1. Any other name was the user's, even if a built-in check has that name today.
_FIRST_CHECKS = ("imports", "finetune", "torchtune", "eval", "distributed")
_FIRST_ON_WORKLOAD = ("finetune", "torchtune", "eval")
_NULLABLE_IN_ROWS = ("lock", "gpu", "capability", "driver", "reason", "install", "image", "used")
_SHORTENED_ID = re.compile(r".*-[0-9a-f]{12}")
_OLD_SYSTEM_LIBRARY = re.compile(r"version .(GLIBC|GLIBCXX|CXXABI)_[\d.]+' not found")


def stack_id(stored: str, axes: Mapping[str, str]) -> str:
    """Return today's id of a stack. Format 1 cut peft and trl off the end of a long id."""
    if not _SHORTENED_ID.fullmatch(stored):
        return stored
    return showing_peft_and_trl(stored, Stack.of(axes).choices)


def record(fields: Json) -> None:
    is_check = fields["kind"] == "check"
    if fields["format"] == 1:
        for slot in [fields["key"]["slot"]] if is_check else fields.get("slots", ()):
            slot["is_own"] = slot["check"] not in _FIRST_CHECKS
    if not is_check:
        stack_ids(fields)
    elif fields["outcome"] == "fail" and _OLD_SYSTEM_LIBRARY.search(fields.get("reason") or ""):
        fields["outcome"] = "error"  # it was stored as the stack's failure, but the machine is too old


def stack_ids(fields: Json) -> None:
    """Convert the ids in a stack record. A repair has the axes of the stack that it mends."""
    for name in ("stack", "repairs"):
        if fields.get(name):
            fields[name] = stack_id(fields[name], fields["axes"])


def pack_index(index: Json) -> None:
    """Convert a pack of format 1, which listed contradictions among other links between records."""
    if index["format"] == 1:
        links = index["ties"]
        index["contradictions"] = [(one, other) for kind, one, _, other, _ in links if kind == "contradicts"]


def fetched_folder(contents: Json, plan: Path) -> None:
    """Convert the ids by which a fetched folder lists locks and refusals. Its plan has the axes of each stack."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # the folder's checksums name a damaged plan
        ids = {
            each["id"]: stack_id(each["id"], each["axes"]) for each in json.loads(plan.read_bytes())["stacks"]
        }
        for name in ("locks", "refusals"):
            contents[name] = {ids.get(stored, stored): value for stored, value in contents[name].items()}


def omitted_keys(document: Json) -> None:
    """Fill in what a table that another program wrote may leave out, and read `null` as a key that is left out."""
    for row in document["rows"]:
        _drop_nulls(row, _NULLABLE_IN_ROWS)
        for past in row.get("history", ()):
            past.setdefault("date", "")
            past.setdefault("reason", None)
        for result in (each for past in (row, *row.get("history", ())) for each in past.get("results", ())):
            _drop_nulls(result, ("outcome", "cause", "log", "part", "reason"))
            for key, default in (("cause", None), ("log", None), ("evidence", "ran")):
                result.setdefault(key, default)
            if "rehearsal" in result:
                result["rehearsal"].setdefault("cause", None)


def _drop_nulls(fields: Json, kept: Collection[str]) -> None:
    for key in [key for key, value in fields.items() if value is None and key not in kept]:
        del fields[key]


def table(document: Json) -> None:
    """Convert the rows of a released table. Those have no `evidence`, so their reader must fit the model anew."""
    if "evidence" in document:
        return
    document.pop("incompatibilities", None)
    for row in document["rows"]:
        if axes := row.get("axes"):
            row["id"] = stack_id(row["id"], axes)
            if row.get("repair"):
                row["repair"]["of"] = stack_id(row["repair"]["of"], axes)
        for result in row.get("results", ()):
            if "part" not in result:
                result.setdefault("earlier_version", result["check"] in _FIRST_CHECKS)
        suite = row.get("suite")
        if suite and "on_workload" not in suite:  # its `checks` were all that the matrix asked for
            ran = list(dict.fromkeys(r["check"] for r in row["results"] if r["outcome"] != "skipped"))
            suite.setdefault("asked", suite["checks"])
            suite |= {"checks": ran, "on_workload": [check for check in ran if check in _FIRST_ON_WORKLOAD]}


def scopes_of(document: Mapping[str, Any]) -> list[Scope]:
    """Return what a table without `evidence` was surveyed for, going by its `maps`."""
    scopes = []
    for chart in document.get("maps", ()):
        if chart["surveyed"]:
            pairs = {
                " ".join(pair["packages"]): [
                    part.partition("/")[0] for layer in pair["layers"] for part in layer["checks"]
                ]
                for pair in chart["pairs"]
            }
            scopes.append(Scope(chart["python"], pairs, chart["releases"]))
    return scopes
