"""What the wheels settle about NCCL and compiled extensions. tests/test_gpu_fit.py has cards and drivers."""

import pytest

from compat.advice.question import Question
from compat.advice.wheels import wheel_facts

BUILD = {"torch": "2.8.0", "cuda": "12.8", "gpu_code": ["8.0"], "nccl": "2.27.3"}


def row(nccl, reason=None, **more):
    versions = {"torch": "2.8.0", "cuda": "12.8", "nccl": nccl} | more.pop("versions", {})
    loaded = {"status": "broken", "reason": reason} if reason else {"status": "good", "build": BUILD}
    return {"versions": versions, "arch": "x86_64", **loaded, **more}


ROWS = [
    row("2.26.2", "imports: libtorch_cuda.so: undefined symbol: ncclCommWindowRegister"),
    row("2.26.5", "imports: the disk is on fire"),
    row("2.27.3", versions={"vllm": "0.22.0"}, linked_cuda={"vllm": "13"}),
    row("2.32.7"),
]


def facts(labels=None, **versions):
    versions = {"torch": "2.8.0"} | {name.replace("_", "-"): version for name, version in versions.items()}
    labels = labels or {}
    return wheel_facts(
        Question(versions, explicit=frozenset(versions), build=labels.get("torch"), labels=labels), ROWS
    )


@pytest.mark.parametrize(
    ("nccl", "holds"),
    [
        ("2.21.5", [False]),
        ("2.26.2", [False]),
        ("2.26.5", [None]),
        ("2.27.3", []),
        ("2.29.7", [True]),
        ("2.33.0", [None]),
    ],
)
def test_an_nccl_loads_between_releases_that_did_and_not_below_one_that_lacked_a_symbol(nccl, holds):
    assert [fact.holds for fact in facts(nccl=nccl)] == holds


def test_an_nccl_that_is_too_old_comes_with_the_oldest_that_loads():
    (fact,) = facts(nccl="2.21.5")
    assert "ncclCommWindowRegister, as with 2.26.2" in fact.text and "2.27.3" in fact.advice[0]


@pytest.mark.parametrize("nccl", ["2.27.3", "2.21.5"])
def test_two_nccl_packages_leave_it_open_which_one_is_loaded(nccl):
    doubt, fact = facts(nccl=nccl, nvidia_nccl_cu12=nccl, nvidia_nccl_cu13="2.28.9")
    assert (doubt.about, doubt.holds) == ("nccl", None) and "same file" in fact.text
    assert fact.advice[0].endswith(
        "--yes nvidia-nccl-cu13 && pip install --force-reinstall nvidia-nccl-cu12==2.27.3"
    )


@pytest.mark.parametrize(
    ("versions", "labels", "said"),
    [
        ({"vllm": "0.22.1"}, {}, ["is for CUDA 13, and this torch is for CUDA 12.8"]),
        ({"vllm": "0.22.0"}, {"vllm": "cu129"}, []),
        ({"vllm": "0.22.0"}, {"torch": "cu130"}, []),
        ({"vllm": "0.23.0"}, {}, []),
        (
            {"flash-attn": "2.7.4"},
            {"flash-attn": "cu12torch2.6cxx11abifalse"},
            ["is for torch 2.6, not 2.8.0"],
        ),
        ({"flash-attn": "2.8.3"}, {"flash-attn": "cu12torch2.8cxx11abitrue"}, []),
        (
            {"xformers": "0.0.32"},
            {"xformers": "cu118"},
            ["is for CUDA 11.8, and this torch is for CUDA 12.8"],
        ),
    ],
)
def test_an_extension_for_another_torch_or_cuda_rules_the_stack_out(versions, labels, said):
    found = facts(labels, **versions)
    assert [fact.text.partition(" wheel ")[2] for fact in found if fact.holds is False] == said
