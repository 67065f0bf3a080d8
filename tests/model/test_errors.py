import pytest

from compat.model.errors import error_of, message_of


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (
            "peft needs what transformers lacks: cannot import name 'HybridCache' from 'transformers'",
            "ImportError: cannot import name 'HybridCache' from 'transformers' (/srv/lib/transformers/__init__.py)",
        ),
        ("'SGD' object has no attribute 'train'", "AttributeError: 'AdamW' object has no attribute 'train'"),
        (
            "module 'torch.jit' has no attribute 'script'",
            "module 'torch.jit' has no attribute 'script'. Did you mean: 'x'?",
        ),
        (
            "Weights only load failed. This file can still be loaded",
            "Weights only load failed. Re-running may work",
        ),
        (
            "the update is 0.50 times what plain torch computes",
            "the update is 0.49 times what plain torch computes",
        ),
        (
            "trl needs rich, which is not installed: No module named 'rich'",
            "ModuleNotFoundError: No module named 'rich'",
        ),
    ],
)
def test_releases_paths_and_prefaces_do_not_make_another_error(one, other):
    assert error_of(one) == error_of(other) != ""


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("cannot import name 'int4_weight_only'", "cannot import name 'int8_weight_only'"),
        ("libtorch.so: undefined symbol: ncclCommResume", "libtorch.so: undefined symbol: ncclCommRegister"),
        ("KeyError: 'text'", "KeyError: None"),
    ],
)
def test_another_name_makes_another_error(one, other):
    assert error_of(one) != error_of(other)


def test_a_message_is_the_first_sentence_of_the_error_itself():
    reason = "transformers needs what torch lacks: Weights only load failed. This file can still be loaded"
    assert message_of(reason) == "Weights only load failed"
