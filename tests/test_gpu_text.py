import pytest

from compat.errors import InputError
from compat.gpu_text import Gpu, Label, find_gpu, given_gpu, read_label

SMI = """\
+---------------------------------------------------------------------------------------+
| NVIDIA-SMI 535.104.05             Driver Version: 535.104.05   CUDA Version: 12.2     |
|-----------------------------------------+----------------------+----------------------+
| GPU  Name                 Persistence-M | Bus-Id        Disp.A | Volatile Uncorr. ECC |
|=========================================+======================+======================|
|   0  NVIDIA H100 80GB HBM3          On  | 00000000:18:00.0 Off |                    0 |
| N/A   31C    P0              70W / 700W |   4090MiB / 81559MiB |      0%      Default |
|    0   N/A  N/A      3090      C   python                                     4080MiB |
"""
OLD_SMI = "| NVIDIA-SMI 450.80.02    Driver Version: 450.80.02 |\n|   0  A100-SXM4-40GB      Off  | 000 |"
COLLECT_ENV = """\
GPU models and configuration:
GPU 0: NVIDIA T1000
GPU 1: Tesla V100-SXM2-32GB
GPU 2: Tesla V100-SXM2-32GB

Nvidia driver version: 550.54.15
L4 cache: 128 MiB
[pip3] nvidia-nccl-cu12==2.21.5
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SMI, Gpu("NVIDIA H100 80GB HBM3", "9.0", "535.104.05")),
        (SMI.replace("12.2", "13.0"), Gpu("NVIDIA H100 80GB HBM3", "9.0")),
        (OLD_SMI, Gpu("A100-SXM4-40GB", "8.0", "450.80.02")),
        (COLLECT_ENV, Gpu("Tesla V100-SXM2-32GB", "7.0", "550.54.15")),
        ("GPU 0: NVIDIA L4 (UUID: GPU-3090a100-b200)\n", Gpu("NVIDIA L4", "8.9")),
        ("name, driver_version\nNVIDIA A10G, 560.94\n", Gpu("NVIDIA A10G", "8.6", "560.94")),
        (
            "Driver Version      : 570.26\n  Product Name     : NVIDIA B200\n",
            Gpu("NVIDIA B200", "10.0", "570.26"),
        ),
        ("- GPU type: NVIDIA GeForce RTX 4090\n", Gpu("NVIDIA GeForce RTX 4090", "8.9")),
        ("NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.54.03  Tue\n", Gpu(driver="535.54.03")),
        ("|   0  NVIDIA GeForce ...  Off  | 00000000:01:00.0 Off |\n", Gpu()),
        ("Nvidia driver version: Could not collect\nnvidia-cublas-cu12==12.4.5.8\nt4==1.0\n", Gpu()),
    ],
)
def test_card_and_driver_are_found_in_what_people_paste(text, expected, newline):
    assert find_gpu(text.replace("\n", newline)) == expected


@pytest.mark.parametrize(
    ("on", "driver", "expected"),
    [
        ("RTX 5090", "R570", Gpu("RTX 5090", "12.0", "570")),
        ("sm_120", None, Gpu(None, "12.0")),
        ("8.6", " 535.104.05", Gpu(None, "8.6", "535.104.05")),
        ("gpu", "550.x", Gpu(driver="550")),
        ("Z9", None, Gpu("Z9")),
        ("CPU", None, Gpu()),
    ],
)
def test_options_give_a_card_and_a_driver(on, driver, expected):
    assert given_gpu(on, driver) == expected


@pytest.mark.parametrize(("on", "driver"), [(None, "12.2"), (None, ""), (None, "5355"), ("cpu", "535")])
def test_a_cuda_version_or_a_cpu_is_refused_with_a_driver(on, driver):
    with pytest.raises(InputError, match="--driver"):
        given_gpu(on, driver)


@pytest.mark.parametrize("on", ["V100,A100", "T4 and H100", "P100/L4"])
def test_cards_of_several_kinds_are_not_taken_for_the_newest(on):
    with pytest.raises(InputError, match="one at a time"):
        given_gpu(on, None)
    assert given_gpu("H100/H200", None).capability == "9.0"


def test_options_replace_what_a_report_says():
    assert given_gpu("T4", None) | find_gpu(SMI) == Gpu("T4", "7.5", "535.104.05")


@pytest.mark.parametrize(
    ("label", "expected"),
    {
        "2.11.0+cu129": Label("12.9"),
        "cu12torch2.6cxx11abiFALSE": Label("12", "2.6"),
        "cu122torch2.10cxx11abiTRUE": Label("12.2", "2.10"),
        "pt26cu124": Label("12.4", "2.6"),
        "0.6.1+cpu": Label(),
        "g1a2b3c4": Label(),
    }.items(),
)
def test_a_label_says_what_a_wheel_was_built_for(label, expected):
    assert read_label(label) == expected
