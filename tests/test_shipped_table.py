"""matrix/known-good, the survey that ships with the package."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from compat.advice.tables import Tables

ROOT = Path(__file__).parent.parent
SHIPPED = ROOT / "matrix" / "known-good"
TABLES = Tables.load([str(SHIPPED)])
ROWS = TABLES.published


def verdicts(rows):
    return {row["id"]: (row["status"], row["lock"], [r["outcome"] for r in row["results"]]) for row in rows}


def test_the_stored_records_give_the_stored_table(project):
    project.compat("table", SHIPPED)
    assert verdicts(project.rows()) == verdicts(ROWS)
    locks = {row["lock"] for row in ROWS if row["lock"]}
    assert [lock for lock in locks if not (project.out / lock).is_file()] == []


def test_the_readme_shows_what_check_really_prints(project):
    ((command, shown),) = re.findall(r"\$ compat (check .*)\n([^`]*)```", (ROOT / "README.md").read_text())
    assert project.compat(*command.split(), expect=3).stdout == shown


def test_the_readme_shows_the_recommended_stacks(project):
    shown = project.compat("recommended").stdout.partition("\n\n")[0]
    assert f"```\n{shown}\n```" in (ROOT / "README.md").read_text()


def test_the_folder_is_small():
    sizes = [path.stat().st_size for path in SHIPPED.rglob("*") if path.is_file()]
    assert sum(sizes) < 25_000_000
    assert len(sizes) < 200


def test_the_newest_of_everything_is_broken_and_a_repair_is_offered(project):
    specs = [
        "torch==2.16.0",
        "torchtune==0.6.1",
        "torchao==0.18.0",
        "transformers==5.27.1",
        "lm-eval==0.4.13",
    ]
    answer = project.json("check", *specs, expect=1)
    assert (answer["verdict"], answer["device"]) == ("broken", "cpu")
    assert "torchao==0.15.0" in " ".join(answer["reasons"])


def test_a_release_that_lacks_what_the_user_does_is_no_fix(project):
    asked = ["torch==2.12.1", "transformers==5.0.0", "trl==0.14.0", "--for", "trl/grpo"]
    assert "Fix: trl==0.17.0" in project.compat("check", *asked, expect=3).stdout  # 0.13 has no GRPO


def test_moving_to_transformers_5_moves_lm_eval_too(project, tmp_path):
    (april,) = [row for row in ROWS if row["as_of"] == "2025-04-15"]
    (tmp_path / "lock.txt").write_text(TABLES.lock_text(april))
    answer = project.json("upgrade", "transformers>=5", "--from", tmp_path / "lock.txt")
    moved = {change["package"] for change in answer["changes"]}
    assert moved >= {"transformers", "lm-eval", "huggingface-hub"}
    assert "torchtune" not in moved


@pytest.mark.e2e
def test_a_built_wheel_is_small_and_works_outside_the_checkout(project, tmp_path):
    uv = [sys.executable, "-m", "uv"]
    subprocess.run([*uv, "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 6_000_000
    with zipfile.ZipFile(wheel) as archive:
        assert {"compat/Dockerfile", "compat/default.toml"} <= set(archive.namelist())
    subprocess.run([*uv, "venv", "--quiet", "--python", sys.executable, tmp_path / "venv"], check=True)
    subprocess.run([*uv, "pip", "install", "--quiet", "--python", tmp_path / "venv", wheel], check=True)

    def installed(*arguments):
        command = [shutil.which("compat", path=tmp_path / "venv/bin"), *arguments, "--json"]
        return json.loads(
            subprocess.run(command, cwd=project.folder, env=project.variables, stdout=subprocess.PIPE).stdout
        )

    assert len(installed("plan")["stacks"]) == 7
    assert installed("check", "torch==2.14.1", "nccl==2.28.9")["verdict"] == "broken"
    project.wheel("toy", "1.0.0")
    project.matrix('[axes]\ntoy = ["1.0.0"]\n')
    assert [row["status"] for row in installed("run")["rows"]] == ["good"]
