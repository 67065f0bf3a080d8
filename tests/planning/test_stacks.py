import json
import math
import random
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

from compat.errors import InputError
from compat.planning import forms
from compat.planning.expansion import expand
from compat.planning.frozen import FrozenPlan, read_plan
from compat.planning.reader import read_matrix
from compat.planning.selection import Selection, parse_shard, parse_term, shard
from compat.planning.stack import Stack

GRID = """
[axes]
torch = [">=2.5"]
tune = ["0.6.1", "none"]
[[exclude]]
torch = "<2.6"
tune = ">=0.6"
[[include]]
torch = "2.4.1"
cuda = "cu121"
"""


def released(axis, value, python, as_of):
    return forms.choose(value, map(Version, ["2.4.1", "2.5.0", "2.5.1", "2.6.0"]))


@pytest.fixture
def stacks(tmp_path):
    def stacks(text, *only, choose=released):
        (path := tmp_path / "m.toml").write_text(text)
        return expand(read_matrix(path), choose, Selection.parse(only))

    return stacks


def shown(stacks):
    return [" ".join(value for axis, value in stack.choices if axis != "python") for stack in stacks]


def test_the_grid_less_excludes_plus_includes(stacks):
    assert shown(stacks(GRID)) == ["2.5.1 none", "2.6.0 0.6.1", "2.6.0 none", "2.4.1 12.1"]


@pytest.mark.parametrize(
    ("only", "kept"),
    [
        ("torch >= 2.5, <2.6", ["2.5.1 none"]),
        ("torch=latest tune==none", ["2.6.0 none"]),
        ("Torch=2.6,tune==0.6.1", ["2.6.0 0.6.1"]),
        ("cuda=cu121", ["2.4.1 12.1"]),
        ("cuda>=12", ["2.4.1 12.1"]),
        ("cuda=default torch<2.6", ["2.5.1 none"]),
    ],
)
def test_only_narrows_by_versions(stacks, only, kept):
    assert shown(stacks(GRID, only)) == kept


def test_only_takes_the_required_stacks(stacks):
    text = '[axes]\ntoy = ["1.0.0", "2.0.0"]\n[[include]]\ntoy = "2.0.0"\nrequired = true\n'
    assert [stack.required for stack in stacks(text, "required")] == [True]


def test_only_takes_ids(stacks):
    first, *_, last = stacks(GRID)
    assert stacks(GRID, first.id, last.id) == [first, last]


@pytest.mark.parametrize("term", ["python>=3.11", "cuda>=12"])
def test_a_stack_on_the_command_line_takes_no_range_of_pythons_or_builds(term):
    with pytest.raises(InputError, match="--stack"):
        parse_term(term, "--stack")


def test_an_include_has_its_own_date_extras_and_requirement(stacks):
    text = 'extra = ["trl"]\n[axes]\ntorch = "2.6.0"\n[[include]]\ntorch = "2.6.0"\nrequired = true\n'
    twin, dated = stacks(text + '[[include]]\ntorch = "2.6.0"\nas-of = 2025-04-15\nextra = ["numpy<2"]')
    assert (twin.required, twin.as_of, twin.extra) == (True, "release", ("trl",))
    assert (dated.required, dated.as_of, dated.extra) == (False, "2025-04-15", ("numpy<2", "trl"))


def test_too_many_stacks_are_refused_before_the_index_is_asked(stacks):
    def never(*question):
        raise AssertionError(question)

    versions = json.dumps([f"1.{minor}" for minor in range(30)])
    with pytest.raises(InputError, match="limit of 10,000"):
        stacks("[axes]\n" + "".join(f"p{number} = {versions}\n" for number in range(20)), choose=never)


def test_the_limit_counts_stacks_to_run(stacks):
    axis = json.dumps([f"1.0.{patch}" for patch in range(101)])
    text = f"[axes]\na = {axis}\nb = {axis}\n"
    assert len(stacks(text + '[[exclude]]\na = ">1.0.1"')) == len(stacks(text, "a<=1.0.1")) == 202


