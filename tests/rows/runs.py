"""Runs of one toy stack, stored as the engine stores them, on a built-in check `tune` that has parts."""

from dataclasses import replace

from compat.checks.spec import Part, Spec
from compat.checks.versions import version_of
from compat.locking.lockfile import Lock, Pin, install_command
from compat.records.model import Slot, Suite
from compat.rows.compiling import compile_rows
from tests.support.records import check, stack

PARTS = (Part("lora"), Part("full"), Part("resume"), Part("fsdp", fewest_ranks=2, rehearsed_on_cpu=True))
TUNE = Spec("tune", PARTS, uses_workload=True)
WHOLE = Slot("tune", "before parts", uses_workload=True)


def imports(package="toy"):
    return Slot("imports", version_of("imports", package), part=package)


def part(name, **fields):
    return replace(Slot("tune", version_of("tune", name), part=name, uses_workload=True), **fields)


def tune(**outcomes):
    return {imports(): "pass"} | {
        part(name): outcomes.get(name, "pass") for name in ("lora", "full", "resume")
    }


def rehearsal():
    return part("fsdp", ranks=2, is_rehearsal=True)


def own(name, command="first"):
    return Slot(name, command, is_own=True)


def run(store, outcomes, *, dep="1", toy="1", workload="digest", **fields):
    """`outcomes` has, for each slot, an outcome, the fields of its record, or None if it never ran."""
    lock = Lock.of([Pin("toy", toy), Pin("dep", dep)], python="3.11", platform="linux")
    store.add_file(lock.path, lock.text)
    suite = Suite(tuple(dict.fromkeys(slot.check for slot in outcomes)), "tiny", workload)
    about = {"stack": f"toy{toy}", "axes": {"toy": toy}, "versions": {"toy": toy}, "suite": suite}
    about |= {"lock": lock.name, "install": install_command(lock.path, None), "slots": tuple(outcomes)}
    record = store.add(stack(**about | fields))
    for slot, outcome in outcomes.items():
        if outcome:
            said = {"outcome": outcome} if isinstance(outcome, str) else outcome
            reason = None if said["outcome"] == "pass" else f"{slot.part or slot.check} went wrong"
            store.add(check(record, slot=slot, **{"reason": reason} | said))
    return lock


def rows(store):
    return compile_rows(store).rows


def row(store):
    (only,) = rows(store)
    return only


def outcomes(store):
    return {r["part"] or r["check"]: r["outcome"] for r in row(store)["results"]}
