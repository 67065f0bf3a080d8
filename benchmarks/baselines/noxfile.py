"""The two hand-written matrices that compat is measured against: a session for each stack.

grid.py starts them side by side, and says through variables where the checks and the cached wheels are.
"""

import json
import os
import tomllib
from itertools import product
from pathlib import Path

import nox

from compat.checks.catalog import specs

GRID = tomllib.loads((Path(__file__).parent.parent / "grid.toml").read_text())
STACKS = [dict(zip(GRID["axes"], versions, strict=True)) for versions in product(*GRID["axes"].values())]
EACH_STACK = nox.parametrize("stack", STACKS, ids=[str(number) for number in range(len(STACKS))])


def requirements(session: nox.Session, stack: dict[str, str]) -> tuple[Path, Path]:
    source = Path(session.create_tmp(), "requirements.in")
    pins = [f"{name}=={version}" for name, version in stack.items()]
    source.write_text("\n".join([*pins, "peft", "accelerate", "datasets", "numpy"]))
    return source, source.with_suffix(".txt")


def check(session: nox.Session, stack: dict[str, str]) -> None:
    """compat's own check programs, untraced. All imports share one process, which is the quickest by hand."""
    imports = (
        f"from compat_checks.common import loading\nfor part in {list(stack)}: loading.load(part, whole=True)"
    )
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=1", "--monitor-interval=0.1"]
    commands = {name: ["-m", f"compat_checks.{name}"] for name in ("finetune", "torchtune", "eval")}
    commands["finetune"] += [part.name for part in specs()["finetune"].parts if part.fewest_ranks == 1]
    commands = {
        "imports": ["-c", imports],
        **commands,
        "distributed": [*torchrun, "-m", "compat_checks.distributed"],
    }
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
            session.run("python", *command, env=variables, silent=True)


@nox.session(venv_backend="uv")
@EACH_STACK
def with_uv(session: nox.Session, stack: dict[str, str]) -> None:
    source, lock = requirements(session, stack)
    cutoff = f"--exclude-newer={GRID['as-of']}T23:59:59Z"
    session.run("uv", "pip", "compile", "-q", "--generate-hashes", cutoff, source, "-o", lock, external=True)
    session.run("uv", "pip", "sync", "-q", lock, external=True)
    check(session, stack)


@nox.session(venv_backend="virtualenv")
@EACH_STACK
def with_pip(session: nox.Session, stack: dict[str, str]) -> None:
    """Without hashes, and from a folder of wheels: both favour this baseline."""
    source, lock = requirements(session, stack)
    cached = ["--no-index", f"--find-links={os.environ['BENCH_WHEELS']}"]
    session.run(
        "pip-compile", "-q", "--strip-extras", "--allow-unsafe", *cached, source, "-o", lock, external=True
    )
    session.install(*cached, "--no-deps", "-r", str(lock))
    check(session, stack)
