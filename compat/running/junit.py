"""Reads the JUnit XML that a user's check wrote, so that its tests can be compared one by one."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from compat.records.model import Tests

# pytest expands the variables. An option of the user's own comes later on its command line, and wins.
PYTEST_OPTION = "--junitxml=$COMPAT_EVENTS/junit-$RANK.xml"
_STOPPED_EARLY = re.compile(
    r"!!! (?:xdist\S* )?(?:stopping after|Interrupted|KeyboardInterrupt|_pytest\S*Exit)"
)
_SESSION_END = re.compile(r"\b\d+ (?:passed|failed|errors?|skipped)\b.* in [\d.]+s\b")


def read_tests(folders: list[Path], since: float, log: str, named: Callable[[str], str]) -> Tests | None:
    """Read the reports written below `folders` after the time `since`. `named` makes a text fit to publish."""
    passed, skipped, failed = set(), set(), {}
    reports = [report for folder in folders for report in _reports(folder, since)]
    for case in (case for report in reports for case in report.iter("testcase")):
        name = named("::".join(filter(None, (case.get("classname"), case.get("name")))))
        if problems := [*case.findall("failure"), *case.findall("error")]:
            failed[name] = named(_message(problems[0]))
        elif case.find("skipped") is not None:
            skipped.add(name)
        else:
            passed.add(name)
    if not reports:
        return None
    # A script that starts pytest twice keeps only the second report, and one may go on to fail after pytest.
    _, *afterwards = _SESSION_END.split(log)
    has_more = len(afterwards) > len(reports) or any("Traceback (most" in text for text in afterwards)
    is_whole = not (has_more or _STOPPED_EARLY.search(log))
    return Tests(tuple(sorted(passed - failed.keys())), failed, tuple(sorted(skipped)), is_whole)


def _message(problem: ElementTree.Element) -> str:
    """Return a failure's message. For a module that cannot be imported, that is the traceback's last line."""
    message, lines = problem.get("message"), (problem.text or "").strip().splitlines()
    if lines and message in (None, "collection failure"):
        message = lines[-1].removeprefix("E ")
    return (message or "it fails").strip().partition("\n")[0]


def _reports(top: Path, since: float) -> Iterator[ElementTree.Element]:
    for folder, _, names in os.walk(top):
        for path in (Path(folder, name) for name in sorted(names) if name.endswith(".xml")):
            with suppress(OSError, ValueError, LookupError, ElementTree.ParseError):
                if path.stat().st_mtime >= since:
                    root = ElementTree.parse(path).getroot()
                    if root.tag in ("testsuite", "testsuites"):
                        yield root


def is_pytest(command: Sequence[str]) -> bool:
    """Tell whether a command is pytest and nothing more, so that its exit code is pytest's own."""
    if len(command) == 3 and command[0] in ("sh", "bash") and command[1] == "-c":
        command = [] if re.search(r"[;&|`\n]", command[2].strip()) else command[2].split()
    return bool(re.match(r"(\S*/)?(python[\d.]* (-\w+ )*-m )?pytest( |$)", " ".join(command)))
