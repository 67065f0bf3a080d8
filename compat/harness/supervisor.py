"""Runs one check on one node, ends all that it started, and writes down what it saw.

It is a process of its own, so that it outlives a killed compat for long enough to end the check, and so
that a venv, a container and a cluster node are supervised by the same code. Its argument is a folder
that holds `order.json`; it leaves `log` and `observation.json` there.
"""

from __future__ import annotations

import fcntl
import json
import os
import resource
import select
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import Any

from . import STOP_MARK, gauges, probes, stacks
from .capped_log import CappedLog
from .crowding import Crowding
from .suspension import Stopwatch, boot_time
from .tracing import spawn_watch
from .tree import Tree, end_with_parent

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_TICK = 0.1
_MEMORY_TICK = 1.0
_STACK_SECONDS = 2
_EXIT_SECONDS = 30  # from the report of finished work, or of a fatal error, to the end of the process
_STOPPED_SECONDS = 60  # or four time limits if longer: a check that stopped itself would wait for ever
_EVENTS_TAIL_BYTES = 64 << 10  # holds the longest event, which is a traceback
_BALLAST_BYTES = 2 << 20  # freed at the end, so that a full disk still has room for the evidence


def _prepare_child() -> None:
    end_with_parent()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)


class Supervisor:
    def __init__(self, folder: str) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        self._folder = folder
        with open(os.path.join(folder, "order.json")) as file:
            self._order = json.load(file)
        self._log = CappedLog(os.path.join(folder, "log"))
        self._tree = Tree()
        self._crowding = Crowding()
        self._seen: dict[str, Any] = {"peak_memory": 0, "suspended_seconds": 0, "host": os.uname().nodename}
        self._reported = 0
        self._disks = {self._order["cwd"], folder, tempfile.gettempdir()}

    def run(self) -> None:
        ballast = os.path.join(self._folder, "ballast")
        with suppress(OSError), open(ballast, "wb") as file:
            os.posix_fallocate(file.fileno(), 0, _BALLAST_BYTES)
        kills, started = gauges.oom_kills(), boot_time()
        try:
            if child := self._start():
                self._supervise(*child)
        finally:
            self._tree.end(grace=2)
        self._sample_disks()
        self._seen["seconds"] = boot_time() - started - self._seen["suspended_seconds"]
        self._seen["cpu_wait"] = self._crowding.share()
        self._seen["oom_kills"] = gauges.oom_kills() - kills
        largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        self._seen["peak_memory"] = max(self._seen["peak_memory"], largest)
        with suppress(OSError):
            os.unlink(ballast)
        self._log.close()
        with open(os.path.join(self._folder, "observation.tmp"), "w") as report:
            json.dump(self._seen, report)
        os.replace(report.name, os.path.join(self._folder, "observation.json"))

    def _start(self) -> tuple[int, int] | None:
        path = os.pathsep.join([*self._order["path"], os.environ.get("PATH", os.defpath)])
        variables = {**os.environ, **self._order["variables"], "PATH": path}
        if "COMPAT_TRACE" in variables:
            self._mark_untraced_command(variables)
        try:
            self._process = subprocess.Popen(
                self._order["command"],
                cwd=self._order["cwd"],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=_prepare_child,
            )
        except (OSError, ValueError) as error:
            said = getattr(error, "strerror", error)
            self._seen["not_started"] = f"cannot start {self._order['command'][0]}: {said}"
            return None
        assert self._process.stdout
        return self._process.pid, self._process.stdout.fileno()

    def _supervise(self, pid: int, output: int) -> None:
        self._output = [output]
        stopped_for = self._watch(pid)
        if stopped_for:
            self._seen["stopped_for"] = stopped_for
            self._log.add(f"\n{STOP_MARK}: {stopped_for}\n".encode())
            if stopped_for in ("time-limit", "no-progress", "exit"):
                self._ask_for_stacks()
        else:
            self._tree.wait(1)  # helpers such as multiprocessing's resource tracker follow their parent
        self._tree.end(grace=2)
        while self._read(0):
            pass
        self._seen["exit_code"] = self._tree.exits.get(pid, -9)

    def _mark_untraced_command(self, variables: dict[str, str]) -> None:
        """Mark the trace as blind under a shell, or those of the Pythons that it starts would pass for the whole."""
        program, *words = self._order["command"]
        program = os.path.join(self._order["cwd"], program) if "/" in program else program
        if not spawn_watch.starts_traced(program, words, variables, self._order["path"][0]):
            with open(os.path.join(variables["COMPAT_TRACE"], "command"), "w") as file:
                file.write(f"{probes.BLIND} the command is not the environment's Python\n")

    def _watch(self, pid: int) -> str | None:
        """Wait until the check ends, or return the reason to stop it."""
        stopwatch, progressed = Stopwatch(), 0.0
        next_tick = next_memory = time.monotonic() + _TICK
        finished = None
        members: dict[int, int] = {}
        no_progress = self._order["no_progress"] or float("inf")
        while True:
            wrote = self._read(_TICK if self._output else 0.005)
            self._tree.reap()
            now = stopwatch.read(is_stopped=self._tree.is_stopped(pid))
            self._seen["suspended_seconds"] = round(stopwatch.suspended, 3)
            if pid in self._tree.exits:
                return None
            progressed = now if wrote else progressed
            if (clock := time.monotonic()) < next_tick:
                continue
            next_tick = clock + _TICK
            self._sample_disks()
            if clock >= next_memory:
                next_memory = clock + _MEMORY_TICK
                members = self._tree.members()
                self._seen["peak_memory"] = max(self._seen["peak_memory"], sum(members.values()))
            has_reported = self._has_new_events()
            self._crowding.sample(members, reporting=has_reported)
            if has_reported:
                progressed, finished = now, now if self._all_done() else None
                if self._is_dying():
                    no_progress = min(_EXIT_SECONDS, no_progress)
            if self._is_called_off():
                return "outside"
            self._seen["silent_seconds"] = now - progressed
            is_abandoned = stopwatch.stopped > max(_STOPPED_SECONDS, 4 * self._order["timeout"])
            is_late = now > self._order["timeout"] or is_abandoned
            if finished and (is_late or now - finished > min(_EXIT_SECONDS, no_progress)):
                return "exit"
            if now - progressed > no_progress:
                return "no-progress"
            if is_late:
                return "time-limit"

    def _read(self, seconds: float) -> bool:
        if not select.select(self._output, [], [], seconds)[0]:
            return False
        data = os.read(self._output[0], 1 << 16)
        self._log.add(data)
        if not data:
            self._output = []
        return bool(data)

    def _sample_disks(self) -> None:
        if any(map(gauges.is_full, self._disks)):
            self._seen["disk_full"] = True
        if gauges.is_full("/dev/shm"):
            self._seen["shm_full"] = True

    def _event_files(self) -> list[str]:
        events = self._order["variables"]["COMPAT_EVENTS"]
        return [os.path.join(events, name) for name in os.listdir(events)]

    def _has_new_events(self) -> bool:
        before, self._reported = self._reported, sum(map(os.path.getsize, self._event_files()))
        return self._reported != before

    def _ranks_that_reported(self, event: str) -> int:
        count = 0
        for name in self._event_files():
            with open(name, "rb") as file:
                file.seek(max(0, os.path.getsize(name) - _EVENTS_TAIL_BYTES))
                count += f'"event":"{event}"'.encode() in file.read().replace(b" ", b"")
        return count

    def _all_done(self) -> bool:
        return bool(self._ranks_that_reported("done") >= self._order["world"])

    def _is_dying(self) -> bool:
        """Tell whether an error is ending the job. Only a single rank goes on to its next part after one."""
        return self._order["world"] > 1 and self._ranks_that_reported("raised") > 0

    def _is_called_off(self) -> bool:
        received = signal.sigtimedwait(_STOP_SIGNALS, 0)
        if received:
            sender = "a process outside"
            with suppress(OSError), open(f"/proc/{received.si_pid}/comm") as name:
                sender = name.read().strip()
            self._seen["signalled_by"] = f"{sender}: {signal.Signals(received.si_signo).name}"
            return True
        if not self._order["lifeline"]:
            return False
        try:  # compat holds this lock for as long as it lives and wants the result
            with open(self._order["lifeline"]) as lifeline:
                fcntl.flock(lifeline, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except FileNotFoundError:
            pass
        return True

    def _ask_for_stacks(self) -> None:
        """Signal the processes that said they would print their stacks. The signal would end any other."""
        folder, members = self._order["variables"]["COMPAT_STACKS"], self._tree.members()
        pids = {os.path.join(folder, name): int(name.partition(".")[0]) for name in os.listdir(folder)}
        asked = {path: pid for path, pid in pids.items() if pid in members}
        self._tree.send(stacks.SIGNAL, set(asked.values()))
        deadline = time.monotonic() + _STACK_SECONDS
        while time.monotonic() < deadline and not all(map(os.path.getsize, asked)):
            time.sleep(0.02)
        time.sleep(0.2)  # a stack is written a few bytes at a time
        for path in asked:
            with suppress(OSError), open(path, "a") as file:
                file.write(STOP_MARK)


if __name__ == "__main__":
    Supervisor(sys.argv[1]).run()
