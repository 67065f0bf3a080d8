"""CPU time to pack 10,000 jobs, and to compare 10,000 rows with their neighbours."""

import asyncio
import itertools
import random
import time

from compat.machine.hardware import discover
from compat.machine.pool import Demand, Pool
from compat.records.model import CheckRecord, Hardware, Key, Measurements, Rate, Setting, Slot
from compat.rows.notes import notes


async def pack(count):
    pool, sizes = Pool(discover("cpu"), jobs=8), random.Random(0)

    async def job():
        async with pool.hold(Demand(sizes.choice([1, 2, 4, 8]), sizes.randrange(10**9))):
            await asyncio.sleep(0)

    await asyncio.gather(*(job() for _ in range(count)))


def table(count):
    names = ("torch", "transformers", "torchtune", "lm-eval")
    measured = Measurements(Rate(1000, 2, 6, 9, "tokens/s"), losses={"lora": (6.0,) * 12})
    rows, runs = [], {}
    for index, point in enumerate(itertools.islice(itertools.product(range(10), repeat=4), count)):
        versions = {name: f"1.{minor}" for name, minor in zip(names, point, strict=True)}
        rows.append({"id": str(index), "versions": versions, "status": "good", "lock": None})
        for check in ("finetune", "torchtune", "eval", "distributed"):
            key = Key(str(index), Slot(check, "code"), "workload", Hardware(), Setting())
            runs[index, check, 1, 1] = [
                CheckRecord(f"{index}{check}", "", key, "pass", measurements=measured)
            ]
    return rows, runs


def timed(label, function, *arguments):
    start = time.process_time()
    function(*arguments)
    print(f"{label}: {time.process_time() - start:.2f} s")


if __name__ == "__main__":
    for count in (1_000, 10_000):
        timed(f"packing {count} jobs", asyncio.run, pack(count))
        timed(f"notes on {count} rows of 4 checks", notes, *table(count))
