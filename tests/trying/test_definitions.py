"""`--tasks` compares how two releases of lm-eval define a task."""

import pytest

from compat.errors import InputError
from compat.trying import definitions
from compat.trying.answer import TryAnswer

FILES = {
    "sums/_template": "dataset_path: old/sums\ndoc_to_text: '{{q}}'\nprocess_results: !function utils.score\n",
    "sums/easy.yaml": "include: _template\ntask: easy\ntag: [arithmetic]\n",
    "sums/hard.yaml": "include: _template\ntask: hard\nnum_fewshot: 2\n",
    "sums/all.yaml": "group: sums\ntask:\n  - arithmetic\n  - {task: hard, num_fewshot: 5}\n",
    "sums/utils.py": "LIMIT = 1\ndef near(x): return x < LIMIT\ndef score(doc): return near(doc)\ndef other(): 1\n",
}


def release(project, version, old="", new=""):
    files = {f"lm_eval/tasks/{path}": text.replace(old, new) for path, text in FILES.items()}
    return project.wheel("lm-eval", version, files=files)


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("old/sums", "new/sums", {}),
        ("task: easy", "task: easy\nnum_fewshot: 0\nmetadata: {version: 2}", {}),
        ("def score(doc):", "def score(doc: dict) -> bool:  # a comment\n  'Score it.'\n ", {}),
        ("def other(): 1", "def other(): return 2", {}),
        ("{{q}}", "Q: {{q}}", {"easy": ["the prompt"], "sums": ["the prompt"]}),
        ("LIMIT = 1", "LIMIT = 2", {"easy": ["the scoring function"], "sums": ["the scoring function"]}),
        ("num_fewshot: 2", "num_fewshot: 3", {}),
        ("num_fewshot: 5", "num_fewshot: 3", {"sums": ["the number of shots"]}),
        ("tag: [arithmetic]", "", {"sums": ["its subtasks"]}),
        ("group: sums", "group: totals", {"sums": ["it is gone"]}),
    ],
)
def test_only_what_can_change_a_score_counts(project, old, new, changes):
    answer = TryAnswer()
    definitions.compare(
        ["easy", "sums"], release(project, "1"), release(project, "2", old, new), answer=answer
    )
    assert answer.task_changes == {"easy": [], "sums": []} | changes
    assert (answer.verdict == "good") == (not changes)


def test_a_misspelt_task_gets_a_hint(project):
    with pytest.raises(InputError, match='Did you mean "sums"'):
        definitions.compare(["summs"], release(project, "1"), release(project, "2"), answer=TryAnswer())


def test_try_says_that_scores_will_not_be_comparable(project):
    release(project, "1.0"), release(project, "2.0", "{{q}}", "Q: {{q}}")
    project.write("requirements.txt", "lm-eval==1.0\n")
    project.matrix('checks = []\n[[check]]\nname = "c"\ncommand = ["python", "-c", "import lm_eval"]')
    said = project.compat("try", "lm-eval==2.0", "--tasks", "easy,hard", expect=3).stdout
    assert said.splitlines()[0] == "unknown: lm-eval 1.0 → 2.0 changes the definition of easy, hard"
    assert "Scores of easy will not be comparable" in said
