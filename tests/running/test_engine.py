"""The engine in this process. A script stands for the jobs, so nothing is resolved, built or started."""

import asyncio
import json
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import pytest

from compat.environments.base import Interpreter
from compat.errors import MachineError
from compat.locking.lockfile import Lock, Pin
from compat.locking.resolvers import Unresolvable
from compat.machine.hardware import Machine
from compat.planning.matrix import Limits, Matrix, Sources
from compat.planning.stack import Stack
from compat.records.model import Hardware
from compat.records.store import Store
from compat.running.backends import EXECUTORS, Options
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.running.run import open_run

VERSION_FAULT = (
    'Traceback (most recent call last):\n  File "/e/site-packages/peft/a.py", line 1, in <module>\n'
    "ImportError: cannot import name 'Gone' from 'transformers'\n"
)
PARTS = ("finetune/lora", "finetune/resume")


class Scripted:
    """Runner and executor in one. `ending(release, part, ranks)` says how a part ends; None is a pass."""

    name = "local"
    width = 4
    machine = Machine(Hardware(), (), 2, 10**12, 10**12, "any")

    def __init__(self, folder):
        self.folder, self.jobs, self.damage, self.seconds = folder, [], [], 1
        self.ending = lambda release, part, ranks: None

    def base(self, python):
        return None

    def interpreter(self, python):
        return None

    def environment(self, lock, stack):
        return nullcontext(Interpreter(f"/envs/{lock.pins['transformers'].version}/bin/python"))

    def verify(self, lock, stack, environment):
        return self.damage.pop() if self.damage else None

    def cannot_run(self, ranks, nodes):
        return None

    async def start(self):
        pass

    def close(self):
        return asyncio.ensure_future(asyncio.sleep(0))

    @asynccontextmanager
    async def run(self, job, *, label, alone=False):
        release = Path(job.environment.python).parts[2]
        self.jobs.append((release, job.task.parts, job.task.ranks))
        events, seen = [{"event": "imported", "part": "transformers"}], {"exit_code": 0}
        for part in job.task.reported_parts:
            events.append({"event": "part", "name": part})
            ending = self.ending(release, part, job.task.ranks)
            if isinstance(ending, dict):  # the process ends here
                seen = ending
                break
            events += [{"event": "raised", "traceback": ending}] * bool(ending)
            events.append({"event": "part_end", "seconds": 0})
        else:
            events.append({"event": "done"})
        work = self.folder / f"work-{len(self.jobs)}"
        files = {f"events/rank-{n}.jsonl": "\n".join(map(json.dumps, events)) for n in range(job.task.ranks)}
        observation = {"seconds": self.seconds, "peak_memory": 1, "host": "node", **seen}
        files |= {
            "node-0/observation.json": json.dumps(observation),
            "node-0/log": "",
            "node-0/order.json": "",
        }
        for name, text in files.items():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_text(text)
        yield work

    def lock(self, stack):
        release = stack.axes["transformers"]
        if release == "0":
            raise Unresolvable("no such release")
        if release == "404":
            raise MachineError("the index is down")
        others = [Pin(name, "1") for name in ("torch", "peft", "accelerate", "datasets")]
        return Lock.of([Pin("transformers", release), *others], python=stack.python, platform="Linux")

    def test(self, *releases, options=None, checks=PARTS, ranks=(1,), **fields):
        """The stacks one after another. Gives each one's `Tested`."""
        self.jobs.clear()
        matrix = Matrix(
            self.folder / "m.toml", checks=checks, ranks=ranks, sources=Sources(no_index=True), **fields
        )
        packages = Packages(matrix)
        packages.lock = self.lock

        async def run():
            chosen = Options(executor="scripted", **options or {})
            async with open_run(packages, chosen, Store(self.folder / "out"), Progress(), self) as opened:
                return [await opened.engine.test(Stack.of({"transformers": each})) for each in releases]

        return asyncio.run(run())


