"""Reads a card and a driver from what people type or paste, and a build from a wheel's label."""

import re
from collections import Counter
from dataclasses import dataclass

from compat.cuda_facts import capability_of, driver_floor, numbers
from compat.errors import InputError

_DRIVER = r"(\d{3}(?:\.\d{1,3}){0,2})(?!\.?\d)"
PASTED_DRIVER = re.compile(
    # nvidia-smi and collect_env; /proc/driver/nvidia/version; a line of `nvidia-smi --format=csv`.
    rf"(?:(?:driver|kmd)(?:[ _]version)?[ *`]*[:=][ *`]*|kernel module(?: for \w+)? +|nvidia-smi +){_DRIVER}"
    r"|^(?:[^,\n]{1,80}, ){1,9}(\d{3}\.\d{1,3}(?:\.\d\d)?)(?:,|[ \t\r]*$)",
    re.IGNORECASE | re.MULTILINE,
)
# Only what follows a maker's name or a label counts: a processor's "L4 cache" is no card.
PASTED_CARD = re.compile(
    r"(?:\b(?=(?:nvidia|tesla|quadro|geforce|grid) )|\bgpu(?: \d+| type| model|s)?[ *]{0,30}: |^[ >]{0,9}\| +\d+  )"
    r"([^|,(\n]{2,60}?)(?= {2}| (?:on|off)\b|\. |[|,(\r\n]|$)",
    re.IGNORECASE | re.MULTILINE,
)
OFFERED_CUDA = re.compile(r"Driver Version: [\d.]+ +CUDA Version: (\d+)")
_CAPABILITY = re.compile(r"(?:sm_?|compute_)(\d{1,2})(\d)[af]?|(\d{1,2})\.(\d)", re.IGNORECASE)


@dataclass(frozen=True)
class Gpu:
    """What is known of the hardware that a stack is meant for. It is false if nothing is."""

    card: str | None = None  # "NVIDIA H100 80GB HBM3"
    capability: str | None = None  # "9.0"
    driver: str | None = None  # "535.104.05", or only its branch: "535"

    def __bool__(self) -> bool:
        return bool(self.card or self.capability or self.driver)

    def __or__(self, other: "Gpu") -> "Gpu":
        """Fill in from `other` what this one leaves out."""
        named = self if self.card or self.capability else other
        return Gpu(named.card, named.capability, self.driver or other.driver)

    def __str__(self) -> str:
        card = self.card or (self.capability and f"compute capability {self.capability}")
        return " with ".join(filter(None, [card, self.driver and f"driver {self.driver}"]))


def find_gpu(text: str) -> Gpu:
    """Find the card and the driver in nvidia-smi's output, collect_env's, or a bug report.

    Of mixed cards it takes the largest group, as a run does.
    """
    named = Counter(name.strip(" `*") for name in PASTED_CARD.findall(text))
    known = {name: capability for name in named if (capability := capability_of(name))}
    card = max(known, key=lambda name: (named[name], numbers(known[name])), default=None)
    driver = (found[1] or found[2]) if (found := PASTED_DRIVER.search(text)) else None
    offered = OFFERED_CUDA.search(text)
    if driver and offered and numbers(driver) < numbers(driver_floor(offered[1]) or ""):
        driver = None  # NVIDIA's cuda-compat package is at work, so the driver's version rules nothing out
    return Gpu(card, known.get(card or ""), driver)


def given_gpu(on: str | None, driver: str | None) -> Gpu:
    """Read the values of --on and --driver. A card that is not known has no capability."""
    version = re.fullmatch(rf"r?{_DRIVER}(?:\.x+)?", driver.strip().lower()) if driver is not None else None
    if driver is not None and not version:
        raise InputError(
            f"--driver {driver!r} is not a driver's version. Give what nvidia-smi shows as Driver Version, "
            "such as 535.104.05, or its branch, such as 535."
        )
    driver, card = version[1] if version else None, (on or "").strip()
    if card.lower() == "cpu" and driver:
        raise InputError("--driver is for a GPU, and --on says cpu. Leave one of them out.")
    if card.lower() in ("", "cpu", "cuda", "gpu"):
        return Gpu(driver=driver)
    if written := _CAPABILITY.fullmatch(card):
        return Gpu(None, ".".join(filter(None, written.groups())), driver)
    if len({capability_of(name) for name in re.split(r"[,;/+&]| and | or ", card)} - {None}) > 1:
        raise InputError(f"--on {card!r} names cards of several kinds. Ask about one at a time.")
    return Gpu(card, capability_of(card), driver)


@dataclass(frozen=True)
class Label:
    """What the part of a wheel's version after the "+" says that it was built for."""

    cuda: str | None = None  # "12.9", or only the major version: "12"
    torch: str | None = None  # "2.6"


def read_label(label: str) -> Label:
    """Read "cu129", "cu12torch2.6cxx11abiFALSE" or "pt26cu124", or a whole version that ends in one."""
    label = label.rpartition("+")[2].lower()
    cuda = re.search(r"cu(?:da)?(1\d)\.?(\d)?(?!\d)", label)
    torch = re.search(r"torch(\d)\.(\d+)|pt(\d)(\d\d?)(?!\d)", label)
    return Label(
        ".".join(filter(None, cuda.groups())) if cuda else None,
        ".".join(filter(None, torch.groups())) if torch else None,
    )
