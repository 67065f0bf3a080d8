"""Puts one process's tracebacks together from its lines: Python's own, rich's, IPython's and pytest's."""

import re
from collections import deque
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from compat.diagnosis.lines import Line, is_code
from compat.diagnosis.owners import Party, owner_of_path

_HEADER = re.compile(r"Traceback \((?:most recent call last|innermost last)\)")
_CRASH = re.compile(r"Current thread .{1,80}\(most recent call first\)")  # as faulthandler heads a stack
_FRAME = re.compile(
    r'File "(?P<a>[^"]{1,500})", line \d+(?:,? in (?P<fa>\S+))?'
    r"|^\s*(?:File )?(?P<b>\S{1,500}\.py):\d+[,:]? in (?P<fb>[\w<>.]+)"
    r"|^\s*(?:File )?(?P<c>[/~<]\S{1,500}\.py)(?::\d+$| in (?P<fc>[\w<>.]+))"
    r"|^\s*(?P<d>Cell In ?\[\d+\]|<ipython-input-[\w-]+>)"
)
_KIND = r"(?:[A-Za-z_]\w{0,60}\.){0,9}"
_RAISED = re.compile(
    rf"(?:^\s*|(?<=[\]:|)>] )|(?<=[\](]))(?P<kind>{_KIND}(?:[A-Z]\w{{0,60}})?"
    r"(?:Error|Exception|Interrupt))(?:: ?(?P<message>.*)|$)"
)
_RAISED_AFTER_FRAMES = re.compile(
    rf"(?P<kind>{_KIND}[A-Z][a-z]+[A-Z]\w+|(?:\w+\.)+(?:[A-Z]\w+|\w*error|timeout))(?:: (?P<message>.*)|$)"
)
_CHAIN = re.compile(r"The above exception was the direct cause|During handling of the above exception")
_SOURCE = re.compile(r"(?:^|\s)(?:raise [\w.]+(?:\(|$| from)|except [\w.(, )]+:$)")
_NUMBERED_SOURCE = re.compile(r"\s*(?:-*>|❱)? *\d+ ")
# pytest prints a frame's source first, with `>` before the line that ran, and its place afterwards.
_TEST_REPORTS = re.compile(r"=+ (?:FAILURES|ERRORS) =+$")
_TEST_TITLE = re.compile(r"_+ (?=.*[A-Za-z])(.+) _+$")
_TEST_REPORT_ENDS = re.compile(r"(?:-{3,} Captured|={3,} |!{3,} )")
_TEST_PLACE = re.compile(r"(\S{1,500}\.py|<[^>]{1,100}>):\d+:(?: \w+)?$")
_TEST_QUOTES = re.compile(r"\s|>|(?:_ ){3}|\w+ += |Traceback:$|Hint: |ImportError while ")
_DEFINITION = re.compile(r">?\s*(?:async )?def (\w+)")
_OUTERMOST = ("<module>", "_run_module_as_main")
_MOST_FRAMES = 200
_MESSAGE_LINES = 6
_MOST_LINKS = 20


@dataclass(frozen=True, slots=True)
class Frame:
    path: str
    function: str
    source: str = ""
    line: Line | None = None  # that held the source

    @property
    def owner(self) -> str | Party:
        return owner_of_path(self.path)


@dataclass
class Raised:
    """One exception. Its message grows while the lines after it are read."""

    kind: str  # without its module
    message: str
    frames: tuple[Frame, ...]
    line: Line
    traced: bool  # it ended a traceback, and was not merely quoted
    context: "Raised | None" = None  # the one that it was raised from
    more: list[str] = field(default_factory=list)
    wrapper: "Raised | None" = None  # the one that was raised to pass this one on
    failed_test: bool = False  # pytest reported it
    interrupted: bool = False  # it was caught, and then its handler failed

    @property
    def outermost(self) -> "Raised":
        """Return the last of the exceptions that pass this one on."""
        return self.wrapper.outermost if self.wrapper else self

    @property
    def continues(self) -> bool:
        """Tell whether its first line says that the message goes on."""
        return not self.message.strip() or self.message.endswith(":")

    @property
    def uncaught(self) -> bool:
        """Tell whether it ended its process. A caught one starts where it was caught, and has no rank prefix."""
        if self.failed_test:
            return True
        return bool(self.frames) and (self.frames[0].function in _OUTERMOST or self.line.rank is not None)

    @property
    def full_message(self) -> str:
        return " ".join([self.message, *self.more]).strip()


