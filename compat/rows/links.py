"""Lists the files that a table links to: locks, logs, and the records behind reused results."""

from collections.abc import Collection, Iterator, Sequence

from compat.rows.schema import Failure, Result, Row


def all_results(rows: Sequence[Row]) -> Iterator[Result]:
    for row in rows:
        yield from row["results"]
        for past in row.get("history", ()):
            yield from past.get("results", ())


def _with_logs(rows: Sequence[Row]) -> Iterator[Result | Failure]:
    for result in all_results(rows):
        yield result
        yield from result.get("failures", ())


def linked_files(rows: Sequence[Row]) -> set[str]:
    paths = [row["lock"] for row in rows] + [past["lock"] for row in rows for past in row.get("history", ())]
    paths += [result.get("reused_from") for result in all_results(rows)]
    paths += [each["log"] for each in _with_logs(rows)]
    return set(filter(None, paths))


def without_logs(rows: Sequence[Row], missing: Collection[str]) -> None:
    """Remove the links to these logs. A result outlives its log when an old run is reused after that was dropped."""
    for each in _with_logs(rows):
        if each["log"] in missing:
            each["log"] = None
