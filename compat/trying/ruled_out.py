"""What rules a move out without a run here: the facts of torch's wheel, and the table's known breaks."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from compat.advice.assessment import Assessment
from compat.advice.question import Question
from compat.advice.tables import Tables
from compat.errors import CompatError
from compat.gpu_fit import fit, raised_needs
from compat.gpu_text import Gpu
from compat.locking.lockfile import Lock
from compat.rows.facts import IMPORTS, Cell
from compat.trying.answer import TryAnswer
from compat.trying.exercising import main_packages
from compat.trying.judging import PartResult
from compat.versions import derived


def by_hardware(base: Lock, candidate: Lock, gpu: Gpu, answer: TryAnswer) -> None:
    """Add to the answer what the move asks of the user's card and driver."""
    before, after = _torch_build(base), _torch_build(candidate)
    if after and before != after:
        answer.warnings += raised_needs(before, after)
    if not (after and gpu):
        return
    found = fit(after, gpu)
    said = " ".join([f"On {gpu}: {found.reason}.", *(f"{advice}." for advice in found.advice())])
    if found.can_run is False and before and fit(before, gpu).can_run is False:
        answer.doubts.append(f"{said} Your present lock cannot run there either.")
    elif found.can_run is False:
        answer.ruled_out.append(said)
    elif found.can_run is None and before != after:
        answer.doubts.append(said)
    else:
        answer.facts.append(f"{said} That is read from the wheel, and is no run.")


def _torch_build(lock: Lock) -> dict[str, str]:
    versions = lock.versions | derived(lock.versions)
    return {name: versions[name] for name in ("torch", "cuda") if name in versions and "torch" in versions}


@dataclass(frozen=True)
class Reach:
    """What was run here, and what would have been run on a larger machine."""

    results: Mapping[Cell, PartResult]
    not_run: Collection[str]  # checks and parts that were asked for
    device: str
    most_ranks: int  # that the matrix asks for on any machine

    def misses(self, part: str, ranks: int, device: str) -> bool:
        """Tell whether the part was asked for, and has no verdict on this many ranks of this device."""
        outcomes = {cell: each.outcome for cell, each in self.results.items() if cell.name == part}
        passed = [cell.ranks * cell.nodes for cell in outcomes if outcomes[cell] == "pass"]
        if "fail" in outcomes.values():
            return False
        if not passed:
            return bool(outcomes) or part in self.not_run or part.partition("/")[0] in self.not_run
        return max(passed) < ranks <= self.most_ranks or device not in ("cpu", self.device)


def by_table(base: Lock, candidate: Lock, gpu: Gpu, reach: Reach, answer: TryAnswer) -> None:
    """Add to the answer each known break that the move enters, and that no run here could have met."""
    if main_packages().isdisjoint(candidate.pins):
        return
    try:
        tables = Tables.load()
    except CompatError as error:
        answer.doubts.append(f"The table could not be asked about what was not run here: {error}")
        return
    before, after = (Assessment(_question(lock, gpu.card), tables) for lock in (base, candidate))
    # Declared conflicts count on neither side: the user's lock overrides them.
    excused = {IMPORTS, *(part for each in before.breaks if each.known for part in each.checks)}
    for each in after.breaks:
        if not (each.known and each.range):
            continue
        known, ranks = each.known, each.range["ranks"]
        if parts := [p for p in each.checks if p not in excused and reach.misses(p, ranks, known["device"])]:
            what = ", ".join(parts) + (f" on {ranks} ranks" if ranks > 1 else "")
            what += f" on {known['gpu']}" if known["gpu"] else ""
            fix = f" It works with {known['fix']}." if known.get("fix") else ""
            answer.ruled_out.append(
                f"{what} was not run here, and is known to fail with {each.text.rstrip('.')}.{fix}"
            )


def _question(lock: Lock, card: str | None) -> Question:
    """Ask about a checkout as an unknown version, since it is not the release whose number it bears."""
    pins = {name: pin.public for name, pin in lock.pins.items() if not pin.source}
    return Question(
        pins={**pins, **derived(lock.versions), "python": lock.python or ""},
        ranges=dict.fromkeys(lock.direct, ""),
        unreleased={name: "commit" if pin.commit else "folder" for name, pin in lock.direct.items()},
        complete=True,
        on=card and card.lower(),
    )
