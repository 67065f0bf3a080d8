"""Times a matrix of real stacks three ways, on the same cores and with downloads cached. `nox -s bench` runs it."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from math import gcd
from pathlib import Path
from statistics import fmean

from tabulate import tabulate

from compat.environments.cache import Cache
from compat.environments.manifests import Manifests
from compat.environments.programs import install_programs
from compat.machine.resources import cores
from compat.planning.expansion import as_written, expand
from compat.planning.reader import read_matrix
from compat.planning.selection import Selection
from compat.running.backends import RUNNERS, Options
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.versions import PSEUDO

HERE = Path(__file__).parent
GRID = HERE / "grid.toml"
NAMES = {"with_uv": "nox and uv", "with_pip": "nox and pip-tools"}


def sample(count: int, stacks: int) -> list[int]:
    """Return the numbers of some stacks, spread over the matrix. A step that shares no factor visits them all."""
    step = next(step for step in range(stacks // 2 + 1, stacks + 2) if gcd(step, stacks) == 1)
    return [number * step % stacks for number in range(min(count, stacks))]


def by_hand(row: dict) -> dict:
    """Return what a hand-written session installs and runs for a row: the jobs that compat has a result of."""
    axes = {
        name: version for name, version in row["axes"].items() if name not in PSEUDO and version != "none"
    }
    brought = row["versions"].keys() - axes.keys() - {*PSEUDO}
    jobs = defaultdict(list)
    for result in row["results"]:
        if result["check"] != "imports" and (result["outcome"] != "skipped" or "rehearsal" in result):
            jobs[result["check"], result["ranks"]] += filter(None, [result["part"]])
    return {
        "requirements": [
            *(f"{name}=={version}" for name, version in axes.items()),
            *sorted(brought),
            *row.get("extra", ()),
        ],
        "imports": list(axes),
        "as_of": row["as_of"],
        "jobs": [[check, ranks, parts] for (check, ranks), parts in jobs.items()],
        "may_fail": row["status"] != "good" or bool(row.get("warnings")),
    }


def warm(matrix: Path, scratch: Path, pip_sample: int) -> list[str]:
    """Download everything: into uv's cache, and for pip into a folder of wheels. Return the stacks' ids."""
    packages = Packages(read_matrix(matrix))
    runner = RUNNERS["venv"](packages, Options(), Manifests(Cache().area("manifests")), Progress())
    (scratch / "wheels").mkdir()
    installed, stacks = set(), expand(packages.matrix, as_written, Selection())
    for_pip = sample(pip_sample, len(stacks))
    for number, stack in enumerate(stacks):
        lock = packages.lock(stack)
        if not installed.issuperset(lock.pins.values()):
            with runner.environment(lock, stack):
                installed.update(lock.pins.values())
        for wheel in packages.wheels.wheels(lock, lambda files, size: None) if number in for_pip else ():
            if not (link := scratch / "wheels" / wheel.path.name).exists():
                link.symlink_to(wheel.path)
    return [stack.id for stack in stacks]


def time_baseline(session: str, numbers: list[int], scratch: Path, variables: dict[str, str]) -> list[float]:
    """The seconds of each stack, with every core kept busy."""

    def one(number: int) -> float:
        started, folder = time.monotonic(), scratch / f"{session}-{number}"
        command = [
            "-m",
            "nox",
            "-f",
            HERE / "baselines/noxfile.py",
            "--envdir",
            folder,
            "-s",
            f"{session}({number})",
        ]
        result = subprocess.run([sys.executable, *command], env=variables, capture_output=True, text=True)
        seconds = time.monotonic() - started
        shutil.rmtree(folder)
        if result.returncode:
            sys.exit(f"{session}({number}) failed, so its time says nothing:\n{result.stderr[-3000:]}")
        return seconds

    with ThreadPoolExecutor(cores()) as threads:
        return list(threads.map(one, numbers))


def time_compat(matrix: Path, out: Path, variables: dict[str, str], *flags: str) -> tuple[float, dict]:
    started = time.monotonic()
    command = [
        sys.executable,
        "-m",
        "compat",
        "run",
        matrix,
        "--device",
        "cpu",
        "--out",
        out,
        "--json",
        *flags,
    ]
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"compat run failed, so its time says nothing:\n{result.stderr[-3000:]}")
    return time.monotonic() - started, json.loads(result.stdout)


def verdicts(run: dict) -> dict:
    def of(result: dict) -> tuple:
        measured = result.get("measurements", {})
        return (
            result["check"],
            result["outcome"],
            result["cause"],
            measured.get("losses"),
            measured.get("scores"),
        )

    return {row["id"]: (row["status"], row["lock"], list(map(of, row["results"]))) for row in run["rows"]}


def race(args: argparse.Namespace, stacks: list[str], scratch: Path, variables: dict[str, str]) -> dict:
    """The three ways take turns, since a machine's speed drifts. Gives compat's last run."""
    rounds, total = args.rounds, len(stacks)
    samples = {"with_uv": sample(args.uv_sample, total), "with_pip": sample(args.pip_sample, total)}
    ours, theirs = [], {session: [] for session in samples}
    for number in range(rounds):
        for folder in ("cache", "out"):  # no lock, venv, bytecode or listing is left from before
            shutil.rmtree(scratch / folder, ignore_errors=True)
        os.sync()
        seconds, run = time_compat(args.matrix, scratch / "out", variables)
        ours.append(seconds)
        sessions = {row["id"]: by_hand(row) for row in run["rows"]}
        Path(variables["BENCH_STACKS"]).write_text(json.dumps([sessions[stack] for stack in stacks]))
        for session, numbers in samples.items():
            share = numbers[len(numbers) * number // rounds : len(numbers) * (number + 1) // rounds]
            theirs[session] += time_baseline(session, share, scratch, variables)
    rows = [("compat run", total, fmean(ours))]
    rows += [(NAMES[s], len(times), fmean(times) * total / cores()) for s, times in theirs.items() if times]
    cells = [
        (name, count, f"{seconds:.0f} s", f"{seconds / fmean(ours):.1f}×") for name, count, seconds in rows
    ]
    print(
        tabulate(cells, headers=["", "stacks timed", f"{total} stacks on {cores()} cores", "against compat"])
    )
    print("\ncompat's rounds:", ", ".join(f"{seconds:.0f} s" for seconds in ours))
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "matrix", nargs="?", type=Path, default=GRID, help="with exact versions and dates; default: grid.toml"
    )
    parser.add_argument(
        "--rounds", type=int, default=3, help="runs of compat, each followed by some baselines"
    )
    parser.add_argument("--uv-sample", type=int, default=12, help="stacks timed with nox and uv")
    parser.add_argument("--pip-sample", type=int, default=6, help="stacks timed with nox and pip-tools")
    parser.add_argument(
        "--audit", action="store_true", help="also run with --no-reuse, and compare the results"
    )
    args = parser.parse_args()
    cache = Cache()
    with tempfile.TemporaryDirectory(dir=cache.area("work")) as folder:
        scratch = Path(folder)
        stacks = warm(args.matrix, scratch, args.pip_sample)
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PIP_"))}
        variables |= {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PIP_CONFIG_FILE": os.devnull,
            "UV_CACHE_DIR": str(cache.uv),
            "COMPAT_CACHE": str(scratch / "cache"),
            "BENCH_PROGRAMS": str(install_programs(cache.area("programs"))),
            "BENCH_STACKS": str(scratch / "stacks.json"),
            "BENCH_WHEELS": str(scratch / "wheels"),
        }
        run = race(args, stacks, scratch, variables)
        good = sum(row["status"] == "good" for row in run["rows"])
        print(
            f"In the last, {good} stacks were good, {run['ran']} checks ran and {run['reused']} results were reused."
        )
        print("Seconds of each kind of work, summed over what ran side by side:", run["seconds"])

        no_network = dict.fromkeys(("https_proxy", "HTTPS_PROXY"), "http://")  # any request would fail
        seconds, rerun = time_compat(args.matrix, scratch / "out", variables | no_network)
        print(f"An unchanged rerun with no network: {seconds:.2f} s, {rerun['ran']} checks.")

        if args.audit:
            seconds, everything = time_compat(args.matrix, scratch / "audit", variables, "--no-reuse")
            if verdicts(everything) != verdicts(run):
                sys.exit("Outcomes, causes, losses or scores differ between the runs with and without reuse.")
            print(f"With --no-reuse: {seconds:.0f} s, {everything['ran']} checks, and identical results.")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    main()
