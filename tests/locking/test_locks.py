import io
import os
import platform
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

from compat.digest import file_sha256
from compat.errors import InputError, MachineError
from compat.locking.choices import IndexChooser
from compat.locking.lockfile import Pin
from compat.locking.request import Given
from compat.locking.resolvers import Unresolvable
from tests.locking.bench import stack, versions
from tests.support.wheels import make_wheel

ARCH = platform.machine()


@pytest.fixture
def app(index):
    index.add("app", "1.0.0", date="2025-03-01", requires=["lib", "colorama; sys_platform == 'win32'"])
    index.add("lib", "1.0", date="2025-01-01")
    index.add("lib", "1.1", date="2025-03-15T23:59:59.500000Z")
    index.add("lib", "1.2", date="2025-03-16T00:00:00Z")
    index.add("lib", "2.0", date="2025-09-01")


@pytest.mark.parametrize(
    ("as_of", "lib"),
    [
        ("2025-03-14", "1.0"),
        ("2025-03-15", "1.1"),
        ("2025-03-16", "1.2"),
        ("release", "1.1"),
        ("latest", "2.0"),
    ],
)
def test_a_date_is_the_end_of_that_day_in_utc(bench, app, monkeypatch, as_of, lib):
    monkeypatch.setenv("TZ", "PST8")
    assert bench.pins("app=1.0.0", as_of) == {"app": "1.0.0", "lib": lib}


def test_a_lock_has_the_same_bytes_from_any_cache_and_resolver_and_after_new_releases(bench, index, app):
    wanted = stack("app=1.0.0", "2025-03-15")
    first = bench.locker().lock(wanted).text
    index.add("lib", "1.1", tag=f"py3-none-manylinux2014_{ARCH}", date="2025-10-01")
    index.add("lib", "3.0", date="2025-10-01")
    assert bench.locker(cache="second").lock(wanted).text == first
    assert bench.locker("pip-tools", cache="third").lock(wanted).text == first
    assert "127.0.0.1" not in first


def test_only_the_targets_files_are_hashed_and_no_other_is_downloaded(bench, index, resolver):
    here = [index.add("fast", "1.0.0", tag=f"py3-none-manylinux_2_{minor}_{ARCH}") for minor in (17, 28)]
    tags = ("py3-none-win_amd64", "py3-none-manylinux_2_28_s390x", f"py3-none-manylinux_2_34_{ARCH}")
    others = [index.add("fast", "1.0.0", tag=tag) for tag in (*tags, f"cp27-cp27mu-manylinux1_{ARCH}")]
    lock = bench.locker(resolver).lock(stack("fast=1.0.0"))
    assert set(lock.pins["fast"].hashes) == set(map(file_sha256, here))
    assert not {f"files/{path.name}" for path in others} & {path for _, path in index.requests}


