"""What `upgrade` asks the package index: what the user's other packages require, and whether uv resolves a plan.

The imports inside the functions take longer than a whole answer from the table.
"""

import re
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from compat.advice.assessment import Assessment
from compat.advice.question import Question
from compat.errors import CompatError
from compat.files import cache_root
from compat.locking.lockfile import Lock
from compat.ordering import version_key
from compat.planning.forms import RUNNING_PYTHON
from compat.rows.schema import Declared
from compat.versions import INSTALLERS, PSEUDO

if TYPE_CHECKING:
    from compat.locking.settings import IndexSettings

_PATIENCE = 5  # seconds; without a network, the answer should not be long in coming
_PLATFORM = "--python-platform=x86_64-manylinux_2_35"
_NO_WHEEL = re.compile(r"([\w.-]+)\S* ha(?:s|ve) no usable wheels")


class Resolution(NamedTuple):
    versions: dict[str, str]  # empty if uv found none
    complaint: str


def other_packages(found: Assessment) -> dict[str, str]:
    """Return the pins that the table knows nothing of. What its checks load lies below the main packages."""
    model = found.model
    return {
        name: version
        for name, version in found.question.versions.items()
        if name not in (*model.used, *model.chosen, *PSEUDO, *INSTALLERS)
        and not name.startswith(("nvidia-", "cuda-"))
        and version not in model.declared.get(name, ())
    }


def read_requirements(found: Assessment) -> Declared:
    """Return what `other_packages` require. One that the index has no wheel of is left out."""
    from compat.locking.declared import declared_requirements
    from compat.locking.index import Index

    python = found.question.pins.get("python", RUNNING_PYTHON)
    try:
        index = Index(_settings(), cache_root() / "compat-index")
        read = declared_requirements(index, other_packages(found).items(), python, found.model.packages)
    except (CompatError, OSError):
        return {}
    return {name: {version: limits} for (name, version), limits in read.items()}


def resolve(question: Question, packages: Collection[str], held: Collection[str]) -> Resolution:
    """Have uv resolve these packages. Those in `held` keep their pins, and the others move only if they must."""
    pins = {name: version for name, version in question.versions.items() if name not in PSEUDO}
    lines = [
        question.with_extras(name) + (f"=={pins[name]}" if name in held else question.ranges.get(name, ""))
        for name in packages
    ]
    # Building a package would run its code, so one that has no wheel is left out.
    unbuilt: set[str] = set()
    while True:
        found = _compile(lines, pins, question, unbuilt)
        # uv also goes back to an old release for want of a wheel. Holding the pin makes it say so.
        both = found.versions.keys() & pins
        older = [name for name in both if version_key(found.versions[name]) < version_key(pins[name])]
        holding = found
        if older:
            holding = _compile(
                [*lines, *(f"{name}=={pins[name]}" for name in older)], pins, question, unbuilt
            )
        more = set(_NO_WHEEL.findall(holding.complaint)) - unbuilt
        if not more:
            return found
        unbuilt |= more


def _compile(
    lines: list[str], pins: Mapping[str, str], question: Question, excluded: Collection[str]
) -> Resolution:
    from compat.locking.uv import Uv, complaint, system_certificates

    files = {
        "--output-file": [f"{name}=={pins[name]}" for name in pins],  # uv prefers the pins in it
        "--overrides": [f"{name}=={pins[name]}" for name in question.overridden & pins.keys()],
        "--excludes": list(excluded),
    }
    python = question.pins.get("python", RUNNING_PYTHON)
    command = ["pip", "compile", "-", "--no-build", "--no-annotate", f"--python-version={python}", _PLATFORM]
    with tempfile.TemporaryDirectory() as folder:
        for option, content in files.items():
            Path(folder, f"{option[2:]}.txt").write_text("\n".join(content))
            command.append(f"{option}={folder}/{option[2:]}.txt")
        try:
            uv = Uv(_settings(), cache_root() / "compat-index" / "uv")
            done = uv(
                *command, *uv.sources, text="\n".join(lines), variables=system_certificates() | uv.variables
            )
        except CompatError as error:
            return Resolution({}, str(error))
    if done.returncode:
        return Resolution({}, complaint(done.stderr))
    versions = Lock(done.stdout).versions
    return Resolution({name: version.partition("+")[0] for name, version in versions.items()}, "")


def _settings() -> "IndexSettings":
    from compat.locking.settings import index_settings
    from compat.planning.matrix import Sources

    return replace(index_settings(Sources()), retries=0, timeout=_PATIENCE)
