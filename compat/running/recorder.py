"""Turns finished jobs into records, with nothing in them that may not be published."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from compat import clock
from compat.digest import digest
from compat.environments.manifests import Contents
from compat.records.model import CheckRecord, Key
from compat.records.store import Store
from compat.redact import Redactor
from compat.running.job import Job
from compat.running.judge import Verdict
from compat.running.remains import Remains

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

    def unrun(self, key: Key, verdict: Verdict) -> CheckRecord:
        """For a check that was never started."""
        text = verdict.reason or ""
        log = self._log(key, self._redact(text) + "\n") if verdict.outcome != "skipped" else None
        return self._store.add(
            CheckRecord("", clock.now(), key, verdict.outcome, verdict.cause, self.line(text), log=log)
        )

    def reused(self, key: Key, donor: CheckRecord) -> CheckRecord:
        fields = (donor.outcome, donor.cause, donor.reason, donor.packages)
        return self._store.add(
            CheckRecord("", clock.now(), key, *fields, log=donor.log, reused_from=donor.id)
        )

    def draft(
        self, key: Key, job: Job, work: Path, remains: Remains, verdict: Verdict, contents: Contents | None
    ) -> CheckRecord:
        """Stores the log and the trace. The record is for the caller to store."""
        places = {"work": work, "env": Path(job.environment.python).parent.parent, "compat": job.programs}
        if len(places["env"].parts) <= 2:  # a system interpreter's /usr is no place of ours
            del places["env"]
        redact = Redactor({**self._places, **places}, self._indexes, remains.hosts)
        ending = f"\n[compat] {verdict.outcome}" + "".join(
            f": {x}" for x in (verdict.cause, verdict.reason) if x
        )
        stacks = remains.stacks if remains.stopped_for or remains.stuck_ranks else ""
        command = " ".join(job.task.command)

        def name(text: str) -> str:
            return self.line(text, _LONGEST_NAME, redact)

        report = remains.report
        record = CheckRecord(
            id="",
            time=clock.now(),
            key=key,
            outcome=verdict.outcome,
            cause=verdict.cause,
            reason=verdict.reason and self.line(verdict.reason, redact=redact),
            packages=verdict.packages,
            notes=tuple(self.line(note, redact=redact) for note in verdict.notes),
            seconds=round(remains.seconds, 2),
            log=self._log(key, redact(f"[compat] {command}\n{remains.log}{stacks}{ending}\n")),
            loaded={name(package): name(version) for package, version in report.loaded.items()},
            measurements=replace(
                report.measurements(name),
                peak_memory=remains.peak_memory or None,
                processor=self._processor,
                cpu_wait=remains.cpu_wait,
            ),
            signalled_by=verdict.signalled_by,
            image=job.environment.image,
            transport=report.transport and name(report.transport),
        )
        if contents and remains.trace:
            # The program may be one of the environment's scripts, which another stack need not have.
            program = job.task.command[0]
            trace = tuple(
                sorted({*remains.trace.probes, *([] if "/" in program else [f"top:bin/{program}"])})
            )
            return replace(record, trace=self._store.add_trace(trace), answers=contents.answers(trace))
        return record

    def _log(self, key: Key, text: str) -> str:
        name = re.sub(r"[^a-z0-9]+", "-", key.slot.check.lower()).strip("-")[:40] or "check"
        return self._store.add_file(f"logs/{name}-{digest(text, 12)}.log", text)