@pytest.mark.parametrize("tool", ["pip", "pip-sync"])
def test_plain_tools_install_a_lock(bench, index, app, tool):
    Path("lock.txt").write_text(bench.locker().lock(stack("app=1.0.0", "release")).text)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    python, variables = os.path.abspath("venv/bin/python"), {"PIP_INDEX_URL": f"{index.url}/simple"}
    command = ["pip", "--python", python, "install", "--no-deps", "-r", "lock.txt"]
    if tool == "pip-sync":  # it wants pip in the venv, so this one's is lent
        import pip

        next(Path("venv").glob("lib/*/site-packages")).joinpath("pip").symlink_to(Path(pip.__file__).parent)
        command = ["piptools", "sync", "--python-executable", python, "lock.txt"]
    variables |= {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    subprocess.run([sys.executable, "-m", *command], env=os.environ | variables, check=True)
    assert subprocess.check_output([python, "-c", "import app, lib; print(lib.__version__)"]) == b"1.1\n"


def test_a_conflict_is_unresolvable_with_the_resolvers_reason(bench, index, app, resolver):
    index.add("old", "1.0.0", requires=["lib<1.1"])
    with pytest.raises(Unresolvable, match=r"lib<1\.1"):
        bench.pins("old=1.0.0", extra=["lib>=2"], resolver=resolver)


def test_a_refusal_is_not_kept_for_ever(bench, index):
    index.add("app", "1.0.0", requires=["late"])
    with pytest.raises(Unresolvable, match="late"):
        bench.pins("app=1.0.0", "2025-06-01")
    index.add("late", "1.0")
    for stored in bench.folder.glob("cache/compat-resolved/*"):
        os.utime(stored, (0, time.time() - 2 * 3600))
    assert "late" in bench.pins("app=1.0.0", "2025-06-01")


def test_a_past_lock_needs_no_index_the_second_time(bench, index, app):
    first = bench.pins("app=1.0.0", "release")
    index.status = 500
    assert bench.pins("app=1.0.0", "release") == first


def test_latest_sees_a_release_of_a_moment_ago_in_every_stack_of_a_run(bench, index, app):
    index.add("tool", "1.0.0", requires=["helper"])
    index.add("helper", "1.0")
    stacks = [stack("app=1.0.0"), stack("tool=1.0.0")]
    list(map(bench.locker().lock, stacks))
    index.add("lib", "3.0")
    index.add("helper", "2.0")
    first, second = map(versions, map(bench.locker().lock, stacks))
    assert (first["lib"], second["helper"]) == ("3.0", "2.0")


def test_a_frozen_plan_sees_nothing_after_its_moment(bench, app):
    assert bench.pins("app=1.0.0", frozen_at="2025-08-01T00:00:00.000000Z")["lib"] == "1.2"


def test_the_locks_of_old_frozen_plans_leave_the_cache(bench, app):
    for month in (4, 5, 6):
        bench.pins("app=1.0.0", frozen_at=f"2025-0{month}-01T00:00:00.000000Z")
    assert len(list(bench.folder.glob("cache/compat-resolved/**/*.txt"))) == 1


def test_stacks_that_share_a_run_get_the_locks_they_would_alone_and_fetch_far_less(bench, index, app):
    for number in range(4):
        index.add("app", f"1.1.{number}", requires=["lib"])
    index.add("picky", "1.0.0", requires=["lib<2"])  # needs a release whose metadata no earlier stack fetched
    stacks = [stack("app=1.1.0"), stack("app=1.1.0", extra=["lib!=2.0"]), stack("app=1.1.1 picky=1.0.0")]
    stacks += [stack("app=1.1.0", extra=[f"lib>={number / 10}"]) for number in range(5)]
    stacks += [stack("app=1.1.0", "2025-03-15")]
    alone = [bench.locker(cache=f"cache-{number}").lock(each).text for number, each in enumerate(stacks)]
    apart = len(index.requests)
    index.requests.clear()
    locker = bench.locker()
    assert [locker.lock(each).text for each in stacks] == alone
    assert len(index.requests) < apart / 3


def test_a_page_that_could_not_be_fetched_again_is_not_trusted(bench, index):
    index.add("seed", "1.0.0")
    index.add("lib", "1.0")
    index.add("top", "1.0.0", requires=["lib"])
    assert bench.pins("top=1.0.0")["lib"] == "1.0"
    index.add("lib", "2.0")
    locker = bench.locker()
    locker.lock(stack("seed=1.0.0"))
    index.broken = ["simple/lib"]
    with pytest.raises(MachineError):
        locker.lock(stack("top=1.0.0"))
    index.broken = []
    assert locker.lock(stack("top=1.0.0")).pins["lib"].version == "2.0"


def test_a_stack_with_one_more_package_fetches_that_page_alone(bench, index, app):
    index.add("more", "1.0.0")
    stacks = [stack("app=1.0.0"), stack("app=1.0.0", extra=["more"])]
    index.lifetime = 0
    bench.locker().lock(stacks[1])
    locker = bench.locker()
    locker.lock(stacks[0])
    index.requests.clear()
    assert "more" in locker.lock(stacks[1]).pins
    assert {path for _, path in index.requests if path.startswith("simple")} == {"simple/more"}


def test_yanked_and_pre_releases_are_taken_only_when_pinned(bench, index, app, resolver):
    index.add("lib", "2.1.0", yanked=True)
    index.add("lib", "3.0.0rc1")
    index.add("other", "1.0.0", yanked=True)
    index.add("other", "0.9.0")
    index.add("beta", "1.0.0b1")
    index.add("beta", "0.9.0")
    pins = bench.pins("app=1.0.0 other=1.0.0 beta=1.0.0b1", resolver=resolver)
    assert pins == {"app": "1.0.0", "lib": "2.0", "other": "1.0.0", "beta": "1.0.0b1"}


def test_versions_are_chosen_among_what_this_python_could_install_by_the_date(bench, index, app):
    index.add("lib", "2.1", yanked=True)
    index.add("lib", "3.0rc1")
    index.add("lib", "4.0", tag="py3-none-win_amd64")
    index.add("lib", "5.0", tag=f"cp313-cp313-manylinux_2_28_{ARCH}")
    choose = IndexChooser(bench.locker().index, Path("compat.toml"))
    assert choose("lib", "latest", "3.11", "release") == ["2.0"]
    assert choose("lib", "latest", "3.13", "latest") == ["5.0"]
    assert choose("lib", ">=1.1", "3.11", "2025-04-01") == ["1.1", "1.2"]
    with pytest.raises(InputError, match=r"compat.toml: lib = \"9\" matches no release.*2\.0"):
        choose("lib", "9", "3.11", "latest")
    with pytest.raises(InputError, match='Did you mean "transformers"'):
        choose("transformer", "latest", "3.11", "latest")


def test_a_release_with_only_a_source_archive_is_locked_by_it(bench, index, resolver):
    index.add("lib", "1.0")
    backend = """
import pathlib, shutil
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    (info := pathlib.Path(folder, "src-1.0.0.dist-info")).mkdir()
    shutil.copy("PKG-INFO", info / "METADATA")
    return info.name
"""
    contents = {
        "PKG-INFO": "Metadata-Version: 2.1\nName: src\nVersion: 1.0.0\nRequires-Dist: lib\n",
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": backend,
    }
    with tarfile.open(path := index.folder / "src-1.0.0.tar.gz", "w:gz") as archive:
        for name, text in contents.items():
            (entry := tarfile.TarInfo(f"src-1.0.0/{name}")).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    index.add_archive("src", path)
    lock = bench.locker(resolver).lock(stack("src=1.0.0"))
    assert (lock.pins["src"].hashes, lock.pins["lib"].version) == ((file_sha256(path),), "1.0")


def test_companions_are_added_unless_their_axis_is_none(bench, index):
    for name in ("torchtune", "torch", "torchao", "accelerate", "peft"):
        index.add(name, "1.0.0")
    index.add("lm-eval", "1.0.0", requires=["accelerate; extra == 'hf'"], metadata="Provides-Extra: hf")
    locker = bench.locker()
    assert locker.lock(stack("torchtune=1.0.0")).pins.keys() == {"torchtune", "torch", "torchao"}
    assert locker.lock(stack("torchtune=1.0.0 torchao=none")).pins.keys() == {"torchtune", "torch"}
    assert locker.lock(stack("lm-eval=1.0.0"), for_checks=["peft"]).pins.keys() == {
        "lm-eval",
        "accelerate",
        "peft",
    }
    with pytest.raises(Unresolvable, match='accelerate is "none"'):
        locker.lock(stack("lm-eval=1.0.0 accelerate=none"))


@pytest.fixture
def datasets_that_cap_fsspec(index):
    index.add("fsspec", "1.0", date="2024-01-01")
    index.add("fsspec", "2.0", date="2025-01-01")
    index.add("tqdm", "1.0", date="2020-01-01")
    index.add("tqdm", "2.0", date="2025-01-01")
    index.add("datasets", "1.0", date="2021-01-01", requires=["tqdm<2"])
    for minor in range(8):  # after five conflicts, uv prefers to keep the other package
        index.add("datasets", f"3.{minor}", date="2025-01-01", requires=["fsspec<2"])
    index.add("peft", "1.0", date="2020-01-01")


def test_a_package_for_the_checks_is_not_given_up_to_keep_another_new(bench, index, datasets_that_cap_fsspec):
    index.add("app", "1.0", date="2025-01-01", requires=["fsspec", "tqdm"])
    lock = bench.locker().lock(stack("app=1.0"), ["fsspec"], for_checks=["datasets"])
    assert lock.versions == {"app": "1.0", "datasets": "3.7", "fsspec": "1.0", "tqdm": "2.0"}


@pytest.mark.parametrize(
    "requires", [["fsspec>=2", "tqdm"], ["fsspec>=2", "tqdm>=2"]], ids=["ancient", "none"]
)
def test_a_package_for_the_checks_is_left_out_if_no_recent_release_fits(
    bench, index, datasets_that_cap_fsspec, requires
):
    index.add("app", "1.0", date="2025-01-01", requires=requires)
    lock = bench.locker().lock(stack("app=1.0"), for_checks=["datasets", "peft"])
    assert lock.versions == {"app": "1.0", "fsspec": "2.0", "peft": "1.0", "tqdm": "2.0"}


def test_a_stack_that_names_the_package_gets_the_blame_for_it(bench, index, datasets_that_cap_fsspec):
    index.add("app", "1.0", date="2025-01-01", requires=["fsspec>=2"])
    with pytest.raises(Unresolvable, match="fsspec"):
        bench.locker().lock(stack("app=1.0 datasets=3.7"), for_checks=["datasets", "peft"])


def test_an_index_with_no_dates_or_hashes_serves_all_but_a_date(bench, index, app):
    dated = bench.locker().lock(stack("app=1.0.0")).text
    index.is_html = True
    locker = bench.locker(cache="html")
    assert locker.lock(stack("app=1.0.0")).text == locker.lock(stack("app=1.0.0", "release")).text == dated
    assert bench.locker(cache="html", frozen_at="2025-08-01T00:00:00Z").lock(stack("app=1.0.0")).text == dated
    with pytest.raises(MachineError, match="no upload times"):
        locker.lock(stack("app=1.0.0", "2025-03-15"))


def test_an_index_may_be_a_folder(bench, resolver):
    wheel = make_wheel(bench.folder / "simple" / "app", "app", "1.0.0")
    (wheel.parent / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    lock = bench.locker(resolver, index=(bench.folder / "simple").as_uri()).lock(
        stack("app=1.0.0", "release")
    )
    assert lock.pins["app"].hashes == (file_sha256(wheel),)


def test_find_links_has_no_dates_and_a_new_file_there_is_seen(bench, app):
    wheels = bench.folder / "my wheels, new"
    for version in ("7.0", "8.0"):
        make_wheel(wheels, "lib", version)
        assert bench.pins("app=1.0.0", "2025-03-15", find_links=(wheels.as_uri(),))["lib"] == version


def test_a_frozen_plan_keeps_the_files_that_a_mirror_does_not_date(bench, index, app, resolver):
    index.add("inhouse", "1.0.0", date=None, requires=["lib"])
    wanted = stack("app=1.0.0 inhouse=1.0.0")
    frozen = bench.locker(resolver, frozen_at="2025-12-01T00:00:00.000000Z")
    assert frozen.lock(wanted).text == bench.locker().lock(wanted).text


def test_a_release_may_need_a_patch_release_of_python(bench, index, resolver):
    major, minor, patch = sys.version_info[:3]
    index.add("app", "1.0.0", metadata=f"Requires-Python: >={major}.{minor}.{patch}")
    index.add("app", "2.0.0", metadata=f"Requires-Python: >={major}.{minor}.{patch + 1}")
    assert bench.pins("", extra=["app"], resolver=resolver) == {"app": "1.0.0"}


def test_a_wheel_for_a_later_glibc_is_taken_before_a_source_archive(bench, index, resolver):
    wheel = index.add("fast", "1.0.0", tag=f"py3-none-manylinux_2_31_{ARCH}")
    index.add("fast", "2.0.0", tag=f"py3-none-manylinux_2_99_{ARCH}")
    (archive := index.folder / "fast-1.0.0.tar.gz").write_text("not to be opened")
    index.add_archive("fast", archive)
    locker = bench.locker(resolver)
    lock = locker.lock(stack("", extra=["fast"]))
    assert lock.pins["fast"].hashes == (file_sha256(wheel),) and "glibc 2.31 or later" in lock.text
    by_source = Pin("fast", "1.0.0", (file_sha256(archive),))  # as an earlier lock may hold it
    assert locker.index.locate(by_source, lock).filename == archive.name


def test_a_release_with_no_wheel_for_this_python_says_so(bench, index):
    index.add("old", "1.0.0", tag=f"cp38-cp38-manylinux_2_28_{ARCH}")
    with pytest.raises(Unresolvable, match="cp38"):
        bench.pins("old=1.0.0")


def test_metadata_that_a_resolver_cached_is_never_mixed_up_with_what_a_users_lock_adjusted(bench, index):
    index.add("app", "1.0.0", requires=["lib<2"])
    index.add("lib", "1.0")
    index.add("lib", "2.0")
    for given, lib in [(None, "1.0"), (Given(overridden=("lib",)), "2.0"), (None, "1.0")]:
        assert bench.locker().lock(stack("app=1.0.0"), given=given).versions["lib"] == lib
