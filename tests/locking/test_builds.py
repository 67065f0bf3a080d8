"""The CUDA and NCCL axes."""

import shutil
from contextlib import ExitStack

import pytest

from compat.errors import MachineError
from compat.locking.resolvers import Unresolvable
from tests.locking.bench import served, stack, versions

NVIDIA = {
    "": ["nvidia-cuda-runtime-cu12==12.4.127", "nvidia-nccl-cu12==2.21.5"],
    "cu118": ["nvidia-nccl-cu11==2.21.5"],
    "cu126": ["nvidia-cuda-runtime-cu12==12.6.77", "nvidia-nccl-cu12==2.21.5"],
    "cpu": [],
}
CHECK = """
[[check]]
name = "build"
command = ["python", "-c", "import torch, torchvision; print('loaded', torch.__version__, torchvision.__version__)"]
"""


@pytest.fixture(autouse=True)
def releases(index):
    for build, needs in NVIDIA.items():
        label = f"+{build}" if build else ""
        index.add("torch", f"2.6.0{label}", build=build, requires=["numpy", *needs])
        index.add("torchvision", f"0.21.0{label}", build=build, requires=["torch==2.6.0"])
    index.add("torch", "2.7.0+cu128", build="cu128")
    index.add("numpy", "1.0")
    index.add("numpy", "9.0", build="cu126")  # PyTorch's index mirrors other packages too
    for version in ("12.4.127", "12.6.77"):
        index.add("nvidia-cuda-runtime-cu12", version)
    for major, version in ((11, "2.21.5"), (12, "2.21.5"), (12, "2.27.3"), (13, "2.28.9")):
        index.add(f"nvidia-nccl-cu{major}", version)


def copy_builds(index, folder, layout):
    for wheel in index.folder.glob("*+*.whl"):
        name, version = wheel.name.split("-")[:2]
        target = folder / layout.format(name=name, build=version.partition("+")[2])
        target.mkdir(parents=True, exist_ok=True)
        shutil.copy(wheel, target)
    return folder


def test_a_build_comes_from_the_torch_index_for_the_torch_family_only(bench):
    wanted = stack("torch=2.6.0 cuda=12.6", "2025-06-01", ["torchvision"])
    lock = bench.locker().lock(wanted)
    assert versions(lock) == {
        "torch": "2.6.0+cu126",
        "torchvision": "0.21.0+cu126",
        "numpy": "1.0",
        "nvidia-cuda-runtime-cu12": "12.6.77",
        "nvidia-nccl-cu12": "2.21.5",
    }
    assert lock.build == "cu126" and "--extra-index-url" in lock.text
    assert bench.locker("pip-tools").lock(wanted).text == lock.text


def test_the_default_builds_cuda_needs_no_torch_index(bench, index):
    locker = bench.locker()
    assert locker.lock(stack("torch=2.6.0 cuda=12.4")).text == locker.lock(stack("torch=2.6.0")).text
    assert not any(path.startswith("whl") for _, path in index.requests)


def test_a_build_that_does_not_exist_lists_those_that_do(bench):
    with pytest.raises(Unresolvable) as refusal:
        bench.pins("torch=2.6.0 cuda=12.8")
    assert str(refusal.value).endswith("Its builds: cpu, cu118 (11.8), cu126 (12.6), default (12.4).")


def test_a_build_is_not_older_than_its_release(bench):
    with pytest.raises(Unresolvable, match="not been released by 2024-06-01"):
        bench.pins("torch=2.6.0 cuda=cpu", "2024-06-01")


def test_a_wrong_torch_index_is_an_error(bench, index):
    with pytest.raises(MachineError, match="torch-index"):
        bench.pins("torch=2.6.0 cuda=12.6", torch_index=f"{index.url}/elsewhere")


@pytest.mark.parametrize("layout", ["{build}/{name}", "{build}"])
@pytest.mark.parametrize("over_http", [False, True])
def test_the_torch_index_may_be_a_plain_folder(bench, index, layout, over_http):
    wanted = stack("torch=2.6.0 cuda=11.8", extra=["torchvision"])
    folder = copy_builds(index, bench.folder / "whl", layout)
    with ExitStack() as held:
        locker = bench.locker(
            torch_index=held.enter_context(served(folder)) if over_http else folder.as_uri()
        )
        assert locker.lock(wanted).text == bench.locker().lock(wanted).text
        with pytest.raises(Unresolvable, match=r"cpu, cu118 \(11.8\), cu126"):
            locker.lock(stack("torch=2.6.0 cuda=12.8"))


