"""Real stacks. They use the caller's own cache, so that torch is downloaded once for all these tests."""

import os
from pathlib import Path

import pytest

from compat.environments.cache import Cache
from compat.environments.manifests import Manifests
from compat.files import cache_root
from compat.planning.expansion import as_written, expand
from compat.planning.reader import read_matrix
from compat.planning.selection import Selection
from compat.running.backends import RUNNERS, Options
from compat.running.packages import Packages
from compat.running.progress import Progress
from tests.checks.launch import forking

DEFAULT_MATRIX = Path(__file__).parents[2] / "matrix" / "default.toml"


@pytest.fixture(scope="session")
def real_python():
    """The interpreter of the default matrix's stack of April 2025."""
    packages = Packages(read_matrix(DEFAULT_MATRIX))
    runner = RUNNERS["venv"](packages, Options(), Manifests(Cache().area("manifests")), Progress())
    (stack,) = [s for s in expand(packages.matrix, as_written, Selection()) if s.as_of == "2025-04-15"]
    lock = packages.lock(stack)
    with runner.environment(lock, stack) as environment:
        yield Path(environment.python)


@pytest.fixture(scope="session")
def fork(real_python, tmp_path_factory):
    """Like `launch` on that interpreter, with the importing already done."""
    modules = (
        "transformers.trainer",
        "transformers.models.llama.modeling_llama",
        "torchtune._cli.tune",
        "torchtune.datasets",
        "pytablewriter",
        "lm_eval.evaluator",
        "lm_eval.models.huggingface",
    )
    with forking(real_python, tmp_path_factory.mktemp("forking"), modules) as start:
        yield start


@pytest.fixture
def real_project(project):
    """A project with the caller's cache and index."""
    project.variables |= {
        name: value for name, value in os.environ.items() if name.startswith(("UV_", "PIP_"))
    }
    project.variables["COMPAT_CACHE"] = str(cache_root())
    return project
