"""Turns finished jobs into records, with nothing in them that may not be published."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from compat import clock
from compat.digest import digest
from compat.environments.manifests import Contents
from compat.records.model import CheckRecord, FurtherFailure, Key, StackRecord
from compat.records.store import Store
from compat.redact import Redactor
from compat.running.job import Job
from compat.running.job_output import JobOutput
from compat.running.judge import FinishedJob, Judgement

_LONGEST_REASON = 400
_LONGEST_NAME = 100
_CONTROL = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class Recorder:
    def __init__(
        self, store: Store, places: Mapping[str, Path], indexes: Iterable[str], processor: str
    ) -> None:
        self._store = store
        self._places = places
        self._indexes = tuple(indexes)
        self._processor = processor
        self._redact = Redactor(places, self._indexes)

    def line(self, text: str, longest: int = _LONGEST_REASON, redact: Redactor | None = None) -> str:
        text = " ".join(_CONTROL.sub(" ", (redact or self._redact)(text)).split())
        return text if len(text) <= longest else f"{text[: longest - 1]}…"

    def unrun(self, key: Key, judgement: Judgement) -> CheckRecord:
        """Draft the record of a check that was never started."""
        text = judgement.reason or ""
        whole = "\n".join([*judgement.notes, text, ""])
        log = self._log(key, self._redact(whole)) if judgement.outcome != "skipped" else None
        return CheckRecord("", clock.now(), key, judgement.outcome, judgement.cause, self.line(text), log=log)

    def reused(self, key: Key, original: CheckRecord) -> CheckRecord:
        """Draft a reused result. It keeps the original's limits and project, so that it lapses with them."""
        said = "outcome", "cause", "reason", "packages", "is_warning", "findings", "further", "log"
        kept = {name: getattr(original, name) for name in (*said, "limits", "project")}
        return CheckRecord("", clock.now(), key, reused_from=original.id, **kept)

    def redactor(self, job: Job, work: Path, output: JobOutput) -> Redactor:
        places = {"work": work, "env": Path(job.environment.python).parent.parent, "compat": job.programs}
        if job.task.check.folder:  # it may be a copy
            places["matrix"] = job.task.check.folder
        if len(places["env"].parts) <= 2:  # a system interpreter's /usr is no place of ours
            del places["env"]
        return Redactor({**self._places, **places}, self._indexes, output.hosts, dict(job.task.check.env))

    def drafts(
        self, stack: StackRecord, job: Job, finished: FinishedJob, contents: Contents | None
    ) -> list[CheckRecord]:
        """Draft a record for each part that was judged, and store the log and the trace, which they share."""
        output, redact, whole = finished.output, finished.redact, finished.output.report

        def name(text: str) -> str:
            return self.line(text, _LONGEST_NAME, redact)

        findings = [] if job.task.check.is_own else whole.findings
        shared = CheckRecord(
            id="",
            time=clock.now(),
            key=stack.key(job.task.slots[0]),
            outcome="pass",
            log=self._log(stack.key(job.task.slots[0]), redact(_log_text(job, finished))),
            loaded={name(package): name(version) for package, version in whole.loaded.items()},
            build=None if job.task.check.is_own else whole.build,
            image=job.environment.image,
            transport=whole.transport and name(whole.transport),
            findings=tuple(replace(each, text=self.line(each.text, 10_000, redact)) for each in findings),
            limits=tuple(job.task.check.limits),
        )
        if contents and output.trace:
            # The program may be one of the environment's scripts, which another stack need not have.
            program = job.task.command[0]
            trace = tuple(sorted({*output.trace, *([] if "/" in program else [f"top:bin/{program}"])}))
            shared = replace(
                shared,
                trace=self._store.add_trace(trace),
                answers=contents.answers(trace),
                used=contents.packages(trace),
            )
        # Starting and importing count towards the first part, so that the parts add up to the job.
        starting = max(0, output.seconds - sum(part.seconds for part in whole.parts.values()))
        drafts: list[CheckRecord] = []
        for slot, judgement in finished.judgements.items():
            report = whole.parts.get(slot.part or "", whole)
            measured = replace(
                report.measurements(name),
                peak_memory=output.peak_memory or None,
                peak_gpu_memory=whole.gpu_memory or None,
                processor=self._processor,
                cpu_wait=output.cpu_wait,
            )
            drafts.append(
                replace(
                    shared,
                    key=stack.key(slot),
                    outcome=judgement.outcome,
                    cause=judgement.cause,
                    reason=judgement.reason and self.line(judgement.reason, redact=redact),
                    packages=judgement.packages,
                    further=tuple(
                        FurtherFailure(each.cause, self.line(each.reason or "", redact=redact), each.packages)
                        for each in judgement.further
                    ),
                    notes=tuple(self.line(note, redact=redact) for note in judgement.notes),
                    seconds=round(report.seconds + (0 if drafts else starting), 2),
                    measurements=measured,
                    signalled_by=judgement.signalled_by,
                )
            )
        return drafts

    def _log(self, key: Key, text: str) -> str:
        name = re.sub(r"[^a-z0-9]+", "-", key.slot.check.lower()).strip("-")[:40] or "check"
        return self._store.add_file(f"logs/{name}-{digest(text, 12)}.log", text)


def _log_text(job: Job, finished: FinishedJob) -> str:
    output, endings = finished.output, []
    for slot, judgement in finished.judgements.items():
        part = slot.part if job.task.reported_parts else None
        for each in (judgement, *judgement.further):
            endings.append(": ".join(filter(None, (part, each.outcome, each.cause, each.reason))))
    stacks = output.stacks if output.stopped_for or output.stuck_ranks else ""
    ending = "".join(f"\n[compat] {line}" for line in endings)
    return f"[compat] {' '.join(job.task.command)}\n{output.log}{stacks}{ending}\n"
