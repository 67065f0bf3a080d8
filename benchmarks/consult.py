"""How long `compat check` and `compat upgrade` take, from process start, and how long fitting the model takes.

Run from the repository's root: python -m benchmarks.consult
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compat.cuda_facts import SHIPPED
from compat.model.publishing import add_model
from tests.advice.world import specs_of, survey

# A real lock has about a hundred packages.
PADDING = " ".join(f"package-{number}==1.{number}.0" for number in range(95))
NEVER_RUN = ["torch==2.6.0", "transformers==4.50.0", "lm-eval==0.4.8"]


def fastest(arguments: list[str], cache: Path) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    walls, cpus = [], []
    for _ in range(4):
        before, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-X", f"pycache_prefix={cache}", "-m", "compat", *arguments],
            capture_output=True,
            env=environment,
            text=True,
        )
        walls.append(time.perf_counter() - started)
        cpus.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
        if done.stderr:
            sys.exit(done.stderr)
    return f"{min(walls):.2f} s ({min(cpus):.2f} s of CPU)"


def simulated(size: int, folder: Path) -> None:
    world, _ = survey(0, size, padding=PADDING)
    for number, row in enumerate(world.rows):  # so that no two rows share a lock file
        path = f"locks/{number}.txt"
        world.locks[path], row["lock"] = world.locks[row["lock"]], path
    started = time.process_time()
    add_model(fitted := {"rows": world.rows}, world.pins)
    print(f"{size:,} rows: fitting: {time.process_time() - started:.3f} s of CPU")
    table = ["--table", str(world.write(folder / str(size), **fitted))]
    freeze = folder / "freeze.txt"
    good = next(row for row in world.rows if row["status"] == "good")
    freeze.write_text(specs_of(world.pins(good)).replace(" ", "\n"))
    loose = folder / "loose.txt"
    loose.write_text("torch==2.6.0\npackage-1==1.0.0\n")
    for label, arguments in {
        "check, a freeze": ["check", "--from", str(freeze)],
        "check, never run": ["check", *NEVER_RUN],
        "check, a fifth of the locks": ["check", "--from", str(loose)],
        "upgrade": ["upgrade", "transformers>=5", "--from", str(freeze)],
    }.items():
        print(f"{size:,} rows: {label}: {fastest([*arguments, *table], folder / 'bytecode')}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        for shipped in (folder for folder in SHIPPED if folder.is_dir()):
            arguments = ["check", *NEVER_RUN, "--table", str(shipped)]
            print(f"the shipped table: check: {fastest(arguments, Path(name) / 'bytecode')}")
        for size in (110, 10_000):
            simulated(size, Path(name))


if __name__ == "__main__":
    main()
