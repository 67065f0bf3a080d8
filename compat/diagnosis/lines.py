"""Reads one line: strips what launchers, loggers and CI put round it, and tells who wrote it and how loudly."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from compat.diagnosis.model import QuotedLine

_TIME = r"\d\d?:\d\d:\d\d(?:[.,]\d+|-\d{6})?(?:Z|[+-]\d\d:?\d\d| ?(?:UTC|[AP]M))?"
_DATE = r"(?:\d{4}[-/]\d\d[-/]\d\d|\d\d[-/]\d\d(?:[-/]\d{2,4})?|(?:[A-Z][a-z]{2} +){1,2}\d\d?)"
_STAMP = rf"(?:{_DATE}[T :_-])?{_TIME}"
_LEVEL = r"(?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL)"
_PREFIX = re.compile(
    "(?:"
    + "|".join(
        (
            r"\[(?:rank|default|trainer|worker)[ _]?(?P<rank>\d{1,7})\]:?",
            r"\[\d+,(?P<mpi>\d{1,7})\]<std(?:out|err)>:",
            r" {0,4}(?P<task>\d{1,5}):(?= |$|\[)",  # srun --label
            r"(?P<process>\([\w.:-]+(?: [\w=]+)? pid=\d+[^)]{0,60}\)"  # Ray, vLLM
            r"|\[pod/[^\]]{1,200}\])",
            rf"\[{_STAMP}\]:?|{_STAMP}(?: std(?:out|err) [FP]|:(?= ))?",
            rf"[^\t]{{1,80}}\t[^\t]{{1,120}}\t\ufeff?{_STAMP}",  # gh run view --log
            rf"\[?(?P<glog>[IWEF])\d{{3,4}} {_TIME} +(?:\d+ )?[\w./-]+:\d+\](?: \[\d+/\d+\w*\])?",
            r"\[(?P<c10>[IWE]) [\w.]+:\d+\]",
            rf" ?(?:[-|] )?\[?(?P<level>{_LEVEL})(?:\|[\w.:]+)?(?:\]|(?= +[-|\[\d]))(?: +[-|](?= ))?",
            r" *\[?[\w./-]+\.py:\d+(?::\w+)?\]",
            r"[\w.-]+ [\w.-]+\[\d+\]:",  # syslog
            r"#\d+ \d+\.\d+|##\[\w+\]|\[ *\d+\.\d+\]|\[?std(?:out|err)\]",
            r"(?P<host>(?!slurm)[a-z][\w.-]*\d|\d+(?:\.\d+){3})(?::(?= )| +\|(?= |$))",  # pdsh, compose
            r" *[|│](?= )(?!.*\|$)|(?P<pytest>E)(?=   )",  # exception groups and quoted output; pytest
        )
    )
    + ") ?"
)
_BAR = re.compile(r"\d+%\|[^|]{0,200}\|[^\[]{0,60}\[[^\]]{0,200}\]|examples \[[^\]]{0,80}\]")
_WARNING = re.compile(r"\b[A-Z]\w*Warning: |^\W{0,3}(?:WARNING|[Ww]arning)\b|[ :\[]WARNING[\]: ]")
_TEST_SUMMARY = re.compile(r"(?:FAILED|ERROR) \S+\.py(?:::.{1,300}?)? - (?=[\w.]*(?:Error|Exception)\b)")
_RANK_IN_TEXT = re.compile(r"\b[Rr]ank[ :=]{1,8}(\d{1,7})\b")
_RANK_IN_NAME = re.compile(r"(?:rank|worker)[-_.]?(\d{1,7})|attempt_\d+[/\\](\d{1,7})[/\\]", re.I)
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_CODE = re.compile(
    r">\s{3,}\w|>>> "
    r"|\s*(?:raise [\w.]+(?:\(|$)|except\b[\w.(), ]*:(?: *#.*)?$|(?:async )?def \w+\(|with [\w.]+\(.*:$"
    r"|(?:print|warn|warnings\.warn|_?(?:logger|logging|log)\.\w+)\()"
    r"|\s+(?:assert |return |(?:el)?if .*:$)"
)
# No program says these.
_PERSON = re.compile(
    r"(?:^|[\s(\"])(?:I(?:['’](?:m|ve|d|ll))? [a-z']+[ ,.]|[Mm]y [a-zA-Z]|i (?:think|guess|have|am|had|got) )"
    r"|(?i:\b(?:have you tried|did you try|can you|could you|for me|for us|any ideas?|anyone|thanks|thank you|imo"
    r"|same (?:issue|problem|error)|sounds like|smells like|we (?:think|suspect|had|saw|tried))\b)"
)
# Programs guess too, but in a line that they mark as an error.
_GUESS = re.compile(
    r"(?i)\b(?:maybe|perhaps|probably|possibly|presumably|guess|suspects?|thinks?|(?:looks|seems) (?:like|to be)"
    r"|(?:could|might|may) be|(?:is|most|very) likely|(?:usually|often|typically) (?:means|caused|happens))\b"
    r"|\w\?$"
)
_MARKED = re.compile(r"\b(?:ERROR|WARN|WARNING|FATAL|CRITICAL)\b|(?i:\b(?:error|fatal|failed)\]?:)")
_QUOTES_AN_ERROR = re.compile(r"[a-z](?:Error|Exception): ")
_MESSAGE_KEYS = ("log", "message", "msg", "data", "textPayload", "event", "exception", "exc_info")
_MOST_PREFIXES = 12
_QUOTED = 500


@dataclass(frozen=True, slots=True)
class Line:
    file: str
    number: int
    text: str  # indentation kept: it tells a traceback's source lines from its message
    rank: int | None
    writer: str  # equal for the lines of one process, as far as the prefixes show
    warning: bool
    explains_test: bool = False  # pytest marked it with an E

    def quote(self, start: int = 0) -> QuotedLine:
        """Return the line safe to print, and cut to a readable length around `start`."""
        skipped = start - 100 if start > _QUOTED - 150 and len(self.text) > _QUOTED else 0
        text = printable(self.text[skipped : skipped + _QUOTED]).strip()
        text = ("..." if skipped else "") + text + ("..." if self.text[skipped + _QUOTED :] else "")
        rank = self.rank
        if rank is None and (named := _RANK_IN_TEXT.search(text)):
            rank = int(named[1])
        return QuotedLine(self.file, self.number, rank, text)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(" ", text)


def rank_of_file(name: str) -> int | None:
    found = _RANK_IN_NAME.findall(name)
    return int("".join(found[-1])) if found else None


def clean(file: str, number: int, raw: str, rank: int | None) -> Iterator[Line]:
    """Yield the lines in a raw one, which may be a progress bar with more after it, or escaped text."""
    for part in _unescaped(raw):
        line = _stripped(file, number, part, rank, "")
        bars = [bar.end() for bar in _BAR.finditer(line.text)] if "]" in line.text else []
        if bars and (after := line.text[bars[-1] :]).strip():
            yield Line(file, number, line.text[: bars[-1]], line.rank, line.writer, False)
            yield _stripped(file, number, after, line.rank, line.writer)
        elif line.text.strip():
            yield line


def _unescaped(raw: str) -> list[str]:
    if raw.startswith('{"'):
        try:
            record = json.loads(raw)
        except (ValueError, RecursionError):
            record = {}
        if texts := [record[key] for key in _MESSAGE_KEYS if isinstance(record.get(key), str)]:
            return [line for text in texts for line in text.splitlines()]
    if "Traceback (most recent call last):\\n" in raw:
        return raw.replace('\\"', '"').split("\\n")
    return [raw]


def _stripped(file: str, number: int, text: str, rank: int | None, writer: str) -> Line:
    position, warning, explains_test = 0, False, False
    for _ in range(_MOST_PREFIXES):
        prefix = _PREFIX.match(text, position)
        if prefix is None:
            break
        position = prefix.end()
        kind = prefix.lastgroup
        if kind in ("rank", "mpi", "task"):
            rank = int(prefix[kind])
        if kind in ("rank", "mpi", "task", "process", "host"):
            writer += prefix[kind] + "/"
        elif kind == "pytest":
            explains_test = True
        elif kind is not None:
            warning = prefix[kind].startswith("W")
    text = text[position:].removesuffix("│").rstrip()
    if summary := _TEST_SUMMARY.match(text):
        text = text[summary.end() :]
    warning = warning or bool(_WARNING.search(text, 0, 400))
    return Line(file, number, text, rank, writer, warning, explains_test)


def is_code(text: str) -> bool:
    """Recognise quoted source code, which speaks of an error without being one."""
    return bool(_CODE.match(text))


def is_prose(text: str, *, in_message: bool) -> bool:
    """Tell whether a person wrote it. The rest of an exception's message, `in_message`, may guess as it likes."""
    if _QUOTES_AN_ERROR.search(text):
        return False
    return bool(_PERSON.search(text) or (not in_message and _GUESS.search(text) and not _MARKED.search(text)))
