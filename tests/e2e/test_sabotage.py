"""Each part of a check fails when its subject is sabotaged, even in bf16, whose tolerances are the widest."""

import pytest

from tests.checks.launch import in_precisions
from tests.e2e import sabotages

pytestmark = pytest.mark.e2e

CASES = [  # check and part, ranks, sabotage, words of the reason
    ("finetune lora", 0, "FROZEN_WEIGHTS", "loss did not fall"),
    ("finetune lora", 0, "WRONG_ADAPTER_SAVED", "logits differ"),
    ("finetune lora", 0, "GRADIENTS_LEFT_OVER", "what plain torch computes"),
    ("finetune lora", 0, "LORA_SCALED_WRONGLY", "from those of W + (alpha / r) B A"),
    ("finetune checkpointing", 0, "NOTHING_CHECKPOINTED", "no layer was computed again"),
    ("finetune lora", 2, "GRADIENTS_NOT_SHARED", "it points another way"),
    ("finetune full", 0, "UPDATE_A_LITTLE_SHORT", "is 0.96 times what plain torch computes"),
    ("finetune full", 0, "ONE_NORM_NOT_TRAINED", "what plain torch computes"),
    ("finetune accumulate", 0, "DIVIDED_TWICE_BY_ACCUMULATION", "is 0.50 times what plain torch computes"),
    ("finetune checkpointing", 0, "CHECKPOINT_CUTS_THE_GRADIENT", "gradient checkpointing: the update"),
    ("finetune resume", 0, "OPTIMIZER_NOT_RESUMED", "that of uninterrupted training"),
    ("finetune resume", 0, "ADAPTER_NOT_RESUMED", "lost the adapter"),
    ("finetune generate", 0, "CACHE_SPOILS_ITS_KEYS", "generate with its cache: the logits differ"),
    ("finetune generate", 0, "PADDING_NOT_MASKED", "the logits differ"),
    ("finetune generate", 0, "NO_GENERATION_PROMPT", "the chat template gives"),
    ("finetune fsdp", 2, "SHARDS_SUMMED", "LoRA under FSDP: the update"),
    ("finetune fsdp", 2, "SHARDED_ADAPTER_NOT_RESUMED", "lost the adapter"),
    ("torchtune", 0, "FROZEN_WEIGHTS", "loss did not fall"),
    ("torchtune", 0, "EMPTY_ADAPTER", "is not trained"),
    ("torchtune", 0, "RECIPE_HALVES_GRADIENTS", "is 0.50 times what plain torch computes"),
    ("torchtune", 2, "SHARDS_SUMMED", "is 2.00 times what plain torch computes"),
    ("eval", 0, "SHIFTED_LIKELIHOODS", "computed directly"),
    ("eval", 0, "GENERATION_CUT_SHORT", "greedy decoding"),
    ("eval", 0, "OTHER_TEXT", "greedy decoding"),
    ("distributed", 2, "WRONG_REDUCTION", "all_reduce (SUM) gave wrong"),
    ("distributed", 2, "GRADIENTS_NOT_SHARED", "in a single process"),
    ("distributed", 2, "TRUNCATED_CHECKPOINT", "__1_0.distcp has 100 of"),
]


@pytest.mark.parametrize(("command", "ranks", "sabotage", "reason", "precision"), in_precisions(CASES))
def test_a_sabotaged_subject_is_a_wrong_result(fork, tmp_path, command, ranks, sabotage, reason, precision):
    ending = fork(tmp_path, *command.split(), before=getattr(sabotages, sabotage), ranks=ranks, env=precision)
    assert {event["cause"] for event in ending.of("failed")} == {"wrong-result"}, ending.log
    assert reason in ending.of("failed")[0]["reason"]
    assert reason in ending.log


def test_fp32_shows_a_shift_in_likelihoods_that_bf16_would_round_away(fork, tmp_path):
    ending = fork(tmp_path, "eval", before=sabotages.SHIFTED_LIKELIHOODS.replace("0.3", "0.02"))
    assert "computed directly" in ending.failures()[None]


def test_a_placeholder_class_is_a_wrong_result(fork, tmp_path):
    ending = fork(tmp_path, "imports", "transformers", before=sabotages.PLACEHOLDER_CLASS)
    assert "is a placeholder" in ending.failures()[None]
    assert ending.code != 0
    assert not ending.of("done")
