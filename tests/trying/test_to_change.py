"""The list of what must change, from the project's files to the answer of `compat try`."""

import pytest

OLD = "def gone(): ...\ndef make(max_len=0): ...\nclass Model:\n    def old(self): ..."


@pytest.fixture
def project(project):
    project.wheel("lib", "1.0", files={"lib.py": OLD})
    project.wheel("lib", "2.0", files={"lib.py": "def make(max_length=0): ...\nclass Model: ..."})
    project.write("requirements.txt", "lib==1.0\n")
    project.matrix("")
    return project


def test_the_list_is_whole_in_a_project_that_is_checked_in_several_batches(project):
    for number in range(1100):
        project.write(f"many/m{number:04}.py", "import lib\nlib.gone()" if number % 10 == 0 else "")
    project.write("train.py", "import json, lib\nlib.make(**json.load(open('c.yaml')))")
    project.write("c.yaml", '{"max_len": 3}')
    project.write("zz/.git", "gitdir: elsewhere")
    project.write("zz/last.py", "import lib\nfor model in [lib.Model()]:\n    model.old()")
    config, *many, last = project.json("try", "lib==2.0", "--search-time", "1s", expect=1)["to_change"]
    assert (config["file"], config["line"], config["replacement"]) == ("c.yaml", 1, "probably max_length")
    assert [each["file"] for each in many] == [f"many/m{number:04}.py" for number in range(0, 1100, 10)]
    assert (last["file"], last["line"], last["text"]) == (
        "zz/last.py",
        3,
        "uses old, which Model no longer has",
    )


def test_code_that_never_runs_is_good_and_what_is_left_out_is_named(project):
    project.write("train.py", "import lib, sys\nif sys.platform == 'win32':\n    lib.gone()")
    project.write("third_party/old.py", "from lib import gone")
    answer = project.json("try", "lib==2.0")
    assert answer["to_change"] == []
    assert "third_party/ is vendored, and none of the project's code names it" in answer["notes"]
