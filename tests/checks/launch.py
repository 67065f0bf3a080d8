"""Starts a check as the host does, without the host."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

import compat.checks

BF16 = {"COMPAT_CPU_BF16": "1"}  # as `env`, runs a check as it runs on a recent GPU


@dataclass
class Ending:
    code: int
    log: str
    events: list[dict]

    def of(self, kind):
        return [event for event in self.events if event["event"] == kind]

    def failures(self):
        """The first thing that went wrong in each part, by its name. Failures outside any part are under None."""
        part, found = None, {}
        for event in self.events:
            if event["event"] == "part":
                part = event["name"]
            elif event["event"] == "failed":
                found.setdefault(part, f"{event['cause']}: {event['reason']}")
            elif event["event"] == "fault":
                found.setdefault(part, f"{event['activity']}: {event.get('reason') or event['traceback']}")
            elif event["event"] == "raised":
                found.setdefault(part, event["traceback"])
        return found


def launch(python, folder, check, *arguments, before="", ranks=0, env=None):
    """`before` is code that runs first in each process; `ranks` above 0 means under torchrun."""
    scratch, events = folder / "scratch", folder / "events"
    variables = _install_checks(folder)
    scratch.mkdir()
    (folder / "path" / "wrapper.py").write_text(
        f"{before}\nimport runpy\n"
        f"runpy.run_module('compat_checks.{check}', run_name='__main__', alter_sys=True)\n"
    )
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks else []
    finished = subprocess.run(
        [python, *torchrun, "-m", "wrapper", *arguments],
        cwd=scratch,
        env={**variables, "COMPAT_EVENTS": str(events), **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    return Ending(finished.returncode, finished.stdout, _read_events(events))


@contextmanager
def forking(python, home, modules, env=None):
    """Imports `modules` once, which is most of a check's time. Yields a `launch` without its first argument,
    which forks each check, and each of its ranks, from that process."""
    variables = {**_install_checks(home), "CUDA_VISIBLE_DEVICES": "", **(env or {})}
    command = [python, shutil.copy(Path(__file__).with_name("fork_server.py"), home), *modules]
    with subprocess.Popen(
        command, cwd=home, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:

        def fork(folder, check, *arguments, before="", ranks=0, env=None):
            scratch, events, log = folder / "scratch", folder / "events", folder / "log"
            scratch.mkdir(parents=True)
            shared = {"COMPAT_EVENTS": str(events), **(env or {})}
            request = {
                "check": check,
                "arguments": arguments,
                "before": before,
                "folder": str(scratch),
                "log": str(log),
                "processes": [{**shared, **own} for own in _as_torchrun_sets(ranks) or [{}]],
            }
            print(json.dumps(request), file=server.stdin, flush=True)
            codes = json.loads(server.stdout.readline())
            return Ending(max(codes, key=abs), log.read_text(errors="replace"), _read_events(events))

        yield fork


def _install_checks(home):
    """Returns the variables that the host would set."""
    shutil.copytree(Path(compat.checks.__file__).parent, home / "path" / "compat_checks")
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "PYTHONPATH": str(home / "path"),
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "COMPAT_DEVICE": "cpu",
        "COMPAT_COLLECTIVE_TIMEOUT": "60",
    }


def _as_torchrun_sets(ranks):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    shared |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(ranks))
    return [{**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]


def _read_events(folder):
    return [
        json.loads(line) for file in sorted(folder.glob("*.jsonl")) for line in file.read_text().splitlines()
    ]


def in_precisions(cases):
    """Each sabotage in bf16, whose wide tolerances hide most. The first of each check runs in fp32 too."""
    firsts = {case[0].split()[0]: case for case in reversed(cases)}.values()
    runs = [*((case, "bf16", BF16) for case in cases), *((case, "fp32", {}) for case in firsts)]
    return [pytest.param(*case, env, id=f"{case[0]}-{case[1]}-{case[2]}-{name}") for case, name, env in runs]
