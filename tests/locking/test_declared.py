import pytest

from compat.locking.declared import python_limit
from compat.locking.listing import File


@pytest.mark.parametrize(
    ("endings", "requires", "limit"),
    [
        (["-py3-none-any.whl"], None, ""),
        (["-py3-none-any.whl"], ">=3.10.2", ">=3.10"),
        (["-cp39-none-any.whl", "-cp312-none-any.whl"], ">=3.8", ">=3.9,<3.13"),
        (["-cp312-none-any.whl", ".tar.gz"], ">=3.9", ">=3.9"),
    ],
)
def test_a_release_is_for_the_pythons_that_one_of_its_files_installs_on(endings, requires, limit):
    files = [File(f"toy-1.0{ending}", "toy", "1.0", "", requires_python=requires) for ending in endings]
    assert python_limit(files) == limit
