"""The main job, on real packages: one stack that works, and one that resolves, installs and breaks."""

import pytest

pytestmark = pytest.mark.e2e

MATRIX = """
as-of = 2025-04-15
[axes]
torch = ["2.6.0"]
torchtune = ["0.6.1"]
torchao = ["0.10.0"]
transformers = ["4.51.3"]
lm-eval = ["0.4.8"]

[[include]]
torch = "2.6.0"
torchtune = "0.6.1"
torchao = "none"
lm-eval = "0.4.8"  # it brings transformers, so the locks differ in torchao alone, and finetune need not run again
"""


def test_real_stacks_get_their_verdicts_and_the_table_answers_for_them(real_project):
    project = real_project
    project.matrix(MATRIX, "")
    run = project.json("run", "--device", "cpu", timeout=1200)
    assert project.statuses("torchao") == {"0.10.0": "good", "none": "broken"}
    good, broken = sorted(run["rows"], key=lambda row: row["status"] != "good")

    results = {(result["check"], result["part"], result["ranks"]): result for result in good["results"]}
    for needs_gpus in (("torchtune", None, 2), ("finetune", "fsdp", 2)):
        result = results.pop(needs_gpus)
        assert (result["outcome"], result["rehearsal"]["outcome"]) == ("skipped", "pass")
    assert {result["outcome"] for result in results.values()} == {"pass"}
    assert {check for check, _, ranks in results if ranks == 2} == {"finetune", "eval", "distributed"}
    assert good["results"][0]["loaded"]["nccl"] == good["versions"]["nccl"] == "2.21.5"
    losses = results["finetune", "lora", 1]["measurements"]["losses"]["lora"]
    assert losses[-1] < losses[0]

    failed = {result["check"]: result["cause"] for result in broken["results"] if result["outcome"] == "fail"}
    assert failed == {"imports": "missing-dependency", "torchtune": "missing-dependency"}
    assert "torchao" in broken["reason"]
    # torch alone never looks for torchao, so one stack's collectives stand for the other's.
    assert "reused" in {
        r["evidence"] for row in run["rows"] for r in row["results"] if r["check"] == "distributed"
    }

    assert project.json("run", "--device", "cpu")["ran"] == 0
    assert (
        project.json("check", "--from", project.out / good["lock"], "--table", project.out)["verdict"]
        == "good"
    )
    assert str(project.folder.parent) not in project.published_text()
    assert project.processes() == []
