"""The two hand-written matrices that compat is measured against: a session for each stack.

grid.py starts them side by side, and says through variables where the stacks, the checks and the cached wheels are.
"""

import json
import os
from pathlib import Path

import nox

from compat.checks.catalog import specs

STACKS = json.loads(Path(os.environ["BENCH_STACKS"]).read_text())
EACH_STACK = nox.parametrize("stack", STACKS, ids=[str(number) for number in range(len(STACKS))])


def requirements(session: nox.Session, stack: dict) -> tuple[Path, Path]:
    source = Path(session.create_tmp(), "requirements.in")
    source.write_text("\n".join(stack["requirements"]))
    return source, source.with_suffix(".txt")


def check(session: nox.Session, stack: dict) -> None:
    """Run compat's own check programs, untraced. All imports share one process, and no failure is repeated."""
    imports = (f"loading.load({package!r}, whole=True)" for package in stack["imports"])
    commands = {"imports": ["-c", "; ".join(["from compat_checks.common import loading", *imports])]}
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--monitor-interval=0.1"]
    for name, ranks, parts in stack["jobs"]:
        launcher = (
            [*torchrun, f"--nproc-per-node={ranks}"] if ranks > 1 or specs()[name].torchrun_always else []
        )
        commands[f"{name}-{ranks}"] = [*launcher, "-m", f"compat_checks.{name}", *parts]
    for name, command in commands.items():
        work = Path(session.create_tmp(), name).resolve()
        work.mkdir()
        variables = {
            "PYTHONPATH": os.environ["BENCH_PROGRAMS"],
            "COMPAT_EVENTS": str(work),
            "COMPAT_DEVICE": "cpu",
            "COMPAT_COLLECTIVE_TIMEOUT": "120",
            "COMPAT_WORKLOAD": json.dumps({"model": None, "tasks": [], "task_folders": [], "steps": 12}),
            "HF_HOME": str(work / "hub"),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        with session.chdir(work):
            session.run(
                "python",
                *command,
                env=variables,
                silent=True,
                success_codes=range(-64, 256) if stack["may_fail"] else [0],
            )


@nox.session(venv_backend="uv")
@EACH_STACK
def with_uv(session: nox.Session, stack: dict) -> None:
    source, lock = requirements(session, stack)
    cutoff = f"--exclude-newer={stack['as_of']}T23:59:59Z"
    session.run("uv", "pip", "compile", "-q", "--generate-hashes", cutoff, source, "-o", lock, external=True)
    session.run("uv", "pip", "sync", "-q", lock, external=True)
    check(session, stack)


@nox.session(venv_backend="virtualenv")
@EACH_STACK
def with_pip(session: nox.Session, stack: dict) -> None:
    """Without hashes, and from a folder of wheels: both favour this baseline."""
    source, lock = requirements(session, stack)
    cached = ["--no-index", f"--find-links={os.environ['BENCH_WHEELS']}"]
    session.run(
        "pip-compile", "-q", "--strip-extras", "--allow-unsafe", *cached, source, "-o", lock, external=True
    )
    session.install(*cached, "--no-deps", "-r", str(lock))
    check(session, stack)
