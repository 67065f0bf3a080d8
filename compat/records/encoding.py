"""A record as JSON, the same in a file of its own and in a pack."""

import json
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from compat.errors import InputError
from compat.records.model import FORMAT, FORMAT_1_CHECKS, CheckRecord, StackRecord

AnyRecord = CheckRecord | StackRecord
_KINDS = {"check": CheckRecord, "stack": StackRecord}


@cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_KINDS[kind])


def kind_of(record: AnyRecord) -> str:
    return "check" if isinstance(record, CheckRecord) else "stack"


def lock_of(record: AnyRecord) -> str:
    """Empty for a stack that has no lock."""
    return record.key.lock if isinstance(record, CheckRecord) else record.lock or ""


def encode(record: AnyRecord) -> str:
    # What is empty by default is left out: most records are reused results that say little.
    fields = _adapter(kind_of(record)).dump_python(record, mode="json", exclude_defaults=True)
    return json.dumps({"format": FORMAT, "kind": kind_of(record), **fields}, separators=(",", ":"))


def parse(text: str | bytes, file: str) -> AnyRecord:
    try:
        fields = json.loads(text)
        if fields["format"] > FORMAT:
            raise InputError(
                f"{file}: format {fields['format']} is from a newer compat. Upgrade compat to read it."
            )
        if fields["format"] == 1:
            _mark_own_checks(fields)
        record: AnyRecord = _adapter(fields["kind"]).validate_python(fields)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        place = ".".join(map(str, error.errors()[0]["loc"])) if isinstance(error, ValidationError) else error
        raise not_a_record(file, place) from None
    return record


def not_a_record(file: str, problem: object) -> InputError:
    return InputError(
        f"{file}: not a record that compat wrote ({problem}). Restore it, or remove it to have that work done again."
    )


def _mark_own_checks(fields: dict[str, Any]) -> None:
    """Format 1 told users' checks by their names alone, and some of those names are built-in checks now."""
    for slot in [fields["key"]["slot"]] if fields["kind"] == "check" else fields.get("slots", ()):
        slot["is_own"] = slot["check"] not in FORMAT_1_CHECKS
