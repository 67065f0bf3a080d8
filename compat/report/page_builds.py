"""What `compat.gpu_fit` says of each torch build on each card and driver, for the page to look up."""

from collections.abc import Sequence
from dataclasses import asdict

from compat.cuda_facts import ARM_HOST, Build, card_patterns, driver_floor
from compat.gpu_fit import fit
from compat.gpu_text import OFFERED_CUDA, PASTED_CARD, PASTED_DRIVER, Gpu
from compat.rows.builds import builds_of, extension_cuda, nccl_range
from compat.rows.schema import Row

# The page puts the reader's own card and driver in place of these.
_CARD, _OLD_DRIVER, _NEW_DRIVER = "CARD", "000", "999"


def build_facts(rows: Sequence[Row]) -> dict[str, object]:
    linking = [row for row in rows if "linked_cuda" in row]
    linked = {(name, row["versions"].get(name, "")) for row in linking for name in row["linked_cuda"]}
    return {
        "card_patterns": list(card_patterns().items()),
        "arm_host": ARM_HOST.pattern,
        "pasted_card": PASTED_CARD.pattern,
        "pasted_driver": PASTED_DRIVER.pattern,
        "offered_cuda": OFFERED_CUDA.pattern,
        "builds": [_of_build(build, rows) for build in builds_of(rows)],
        "linked_cuda": [(*release, extension_cuda(*release, linking)) for release in sorted(linked)],
    }


def _of_build(build: Build, rows: Sequence[Row]) -> dict[str, object]:
    def on(gpu: Gpu) -> dict[str, object]:
        found = fit({"torch": build.release, "cuda": build.cuda}, gpu, [build])
        return {"holds": found.can_run, "text": found.reason.removeprefix(f"torch {build.release}")}

    loaded = nccl_range(build, rows) if build.nccl else None
    return {
        "release": build.release,
        "cuda": build.cuda,
        "is_default": build.is_default,
        "install": build.install,
        "cards": {capability: on(Gpu(_CARD, capability)) for capability in card_patterns()},
        "oldest_driver": driver_floor(build.cuda),
        "old_driver": on(Gpu(driver=_OLD_DRIVER)),
        "new_driver": on(Gpu(driver=_NEW_DRIVER)),
        "nccl": build.nccl,
        "loads": loaded and asdict(loaded),
    }
