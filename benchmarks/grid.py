"""Times 36 real stacks three ways, on the same cores and with downloads already cached. `nox -s bench` runs it."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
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

HERE = Path(__file__).parent
GRID = HERE / "grid.toml"
STACKS = 36
NAMES = {"with_uv": "nox and uv", "with_pip": "nox and pip-tools"}


def sample(count: int) -> list[int]:
    """Spread over the grid. 19 shares no factor with 36, so the steps visit every stack and alternate torch."""
    return [number * 19 % STACKS for number in range(count)]


def warm(scratch: Path, for_pip: list[int]) -> None:
    """Downloads everything: into uv's cache, and for pip into a folder of wheels."""
    packages = Packages(read_matrix(GRID))
    runner = RUNNERS["venv"](packages, Options(), Manifests(Cache().area("manifests")), Progress())
    (scratch / "wheels").mkdir()
    installed = set()
    for number, stack in enumerate(expand(packages.matrix, as_written, Selection())):
        lock = packages.lock(stack)
        if not installed.issuperset(lock.pins.values()):
            with runner.environment(lock, stack):
                installed.update(lock.pins.values())
        for wheel in packages.wheels.wheels(lock, lambda files, size: None) if number in for_pip else ():
            if not (link := scratch / "wheels" / wheel.path.name).exists():
                link.symlink_to(wheel.path)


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


def time_compat(out: Path, variables: dict[str, str], *flags: str, matrix: Path = GRID) -> tuple[float, dict]:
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


def race(samples: dict[str, list[int]], rounds: int, scratch: Path, variables: dict[str, str]) -> dict:
    """The three ways take turns, since a machine's speed drifts. Gives compat's last run."""
    ours, theirs = [], {session: [] for session in samples}
    for number in range(rounds):
        for folder in ("cache", "out"):  # no lock, venv, bytecode or listing is left from before
            shutil.rmtree(scratch / folder, ignore_errors=True)
        os.sync()
        seconds, run = time_compat(scratch / "out", variables)
        ours.append(seconds)
        for session, numbers in samples.items():
            share = numbers[len(numbers) * number // rounds : len(numbers) * (number + 1) // rounds]
            theirs[session] += time_baseline(session, share, scratch, variables)
    rows = [("compat run", STACKS, fmean(ours))]
    rows += [(NAMES[s], len(times), fmean(times) * STACKS / cores()) for s, times in theirs.items() if times]
    cells = [
        (name, count, f"{seconds:.0f} s", f"{seconds / fmean(ours):.1f}×") for name, count, seconds in rows
    ]
    print(
        tabulate(cells, headers=["", "stacks timed", f"{STACKS} stacks on {cores()} cores", "against compat"])
    )
    print("\ncompat's rounds:", ", ".join(f"{seconds:.0f} s" for seconds in ours))
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rounds", type=int, default=3, help="runs of compat, each followed by some baselines"
    )
    parser.add_argument("--uv-sample", type=int, default=12, help="stacks timed with nox and uv; up to 36")
    parser.add_argument("--pip-sample", type=int, default=6, help="stacks timed with nox and pip-tools")
    parser.add_argument(
        "--audit", action="store_true", help="also run with --no-reuse, and compare the results"
    )
    args = parser.parse_args()
    cache = Cache()
    with tempfile.TemporaryDirectory(dir=cache.area("work")) as folder:
        scratch = Path(folder)
        warm(scratch, sample(args.pip_sample))
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PIP_"))}
        variables |= {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PIP_CONFIG_FILE": os.devnull,
            "UV_CACHE_DIR": str(cache.uv),
            "COMPAT_CACHE": str(scratch / "cache"),
            "BENCH_PROGRAMS": str(install_programs(cache.area("programs"))),
            "BENCH_WHEELS": str(scratch / "wheels"),
        }
        samples = {"with_uv": sample(args.uv_sample), "with_pip": sample(args.pip_sample)}
        run = race(samples, args.rounds, scratch, variables)
        good = sum(row["status"] == "good" for row in run["rows"])
        print(
            f"In the last, {good} stacks were good, {run['ran']} checks ran and {run['reused']} results were reused."
        )
        print("Seconds of each kind of work, summed over what ran side by side:", run["seconds"])

        no_network = dict.fromkeys(("https_proxy", "HTTPS_PROXY"), "http://")  # any request would fail
        seconds, rerun = time_compat(scratch / "out", variables | no_network)
        print(f"An unchanged rerun with no network: {seconds:.2f} s, {rerun['ran']} checks.")

        newer = scratch / "newer.toml"
        newer.write_text(GRID.read_text().replace('"0.4.9"]', '"0.4.9", "0.4.7"]'))
        seconds, grown = time_compat(scratch / "out", variables, matrix=newer)
        kinds = {
            kind: spent for kind, spent in grown["seconds"].items() if kind not in ("locking", "building")
        }
        print(
            f"One more lm-eval release, 18 more stacks: {seconds:.0f} s, {grown['ran']} checks, of {kinds}."
        )

        if args.audit:
            seconds, everything = time_compat(scratch / "audit", variables, "--no-reuse")
            if verdicts(everything) != verdicts(run):
                sys.exit("Outcomes, causes, losses or scores differ between the runs with and without reuse.")
            print(f"With --no-reuse: {seconds:.0f} s, {everything['ran']} checks, and identical results.")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    main()
