import os
import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent))  # so that a fresh clone needs nothing but nox

from compat.sessions import register

nox.options.reuse_venv = "yes"
nox.options.default_venv_backend = "uv|virtualenv"

register("matrix/default.toml", install=".")


@nox.session(default=False)
def tests(session: nox.Session) -> None:
    """The real resolver and real processes, over tiny wheels. Downloads no torch."""
    session.install("--editable", ".[test]")
    # Poetry makes real locks for the tests, from an environment of its own.
    tools = {"UV_TOOL_DIR": str(session.cache_dir / "tools"), "UV_TOOL_BIN_DIR": session.bin}
    session.run_install("uv", "tool", "install", "--force", f"--python={sys.executable}", "poetry", env=tools)
    # One worker more than cores, since some tests wait. Each takes neighbouring tests, which share fixtures.
    workers = len(os.sched_getaffinity(0)) + 1
    session.run("pytest", f"--numprocesses={workers}", "--dist=worksteal", *session.posargs)


@nox.session(default=False, venv_backend="uv", reuse_venv=False)
def floors(session: nox.Session) -> None:
    """Toy matrices, with the lowest release of each dependency that pyproject.toml allows."""
    project = nox.project.load_toml("pyproject.toml")["project"]
    required = [*project["dependencies"], *project["optional-dependencies"]["slurm"]]
    session.install("--editable", ".", "pytest", *(line.replace(">=", "==") for line in required))
    locking = [f"tests/locking/test_{name}.py" for name in ("reach", "channels")]
    session.run("pytest", "tests/test_floors.py", *locking, *session.posargs)


@nox.session(default=False)
def e2e(session: nox.Session) -> None:
    """Real torch stacks. Downloads about 3 GB."""
    session.install("--editable", ".[test]")
    # Two workers, since the drills mostly wait for time limits. The tests of a file share its stacks.
    session.run("pytest", "-m", "e2e and not slurm", "--numprocesses=2", "--dist=loadfile", *session.posargs)


@nox.session(default=False)
def services(session: nox.Session) -> None:
    """The tests that need a container engine, Slurm or a browser; .ci/run shows how to start them."""
    session.install("--editable", ".[test]")
    session.run("pytest", "-m", "docker or slurm or browser", *session.posargs)


@nox.session(default=False)
def lint(session: nox.Session) -> None:
    """Style, types and import rules."""
    session.install("--editable", ".[lint]")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """compat against hand-written nox matrices, on 36 real stacks or on the matrix that is given."""
    session.install("--editable", ".")
    session.run("python", "benchmarks/grid.py", *session.posargs)


@nox.session(default=False)
def survey(session: nox.Session) -> None:
    """Goes on with the real survey behind the table that ships, and writes that again. `-- --budget 2h` limits it."""
    session.install("--editable", ".")
    shipped, out = "matrix/known-good", ("--out", "compat-survey")
    session.run("compat", "table", shipped, "--allow-missing", *out)
    session.run("python", "-m", "benchmarks.record_model_types")
    try:
        for name in ("reference", "recommended", "nccl", "models", "frontier", "frontier-more", "vllm"):
            session.run("compat", "run", f"matrix/{name}.toml", *out, *session.posargs, success_codes=(0, 3))
    finally:
        session.run("compat", "table", *out, "--compact", shipped)
