from pathlib import Path

import pytest

from compat.envfiles.reader import parse_environment, read_environment

SAMPLES = Path(__file__).with_name("samples")
REPORTS = {
    "ds_report on a CPU": (
        "torch version ........ 2.6.0\ndeepspeed info ....... 0.16.4+5c451eb, 5c451eb, master\n"
        "torch cuda version ... None\nnvcc version ......... 12.4\n"
        "deepspeed wheel compiled w. ...... torch 2.1, cuda 11.8",
        "torch=2.6.0 deepspeed=0.16.4",
    ),
    "an early Unsloth banner": (
        "==((====))==  Unsloth: Fast Llama patching release 2024.4\n"
        "O^O/ \\_/ \\    Pytorch: 2.2.1. CUDA = 7.5. CUDA Toolkit = 12.1.\n"
        "\\        /    Bfloat16 = FALSE. Xformers = 0.0.25.post1. FA = False.",
        "torch=2.2.1 cuda=12.1 xformers=0.0.25.post1",
    ),
    "an Unsloth banner in a log": (
        "[rank0] ==((====))==  Unsloth 2024.11.7: Fast Qwen2 patching. Transformers = 4.46.2.\n"
        "[rank0] \\        /    Bfloat16 = TRUE. FA [Xformers = None. FA2 = True]\nTry torch 2.5.1.",
        "unsloth=2024.11.7 transformers=4.46.2",
    ),
    "NGC's banner": (
        "== PyTorch ==\n\nNVIDIA Release 25.01 (build 134983853)\nPyTorch Version 2.6.0a0+ecf3bae",
        "torch=2.6.0a0",
    ),
    "trl env": (
        "- Python version: 3.11.9\n- TRL version: 0.12.0.dev0+acb4d70\n- HF Hub version: 0.24.7\n"
        "- Liger-Kernel version: 0.3.0\n- vLLM version: not installed",
        "python=3.11 trl=0.12.0.dev0 huggingface-hub=0.24.7 liger-kernel=0.3.0",
    ),
    "accelerate env": (
        "- `Accelerate` version: 0.27.2\n- PyTorch version (GPU?): 2.0.0+cu118 (False)\n  - num_processes: 2",
        "accelerate=0.27.2 torch=2.0.0 cuda=11.8",
    ),
    "LLaMA-Factory": (
        "- `llamafactory` version: 0.9.3\n- PyTorch version: 2.5.1 (NPU)\n- CANN version: 8.2.RC2",
        "llamafactory=0.9.3 torch=2.5.1",
    ),
    "a list that lost its bullets": ("PEFT version: 0.15.2\nKernel version: 5.15", "peft=0.15.2"),
    "vLLM with lines run together": (
        "[conda] Could not collectvLLM Version: 0.4.1\nvLLM Build Flags:",
        "vllm=0.4.1",
    ),
    "labels yield to a listing": ("PyTorch: 2.5\nPEFT: 0.15.2\n\ntorch==2.6.0", "torch=2.6.0 peft=0.15.2"),
    "conda's NCCL beside a torch that carries its own": (
        "nccl=2.27.3.1=h0_0\npytorch=2.1.1=py3.10_cuda12.1_cudnn8_0",
        "conda-nccl=2.27.3.1 torch=2.1.1 cuda=12.1",
    ),
    "conda's NCCL in collect_env": (
        "[conda] nccl 2.27.3.1 h0_0 conda-forge\n[conda] pytorch 2.7.1 cuda128_mkl_301 conda-forge",
        "conda-nccl=2.27.3.1 nccl=2.27.3 torch=2.7.1",
    ),
}


@pytest.mark.parametrize("report", REPORTS)
def test_reports(report):
    text, expected = REPORTS[report]
    assert parse_environment(text, "it").versions == dict(pin.split("=") for pin in expected.split())


@pytest.mark.parametrize(
    ("sample", "package", "version"),
    [
        ("12-Dockerfile", "peft", "0.15.2"),
        ("13-ds-report.txt", "deepspeed", "0.18.4"),
        ("14-unsloth-banner.txt", "vllm", "0.11.2"),
        ("16-vllm-collect-env.txt", "vllm", "0.15.1"),
    ],
)
def test_packages_beyond_the_axes_are_kept(sample, package, version):
    assert read_environment(SAMPLES / sample).versions[package] == version
