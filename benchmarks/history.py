"""What a long history costs: adding a night and publishing, a one-stack run, and the folder's size.

Run from the repository's root: python -m benchmarks.history [NIGHTS ...]   (default: 36 365)

The history is invented, and hard on the store: each of 50 stacks has a new lock of 100 packages every night, and a
record for every part of the default checks on one and two ranks. A fifth of the stacks really run each night, with
logs and measurements, and the rest reuse their latest run. A stack's status changes about once in 50 nights.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

from compat.checks.catalog import specs
from compat.checks.versions import version_of
from compat.locking.lockfile import Lock, install_command
from compat.records.encoding import AnyRecord, encode
from compat.records.model import CheckRecord, Hardware, Measurements, Rate, Setting, Slot, StackRecord, Suite
from compat.records.pack import write_pack
from tests.support.wheels import make_wheel

STACKS = 50
CHECKS = ("imports", "finetune", "torchtune", "eval", "distributed")
IMPORTED = ("torch", "transformers", "torchtune", "lm-eval", "peft", "accelerate", "datasets")
Night = tuple[list[AnyRecord], dict[str, bytes]]
MATRIX = """
checks = []
[axes]
toy = ["1.0"]
[[check]]
name = "loads"
command = ["python", "-c", "import toy"]
inputs = []
[sources]
find-links = ["wheels"]
no-index = true
"""


def jobs() -> Iterator[list[Slot]]:
    yield [Slot("imports", version_of("imports", name), part=name) for name in IMPORTED]
    for spec in (specs()[name] for name in CHECKS[1:]):
        for ranks in (1, 2):
            parts = [p.name for p in spec.parts if p.fewest_ranks <= ranks <= (p.most_ranks or ranks)]
            if parts:
                yield [Slot(spec.name, version_of(spec.name, name), ranks, part=name) for name in parts]


class History:
    def __init__(self) -> None:
        self.jobs = list(jobs())
        self.slots = tuple(slot for job in self.jobs for slot in job)
        self.random = random.Random(0)
        self.pins = [self._pin(number, 0) for number in range(100)]
        self.runs: dict[int, list[CheckRecord]] = {}
        self.broken: set[int] = set()

    def _hex(self, length: int = 16) -> str:
        return self.random.randbytes(length // 2).hex()

    def _pin(self, number: int, night: int) -> str:
        return f"package-{number}==1.{night} \\\n    --hash=sha256:{self._hex(64)}\n"

    def night(self, number: int) -> Night:
        day = date(2025, 1, 1) + timedelta(number)
        for moved in self.random.sample(range(100), 3):
            self.pins[moved] = self._pin(moved, number + 1)
        records: list[AnyRecord] = []
        files = {}
        for stack in range(STACKS):
            versions = {"python": "3.11", "torch": f"2.{stack // 7}.0", "transformers": f"4.{stack % 7}.0"}
            pins = [f"{name}=={versions[name]}\n" for name in ("torch", "transformers")]
            lock = Lock("".join([*self.pins, *pins]))
            files[lock.path] = lock.text.encode()
            suite = Suite(CHECKS, "tiny-llama", "workload")
            record = StackRecord(
                *(f"stack-{self._hex()}", f"{day}T01:00:00Z", f"stack{stack}", versions, (), "latest", suite),
                *(Hardware(), Setting(), versions, "locked"),
                lock=lock.name,
                install=install_command(lock.path, None),
                slots=self.slots,
            )
            records.append(record)
            if number == 0 or number % 5 == stack % 5:
                self.broken ^= {stack} if self.random.random() < 0.1 else set()
                self.runs[stack] = list(self._ran(record, stack in self.broken, files))
                records += self.runs[stack]
            else:
                records += [
                    self._check(record, run.key.slot, run.outcome == "fail", log=run.log, reused_from=run.id)
                    for run in self.runs[stack]
                ]
        return records, files

    def _check(self, stack: StackRecord, slot: Slot, fails: bool, **fields: object) -> CheckRecord:
        moment = f"{stack.time[:10]}T02:00:{self.random.uniform(10, 59):.6f}Z"
        record = CheckRecord(f"check-{self._hex()}", moment, stack.key(slot), "pass", **fields)  # type: ignore[arg-type]
        return (
            replace(record, outcome="fail", cause="api-mismatch", reason="no such name") if fails else record
        )

    def _ran(self, stack: StackRecord, is_broken: bool, files: dict[str, bytes]) -> Iterator[CheckRecord]:
        for number, job in enumerate(self.jobs):
            log, answers = f"logs/{job[0].check}-{self._hex(12)}.log", self._hex()
            lines = (
                f"step {n}: loss {6 - n / 9:.4f} in {self.random.random():.2f} s; {'-' * 70}\n"
                for n in range(40)
            )
            files[log] = "".join(lines).encode()
            for slot in job:
                measured = Measurements(
                    Rate(round(self.random.uniform(990, 1010), 1), 5.0, 15.0, 9, "tokens"),
                    self.random.randrange(1 << 31),
                    losses={"main": tuple(round(6 - step / 9, 5) for step in range(12))},
                )
                yield self._check(
                    *(stack, slot, is_broken and number == 1),
                    log=log,
                    seconds=round(self.random.uniform(1, 9), 2),
                    measurements=measured,
                    trace=f"{number:016}",
                    answers=answers,
                )


def write_loose(folder: Path, night: Night) -> None:
    records, files = night
    for path, content in (files | {f"records/{r.id}.json": encode(r).encode() for r in records}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


def cost(folder: Path, *arguments: str) -> tuple[float, float]:
    """Seconds of CPU, and the peak of memory in MB. A small process starts it, since a child inherits the peak."""
    launcher = (
        "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "print([code, *resource.getrusage(resource.RUSAGE_CHILDREN)[:3]])"
    )
    done = subprocess.run(
        [sys.executable, "-c", launcher, sys.executable, "-m", "compat", *arguments],
        cwd=folder,
        env=os.environ | {"COMPAT_CACHE": str(folder / "cache")},
        capture_output=True,
        text=True,
    )
    code, user, system, memory = json.loads(done.stdout)
    if code not in ((0, 1, 3) if arguments[0] == "check" else (0,)):
        sys.exit(done.stderr)
    return float(user + system), memory / 1024


def measure(folder: Path, history: History, nights: int) -> None:
    def show(what: str, seconds: float, memory: float) -> None:
        print(f"{nights} nights: {what}: {seconds:.2f} s of CPU, {memory:.0f} MB", flush=True)

    out = folder / "compat-out"
    shutil.rmtree(out / "index", ignore_errors=True)
    write_loose(out, history.night(nights - 2))
    show("publishing with no index", *cost(folder, "table"))
    write_loose(folder / f"night-{nights}", history.night(nights - 1))
    show("adding a night and publishing", *cost(folder, "table", f"night-{nights}"))
    show("compat check", *cost(folder, "check", "torch==2.1.0", "--table", "compat-out", "--json"))
    sizes = {path: path.stat().st_size for path in out.rglob("*") if path.is_file()}
    published = ", ".join(f"{name} {sizes[out / name] / 1e6:.1f} MB" for name in ("table.json", "index.html"))
    print(f"{nights} nights: {sum(sizes.values()) / 1e6:.0f} MB in {len(sizes):,} files; {published}")

    # The run's records are newer than the last night, so the first run here would pack that night too.
    copy = shutil.copytree(out, folder / f"copy-{nights}")
    alone, _ = cost(folder, "run", "matrix.toml", "--no-reuse", "--out", f"empty-{nights}")
    for what in ("the first one-stack run of a day", "a later one-stack run"):
        seconds, memory = cost(folder, "run", "matrix.toml", "--no-reuse", "--out", str(copy))
        show(f"{what}, over {alone:.2f} s with no history", seconds - alone, memory)


def main() -> None:
    history, done = History(), 0
    print(f"{STACKS} stacks, {len(history.slots)} check records for each")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "matrix.toml").write_text(MATRIX)
        make_wheel(folder / "wheels", "toy", "1.0")
        cost(folder, "run", "matrix.toml", "--out", "warm")
        for nights in map(int, sys.argv[1:] or (36, 365)):
            # Earlier nights go straight into the packs that publishing each would have made.
            for number in range(done, nights - 2):
                records, files = history.night(number)
                lines = [(record, encode(record).encode()) for record in records]
                write_pack(folder / "compat-out/packs", lines, files)
            measure(folder, history, nights)
            done = nights


if __name__ == "__main__":
    main()
