"""`compat doctor`: what this machine can run, and why not the rest."""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from compat.cli.output import emit_json
from compat.errors import Exit, InputError
from compat.files import cache_root
from compat.machine.doctor import Room, model_fit, report_on
from compat.machine.hardware import discover
from compat.machine.model_size import parameters_of, parse_count
from compat.rows.wording import count
from compat.sizes import in_words

_MOST_RANKS = 8


def configure(parser: argparse.ArgumentParser) -> None:
    model = parser.add_mutually_exclusive_group()
    model.add_argument(
        "--model", metavar="NAME|DIR|COUNT", help="say whether a fine-tune of this model will fit here"
    )
    model.add_argument("--params", "--parameters", metavar="COUNT", help="the same for a size, such as 8B")
    parser.add_argument("--ranks", type=int, help="ranks of that fine-tune (default: one for each GPU, or 1)")
    parser.add_argument(
        "--checkpoint-dir", type=Path, metavar="DIR", help="where it would save (default: the cache folder)"
    )
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")


def execute(args: argparse.Namespace) -> Exit:
    if args.ranks is not None and not 1 <= args.ranks <= _MOST_RANKS:
        raise InputError(f"--ranks is {args.ranks}. Give the ranks on one machine, from 1 to {_MOST_RANKS}.")
    parameters = None
    if args.params is not None:
        parameters = parse_count(args.params)
    elif args.model is not None:
        parameters = parameters_of(args.model)
    machine, cache = discover(args.device), cache_root()
    report = report_on(machine, cache, sorted({1, 2, 4, 8, args.ranks or 1}))
    whole_cards = sum(not gpu.is_slice for gpu in machine.gpus)
    ranks = args.ranks or min(whole_cards, _MOST_RANKS) or 1
    folder = args.checkpoint_dir or cache
    fit = model_fit(machine, parameters, ranks, folder) if parameters else None
    if args.json:
        emit_json({**report, "model": fit})
        return Exit.YES
    for label, text in _machine_lines(report):
        print(f"{label:<12}{text}")
    if fit:
        print("", *_model_lines(fit, folder, machine.cannot_run(ranks)), sep="\n")
    return Exit.YES


def _machine_lines(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if report["gpus"]:
        gpu = report["gpus"][0]
        # MiB, so that it can be held against nvidia-smi.
        memory = f", {gpu['memory'] // 2**20} MiB each" if gpu["memory"] else ""
        yield "GPUs", f"{len(report['gpus'])} × {gpu['name']}, compute capability {gpu['capability']}{memory}"
        if report["note"]:
            yield "", report["note"]
        yield "Driver", str(report["driver"])
        for cuda in report["cuda"]:
            verdict = "yes" if cuda["can_run"] else f"no: needs driver {cuda['driver_floor']} or newer"
            yield f"CUDA {cuda['major']}", verdict
    else:
        yield "GPUs", f"none: {report['why_no_gpus']}. Rows made here say CPU."
    for number, cuda_version in enumerate(sorted({build["cuda"] for build in report["builds_without_code"]})):
        releases = ", ".join(b["torch"] for b in report["builds_without_code"] if b["cuda"] == cuda_version)
        yield "" if number else "No GPU code", f"CUDA {cuda_version} builds of torch {releases}"
    if report["newest_build"]:
        yield "torch", f"the newest build known to run here: {report['newest_build']}"
    yield "Processor", f"{report['processor']} ({report['arch']}), {count(report['cores'], 'core')} usable"
    yield "Memory", f"{in_words(report['memory'])} available"
    yield "/dev/shm", f"{in_words(report['shm'])} free"
    room = report["environment"]
    yield "Disk", f"{in_words(room['free'])} free in {report['cache']}"
    if not room["fits"]:
        yield (
            "",
            f"too little: {room['case']} takes about {in_words(room['needs'])}. Free some, or move COMPAT_CACHE.",
        )
    for ranks in report["ranks"]:
        verdict = (
            f"yes, on {'GPU' if report['gpus'] else 'CPU'}" if ranks["can_run"] else f"no: {ranks['reason']}"
        )
        yield count(ranks["ranks"], "rank"), verdict
    for name, tool in report["tools"].items():
        yield name, tool["detail"]


def _model_lines(fit: Mapping[str, Any], folder: Path, skip: str | None) -> Iterator[str]:
    size = (
        f"{fit['parameters'] / 1e9:.3g}B" if fit["parameters"] >= 1e9 else f"{fit['parameters'] / 1e6:.3g}M"
    )
    verdict = "fits" if fit["fits"] else "does not fit"
    ranks = count(fit["ranks"], "rank")
    yield f"A full fine-tune of {size} parameters on {ranks} {verdict}, by the first case of each list."
    if skip:
        yield f"It {skip}."
    yield f"One checkpoint with optimizer state ({in_words(fit['checkpoints'][0]['free'])} free in {folder}):"
    for room in fit["checkpoints"]:
        yield _room_line(room) + (f" (room for {room['free'] // room['needs']:,})" if room["fits"] else "")
    yield f"Loading ({in_words(fit['loading'][0]['free'])} of host memory available):"
    yield from map(_room_line, fit["loading"])
    yield "GPU memory and activations are not estimated."


def _room_line(room: Room) -> str:
    return f"  {room['case']:<42}{in_words(room['needs']):>9}  {'fits' if room['fits'] else 'does not fit'}"