@pytest.fixture
def world(tmp_path, monkeypatch):
    scripted = Scripted(tmp_path)
    monkeypatch.setenv("COMPAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(EXECUTORS, "scripted", lambda *_: scripted)
    return scripted


def outcomes(tested):
    return {(result["part"], result["ranks"]): result["outcome"] for result in tested.row["results"]}


def test_a_stack_without_a_lock_gets_a_row_and_only_an_outage_hinders(world):
    refused, down = world.test("0", "404")
    assert (refused.row["status"], refused.was_hindered) == ("unresolvable", False)
    assert (down.row["status"], down.was_hindered, world.jobs) == ("untested", True, [])


def test_a_checks_run_answers_for_its_part_of_imports(world):
    (tested,) = world.test("5", checks=("imports", *PARTS))
    assert world.jobs == [("5", ("lora", "resume"), 1)]
    assert [result["check"] for result in tested.row["results"]] == ["imports", "finetune", "finetune"]
    assert tested.row["status"] == "good"


def test_a_version_fault_is_not_repeated_and_spares_only_its_own_part_more_ranks(world):
    world.ending = lambda release, part, ranks: VERSION_FAULT if part == "resume" else None
    (tested,) = world.test("5", ranks=(1, 2))
    assert world.jobs == [("5", ("lora", "resume"), 1), ("5", ("lora",), 2)]
    assert outcomes(tested) == {
        ("lora", 1): "pass",
        ("resume", 1): "fail",
        ("lora", 2): "pass",
        ("resume", 2): "skipped",
    }


@pytest.mark.parametrize("ending", [None, {"exit_code": -11}])
def test_a_rehearsal_shares_a_job_and_only_a_clean_ending_lets_the_other_parts_pass_there(world, ending):
    world.ending = lambda release, part, ranks: ending if part == "fsdp" else None
    (tested,) = world.test("5", checks=("finetune/lora", "finetune/fsdp"), ranks=(1, 2))
    jobs = [parts for _, parts, ranks in world.jobs if ranks == 2]
    assert jobs == ([("lora", "fsdp"), ("lora", "fsdp"), ("lora",)] if ending else [("lora", "fsdp")])
    assert outcomes(tested) == {("lora", 1): "pass", ("lora", 2): "pass", ("fsdp", 2): "skipped"}
    assert (tested.row["status"], bool(tested.row.get("warnings"))) == ("good", bool(ending))


def test_a_crash_gets_a_control_on_the_nearest_pass_and_then_a_repeat(world):
    world.ending = lambda release, part, ranks: (
        {"exit_code": -11} if (release, part) == ("5", "lora") else None
    )
    _, tested = world.test("4", "5")
    assert [job[:2] for job in world.jobs[1:]] == [
        ("5", ("lora", "resume")),
        ("4", ("lora",)),
        ("5", ("lora", "resume")),
        ("5", ("resume",)),
    ]
    assert outcomes(tested) == {("lora", 1): "fail", ("resume", 1): "pass"}


def test_a_failure_in_a_damaged_environment_does_not_count(world):
    world.damage = ["a file is missing"]
    world.ending = lambda release, part, ranks: VERSION_FAULT if len(world.jobs) == 1 else None
    (tested,) = world.test("5")
    assert (tested.row["status"], len(world.jobs)) == ("good", 2)


def test_a_time_limit_that_was_reached_after_a_suspension_is_an_error(world):
    world.ending = lambda *_: {"exit_code": -15, "stopped_for": "time-limit", "suspended_seconds": 60}
    (tested,) = world.test("5")
    assert tested.was_hindered and "suspended for 60 s" in tested.row["reason"]


def test_a_part_that_ran_out_of_time_behind_another_gets_a_process_of_its_own(world):
    late = {"exit_code": -15, "stopped_for": "time-limit"}
    world.ending = lambda release, part, ranks: late if (part, len(world.jobs)) == ("resume", 1) else None
    (tested,) = world.test("5")
    assert (tested.row["status"], world.jobs[1:]) == ("good", [("5", ("resume",), 1)])


def test_limits_void_only_the_results_that_they_would_change(world):
    world.seconds = 50
    world.ending = lambda release, *_: (
        {"exit_code": -15, "stopped_for": "time-limit"} if release == "5" else None
    )
    assert world.test("5", "4", limits=Limits(60))[0].row["status"] == "broken"
    world.ending = lambda *_: None
    world.test("4", "5", limits=Limits(55))
    assert world.jobs == []
    assert world.test("4", "5", limits=Limits(600))[1].row["status"] == "good"
    assert {release for release, _, _ in world.jobs} == {"5"}
    world.test("4", limits=Limits(10))
    assert world.jobs


def test_a_fresh_run_adds_to_the_evidence_and_a_retest_replaces_it(world):
    world.ending = lambda *_: VERSION_FAULT
    world.test("5")
    world.ending = lambda *_: None
    assert world.test("5", options={"no_reuse": True})[0].row["status"] == "flaky"
    assert world.test("5", options={"retest": True})[0].row["status"] == "good"
    assert (world.test("5")[0].row["status"], world.jobs) == ("good", [])
