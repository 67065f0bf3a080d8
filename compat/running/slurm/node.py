"""What a Slurm job does on each of its nodes: its checks, one after another."""

import fcntl
import itertools
import json
import math
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from compat.errors import MachineError
from compat.files import write_atomic
from compat.harness import STOP_MARK
from compat.machine import preflight
from compat.machine.claims import claim_port
from compat.machine.hardware import Machine, discover
from compat.records.model import Hardware
from compat.running.job import Job, Placement, launch, node_folder
from compat.running.slurm import transport
from compat.running.slurm.layout import JobFolder, NodeResult, listing

_TICK = 0.25
_PULSE_SECONDS = 5
_PEER_SECONDS = 5  # that a node gets to fail by itself, once another has
_MEMORY_ADVICE = " A job's limit is memory-gb under [slurm]."


@dataclass(frozen=True)
class Batch:
    checks: tuple[tuple[Job, JobFolder], ...]
    machine: Machine  # as the probe found it
    start_seconds: float


class Interrupted(BaseException):
    """Something ended the check from outside, so what it left is no verdict."""


def run(batch: Batch) -> None:
    node, started = NodeJob(int(os.environ["SLURM_NODEID"]), batch.machine), time.monotonic()
    threading.Thread(target=_pulse, args=[batch.checks[0][1].pulse(node.number)], daemon=True).start()
    for position, (job, place) in enumerate(batch.checks):
        if place.work.name not in listing(place.submission):
            continue
        if position and time.monotonic() - started > batch.start_seconds:
            ending = NodeResult("returned")
        else:
            try:
                ending = node.check(job, place)
            except Interrupted as reason:
                raise SystemExit(f"compat: {reason}") from None
        place.end(node.number, ending)


def _pulse(path: Path) -> None:
    for count in itertools.count():
        # In place, so that it goes on when the disk is full.
        with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "w") as file:
            file.write(f"{count:12}")
        time.sleep(_PULSE_SECONDS)