class Part(Enum):
    """What a line is, in a traceback."""

    HEADER = auto()
    CODE = auto()  # frames and source, which quote errors that did not happen
    RAISED = auto()
    MESSAGE = auto()
    OTHER = auto()


def _masked(text: str) -> str:
    return re.sub(r"\d", "0", text)


def _passes_on(raised: Raised, caught: Raised) -> bool:
    """Tell whether a `raise` stands in the very function that caught the first, where its traceback starts."""
    if not raised.frames or not caught.frames:
        return True
    last, catcher = raised.frames[-1], caught.frames[0]
    # pytest prints a frame's path last, so that may still be empty.
    is_there = last.path in ("", catcher.path) and last.function == catcher.function
    return is_there and (not last.source or "raise" in last.source)


class TracebackReader:
    def __init__(self) -> None:
        self.raised: Raised | None = None  # the latest
        self.chained = False  # the traceback being read continues the one before
        self.next_crash: deque[Frame] = deque()  # gets the frames of the next crash, outermost first
        self._crash: deque[Frame] | None = None  # the one being read
        self._caused = False  # and with `raise ... from`
        self._links = 0
        self._test_reports = False  # pytest's list of failures has begun
        self._in_test = False  # within its report of one
        self._function = ""  # whose source it is quoting
        self._frames: deque[Frame] = deque(maxlen=_MOST_FRAMES)
        self._open = 0  # ranks that share a stream and have no prefix can be in several at once
        self._message_lines = 0
        self._margin = ""  # a prefix of no known form, learnt from what stands before a frame

    def read(self, line: Line) -> Part:
        text = line.text[:4000]
        if self._frames and self._margin and _masked(text[: len(self._margin)]) == self._margin:
            text = text[len(self._margin) :]
        if chain := _CHAIN.search(text):
            self.chained, self._caused, self._message_lines = True, "direct cause" in chain[0], 0
            return Part.CODE
        if (part := self._read_test_report(text, line)) is not None:
            return part
        if _HEADER.search(text):
            self._frames.clear()
            self._open += 1
            self._message_lines = 0
            return Part.HEADER
        frame = _FRAME.search(text)
        function = frame and (frame["fa"] or frame["fb"] or frame["fc"])
        path = frame and (frame["a"] or frame["b"] or frame["c"] or frame["d"]).replace("\\", "/")
        if path and self._crash is not None and len(self._crash) < _MOST_FRAMES:
            self._crash.appendleft(Frame(path, function or ""))
        elif _CRASH.search(text):
            self._crash, self.next_crash = self.next_crash, deque()
        else:
            self._crash = None
        if path:
            self._margin = _masked(line.text[: max(0, line.text.find('  File "'))])
            self._frames.append(Frame(path, function or ""))
            self._message_lines = 0
            return Part.CODE
        raised = _RAISED.search(text) or (_RAISED_AFTER_FRAMES.match(text) if self._frames else None)
        code = not line.explains_test and is_code(text)
        if raised is not None and not code and not _SOURCE.search(text, 0, raised.end("kind") + 1):
            self._close(raised["kind"], raised["message"] or "", line)
            return Part.RAISED
        if self._frames and (text.startswith("   ") or _NUMBERED_SOURCE.match(text) or _SOURCE.search(text)):
            if not self._frames[-1].source or text.lstrip().startswith(("--", "❱")):
                self._set_source(text, line)
            return Part.CODE
        if code:
            return Part.CODE
        if self._message_lines and self.raised is not None:
            self._message_lines -= 1
            self.raised.more.append(text.strip()[:500])
            return Part.MESSAGE
        return Part.OTHER

    def _read_test_report(self, text: str, line: Line) -> Part | None:
        """Read a line that only pytest prints. None leaves a line to be read like any other."""
        if line.explains_test:
            text = text.strip()
            if self._frames and (text.startswith(("assert ", "Failed: ")) or text == "assert"):
                self._close("AssertionError", text, line)
            elif self._frames and (raised := _RAISED_AFTER_FRAMES.match(text)):
                self._close(raised["kind"], raised["message"] or "", line)
            else:
                return None
            return Part.RAISED
        if (title := _TEST_TITLE.match(text)) and (self._test_reports or "test" in title[1].lower()):
            self._frames.clear()
            self._in_test, self._function, self._message_lines, self.chained = True, "", 0, False
            return Part.HEADER
        if _TEST_REPORTS.match(text) or (self._in_test and _TEST_REPORT_ENDS.match(text)):
            self._test_reports, self._in_test, self._message_lines = True, False, 0
            self._frames.clear()
            return Part.CODE
        if self._open:  # --tb=native
            return None
        if text.startswith(">   "):
            named = _DEFINITION.match(text)
            self._frames.append(Frame("", named[1] if named else self._function))
            self._set_source(text[1:], line)
            self._in_test, self._function = True, ""
            return Part.CODE
        if not self._in_test:
            return None
        if place := _TEST_PLACE.match(text):
            self._place(place[1].replace("\\", "/"))
            return Part.CODE
        awaits_source = self._frames and not self._frames[-1].source
        if _TEST_QUOTES.match(text) and not awaits_source and not _FRAME.search(text):
            if not self._function and (named := _DEFINITION.match(text)):
                self._function = named[1]
            return Part.CODE
        return None

    def _set_source(self, text: str, line: Line) -> None:
        source = text.strip()[:300]
        self._frames[-1] = replace(self._frames[-1], source=source, line=replace(line, text=source))

    def _place(self, path: str) -> None:
        """Name the file of the frame before. That of the last frame follows the exception itself."""
        self._message_lines = 0
        if self._frames and not self._frames[-1].path:
            self._frames[-1] = replace(self._frames[-1], path=path)
        elif self.raised and self.raised.frames and not self.raised.frames[-1].path:
            self.raised.frames = (*self.raised.frames[:-1], replace(self.raised.frames[-1], path=path))

    def _close(self, kind: str, message: str, line: Line) -> None:
        context = previous = self.raised if self.chained else None
        if context is not None and context.context is not None:
            context = context.context  # Only the origin is asked for, and a whole chain could be endless.
        traced = bool(self._frames or self._open)
        # "RuntimeError: it failed with:", and on the next line the exception that it carries.
        carrier = self.raised if self._message_lines == _MESSAGE_LINES and not traced else None
        if carrier is not None and not (carrier.traced and carrier.message.endswith(":")):
            carrier = None
        name = kind.rpartition(".")[2]
        self.raised = Raised(name, message[:1000], tuple(self._frames), line, traced, context)
        self.raised.failed_test = traced and (self._in_test or line.explains_test)
        if carrier is not None:
            self.raised.wrapper, self.raised.traced = carrier, True
        self._links = self._links + 1 if previous else 0
        if previous is not None and self._links < _MOST_LINKS:
            if self._caused or _passes_on(self.raised, previous):
                previous.wrapper = self.raised
            else:
                previous.interrupted = True
        self._frames.clear()
        self._open = min(1, max(0, self._open - 1))
        self.chained, self._message_lines = False, _MESSAGE_LINES
