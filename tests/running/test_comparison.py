"""Stacks against a base and a project, with toy wheels. `handoff` is a toy program that speaks the real protocol."""

import asyncio
import gc
import os
import shutil
from dataclasses import replace

import pytest

from compat.planning.reader import read_matrix
from compat.planning.stack import Stack
from compat.records.store import Store
from compat.running.backends import Options
from compat.running.check import Check
from compat.running.comparison import Base, Comparison
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.running.run import open_run, publish_rows
from tests.support.docker import connected

LIBRARY = {
    "1.0": "def train(steps, warmup=0): ...",
    "1.1": "def train(steps, warmup=0, decay=0): ...",
    "2.0": "def train(steps): ...",
}
# For each release of a toy transformers, the format that it writes and those that it reads.
FORMATS = {"1.0": ("a", "a"), "1.1": ("a", "ab"), "2.0": ("b", "ab"), "3.0": ("c", "c"), "4.0": ("", "a")}
HANDOFF = """
import pathlib, transformers
from compat_checks.common import events, sides
side, left = sides.read(), pathlib.Path(sides.LEFT)
def save():
    events.require(transformers.WRITES, "it cannot save")
    left.mkdir(exist_ok=True)
    (left / "model").write_text(transformers.WRITES)
def load():
    saved = (side.given / "model").read_text()
    events.require(saved in transformers.READS, f"format {saved} is unknown")
parts = {"base": (save, save), "candidate": (load, save), "return": (None, load)}[side.role]
events.run(lambda: events.run_parts(dict(zip(("forward", "back"), parts))))
"""


class Comparer:
    def __init__(self, project):
        self.project, self.counts = project, {}
        self.options = Options(project.out, "cpu")
        for version, code in LIBRARY.items():
            project.wheel("lib", version, files={"lib.py": code})
            project.wheel("other", version)
        for version, (writes, reads) in FORMATS.items():
            code = f"WRITES, READS = {writes!r}, {reads!r}"
            project.wheel("transformers", version, files={"transformers.py": code})
        project.wheel("torch", "1.0")
        project.write("train.py", "import lib\nlib.train(1, warmup=2)\n")

    def __call__(self, checks, base, *candidates, has_project=True):
        """The candidates' published rows."""
        self.project.matrix(f'checks = {checks.split()}\n[axes]\nlib = ["1.0"]\n')
        packages, store = Packages(read_matrix(self.project.folder / "compat.toml")), Store(self.project.out)
        comparison = Comparison(
            base and Base(stack(base), packages.lock(stack(base))),
            self.project.folder if has_project else None,
        )

        async def test():
            async with open_run(packages, self.options, store, Progress(), comparison=comparison) as run:
                tested = await run.engine.test_all(list(map(stack, candidates)))
                reached = {each.stack.id for each in tested}
                run.engine.settled.withdraw_stale(reached)
                self.counts = dict(run.counts)
                return tested

        tested = asyncio.run(test())
        rows = {row["id"]: row for row in publish_rows(store, tested)}
        return [rows[each.stack.id] for each in tested]


def stack(pins):
    return Stack.of(dict(pin.split("=") for pin in pins.split()), as_of="latest")


def saver(version):
    return f"torch=1.0 transformers={version}"


def outcomes(row):
    return [result["outcome"] for result in row["results"]]


@pytest.fixture
def compare(project, monkeypatch):
    for name in os.environ.keys() - project.variables.keys():
        monkeypatch.delenv(name)
    for name, value in project.variables.items():
        monkeypatch.setenv(name, value)
    built_in = Check.built_in

    def with_toy_handoff(spec, *arguments):
        check = built_in(spec, *arguments)
        return replace(check, command=("python", "-c", HANDOFF)) if spec.name == "handoff" else check

    monkeypatch.setattr(Check, "built_in", with_toy_handoff)
    return Comparer(project)


def test_only_what_resolved_in_the_base_counts(compare, project):
    project.write("old.py", "import lib, absent\nlib.train(1, never=2)\n")
    base, kept, broken = compare("usage", "lib=1.0", "lib=1.0", "lib=1.1", "lib=2.0")
    assert (base["status"], kept["status"], broken["status"]) == ("good", "good", "broken")
    assert broken["reason"] == "usage: train.py:2 passes warmup, which lib.train no longer takes"
    assert broken["results"][0]["cause"] == "api-mismatch"
    assert base["results"][0]["notes"] == ["not looked into, as they are not in the stack: absent"]
    assert compare.counts["ran"] == 3