def test_an_id_is_of_what_was_asked_and_is_safe_as_a_file_name_or_tag():
    axes = {"python": "3.11", "torch": "2.6.0", "lm-eval": "0.4.8"}
    spelt_out = Stack.of({"cuda": "default", **dict(reversed(axes.items()))}, required=True)
    assert spelt_out.id == Stack.of(axes).id and spelt_out.id.startswith("py3.11-torch2.6.0-eval0.4.8-")
    long = axes | {f"package-{number}": "1!2.0" for number in range(20)}
    others = [
        Stack.of(axes, ["trl"]),
        Stack.of(axes, as_of="latest"),
        Stack.of(long),
        Stack.of(long, ["trl"]),
    ]
    assert len({stack.id for stack in (spelt_out, *others)}) == 5
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,100}", stack.id) for stack in others)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(sizes=st.lists(st.integers(1, 12), max_size=7), count=st.integers(1, 9))
def test_shards_partition_the_plan_stably_and_keep_a_build_together(sizes, count):
    plan = [
        Stack.of({"torch": f"2.{b}.0", "x": f"1.0.{n}"}) for b, size in enumerate(sizes) for n in range(size)
    ]
    shards = [shard(plan, index, count) for index in range(1, count + 1)]
    assert Counter(stack for part in shards for stack in part) == Counter(plan)
    shuffled = random.Random(0).sample(plan, len(plan))
    assert [set(shard(shuffled, index + 1, count)) for index in range(count)] == list(map(set, shards))
    share = math.ceil(len(plan) / count)
    assert sum(map(bool, shards)) == min(count, len(plan))
    assert max(map(len, shards)) <= 3 * share
    if len(sizes) >= count and max(sizes) <= 2 * share:
        assert sum(len({stack.axes["torch"] for stack in part}) for part in shards) == len(sizes)


@pytest.mark.parametrize("text", ["0/3", "4/3", "1", "a/b", "1/0"])
def test_a_shard_outside_the_count_is_refused(text):
    with pytest.raises(InputError, match="I/N"):
        parse_shard(text)


@pytest.fixture
def plan(stacks):
    extra = (
        '[[include]]\nlib = "==2.0"\ncuda = "cpu"\nas-of = 2025-01-01\nextra = ["a[b]<2"]\nrequired = true'
    )
    return FrozenPlan(stacks(GRID + extra), "2026-01-02T03:04:05.000000Z")


def test_a_frozen_plan_reads_back(plan, tmp_path):
    document = plan.document() | {"planned_at": "2026-01-02T04:04:05+01:00"}
    (path := tmp_path / "plan.json").write_text(json.dumps(document), encoding="utf-16")
    assert read_plan(path) == plan


@pytest.mark.parametrize(
    "change",
    [
        {"axes": {"torch": "latest"}},
        {"axes": {"-e x": "1.0.0"}},
        {"as_of": "soon"},
        {"extra": ["a @ file:///a"]},
    ],
)
def test_a_damaged_plan_is_refused(plan, tmp_path, change):
    document = plan.document()
    document["stacks"][0] |= change
    (path := tmp_path / "plan.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="not a plan"):
        read_plan(path)


def test_the_command_freezes_versions_for_later_shards(project):
    for version in ("2.1.0", "2.10.0"):
        project.wheel("app", version)
    project.matrix('checks = []\n[axes]\napp = [2.1, "latest"]')
    project.write("plan.json", project.compat("plan", "--json").stdout)
    project.wheel("app", "3.0.0")
    shards = [project.json("plan", "--plan", "plan.json", "--shard", f"{n}/2")["stacks"] for n in (1, 2)]
    assert sorted(stack["versions"]["app"] for (stack,) in shards) == ["2.1.0", "2.10.0"]
    assert "3.0.0" in project.compat("plan", "compat.toml", "--stack", "app").stdout
