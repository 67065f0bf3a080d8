import asyncio
import os
import socket
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from compat.errors import MachineError
from compat.machine.hardware import discover
from compat.machine.pool import Demand, Pool
from tests.support import nvml

MEMORY = 100
demands = st.builds(Demand, st.integers(1, 8), st.integers(0, 60))


@pytest.fixture
def cards(monkeypatch, tmp_path):
    nvml.install(monkeypatch, nvml.cards(8))
    monkeypatch.setenv("COMPAT_CLAIMS", str(tmp_path / "claims"))
    return replace(discover("cuda"), memory=MEMORY)


@pytest.fixture
def cores(cards):
    return replace(discover("cpu"), cores=4, memory=MEMORY)


class Job:
    """Holds its grant until it is ended."""

    def __init__(self, hold, demand):
        self.demand, self.grant = demand, None
        self.task = asyncio.create_task(self._run(hold))

    async def _run(self, hold):
        async with hold(self.demand) as self.grant:
            await asyncio.Event().wait()

    async def end(self):
        self.task.cancel()
        await settle()


async def settle():
    for _ in range(6):
        await asyncio.sleep(0)


async def start(hold, *sizes):
    jobs = [Job(hold, Demand(*size) if isinstance(size, tuple) else Demand(size)) for size in sizes]
    await settle()
    return jobs


def started(jobs):
    return [job.grant is not None for job in jobs]


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(demands | st.integers(0, 99), max_size=5), min_size=3, max_size=15))
def test_no_card_is_shared_and_none_is_idle_while_a_waiting_job_fits(cards, moments):
    """At each moment jobs arrive, and others (the numbers) end or are cancelled while they wait."""

    async def scenario():
        pool, jobs = Pool(cards), []
        for moment in moments:
            for event in moment:
                if isinstance(event, Demand):
                    jobs.append(Job(pool.hold, event))
                elif jobs:
                    jobs.pop(event % len(jobs)).task.cancel()
            await settle()
            running = [job for job in jobs if job.grant]
            held = [uuid for job in running for uuid in job.grant.gpus]
            free_memory = MEMORY - sum(job.demand.memory for job in running)
            assert len(held) == len(set(held))
            assert len({job.grant.port for job in running}) == len(running)
            assert all(len(job.grant.gpus) == job.demand.ranks for job in running)
            assert free_memory >= 0
            for job in jobs:
                assert job.grant or job.demand.ranks > 8 - len(held) or job.demand.memory > free_memory

    asyncio.run(scenario())


def test_the_largest_starts_first_and_equals_start_in_order(cards):
    async def scenario():
        jobs = await start(Pool(cards).hold, 1, 1, 1, 4, 6)
        assert started(jobs) == [True, True, False, False, True]
        await jobs[4].end()
        assert all(started(jobs))

    asyncio.run(scenario())


def test_a_job_larger_than_the_machine_takes_all_of_it(cores):
    async def scenario():
        wide, heavy, small = jobs = await start(Pool(cores).hold, 8, (1, 2 * MEMORY), (1, 1))
        assert (started(jobs), wide.grant.gpus) == ([True, False, False], ())
        await wide.end()
        assert heavy.grant and not small.grant

    asyncio.run(scenario())


def test_jobs_replaces_the_core_count_and_caps_gpu_jobs(cores, cards):
    async def scenario():
        assert sum(started(await start(Pool(cores, 6).hold, *[1] * 8))) == 6
        assert sum(started(await start(Pool(cards, 2).hold, *[2] * 4))) == 2

    asyncio.run(scenario())


def test_a_job_that_runs_alone_waits_for_the_others_and_holds_new_ones_back(cores):
    async def scenario():
        pool = Pool(cores)
        jobs = [
            *await start(pool.hold, 1),
            *await start(partial(pool.hold, alone=True), 1, 1),
            *await start(pool.hold, 1),
        ]
        for number, job in enumerate(jobs, 1):
            assert sum(started(jobs)) == number and job.grant
            await job.end()

    asyncio.run(scenario())


def test_a_job_cancelled_as_it_is_granted_gives_everything_back(cards):
    async def scenario():
        pool = Pool(cards)
        for ticks in range(4):
            job = Job(pool.hold, Demand(8))
            for _ in range(ticks):
                await asyncio.sleep(0)
            await job.end()
        assert started(await start(Pool(cards).hold, 8)) == [True]

    asyncio.run(scenario())


def test_a_port_that_another_program_holds_is_passed_over(cores):
    async def scenario():
        pool = Pool(cores)
        with socket.socket() as server:
            async with pool.hold(Demand(1)) as first:
                server.bind(("127.0.0.1", first.port))
            async with pool.hold(Demand(1)) as second:
                assert second.port != first.port

    asyncio.run(scenario())


def test_what_can_never_be_granted_is_an_error_and_not_a_wait(cards, monkeypatch, tmp_path):
    async def enter(demand):
        async with Pool(cards).hold(demand):
            pass

    with pytest.raises(MachineError, match="needs 9 GPUs"):
        asyncio.run(enter(Demand(9)))
    (tmp_path / "file").touch()
    monkeypatch.setenv("COMPAT_CLAIMS", str(tmp_path / "file"))
    with pytest.raises(MachineError, match="COMPAT_CLAIMS"):
        asyncio.run(enter(Demand(1)))


OTHER_RUN = """
import asyncio, os, sys
from compat.machine.hardware import discover
from compat.machine.pool import Demand, Pool

async def main():
    async with Pool(discover("cuda")).hold(Demand(6)) as grant:
        print(grant.port, *grant.gpus, flush=True)
        sys.stdin.read()

os.umask(0o077)
asyncio.run(main())
"""


def test_another_runs_cards_are_waited_for_until_it_is_killed(cards, tmp_path):
    async def scenario(other):
        port, *theirs = other.stdout.readline().split()
        said = []
        wide, narrow = await start(Pool(cards, say=said.append).hold, 4, 2)
        assert wide.grant is None and len(said) == 1
        assert len({*theirs, *narrow.grant.gpus}) == 8 and narrow.grant.port != int(port)
        other.kill()
        async with asyncio.timeout(60):
            while not wide.grant:
                await asyncio.sleep(0.02)
        assert set(wide.grant.gpus) < set(theirs)

    env = os.environ | nvml.environment(tmp_path, nvml.cards(8))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OTHER_RUN], env=env, text=True, **pipes) as other:
        asyncio.run(scenario(other))
    # Other users can claim too, whatever the first one's umask was.
    assert (tmp_path / "claims").stat().st_mode & 0o7777 == 0o1777
    assert {file.stat().st_mode & 0o777 for file in (tmp_path / "claims").iterdir()} == {0o444}
