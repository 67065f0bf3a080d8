"""What a move asks of the user's card and driver, going by the facts of torch's wheels."""

from compat.gpu_fit import fit, raised_needs
from compat.gpu_text import Gpu
from compat.locking.lockfile import Lock
from compat.trying.answer import Answer
from compat.versions import derived


def compare(base: Lock, candidate: Lock, gpu: Gpu, answer: Answer) -> None:
    if "torch" not in candidate.pins:
        return
    before, after = _build(base), _build(candidate)
    if before != after:
        answer.warnings += raised_needs(before, after)
    if not gpu:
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


def _build(lock: Lock) -> dict[str, str]:
    if "torch" not in lock.pins:
        return {}
    cuda = derived(lock.versions).get("cuda")
    return {"torch": lock.versions["torch"]} | ({"cuda": cuda} if cuda else {})
