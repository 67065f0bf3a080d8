"""The checks on a real stack that works: what they pass, note and skip."""

import json

import pytest

from tests.checks.launch import BF16, launch
from tests.e2e import sabotages

pytestmark = pytest.mark.e2e

TRAINING = ("lora", "full", "accumulate", "checkpointing", "resume")


@pytest.mark.parametrize(
    ("check", "parts", "ranks"),
    [
        ("finetune", (*TRAINING, "generate"), 0),
        ("finetune", (*TRAINING, "fsdp"), 2),
        ("torchtune", (), 0),
        ("torchtune", (), 2),
        ("eval", (), 0),
        ("eval", (), 2),
        ("distributed", (), 2),
    ],
)
def test_a_working_stack_passes_in_bf16(fork, tmp_path, check, parts, ranks):
    """test_real_stacks.py runs the same in fp32, through the command."""
    ending = fork(tmp_path, check, *parts, ranks=ranks, env=BF16)
    assert (ending.code, ending.failures(), ending.of("skip")) == (0, {}, []), ending.log
    assert len(ending.of("done")) == max(ranks, 1)
    assert len(ending.of("part_end")) == len(parts) * max(ranks, 1)


def test_a_failing_part_hides_no_other(fork, tmp_path):
    ending = fork(tmp_path, "finetune", *TRAINING, "generate", before=sabotages.DIVIDED_TWICE_BY_ACCUMULATION)
    assert list(ending.failures()) == ["accumulate"]
    assert len(ending.of("part_end")) == 6


def test_a_peft_that_cannot_be_imported_stops_trainer_but_not_generate(real_python, tmp_path):
    broken = tmp_path / "path" / "peft.py"
    broken.parent.mkdir()
    broken.write_text("raise ImportError('peft is broken')")
    ending = launch(real_python, tmp_path, "finetune", "lora", "full", "generate")
    assert list(ending.failures()) == ["lora", "full"], (
        ending.log
    )  # Trainer imports peft wherever it is installed
    assert all("peft is broken" in failure for failure in ending.failures().values())
    assert len(ending.of("part_end")) == 3


def test_counting_the_first_label_is_a_note_and_stays_out_of_the_loss_curve(fork, tmp_path):
    ending = fork(tmp_path, "finetune", "lora", "full", "accumulate")
    (note,) = ending.of("note")
    assert "transformers 4.51.3, Trainer's loss and gradients are 9% lower" in note["text"]
    # transformers 4.44.2 and 5.27.1, which do not count that label, log the same.
    assert ending.of("step")[0]["loss"] == pytest.approx(6.0206, abs=1e-3)


def test_averaging_each_batch_by_itself_is_a_note(fork, tmp_path):
    as_before_4_46 = """
import transformers
stock = transformers.Trainer.get_batch_samples
transformers.Trainer.get_batch_samples = lambda *a, **k: (stock(*a, **k)[0], None)
transformers.Trainer.model_accepts_loss_kwargs = property(lambda self: False, lambda self, value: None)
"""
    ending = fork(tmp_path, "finetune", "full", "accumulate", before=as_before_4_46)
    assert not ending.failures()
    (note,) = ending.of("note")
    assert "gives each batch the same weight" in note["text"]


def test_averaging_each_rank_by_itself_is_a_note_with_the_setting_to_change(fork, tmp_path):
    (note,) = fork(tmp_path, "finetune", "full", ranks=2).of("note")
    assert "Set average_tokens_across_devices=True" in note["text"]


def raising_in_trainer(error, rank):
    return f"""
import os, transformers
def fail(*a, **k): raise {error}
if os.environ["RANK"] == "{rank}": transformers.Trainer.training_step = fail
"""


def test_a_rehearsal_that_wants_a_gpu_is_skipped_on_every_rank(fork, tmp_path):
    before = raising_in_trainer("RuntimeError('Found no NVIDIA driver on your system')", rank=1)
    ending = fork(tmp_path, "finetune", "fsdp", before=before, ranks=2)
    assert (ending.code, ending.failures(), len(ending.of("skip"))) == (0, {}, 2), ending.log


def test_a_rehearsal_reports_an_error_that_a_gpu_would_meet_too(fork, tmp_path):
    before = raising_in_trainer("TypeError('unexpected keyword argument')", rank=0)
    ending = fork(tmp_path, "finetune", "fsdp", before=before, ranks=2)
    assert ending.code != 0
    assert "TypeError: unexpected keyword argument" in ending.log


def test_a_wrong_rank_that_lm_eval_gives_only_another_node_is_noted(fork, tmp_path):
    every_rank_is_first = """
from lm_eval.models.huggingface import HFLM
stock = HFLM.__init__
def init(self, *a, **k):
    stock(self, *a, **k)
    self._rank, self._world_size = 0, 2
HFLM.__init__ = init
"""
    ending = fork(tmp_path, "eval", before=every_rank_is_first, ranks=2)
    assert ending.code == 0, ending.log
    assert "the check gave it them" in ending.of("note")[0]["text"]


def test_a_gpu_run_without_gpus_is_the_machines_fault(fork, tmp_path):
    ending = fork(tmp_path, "torchtune", env={"COMPAT_DEVICE": "cuda", "CUDA_VISIBLE_DEVICES": ""})
    assert [event["cause"] for event in ending.of("failed")] == ["machine"], ending.log
    assert not ending.of("step")


def test_a_users_task_is_scored_with_its_data_given_relative_to_the_matrix(fork, tmp_path):
    tasks = tmp_path / "project" / "evals" / "mine"
    tasks.mkdir(parents=True)
    (tasks / "rows.jsonl").write_text(
        '{"text": "The red cat", "answer": 0}\n{"text": "The red cat", "answer": 1}\n'
    )
    task = {
        "task": "either",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "evals/mine/rows.jsonl"}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": ["sees", "finds"],
        "doc_to_target": "answer",
    }
    (tasks / "either.yaml").write_text(json.dumps(task))
    ending = fork(tmp_path, "eval", env={"COMPAT_WORKLOAD": json.dumps({"task_folders": [str(tasks)]})})
    assert ending.code == 0, ending.log
    assert {event["name"]: event["value"] for event in ending.of("score")}["either/acc"] == 0.5
