"""The tutorial's commands, as written, in a copy of the repository and on real packages."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.e2e

ROOT = Path(__file__).parents[2]


def script_of(page):
    """It stops at a command that fails, unless a comment such as `# exits 3` gives that very code."""
    commands = "".join(re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
    checked = r"code=0; \1 || code=$?; test $code = \2"
    return "set -ex\n" + re.sub(r"^(.*?) +# exits (\d+)$", checked, commands, flags=re.MULTILINE)


def test_every_command_of_the_tutorial_works_and_says_what_the_text_says(real_project, tmp_path):
    clone, venv = tmp_path / "tutorial/clone", tmp_path / "tutorial/venv"
    for name in ("compat", "matrix", "images"):
        shutil.copytree(ROOT / name, clone / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    author = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    variables = real_project.variables | author | {"PATH": f"{venv}/bin:{real_project.variables['PATH']}"}

    script = script_of(ROOT / "docs/tutorial.md")
    done = subprocess.run(["bash", "-c", script], cwd=clone, env=variables, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    answers = re.findall(r"^(likely good|likely broken|good|broken)\b", done.stdout, re.MULTILINE)
    assert answers[:5] == ["broken", "likely good", "good", "broken", "good"], done.stdout
    (shown,) = re.findall(r"\$ compat try .*\n([^`]*)```", (ROOT / "README.md").read_text())
    assert "train.py:3 passes max_seq_length" in shown
    assert shown in done.stdout
    assert (clone.parent / "demo/compat-out/index.html").is_file()
