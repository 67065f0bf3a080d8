import os
import sys

import pytest

from tests.support.index import Index
from tests.support.project import Project

# Without bytecode, each of the thousands of processes that the tests start would compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def index(tmp_path):
    index = Index(tmp_path / "index")
    yield index
    index.stop()
