import math
import random

import pytest

from compat.checks.common import oracle, training
from compat.checks.common.oracle import Difference


@pytest.mark.parametrize(
    ("scale", "error", "words"),
    [
        (0.5, 0.5, "is 0.50 times what plain torch computes"),
        (0.996, 0.004, "is 0.996 times what plain torch computes"),
        (0, 1, "is zero, unlike what plain torch computes"),
        (math.nan, math.nan, "is not finite"),
        (
            0.9,
            0.4,
            "differs by 40.0% from what plain torch computes: it points another way, and goes 0.90 times as far",
        ),
    ],
)
def test_a_difference_says_its_size(scale, error, words):
    assert Difference(scale, error).in_words("what plain torch computes") == words


def test_the_cosine_follows_the_direction_and_not_the_length():
    source = random.Random(0)
    for _ in range(100):
        length, angle = source.uniform(0.1, 10), source.uniform(0, math.pi)
        along, across = length * math.cos(angle), length * math.sin(angle)
        assert Difference(along, math.hypot(along - 1, across)).cosine == pytest.approx(math.cos(angle))


def test_even_examples_give_every_pair_the_same_count_and_no_first_label():
    source = random.Random(0)
    for _ in range(100):
        texts = [[source.randrange(300) for _ in range(source.randint(5, 20))] for _ in range(8)]
        examples = training.even_examples(texts)
        counts = list(map(oracle.predicted_tokens, examples))
        assert counts == [counts[0], counts[0] + 1] * 4
        for text, example in zip(texts, examples, strict=True):
            assert example["input_ids"] == text[: len(example["labels"])]
            assert example["labels"] == [oracle.IGNORED, *example["input_ids"][1:]]
