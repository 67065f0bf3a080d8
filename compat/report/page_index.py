"""What the page needs at once: a summary of every row, ordered and put into words, and what answers questions."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from compat.checks.catalog import specs
from compat.ordering import version_key
from compat.planning.stack import MAIN_PACKAGES, in_order
from compat.report.document import compact
from compat.report.text import plain
from compat.rows import facts, layout, wording
from compat.rows.schema import Row, Table
from compat.versions import PSEUDO

_MOST_COLUMNS = 8


def page_index(table: Table, earlier: Sequence[Row], pins: facts.PinReader) -> dict[str, object]:
    """`earlier` are the rows' older locks that still answer. Their lines follow those of the table's rows."""
    rows = table["rows"]
    every = [*rows, *earlier]
    line_of = {(facts.identity(row), row["lock"]): line for line, row in enumerate(every)}
    packages = in_order({*layout.columns(rows), *(name for row in every for name in row["versions"])})
    named = {*packages, *(name for row in every for name in facts.named(row))}
    failing = facts.FailingLocks(every)
    repairs = defaultdict(list)
    for row in rows:
        if "repair" in row and row["status"] == "good" and not failing.against(row):
            repairs[_key(row, row["repair"]["of"])].append(_key(row))

    def entry(row: Row) -> dict[str, object]:
        locked = (
            pins(row)
            if row["lock"]
            else {name: facts.named_version(row, name) or "" for name in facts.named(row)}
        )
        hidden = named - row["versions"].keys() if row["lock"] else named
        return _summary(row) | {
            "line": line_of[facts.identity(row), row["lock"]],
            "shown": [wording.version(row, name) for name in packages],
            "locked": {name: locked[name] for name in sorted(hidden) if locked.get(name)},
            "repairs": repairs.get(_key(row), []),
            "is_overruled": row["status"] == "good" and bool(failing.against(row)),
        }

    shared, varying, _ = layout.split_columns(rows, _MOST_COLUMNS)
    return {
        "kinds": wording.KINDS,
        "scope": wording.scope(rows),
        "tally": f"{wording.tally(rows)}." if rows else "No stacks yet.",
        "main": in_order([*PSEUDO, *MAIN_PACKAGES]),
        "named": sorted(named),
        "packages": [{"name": name, "values": _newest_first(rows, name)} for name in packages],
        "axes": layout.columns(rows),
        "columns": in_order([*shared, *varying]) if len(shared + varying) <= _MOST_COLUMNS else varying,
        "headlines": [
            {
                "line": line_of[facts.identity(row), row["lock"]],
                "device": row["device"],
                "passed": wording.passed(row),
            }
            for row in layout.headlines(rows)
        ],
        "entries": [entry(row) for family in (*layout.arranged(rows), earlier) for row in family],
        "incompatibilities": table.get("incompatibilities", []),
        "evidence": table.get("evidence", []),
        "maps": table.get("maps", []),
        "declared": table.get("declared", {}),
        "companions": sorted(facts.undeclared_needs()),
        "checks": {
            name: {
                "needs": spec.needs,
                "activity": spec.activity or name,
                "parts": list(map(vars, spec.parts)),
            }
            for name, spec in specs().items()
        },
    }


def _newest_first(rows: Sequence[Row], package: str) -> list[str]:
    return sorted({wording.version(row, package) for row in rows}, key=version_key, reverse=True)


def _key(row: Row, stack_id: str | None = None) -> str:
    """Links to a row must outlive other rows coming and going, so its position cannot name it."""
    place = hashlib.sha256(compact(facts.identity(row)[1:]).encode()).hexdigest()[:6]
    return f"{stack_id or row['id']}.{place}"


def _parts(row: Row, *outcomes: str) -> list[str]:
    return list(dict.fromkeys(facts.Cell.of(result).name for result in facts.with_outcome(row, *outcomes)))


def _summary(row: Row) -> dict[str, object]:
    return {
        "id": row["id"],
        "key": _key(row),
        "status": row["status"],
        "kind": wording.kind(row),
        "is_earlier_lock": row.get("is_earlier_lock", False),
        "lock": bool(row["lock"]),
        "pins": row["repair"]["pins"] if "repair" in row else [],
        "repair_of": _key(row, row["repair"]["of"]) if "repair" in row else None,
        "device": row["device"],
        "hardware": wording.hardware(row),
        "model": wording.model(row),
        "suite": wording.suite(row),
        "ranks": wording.ranks(row),
        "date": row.get("date", ""),
        "as_of": row.get("as_of", ""),
        "versions": row["versions"],
        "named": in_order(name for name in facts.named(row) if name in row["versions"]),
        "forces_nccl": row.get("axes", {}).get("nccl", "default") != "default",
        "passed": _parts(row, "pass"),
        "failed": _parts(row, *facts.FAILED),
        "problems": [
            {"where": problem.where, "reason": plain(problem.reason), "log": problem.log}
            for problem in wording.problems(row)
        ],
        "works": wording.places(facts.with_outcome(row, "pass")),
        "warnings": wording.warnings(row),
        "caveats": wording.caveats(row),
    }
