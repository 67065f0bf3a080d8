"""What the table that ships answers about cards, drivers, NCCL and compiled extensions."""

import pytest

SMI = "| NVIDIA-SMI 535.104.05   Driver Version: 535.104.05   CUDA Version: 12.2 |\n|   0  Tesla T4    On  | 0 |\n"
NCCL_LOG = """Traceback (most recent call last):
  File "/opt/env/lib/python3.11/site-packages/torch/__init__.py", line 100, in <module>
ImportError: /opt/env/lib/python3.11/site-packages/torch/lib/libtorch_cuda.so: undefined symbol: ncclCommResume
"""


@pytest.mark.parametrize(
    ("command", "text", "said"),
    [
        ("torch==2.16.0 --on V100", "", ["no code for V100", "pip install torch==2.14.1+cu126 --index-url"]),
        ("torch==2.6.0 --on RTX5090", "", ["no code for RTX5090", "torch==2.7.0+cu128", "torch==2.8.0"]),
        ("torch==2.16.0 --on H100 --driver 535.104.05", "", ["needs driver 580", "2.14.1 for CUDA 12.6"]),
        ("torch==2.8.0 nccl==2.26.2", "", ["undefined symbol: ncclCommWindowRegister", "loads is 2.27.3"]),
        ("--from FILE", "nvidia-nccl-cu12==2.21.5\ntorch==2.13.0", ["NCCL 2.21.5", "loads is 2.29.7"]),
        (
            "--from FILE",
            "torch==2.11.0+cu129\nvllm==0.22.0",
            ["is for CUDA 13, and this torch is for CUDA 12.9"],
        ),
        ("torch==2.8.0 flash-attn==2.7.4+cu12torch2.6cxx11abiFALSE", "", ["is for torch 2.6, not 2.8.0"]),
        ("--from FILE", f"torch==2.12.0\n{SMI}", ["needs driver 580 or newer, not 535.104.05"]),
        ("torch>=2.11 --on V100", "", ["no known release of torch>=2.11 on PyPI", "torch==2.14.1+cu126"]),
        ("torch==2.12.* --driver 550", "", ["needs driver 580", "torch==2.12.1+cu126"]),
        ("torch==2.12.0 --from FILE", SMI, ["needs driver 580 or newer, not 535.104.05"]),
    ],
)
def test_a_stack_that_its_wheels_rule_out_is_broken_and_says_what_would_run(ask, command, text, said):
    code, shown = ask(f"check {command}", text)
    assert code == 1 and shown.startswith("broken: ")
    assert [each for each in said if each not in shown] == []


def test_a_build_that_can_run_says_so_and_that_no_gpu_has_run_it(ask):
    code, shown = ask("check torch==2.14.1+cu126 --on V100 --driver 535")
    assert code == 3 and "has code for V100" in shown and "No GPU has run this stack" in shown


def test_a_pasted_card_does_not_count_against_a_question_about_the_cpu(ask):
    assert ask("check --from FILE --on cpu", f"torch==2.12.0\n{SMI}")[0] != 1


def test_another_nccl_loads_and_is_never_good(ask):
    code, shown = ask("check torch==2.6.0 nccl==2.27.3")
    assert code == 3 and "loads NCCL 2.27.3" in shown and "no collective has run with it" in shown
    assert "good" not in shown and "should work" not in shown


@pytest.mark.parametrize("own", ["", "nvidia-nccl-cu13==2.32.3"])
def test_an_nccl_package_for_another_cuda_is_in_the_first_line_and_never_good(ask, own):
    code, shown = ask("check --from FILE", f"torch==2.16.0\nnvidia-nccl-cu12==2.32.3\n{own}")
    assert code == 3 and shown.startswith("unknown: torch 2.16.0 is for CUDA 13.2 and may not load with")
    assert "pip uninstall --yes nvidia-nccl-cu12" in shown


@pytest.mark.parametrize("wanted", ["torch>=2.10", "torch>=2.9,<2.9.1"])
def test_a_range_with_a_release_that_can_run_is_not_ruled_out(ask, wanted):
    assert ask(f"check {wanted} --on V100")[0] == 3


def test_the_log_of_an_old_nccl_gets_the_oldest_that_loads(ask):
    assert "nccl 2.29.7" in ask("diagnose FILE", NCCL_LOG)[1]


def test_the_first_line_says_that_flash_attn_is_not_covered(ask):
    assert "flash-attn is not covered" in ask("check --from FILE", "torch==2.3.0\nflash-attn==2.5.7")[1][:100]


def test_the_build_that_is_advised_goes_with_the_other_packages(ask):
    shown = ask("check torch==2.6.0 vllm==0.8.5 --on B200")[1]
    assert "other packages must move with it" in shown


def test_constraints_keep_pip_from_a_torch_that_cannot_run(ask):
    assert "torch>=2.8,<2.11 #" in ask("constraints numpy==2.2.6 --on B200 --driver 570")[1]
    assert "torch<2.11" not in ask("constraints torch==2.14.1+cu126 --on V100")[1]


def test_an_upgrade_stays_on_a_torch_that_the_driver_can_run(ask):
    assert (
        "2.16.0 -> 2.10.0" in ask("upgrade torch>=2.9 --from FILE --driver 550 --offline", "torch==2.16.0")[1]
    )
    code, shown = ask("upgrade torch==2.16.0 --from FILE --driver 550 --offline", "torch==2.8.0")
    assert code == 3 and "needs driver 580" in shown


def test_someone_with_no_stack_yet_gets_a_recommended_one(ask):
    code, shown = ask("upgrade trl deepspeed --from FILE --on A100 --driver 550 --offline")
    assert code == 0 and "recommended stack 2.10: " in shown and "pip install --no-deps -r" in shown
