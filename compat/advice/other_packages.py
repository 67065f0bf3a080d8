"""What the rest of a user's environment requires of the packages that an upgrade moves."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from compat.advice.knowledge import Knowledge
from compat.advice.prediction import is_brought_along
from compat.errors import CompatError
from compat.rows.schema import Declared
from compat.versions import PSEUDO

_PATIENCE = 5  # seconds; without a network, the answer should not be long in coming


@dataclass(frozen=True)
class OtherPackages:
    declared: Declared
    unread: Collection[str]  # whose requirements could not be had


def other_packages(knowledge: Knowledge, *, offline: bool) -> OtherPackages:
    """Those that the table knows nothing of. What its checks load lies below the mapped packages, and limits none."""
    known = {
        *knowledge.tables.named,
        *PSEUDO,
        *(name for each in knowledge.maps.all for name in each["used"]),
    }
    releases = [
        (name, version)
        for name, version in knowledge.question.versions.items()
        if name not in known
        and not is_brought_along(name)
        and version not in knowledge.declared.get(name, ())
    ]
    found = {} if offline or not releases else _from_the_index(releases, knowledge)
    unread = [name for name, version in releases if (name, version) not in found]
    limiting = {name: {v: limits} for (name, v), limits in found.items() if any(limits.values())}
    return OtherPackages(limiting, unread)


def _from_the_index(
    releases: list[tuple[str, str]], knowledge: Knowledge
) -> dict[tuple[str, str], dict[str, str]]:
    # Imported here: they take longer than a whole answer from the table.
    from compat.files import cache_root
    from compat.locking.declared import declared_requirements
    from compat.locking.index import Index
    from compat.locking.settings import index_settings
    from compat.planning.forms import RUNNING_PYTHON
    from compat.planning.matrix import Sources

    try:
        settings = replace(index_settings(Sources()), retries=0, timeout=_PATIENCE)
        index, python = Index(settings, cache_root() / "compat-index"), knowledge.question.pins.get("python")
        return declared_requirements(index, releases, python or RUNNING_PYTHON, knowledge.tables.named)
    except (CompatError, OSError):
        return {}