def test_builds_side_by_side_in_find_links_are_told_apart(bench, index, resolver):
    sources = {"no_index": True, "torch_index": None, "find_links": (index.folder.as_uri(),)}
    locker = bench.locker(resolver, **sources)
    assert locker.index.settings.torch_index is None
    for cuda, label in (("default", ""), ("11.8", "+cu118")):
        pins = versions(locker.lock(stack(f"torch=2.6.0 cuda={cuda}", extra=["torchvision"])))
        assert (pins["torch"], pins["torchvision"]) == (f"2.6.0{label}", f"0.21.0{label}")
    with pytest.raises(Unresolvable, match=r"cpu, cu118 \(11.8\), cu126"):
        locker.lock(stack("torch=2.6.0 cuda=12.8"))
    assert not index.requests


@pytest.mark.parametrize(
    ("source", "builds"),
    [
        ("index", ["default", "cu118", "cpu"]),
        ("folder", ["cu118"]),
        ("find-links", ["cu118", "cpu"]),
        ("find-links", ["default"]),
    ],
)
def test_each_build_is_installed_and_labelled(project, index, source, builds):
    sources = {
        "index": f'index = "{index.url}/simple"\ntorch-index = "{index.url}/whl"',
        "folder": f'index = "{index.url}/simple"\ntorch-index = "whl"',
        "find-links": f'no-index = true\nfind-links = ["{index.folder}"]',
    }
    copy_builds(index, project.folder / "whl", "{build}/{name}")
    matrix = f'checks = []\nextra = ["torchvision"]\n[axes]\ntorch = ["2.6.0"]\ncuda = {builds}{CHECK}'
    project.matrix(matrix, f"[sources]\n{sources[source]}")
    project.compat("run")
    logs = {row["versions"].get("cuda"): project.out / row["results"][0]["log"] for row in project.rows()}
    for build in builds:
        cuda, label = {"default": ("12.4", ""), "cu118": ("11.8", "+cu118"), "cpu": (None, "+cpu")}[build]
        assert f"loaded 2.6.0{label} 0.21.0{label}\n" in logs[cuda].read_text()


def test_nccl_overrides_torchs_own_pin_with_both_resolvers(bench):
    wanted = stack("torch=2.6.0 nccl=2.27.3", "release")
    lock = bench.locker().lock(wanted)
    assert {name: v for name, v in versions(lock).items() if "nccl" in name} == {"nvidia-nccl-cu12": "2.27.3"}
    assert bench.locker("pip-tools").lock(wanted).text == lock.text


@pytest.mark.parametrize(
    ("axes", "reason"),
    [
        ("nccl=2.28.9", r"nvidia-nccl-cu12 has no release 2.28.9.*2.21.5, 2.27.3"),
        ("cuda=11.8 nccl=2.27.3", "nvidia-nccl-cu11 has no release 2.27.3"),
        ("cuda=cpu nccl=2.27.3", "loads no NCCL"),
    ],
)
def test_nccl_is_of_the_builds_cuda_major_or_unresolvable(bench, axes, reason):
    with pytest.raises(Unresolvable, match=reason):
        bench.pins(f"torch=2.6.0 {axes}")


def test_xformers_has_no_label_and_still_comes_from_the_builds_index(project, index):
    index.add("xformers", "0.0.29", files={"xformers.py": "BUILD = 'default'"}, tag="py2.py3-none-any")
    index.add("xformers", "0.0.29", files={"xformers.py": "BUILD = 'cu126'"}, build="cu126")
    use = "import torch, xformers; assert xformers.BUILD == ('cu126' if '+' in torch.__version__ else 'default')"
    project.matrix(
        f'as-of = 2025-06-01\nchecks = []\n[axes]\ntorch = ["2.6.0"]\ncuda = ["default", "12.6"]\n'
        f'xformers = ["0.0.29"]\n[[check]]\nname = "use"\ncommand = ["python", "-c", "{use}"]',
        f'\n[sources]\nindex = "{index.url}/simple"\ntorch-index = "{index.url}/whl"',
    )
    project.compat("run")
    assert project.statuses("cuda") == {"12.4": "good", "12.6": "good"}
