"""Turns a record into JSON and back. It is the same in a file of its own and in a pack."""

import json
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from compat.errors import InputError
from compat.records import migrate
from compat.records.model import FORMAT, CheckRecord, StackRecord

AnyRecord = CheckRecord | StackRecord


@cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter({"check": CheckRecord, "stack": StackRecord}[kind])


def kind_of(record: AnyRecord) -> str:
    return "check" if isinstance(record, CheckRecord) else "stack"


def lock_of(record: AnyRecord) -> str:
    """Return the name of the record's lock, or "" for a stack that has none."""
    return record.key.lock if isinstance(record, CheckRecord) else record.lock or ""


def encode(record: AnyRecord) -> str:
    # Defaults are left out, since most records are reused results that say little.
    fields = _adapter(kind_of(record)).dump_python(record, mode="json", exclude_defaults=True)
    return json.dumps({"format": FORMAT, "kind": kind_of(record), **fields}, separators=(",", ":"))


def parse(text: str | bytes, file: object) -> AnyRecord:
    try:
        fields = json.loads(text)
        if fields["format"] > FORMAT:
            raise InputError(
                f"{file}: format {fields['format']} is from a newer compat. Upgrade compat to read it."
            )
        migrate.record(fields)
        record: AnyRecord = _adapter(fields["kind"]).validate_python(fields)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        place = ".".join(map(str, error.errors()[0]["loc"])) if isinstance(error, ValidationError) else error
        raise InputError(
            f"{file}: not a record that compat wrote ({place}). Restore it, or remove it to have that work done again."
        ) from None
    return record