def test_a_result_lasts_as_long_as_the_base_and_the_code(compare, project):
    project.write("train.py", "import lib\nlib.train(1)\n")
    assert [row["status"] for row in compare("usage", "lib=1.0", "lib=1.1", "lib=2.0")] == ["good", "good"]
    project.write("README.md", "No code.")
    compare("usage", "lib=1.0", "lib=2.0")
    assert compare.counts["ran"] == 0

    project.write("train.py", "import lib\nlib.train(1, decay=1)\n")
    assert compare("usage", "lib=1.0", "lib=2.0")[0]["status"] == "good"
    assert project.statuses("lib")["1.1"] == "untested"
    assert compare("usage", "lib=1.1", "lib=2.0")[0]["status"] == "broken"
    assert compare("usage", "lib=1.0", "lib=2.0")[0]["status"] == "good"


def test_a_pass_against_other_code_does_not_fill_in_for_a_missing_result(compare, project):
    compare("usage", "lib=1.0", "lib=1.1")
    project.write("train.py", "import os\n")
    (row,) = compare("usage", "lib=1.0", "lib=1.1")
    assert (row["status"], outcomes(row)) == ("untested", ["skipped"])


def test_without_a_base_what_does_not_resolve_is_a_warning(compare, project):
    project.write("plot.py", "import absent.colors")
    fine, doubtful = compare("usage", None, "lib=1.0", "lib=2.0")
    assert (fine["status"], doubtful["status"]) == ("good", "untested")
    assert fine["results"][0]["notes"] == ["not looked into, as they are not in the stack: absent"]
    assert doubtful["warnings"][0].endswith("train.py:2 passes warmup, which lib.train does not take")


def test_a_listed_check_says_what_it_lacks(compare):
    assert (
        compare("usage", None, "lib=1.0", has_project=False)[0]["results"][0]["reason"] == "needs a project"
    )
    assert compare("handoff", None, saver("1.0"))[0]["results"][0]["reason"] == "needs a base"
    assert (
        compare("handoff", "lib=1.0", saver("1.0"))[0]["results"][0]["reason"] == "needs torch, transformers"
    )


def test_forward_decides_and_back_warns(compare):
    versions = ("1.1", "2.0", "3.0", "4.0")
    both, one_way, neither, unsaved = compare("handoff", saver("1.0"), *map(saver, versions))
    assert (both["status"], outcomes(both), "warnings" in both) == ("good", ["pass", "pass"], False)
    assert (one_way["status"], outcomes(one_way)) == ("good", ["pass", "skipped"])
    (warning,) = one_way["warnings"]
    assert "no rolling back" in warning
    assert warning.endswith("format b is unknown")
    assert (neither["status"], neither["reason"]) == ("broken", "handoff/forward: format a is unknown")
    assert (unsaved["status"], "warnings" in unsaved) == ("good", False)
    assert unsaved["results"][1]["reason"] == "the way back could not be tried: it cannot save"

    (twin,) = compare("handoff", saver("1.0"), f"{saver('2.0')} other=1.0")
    assert (twin["warnings"], compare.counts["ran"]) == ([warning], 0)


def test_a_base_that_fails_its_own_side_breaks_no_candidate(compare):
    (row,) = compare("handoff", saver("4.0"), saver("3.0"))
    assert outcomes(row) == ["skipped", "skipped"]
    assert row["results"][0]["reason"] == "it already fails in the base: it cannot save"


def test_the_files_of_the_base_are_kept_and_made_again_if_lost_or_damaged(compare, project):
    def forward(other):
        shutil.rmtree(project.out / "traces", ignore_errors=True)  # so that no result is reused
        return outcomes(compare("handoff/forward", saver("1.0"), f"{saver('1.1')} other={other}")[0])

    forward("1.0")
    (model,) = project.cache.glob("compat-bases/*/model")
    written = model.stat().st_mtime_ns
    assert (forward("1.1"), model.stat().st_mtime_ns) == (["pass"], written)
    model.write_text("damaged")
    assert (forward("2.0"), model.read_text()) == (["pass"], "a")


@pytest.mark.docker
@pytest.mark.filterwarnings("ignore::ResourceWarning")  # Docker's client leaves its sockets to the collector
def test_containers_exchange_files_too(compare, project):
    with connected():
        compare.options = replace(compare.options, runner="docker", base_image=os.environ["COMPAT_TEST_BASE"])
        try:
            (row,) = compare("usage handoff", f"{saver('1.0')} lib=1.0", f"{saver('2.0')} lib=2.0")
        finally:
            project.compat("clean")
            gc.collect()
    assert (row["runner"], outcomes(row)) == ("docker", ["fail", "pass", "skipped"])
    assert row["reason"].startswith("usage: train.py:2 passes warmup")
    assert row["warnings"][0].endswith("format b is unknown")
