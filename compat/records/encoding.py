"""Turns a record into JSON and back. It is the same in a file of its own and in a pack."""

import json
from dataclasses import MISSING, fields
from typing import Any

import msgspec

from compat.errors import InputError
from compat.records import migrate
from compat.records.model import FORMAT, CheckRecord, StackRecord

AnyRecord = CheckRecord | StackRecord
_KINDS: dict[str, type[AnyRecord]] = {"check": CheckRecord, "stack": StackRecord}


def kind_of(record: AnyRecord) -> str:
    return "check" if isinstance(record, CheckRecord) else "stack"


def lock_of(record: AnyRecord) -> str:
    """Return the name of the record's lock, or "" for a stack that has none."""
    return record.key.lock if isinstance(record, CheckRecord) else record.lock or ""


def encode(record: AnyRecord) -> str:
    document = {"format": FORMAT, "kind": kind_of(record), **_without_defaults(record)}
    return json.dumps(document, separators=(",", ":"), default=_without_defaults)


def _without_defaults(value: Any) -> dict[str, object]:
    """Return a dataclass's fields but for those at their default, since most records are reused and say little."""
    found = {}
    for field in fields(value):
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if getattr(value, field.name) != default:
            found[field.name] = getattr(value, field.name)
    return found


def parse(text: str | bytes, file: object) -> AnyRecord:
    try:
        document = json.loads(text)
        if document["format"] > FORMAT:
            raise InputError(
                f"{file}: format {document['format']} is from a newer compat. Upgrade compat to read it."
            )
        migrate.record(document)
        return msgspec.convert(document, _KINDS[document["kind"]], strict=False)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{file}: not a record that compat wrote ({error}). Restore it, or remove it to have that work done again."
        ) from None
