"""Reads one log's lines into findings, noting what each process did before and after them."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache

from compat.diagnosis import blame
from compat.diagnosis.findings import STEPS_TO_SURVIVE, Finding, Notes
from compat.diagnosis.lines import Line, clean, is_prose, rank_of_file
from compat.diagnosis.phrases import mentions, shape
from compat.diagnosis.rules import VERSION_FAULTS, LogRule, Mark, Weight, launchers_in, rulebook
from compat.diagnosis.tracebacks import Part, Raised, TracebackReader

_MOST_WRITERS = 2048
_MOST_PER_RULE = 24
_INNER_FRAMES = 2
_CLOSING_LINES = 5
_LAST_WORDS = ("crash", "host-oom")  # what native code seems to report as it dies
_COUNT = re.compile(r"(?<![\d/.])(\d{1,9}) ?/ ?(\d{1,9})(?![\d/.])")

_UNJUDGED = LogRule("unknown", Weight.GUESS)  # an exception is judged once its whole message has been read
_WRAPPER = LogRule("unknown", Weight.FAILED)


@dataclass
class _Writer:
    """One process, as far as the prefixes tell them apart."""

    tracebacks: TracebackReader = field(default_factory=TracebackReader)
    before: deque[set[Mark]] = field(default_factory=lambda: deque(maxlen=2))  # the marks of its last lines
    aside: bool = False  # the traceback being read did not end the run
    retried: bool = False  # and the line before it spoke of a retry
    latest: list[Finding] = field(default_factory=list)  # of the line before, or of the exception being read


class LogReader:
    def __init__(self, notes: Notes, file: str) -> None:
        self._notes, self._file = notes, file
        self._writer = lru_cache(_MOST_WRITERS)(lambda name: _Writer())
        self._findings: dict[LogRule, dict[tuple[bytes, bool], Finding]] = {}
        self._steps: deque[tuple[int, Line]] = deque(maxlen=64)
        self._finished: tuple[int, Line] | None = None
        self._closing: tuple[int, Line] | None = None
        self._restarted = 0
        self._said = 0  # the place of the last ordinary line
        self._saving = False

    def read(self, raw_lines: Iterable[tuple[int, str]]) -> None:
        notes, rank = self._notes, rank_of_file(self._file)
        for number, raw in raw_lines:
            notes.launchers.update(launchers_in(raw))
            for line in clean(self._file, number, raw, rank):
                notes.lines += 1
                self._read_line(line)
        if self._finished and self._steps_after(self._finished[0], None) < STEPS_TO_SURVIVE:
            notes.finished = self._finished[1].quote()
        elif self._finished:
            notes.closing = self._finished[1].quote()
        if self._closing and notes.lines - self._closing[0] <= _CLOSING_LINES and not self._midway():
            notes.closing = self._closing[1].quote()
        else:
            self._closing = None
        findings = [finding for kept in self._findings.values() for finding in kept.values()]
        # What is printed after a death was buffered, or is a survivor's: no sign that the run went on.
        deaths = [f.place for f in findings if f.deadly and not f.retried and f.place > self._restarted]
        while deaths and self._steps and self._steps[-1][0] > min(deaths):
            self._steps.pop()
        for finding in findings:
            self._settle(finding)
        notes.findings += findings

    def _midway(self) -> bool:
        """Tell whether the last step counted itself as well short of the total: then "saved" was not the end."""
        counts = _COUNT.findall(self._steps[-1][1].text) if self._steps else []
        total, done = max(((int(total), int(done)) for done, total in counts), default=(0, 0))
        return done < 0.9 * total

    def _read_line(self, line: Line) -> None:
        writer = self._writer(line.writer)
        chained = writer.tracebacks.chained
        part = writer.tracebacks.read(line)
        if part is Part.HEADER and not chained:
            writer.aside = line.warning or any(Mark.ASIDE in marks for marks in writer.before)
            writer.retried = any(Mark.HANDLED in marks for marks in writer.before)
            writer.before.clear()
        if part in (Part.HEADER, Part.CODE):
            return

        hits = list(rulebook().phrases.search(line.text))
        marks = {meaning for meaning, _ in hits if isinstance(meaning, Mark)}
        writer.before.append(marks)
        if Mark.NOISE in marks and (part is not Part.RAISED or line.warning):
            return
        raised = writer.tracebacks.raised
        in_message = part is Part.MESSAGE and raised is not None and raised.continues
        if hits and part is not Part.RAISED and is_prose(line.text, in_message=in_message):
            return
        if not line.warning and any(map(str.isalpha, line.text[:200])):
            self._notes.last = line
        rules = {
            rule: at
            for rule, at in hits
            if isinstance(rule, LogRule) and not mentions(line.text, rule.unless)
        }
        if part is Part.OTHER and not rules and self._notes.last is line:
            self._said = self._notes.lines
        if Mark.RESTARTED in marks:
            self._restarted = self._notes.lines
        if part is not Part.RAISED:
            self._look_back(writer, part, marks, rules)
        if part is not Part.MESSAGE:
            writer.latest = []
        if rules or part is Part.RAISED:
            self._find(writer, line, part, marks, rules)
        else:
            self._note(marks, line)

    def _look_back(self, writer: _Writer, part: Part, marks: set[Mark], rules: dict[LogRule, int]) -> None:
        """Note what this line says about the one before it."""
        for finding in writer.latest:
            if Mark.HANDLED in marks and not rules:
                finding.retried = True
            # The rest of an exception's message can say more than its frames do.
            explained = Mark.WRAPPER in marks or any(
                rule.weight >= Weight.LIKELY and not rule.explains and not rule.warns for rule in rules
            )
            finding.explained |= part is Part.MESSAGE and explained and Mark.HANDLED not in marks

    def _find(
        self, writer: _Writer, line: Line, part: Part, marks: set[Mark], rules: dict[LogRule, int]
    ) -> None:
        raised = writer.tracebacks.raised if part is not Part.OTHER else None
        traced = part is Part.RAISED and raised is not None and raised.traced
        hedged = not traced and (line.warning or Mark.HANDLED in marks or Mark.ASIDE in marks)
        if part is Part.RAISED and raised is not None and blame.misses_a_name(raised):
            rules = {rule: start for rule, start in rules.items() if rule.cause in VERSION_FAULTS}
        if part is Part.RAISED and not rules:
            rules = {_WRAPPER if Mark.WRAPPER in marks else _UNJUDGED: 0}
        for rule, start in rules.items():
            # Launchers and schedulers write straight after a traceback; their lines are not its message.
            is_own = part is Part.RAISED or (rule.weight >= Weight.LIKELY and not rule.warns)
            finding = Finding(rule, line.quote(start), self._notes.lines, raised if is_own else None)
            finding.warning = line.warning
            finding.handled = (traced and writer.aside) or (hedged and not rule.warns)
            finding.retried = writer.retried if traced else Mark.HANDLED in marks and not rule.warns
            finding.while_saving = self._saving
            finding.crash = writer.tracebacks.next_crash
            self._keep(finding)
            writer.latest.append(finding)

    def _note(self, marks: set[Mark], line: Line) -> None:
        place = self._notes.lines
        if Mark.PROGRESS in marks:
            self._steps.append((place, line))
            self._saving, self._closing = False, None
        self._saving |= Mark.SAVING in marks
        if Mark.FINISHED in marks:
            self._finished = place, line
        if Mark.CLOSING in marks and Mark.STARTING not in marks:
            self._closing = place, line
        elif Mark.STARTING in marks:
            self._closing = None

    def _keep(self, finding: Finding) -> None:
        """Keep the first of a line's repeats, or the latest if the run went on after the first."""
        kept = self._findings.setdefault(finding.rule, {})
        key = shape(finding.evidence.text.encode()), finding.handled
        earlier = kept.get(key)
        if earlier is None and len(kept) >= _MOST_PER_RULE:
            del kept[list(kept)[_MOST_PER_RULE // 2]]
        went_on = earlier is not None and bool(self._steps) and self._steps[-1][0] > earlier.place
        if earlier is None or went_on:
            kept[key] = finding
        elif finding.raised and finding.raised.frames and not (earlier.raised and earlier.raised.frames):
            earlier.raised = finding.raised

    def _steps_after(self, place: int, rank: int | None) -> int:
        later = (step for at, step in self._steps if at > place)
        return len({step.text for step in later if rank is None or step.rank in (None, rank)})

    def _settle(self, finding: Finding) -> None:
        """Fill in what is known only at the end of the file."""
        raised = finding.raised
        finding.steps_after = self._steps_after(finding.place, finding.evidence.rank)
        finding.finished_after = self._finished is not None and self._finished[0] > finding.place
        finding.finished_after |= self._closing is not None and finding.steps_after > 0
        finding.restarted_after = self._restarted > finding.place
        went_on = (finding.steps_after >= STEPS_TO_SURVIVE, finding.finished_after)
        finding.handled |= finding.retried and (all(went_on) if finding.deadly else any(went_on))
        judged = raised is not None and finding.rule is _UNJUDGED
        if raised is not None and judged:
            finding.rule, finding.pair = blame.judge(raised)
            if finding.explained and finding.rule.weight < Weight.TRACED:
                finding.rule = _WRAPPER
        if raised is not None and (placed := _rule_for_frames(raised, finding.rule, judged)):
            finding.rule, judged = placed, False
        if raised is not None and finding.rule.near_script and (pair := blame.between_libraries(raised)):
            finding.rule, finding.pair, judged = blame.BETWEEN_LIBRARIES, pair, True
        if raised is not None and blame.is_under_our_check(raised):
            self._notes.built_in = True
        if finding.rule.blame == "machine" and blame.misses_own_library(finding.text, raised):
            finding.rule = replace(finding.rule, blame="stack", advice="")
        if finding.rule.common and finding.exception is None:
            # Programs print such a line and carry on. It settles the blame only if nothing else was said.
            side = finding.rule.blame if finding.place > self._said else "unclear"
            finding.rule = replace(finding.rule, weight=Weight.VAGUE, blame=side)
        if not judged and finding.cause in VERSION_FAULTS:
            finding.pair = blame.pair_in_message(finding.rule, finding.text, raised)
        if other_cuda := blame.built_for_another_cuda(finding.text, raised):
            finding.rule, finding.pair = other_cuda
        last_words = finding.cause in _LAST_WORDS and finding.rule.weight < Weight.MACHINE
        if last_words and raised is None and (pair := blame.crashed_on_loading(finding.text, finding.crash)):
            finding.rule, finding.pair = blame.BUILT_FOR_ANOTHER_TORCH, pair


def _rule_for_frames(raised: Raised, so_far: LogRule, judged: bool) -> LogRule | None:
    """Return the rule that an exception's innermost frames give, where its words say little."""
    weak = Weight.FAILED < so_far.weight <= (Weight.GUESS if judged else Weight.SIGNAL)
    for frame in reversed(raised.frames[-_INNER_FRAMES:]):
        for rule, _ in rulebook().places.search(f"{frame.path} in {frame.function}"):
            fits = rule.instead_of == so_far.cause if rule.instead_of else weak
            if fits and not mentions(raised.kind, rule.unless):
                return rule
    return None