class NodeJob:
    def __init__(self, number: int, probed: Machine) -> None:
        self.number = number
        self._probed = probed
        self._signals: set[int] = set()
        # Handlers and not SIG_IGN, which the check would inherit.
        for each in (signal.SIGTERM, signal.SIGCONT):
            signal.signal(each, lambda received, _: self._signals.add(received))

    def check(self, job: Job, place: JobFolder) -> NodeResult:
        self._signals.discard(signal.SIGCONT)
        self._stop_if_told()
        machine = discover("auto" if job.device == "cuda" else "cpu")
        if machine.hardware != self._probed.hardware:
            reason = (
                f"the job's node has {_described(machine.hardware)}, and this run's rows are for "
                f"{_described(self._probed.hardware)}. Set constraint under [slurm] to keep to one kind of node."
            )
            return NodeResult("other-hardware", reason)
        try:
            _require_fit(job, place.work, machine)
            ending = self._run(job, place, machine)
            if ending.has_failed:
                _require_interpreter(job)  # after compat is killed, nothing keeps a venv from eviction
        except (MachineError, OSError) as error:
            self._stop_if_told()
            refusal = MachineError.of(error) if isinstance(error, OSError) else error
            return NodeResult("refused", str(refusal), refusal.cause)
        return ending

    def _stop_if_told(self) -> None:
        if signal.SIGTERM in self._signals:
            raise Interrupted("the job was told to end")

    def _run(self, job: Job, place: JobFolder, machine: Machine) -> NodeResult:
        folder = node_folder(place.work, self.number)
        gpus = machine.gpus[: job.task.ranks]
        with ExitStack() as held:
            master, port = self._meet(place, held)
            placement = Placement(gpus, port, self.number, master)
            self._launch(replace(job, settings=transport.settings(job, folder)), place, placement)
        seen = json.loads((folder / "observation.json").read_bytes())
        has_failed = bool(seen.get("exit_code") or seen.get("stopped_for"))
        # Slurm sends SIGCONT to every process of the job and then SIGTERM, in no order: ours may come last.
        # SIGCONT alone ends a suspension, which the check's clocks took for a hang.
        if signal.SIGCONT in self._signals:
            time.sleep(2)
        elif has_failed:
            time.sleep(_TICK)
        self._stop_if_told()
        if seen.get("stopped_for") == "outside":
            raise Interrupted("the check was stopped from outside")
        if has_failed and signal.SIGCONT in self._signals:
            return NodeResult("lost", "the Slurm job was suspended")
        events = transport.events(job, folder)
        if machine.processor != self._probed.processor:
            events.append({"event": "note", "text": f"ran on another kind of processor: {machine.processor}"})
        if events:  # in the file of one of this node's ranks: appending from two machines is not safe
            with (place.work / "events" / f"rank-{self.number * job.task.ranks}.jsonl").open("a") as file:
                file.writelines(f"\n{json.dumps(event)}\n" for event in events)
        return NodeResult("done", seconds=seen["seconds"], has_failed=has_failed)

    def _meet(self, place: JobFolder, held: ExitStack) -> tuple[str, int]:
        """Return the rendezvous address once every node is ready, so that none spends its time waiting."""
        master, port = socket.gethostname() if place.nodes > 1 else "127.0.0.1", 0
        if self.number == 0:
            port, claim = claim_port()
            held.callback(claim.release)
        if place.nodes > 1:
            write_atomic(place.work / f"ready-{self.number}", json.dumps([master, port]))
            while not listing(place.work) >= {f"ready-{node}" for node in range(place.nodes)}:
                self._stop_if_told()
                if place.endings():
                    raise Interrupted("another node is unfit for the check")
                time.sleep(_TICK)
            master, port = json.loads((place.work / "ready-0").read_bytes())
        return master, port

    def _launch(self, job: Job, place: JobFolder, placement: Placement) -> None:
        """Run this node's part, and end it after another's has failed, as torchrun does among the ranks of one node."""
        give_up_at = math.inf
        # In memory, so that it needs no locks of the shared file system and goes with this process.
        with open(os.memfd_create("lifeline")) as lifeline, ThreadPoolExecutor(1) as pool:
            fcntl.flock(lifeline, fcntl.LOCK_EX)
            path = Path(f"/proc/{os.getpid()}/fd/{lifeline.fileno()}")
            running = pool.submit(launch, job, place.work, placement, path)
            while not wait([running], _TICK).done:
                if place.nodes > 1 and any(ending.has_failed for ending in place.endings()):
                    give_up_at = min(give_up_at, time.monotonic() + _PEER_SECONDS)
                if time.monotonic() > give_up_at or signal.SIGTERM in self._signals:
                    fcntl.flock(lifeline, fcntl.LOCK_UN)
            running.result()
        if time.monotonic() > give_up_at:
            _forget_our_stop(node_folder(place.work, self.number))


def _forget_our_stop(folder: Path) -> None:
    """Erase our signal and the noise that it made, which would hide the other node's failure."""
    seen = json.loads((folder / "observation.json").read_bytes())
    if seen.get("stopped_for") == "outside" and not seen.get("signalled_by"):
        write_atomic(folder / "observation.json", json.dumps(seen | {"stopped_for": None, "exit_code": 0}))
        log = (folder / "log").read_text("utf-8", errors="replace").rsplit(STOP_MARK, 1)[0]
        write_atomic(folder / "log", f"{log}[compat] this node's ranks were left waiting for another's\n")


def _require_fit(job: Job, work: Path, machine: Machine) -> None:
    _require_interpreter(job)
    folders = [job.task.check.folder, *(job.workload.folders if job.task.check.uses_workload else ())]
    if not all(folder.exists() for folder in folders if folder):
        raise MachineError("the job's node cannot see the matrix's files. Put them on a shared file system.")
    if job.device == "cuda" and len(machine.gpus) < job.task.ranks:
        raise MachineError(f"the job asked for {job.task.ranks} GPUs and sees {len(machine.gpus)}.")
    for short in preflight.shortages(machine, job.need, work):
        advice = _MEMORY_ADVICE if short.cause == "host-oom" else ""
        raise MachineError(f"on its node, the check {short.reason}{advice}", short.cause)


def _require_interpreter(job: Job) -> None:
    if not os.path.exists(job.environment.python):
        raise MachineError(
            "the job's node cannot see the stack's Python. Use one that is on a shared file system "
            "(for those that uv installs, set UV_PYTHON_INSTALL_DIR)."
        )


def _described(hardware: Hardware) -> str:
    cards = f"{hardware.gpu} with driver {hardware.driver}" if hardware.gpu else "no GPU in use"
    return f"{cards} ({hardware.arch})"
