"""Finds a log's error among a table's known incompatibilities."""

import re
from collections.abc import Iterable

from compat.diagnosis.model import Diagnosis
from compat.ordering import between
from compat.rows.schema import Incompatibility
from compat.rows.wording import reason_of

_WHO = re.compile(r"^[\w.-]+ needs [^:]*: ")  # what the diagnosis puts before the error itself
_ASIDE = re.compile(r"\([^()]*[/<][^()]*\)|\. Did you mean.*")  # paths, and hints that depend on the Python
_COMPARED = 16  # words; reasons are cut short
_TELLING = 30  # characters, from which an error speaks for itself


def known_errors(diagnosis: Diagnosis, statements: Iterable[Incompatibility]) -> list[Incompatibility]:
    """The best supported first. One error can come from releases that are too old and from others that are too new."""
    if diagnosis.blame == "machine":
        return []
    lines = [_words(text) for text in (diagnosis.summary, *(quote.text for quote in diagnosis.evidence))]
    found: list[Incompatibility] = []
    for statement in sorted(statements, key=lambda each: -len(each["stacks"])):
        error = " ".join(_words(reason_of(statement)).split()[:_COMPARED])
        # "No module named 'requests'" is in many logs. It is this one only if the same package asked.
        is_about = (
            diagnosis.packages[0] in statement["when"] if diagnosis.packages else len(error) >= _TELLING
        )
        is_in_log = error and is_about and any(f" {error} " in f" {line} " for line in lines)
        if is_in_log and not any(_overlap(statement, other) for other in found):
            found.append(statement)
    return found


def _overlap(one: Incompatibility, other: Incompatibility) -> bool:
    return one["when"].keys() == other["when"].keys() and all(
        between(span[0], *other["when"][name]) or between(other["when"][name][0], *span)
        for name, span in one["when"].items()
    )


def _words(text: str) -> str:
    return " ".join(re.findall(r"[a-z_]\w*", _ASIDE.sub(" ", _WHO.sub("", text)).lower()))
