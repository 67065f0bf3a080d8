"""The program of the check."""

import gc
import inspect
import json
import math
import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..common import corpus, events, ranks, workload
from .reference import Reference

CHOICE, GENERATION = "compat_choice", "compat_generation"
NEW_TOKENS = 4


def main(rank: ranks.Rank) -> None:
    import lm_eval.tasks

    manager = getattr(lm_eval.tasks, "TaskManager", None)
    if manager is None or "include_defaults" not in inspect.signature(manager).parameters:
        raise events.CheckFailed("unsupported", "this lm-eval's TaskManager is older than the check knows")
    from . import plugins

    work = workload.read()
    model = work.model_folder(rank.folder)
    questions: list[Any] = corpus.questions(max(12, rank.count))  # lm-eval needs one for every rank
    own_folder = _write_tasks(rank.folder / "tasks", questions)
    names = plugins.limit_index(own_folder, work)
    plugins.skip_machine_survey()
    pairs = [(row["context"], f" {choice}") for row in questions for choice in row["choices"]]
    tokens = plugins.register_model(rank, pairs)
    if rank.count > 1:
        rank.join()

    output = rank.folder / "results"
    _run_command(rank, model, [CHOICE, GENERATION, *names], work.task_folders, output)
    rank.leave()  # the others need not wait, within the collective timeout, for what follows
    if rank.number == 0:
        events.phase("computing the answers directly")
        if work.model:
            gc.collect()  # lm-eval holds its own copy of the model in cycles
        reference = Reference(rank, model, tokens, pairs)
        scores = _scores(output)
        _check_choices(reference, questions, _answers(output, CHOICE, len(questions)), scores)
        texts = [answers[0] for answers in _answers(output, GENERATION, len(questions))]
        for row, text in zip(questions, texts):
            reference.check_generation(row["context"], text, NEW_TOKENS)
        if not any(map(str.strip, texts)):
            rank.note("The model answers every question with an empty text, so generation was hardly tested.")
        theirs = [name for name in scores if name.partition("/")[0] not in (CHOICE, GENERATION)]
        events.require(theirs or not names, "lm-eval gave the workload's tasks no score")
        for name, value in scores.items():
            events.emit("score", name=name, value=value)


def _write_tasks(folder: Path, questions: Sequence[object]) -> Path:
    folder.mkdir()
    corpus.write_rows(folder / "questions.jsonl", questions)
    common = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "questions.jsonl")}},
        "test_split": "test",
        "doc_to_text": "context",
        "metadata": {"version": 1},
    }
    mean = {"aggregation": "mean", "higher_is_better": True}
    tasks: dict[str, dict[str, object]] = {
        CHOICE: {
            "output_type": "multiple_choice",
            "doc_to_choice": "choices",
            "doc_to_target": "answer",
            "metric_list": [{"metric": "acc", **mean}],
        },
        GENERATION: {
            "output_type": "generate_until",
            "doc_to_target": "target",
            "generation_kwargs": {
                "until": ["<never>"],
                "max_gen_toks": NEW_TOKENS,
                "do_sample": False,
                "repetition_penalty": 1.0,  # a model's own setting would bend greedy decoding
            },
            "metric_list": [{"metric": "exact_match", **mean}],
        },
    }
    for name, task in tasks.items():
        (folder / f"{name}.yaml").write_text(json.dumps({"task": name, **common, **task}), encoding="utf-8")
    return folder


def _run_command(
    rank: ranks.Rank, model: Path, tasks: list[str], folders: Sequence[Path], output: Path
) -> None:
    from .plugins import MODEL_NAME

    # Users' task files give their data relative to their own folder or to one above it.
    here = rank.folder / "cwd"
    here.mkdir()
    (here / "compat-model").symlink_to(model)  # a comma in the real path would split --model_args
    for folder in folders:
        for target in (folder, *folder.iterdir(), *folder.parents):
            if target.name and target.name not in tasks and not os.path.lexists(here / target.name):
                (here / target.name).symlink_to(target)
    os.chdir(here)
    events.phase("running lm_eval")
    sys.argv = [
        "lm_eval",
        *("--model", MODEL_NAME),
        *("--model_args", f"pretrained=compat-model,dtype={'bfloat16' if rank.bf16 else 'float32'}"),
        *("--device", str(rank.device)),
        *("--batch_size", "8"),
        *("--tasks", ",".join(tasks)),
        *("--output_path", str(output)),
        "--log_samples",
    ]
    try:
        runpy.run_module("lm_eval", run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise


def _one_file(output: Path, pattern: str) -> str:
    files = list(output.rglob(pattern))
    events.require(len(files) == 1, f"lm-eval wrote {len(files)} files named {pattern}, not one")
    return files[0].read_text(encoding="utf-8")


def _scores(output: Path) -> dict[str, float]:
    """Return the scores, named task/metric, with the filter where there is one."""
    scores = {}
    for task, results in json.loads(_one_file(output, "results*.json"))["results"].items():
        for key, value in results.items():
            is_score = "," in key and "_stderr," not in key
            if is_score and isinstance(value, (int, float)) and math.isfinite(value):
                scores[f"{task}/{key.removesuffix(',none')}"] = float(value)
    return scores


def _answers(output: Path, task: str, count: int) -> list[Any]:
    """Return, for each question in order, what the model answered to each of its requests."""
    lines = _one_file(output, f"samples_{task}_*.jsonl").split("\n")
    samples = sorted((json.loads(line) for line in lines if line), key=lambda sample: sample["doc_id"])
    numbers = [sample["doc_id"] for sample in samples]
    events.require(numbers == list(range(count)), f"{task}: lm-eval answered {numbers} of {count} questions")
    return [[repeats[0] for repeats in sample["resps"]] for sample in samples]


def _check_choices(
    reference: Reference, questions: list[Any], answers: list[Any], scores: dict[str, float]
) -> None:
    right = 0
    for row, answer in zip(questions, answers):
        likelihoods = [float(likelihood) for likelihood, _ in answer]
        events.require(len(likelihoods) == len(row["choices"]), f"{CHOICE}: lm-eval left out a choice")
        for choice, likelihood in zip(row["choices"], likelihoods):
            reference.check_likelihood(row["context"], f" {choice}", likelihood)
        right += likelihoods.index(max(likelihoods)) == row["answer"]
    reported, expected = scores.get(f"{CHOICE}/acc", math.nan), right / len(questions)
    events.require(
        abs(reported - expected) < 1e-6,
        f"{CHOICE}: lm-eval reports an accuracy of {reported:.3f}, and its own answers make {expected:.3f}",
    )
    events.require(f"{GENERATION}/exact_match" in scores, f"lm-eval gave {GENERATION} no score")


ranks.run("lm-eval", main)
