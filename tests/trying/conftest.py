import pytest

from tests.search.conftest import project as project
from tests.search.toys import module


@pytest.fixture
def toy(project):
    """lib 1.0 is locked. 1.1 is a safe move, and 2.0 changes what `f` returns."""
    for version, value in {"1.0": 1, "1.1": 1, "2.0": 2}.items():
        project.wheel("lib", version, **module("lib", f"def f(): return {value}"))
    project.write("requirements.txt", "lib==1.0\n")
    return project
