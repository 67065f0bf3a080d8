"""Records made by hand, each later than the one before."""

import itertools
from dataclasses import replace

from compat.records.model import CheckRecord, Hardware, Setting, Slot, StackRecord, Suite

SLOT = Slot("trains", "code")
_TICKS = itertools.count()


def _now():
    return f"2026-01-01T00:00:00.{next(_TICKS):06}Z"


def stack(**fields):
    suite = Suite(("trains",), "tiny", "digest")
    plain = StackRecord("", _now(), "toy1", {}, (), "release", suite, Hardware(), Setting(), {"toy": "1"})
    return replace(plain, **{"state": "locked", "lock": "lock", "slots": (SLOT,)} | fields)


def check(of, outcome, slot=SLOT, **fields):
    return CheckRecord("", _now(), of.key(slot), outcome, **fields)
