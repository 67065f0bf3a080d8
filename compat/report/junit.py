"""junit.xml: a test suite for each row and a test case for each result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree as xml

from compat.planning.stack import in_order
from compat.report.text import plain
from compat.rows import wording
from compat.rows.schema import Result, Row

# JUnit draws the same line as the table: a failure is the subject's doing, an error is not.
_TAGS = {"fail": "failure", "flaky": "failure", "error": "error", "skipped": "skipped"}
_STATUS_TAGS = {"broken": "failure", "flaky": "failure", "unresolvable": "failure", "untested": "skipped"}
_COUNTERS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def as_junit(rows: Sequence[Row]) -> str:
    totals: Counter[str] = Counter()
    suites = []
    for row in rows:
        suite = _suite(row)
        tags = Counter(element.tag for element in suite.iter())
        suite.attrib.update({name: str(tags[tag]) for name, tag in _COUNTERS.items()})
        totals += tags
        # Written one at a time: a tree of every row would take many times the memory of its text.
        suites.append(xml.tostring(suite, encoding="unicode") + "\n")
    counts = " ".join(f'{name}="{totals[tag]}"' for name, tag in _COUNTERS.items())
    head = f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="compat" {counts}>\n'
    return f"{head}{''.join(suites)}</testsuites>\n"


def _suite(row: Row) -> xml.Element:
    name = f"{row['id']} on {wording.hardware(row)} ({wording.suite(row)})"
    suite = _element("testsuite", name=name)
    about = {"verdict": wording.verdict(row), "device": row["device"], "lock": row["lock"] or ""}
    versions = [(package, row["versions"][package]) for package in in_order(row["versions"])]
    properties = xml.SubElement(suite, "properties")
    for key, value in [*about.items(), *versions, *(("note", note) for note in wording.caveats(row))]:
        properties.append(_element("property", name=key, value=value))
    suite.extend(_case(row, result, name) for result in row["results"])
    explained = any(result["outcome"] in ("fail", "flaky", "error") for result in row["results"])
    if row["status"] != "good" and not explained:
        # Otherwise a stack that never got as far as a check would count as all green.
        case = _element("testcase", classname=name, name=f"stack on {wording.device(row)}")
        message = row.get("reason") or row["status"]
        case.append(_element(_STATUS_TAGS[row["status"]], message=message, type=row["status"]))
        suite.append(case)
    return suite


def _case(row: Row, result: Result, suite: str) -> xml.Element:
    name = f"{wording.place(result)} on {wording.device(row)}"
    case = _element("testcase", classname=suite, name=name, time=f"{result.get('seconds', 0):.3f}")
    if tag := _TAGS.get(result["outcome"]):
        reasons = [failure["reason"] or result["outcome"] for failure in wording.failures(result)]
        if result["outcome"] == "flaky":
            reasons.insert(0, f"flaky: {wording.flakiness(result)}")
        message = "; ".join(dict.fromkeys(reasons))
        case.append(_element(tag, message=message, type=result["cause"] or result["outcome"]))
    if output := "\n".join(map(plain, _output(result))):
        xml.SubElement(case, "system-out").text = output
    return case


def _output(result: Result) -> Iterator[str]:
    if result["log"]:
        yield f"log: {result['log']}"
    if result["evidence"] == "reused":
        yield f"reused from {result.get('reused_from', 'another stack')}"
    if result.get("earlier_version"):
        yield "from an earlier version of the check"
    yield from result.get("notes", [])


def _element(tag: str, /, **attributes: str) -> xml.Element:
    return xml.Element(tag, {name: plain(value) for name, value in attributes.items()})
