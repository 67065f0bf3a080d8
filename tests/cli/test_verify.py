import subprocess
import sys
import zipfile

import pytest

from tests.support import toys


@pytest.fixture
def site(project):
    """Of a venv that compat did not build, at .venv."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.folder / ".venv"], check=True)
    (site,) = project.folder.glob(".venv/lib/*/site-packages")
    with zipfile.ZipFile(project.wheel("toy", "1.2.3")) as wheel:
        wheel.extractall(site)
    return site


def test_the_installed_versions_are_the_lock_and_each_verify_runs_afresh(project, site):
    toys.matrix(project, toys.check(project, "trains", "from toy import __version__"))
    arguments = ("verify", "compat.toml", "--python", ".venv")
    (row,) = project.json(*arguments)["rows"]
    assert (row["status"], row["runner"], row["versions"]["toy"]) == ("good", "existing", "1.2.3")
    assert "toy==1.2.3" in (project.out / row["lock"]).read_text()
    (site / "toy/__init__.py").write_text("")
    project.compat(*arguments, expect=1)
    (site / "toy/__init__.py").write_text("__version__ = 'mended'")
    project.compat(*arguments)
    assert str(project.folder) not in project.published_text()


def test_an_environment_that_no_check_applies_to_is_not_called_good(project, site):
    assert "no check applies" in project.compat("verify", "--python", ".venv/bin/python", expect=3).stderr
    assert project.rows()[0]["status"] == "untested"


def test_a_missing_interpreter_is_bad_input(project):
    assert "no such interpreter" in project.compat("verify", "--python", "absent/python", expect=2).stderr


def test_another_environments_pass_is_no_control_for_this_one(project, site):
    toys.matrix(project, toys.check(project, "trains", "import toy"))
    project.compat("verify", "compat.toml", "--python", ".venv")
    with zipfile.ZipFile(project.wheel("crashes", "1.0.0")) as wheel:
        wheel.extractall(site)
    (site / "toy/__init__.py").write_text("import os; os.abort()")
    assert (
        project.json("verify", "compat.toml", "--python", ".venv", expect=1)["rows"][0]["status"] == "broken"
    )
    assert sorted(row["status"] for row in project.rows()) == ["broken", "good"], "each lock keeps its row"
