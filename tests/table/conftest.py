import pytest

from compat.checks.catalog import specs
from compat.records.store import Store
from tests.rows.runs import TUNE


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setitem(specs(), TUNE.name, TUNE)
    return Store(tmp_path)
