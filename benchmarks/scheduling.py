"""CPU time to compare 10,000 rows with their neighbours."""

import itertools
import time

from compat.records.model import CheckRecord, Hardware, Key, Measurements, Rate, Setting, Slot
from compat.rows.notes import notes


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
        timed(f"notes on {count} rows of 4 checks", notes, *table(count))
