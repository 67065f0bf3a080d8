"""Finds a log's error among a table's known breaks."""

from collections.abc import Iterable

from compat.diagnosis.model import Diagnosis
from compat.model.errors import error_of
from compat.rows.facts import is_about_a_family
from compat.rows.schema import Incompatibility

_TELLING = 30  # characters, from which an error speaks for itself


def known_errors(diagnosis: Diagnosis, breaks: Iterable[Incompatibility]) -> list[Incompatibility]:
    """Return the best supported first. One message can come from different packages, each with a break of its own."""
    if diagnosis.blame == "machine":
        return []
    lines = [error_of(text) for text in (diagnosis.summary, *(quote.text for quote in diagnosis.evidence))]
    found = []
    for known in sorted(breaks, key=lambda each: -len(each["stacks"])):
        error = error_of(known["reason"])
        # "No module named 'requests'" is in many logs. It is this one only if the same package asked.
        is_about = diagnosis.packages[0] in known["when"] if diagnosis.packages else len(error) >= _TELLING
        # Whoever calls a model meets its family's fault.
        is_of_family = any(map(is_about_a_family, known["checks"])) and len(error) >= _TELLING
        if error and (is_about or is_of_family) and any(f" {error} " in f" {line} " for line in lines):
            found.append(known)
    return found
