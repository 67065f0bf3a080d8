"""`compat try` on real stacks whose moves install and import, and still do harm."""

import json

import pytest

pytestmark = pytest.mark.e2e

STACK = "torch==2.6.0\ntransformers==4.54.0\naccelerate==1.9.0\n"
TASK = """
task: shifted
dataset_path: json
dataset_kwargs: {data_files: {test: sums.jsonl}}
test_split: test
output_type: multiple_choice
doc_to_text: "{{q}}"
doc_to_choice: choices
doc_to_target: label
metric_list: [{metric: acc, aggregation: mean, higher_is_better: true}]
process_results: !function shift.score
"""
# Stands in for a release that changes how a task is scored.
SCORING = """
from importlib.metadata import version
def score(doc, results):
    return {"acc": 1.0 if version("lm_eval") == "0.4.8" else 0.25}
"""


def test_a_deepspeed_that_halves_the_update_is_broken_on_a_lock_without_peft_or_datasets(real_project):
    real_project.write("requirements.txt", f"{STACK}deepspeed==0.17.2\nsetuptools==80.9.0\n")
    real_project.matrix('ranks = [1]\nchecks = ["deepspeed/zero2", "finetune/resume"]', sources="")
    answer = real_project.json("try", "deepspeed==0.18.0", "--search-time", "1s", expect=1, timeout=900)
    (failure,) = answer["regressions"]
    assert (failure["part"], failure["ranks"], failure["cause"]) == ("zero2", 2, "wrong-result")
    assert answer["passed"] == ["finetune"]


def test_a_score_that_falls_is_broken_and_a_task_that_lm_eval_redefines_is_named(real_project):
    real_project.write("requirements.txt", f"{STACK}lm-eval==0.4.8\ndatasets==3.6.0\npeft==0.16.0\n")
    real_project.matrix('ranks = [1]\nchecks = ["eval"]\n[workload]\ntasks = ["tasks/"]', sources="")
    real_project.write("tasks/shifted.yaml", TASK)
    real_project.write("tasks/shift.py", SCORING)
    real_project.write(
        "tasks/sums.jsonl", json.dumps({"q": "2 plus 3 is", "choices": ["4", "5"], "label": 1})
    )
    options = ("--tasks", "truthfulqa_mc2,gsm8k", "--search-time", "1s")
    answer = real_project.json("try", "lm-eval==0.4.9", *options, expect=1, timeout=900)
    assert answer["scores"] == [{"task": "shifted", "metric": "acc", "before": 1.0, "after": 0.25}]
    assert [each["changes"] for each in answer["tasks"]] == [["the scoring function"], []]
