"""What a table publishes of the model: its known breaks with what works instead, its evidence and its maps."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import groupby

from compat.checks.catalog import specs
from compat.model.errors import failures, message_of
from compat.model.fit import fit
from compat.model.maps import map_of
from compat.model.predict import Model
from compat.model.runs import Box, members, span, union
from compat.ordering import ABSENT, series_of
from compat.planning.stack import in_order
from compat.records.scopes import Scope
from compat.rows import facts, wording
from compat.rows.facts import PinReader, check_of
from compat.rows.schema import Declared, Evidence, Range, Row, Table, WorksWith


def add_model(table: Table, pins: PinReader, scopes: Collection[Scope] = ()) -> None:
    breaks, evidence = fit(table["rows"], pins, scopes)
    declared = _declared(scopes, evidence) or table.get("declared", {})
    rows = {row["id"]: row for row in table["rows"]}
    maps = []
    for each in evidence:
        here = [known for known in breaks if (known["device"], known["gpu"]) == (each["device"], each["gpu"])]
        model = Model(here, [each], declared)
        alternatives = Alternatives(model)
        for known in here:
            for found in (known, *known["also"]):
                found["works_with"] = alternatives.to(found)
                if _is_built_in(example := rows[found["example"]], found):
                    found["reproduce"] = _reproduce(found, example, pins)
            known["fix"] = wording.works_with(known) or None
        maps.append(map_of(model, each, table["rows"], is_surveyed=bool(scopes)))
    table |= {"incompatibilities": breaks, "evidence": evidence, "maps": maps}
    if declared:
        table["declared"] = declared


def _declared(scopes: Collection[Scope], evidence: Sequence[Evidence]) -> Declared:
    """Return the requirements that rule a release out, or that bring along a package which the model knows."""
    known = {name for each in evidence for name in each["releases"]}
    declared: Declared = {}
    for scope in sorted(scopes, key=lambda scope: scope.python):
        for name, releases in scope.declared.items():
            for version, limits in releases.items():
                kept = {needed: limit for needed, limit in limits.items() if limit or needed in known}
                declared.setdefault(name, {})[version] = kept
    return declared


def _is_built_in(row: Row, found: Range) -> bool:
    """Return whether the example can be run without the matrix that it came from."""
    is_ours = all(check_of(part) in specs() for part in found["checks"])
    is_tiny = "suite" not in row or row["suite"]["workload"] == "tiny-llama"
    return is_ours and is_tiny and not row.get("extra")


def _reproduce(found: Range, row: Row, pins: PinReader) -> str:
    """Return the command that runs the range's example. It also pins what the range names and the stack did not."""
    axes = {name: value for name, value in row.get("axes", row["versions"]).items() if value != "default"}
    locked = facts.versions_of(row, found["when"], pins)
    axes |= {name: version for name, version in locked.items() if name not in axes and version != ABSENT}
    command = ["compat", "run", "--stack", " ".join([f"{name}=={axes[name]}" for name in in_order(axes)])]
    parts = [each.part for each in failures(row) if message_of(each.reason) == found["reason"]]
    if parts and found["checks"]:
        command += ["--checks", parts[0], "--ranks", str(found["ranks"])]
    if row["device"] == "cuda":
        command += ["--device", "cuda"]
    if (as_of := row.get("as_of", "release")) != "release":
        command += ["--as-of", row["date"] if as_of == "latest" else as_of]
    return shlex.join(command)


class Alternatives:
    """Finds the releases that work in place of those in a range: nothing that applies may be broken with them."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._working = cache(self._working_releases)

    def _working_releases(
        self,
        package: str,
        others: tuple[tuple[str, int], ...],
        mended: tuple[str, ...],
        applying: tuple[str, ...],
    ) -> int:
        """Return the releases with which the `mended` parts are good, and none that applies is broken."""
        model = self._model
        point = dict.fromkeys(model.usually_absent, 0) | dict(others)
        rest = {name: model.runs.releases(name)[position] for name, position in point.items()}
        if any(each.is_certain for each in model.objections(rest, applying)):
            return 0
        doubted = union(where for _, where in model.along(package, point, mended))
        return span(1, model.runs.last(package)) & ~doubted & ~model.line(package, point, applying).broken

    def to(self, found: Range) -> list[WorksWith]:
        box = self._model.runs.box(found["when"])
        movable = [name for name in box if box[name][0] and name in self._model.chosen - {"python"}]
        return [each for name in movable for each in self._moving(name, box, found["checks"])]

    def _moving(self, package: str, box: Box, mended: Sequence[str]) -> Iterator[WorksWith]:
        """Return the nearest release that works with some of the partner's, and the one that works with most."""
        model, releases = self._model, self._model.runs.releases
        present = [name for name in box if box[name][0]]
        partner = next((name for name in present if name != package), None)
        rest = {name: ends[1] for name, ends in box.items() if name not in (package, partner)}
        required = (model.requirements(name, releases(name)[box[name][1]]) for name in present)
        applying = tuple(model.parts_for({*present, "torch"}.union(*required)))
        judged = tuple(part for part in mended if part in applying) or tuple(mended)

        general = (part for part in mended if not facts.is_about_a_family(part))
        applying = tuple(dict.fromkeys([*applying, *judged, *general]))

        works: dict[int, int] = {}  # for each of the partner's releases, those of the package that work
        for at in range(box[partner][0], box[partner][1] + 1) if partner else [0]:
            others = tuple({**rest, **({partner: at} if partner else {})}.items())
            works[at] = self._working(package, others, judged, applying)

        def stretch(position: int) -> list[int]:
            fitting = groupby(works, key=lambda at: works[at] >> position & 1)
            return max((list(alike) for does_fit, alike in fitting if does_fit), key=len)

        def distance(position: int) -> tuple[int, int]:
            """Count by series, and within one prefer the last release, as the search for fixes does."""
            edge = box[package][position > box[package][1]]
            between = releases(package)[min(edge, position) : max(edge, position) + 1]
            series = len(set(map(series_of, between)))
            return series, position if series == 1 and position > edge else -position

        candidates = sorted(members(union(works.values()) & ~span(*box[package])), key=distance)
        widest = max(candidates, key=lambda position: len(stretch(position)), default=None)
        for position in dict.fromkeys([*candidates[:1], widest]) if widest else ():
            fitting = stretch(position)
            only_with = {name: [releases(name)[at]] * 2 for name, at in rest.items() if box[name][0] != at}
            if partner and len(fitting) < len(works):
                ends = [releases(partner)[at] for at in (fitting[0], fitting[-1])]
                only_with = {partner: ends} | only_with
            yield {"package": package, "version": releases(package)[position], "only_with": only_with}
