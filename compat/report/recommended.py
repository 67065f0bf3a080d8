"""The short table of recommended stacks, for table.md and the terminal."""

import shlex
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from compat.cuda_facts import Build, cards, driver_floor
from compat.report.text import escaped, fenced, link
from compat.rows import wording
from compat.rows.recommended import ADDITIONS, FULL_STACK, left_for_a_gpu, name_of, recommended
from compat.rows.schema import Row


def basis(stacks: Sequence[Row]) -> str:
    """Say what the recommendation rests on."""
    is_cpu_only = all(row["device"] == "cpu" for row in stacks)
    where = "on CPU. No GPU has run them" if is_cpu_only else "on the hardware shown"
    return (
        f"Recommended stacks have passed every default check that can run, on one rank and on several, {where}. "
        "Cards and driver are read from torch's wheel, and other packages may need a newer card."
    )


def cells(row: Row) -> dict[str, str]:
    """Give a stack's line of the table, by heading."""
    versions, build = row["versions"], Build.from_json(row["build"])
    left = wording.places(left_for_a_gpu(row))
    return {
        "name": name_of(row),
        "Python": versions["python"],
        "CUDA": build.cuda,
        "cards": _card_range(build),
        "oldest driver": driver_floor(build.cuda) or "unknown",
        "passed on": wording.hardware(row) + (f", without {left}" if left else ""),
        **{name: versions[name] for name in FULL_STACK},
        "also": wording.stack(row, [name for name in (*ADDITIONS, "torchao") if name in versions]),
    }


def describe(row: Row) -> tuple[str, str]:
    """Say what a stack has, and then what it needs and where it passed."""
    line = cells(row)
    names = [name for name in ("python", *FULL_STACK, *ADDITIONS, "torchao") if name in row["versions"]]
    return (
        f"{line['name']}: {wording.stack(row, names)}.",
        f"CUDA {line['CUDA']}, for cards from {line['cards']} and driver {line['oldest driver']} or newer. "
        f"It passed on {line['passed on']}.",
    )


def _card_range(build: Build) -> str:
    """Name the oldest and the newest card that a wheel has code for: "T4 to RTX 5090"."""
    built = [code.partition("+")[0] for code in build.gpu_code]
    names = {capability: each.partition(",")[0] for capability, each in cards().items()}
    oldest = next((name for capability, name in names.items() if build.has_code_for(capability)), None)
    return f"{oldest} to {names.get(built[-1], built[-1])}" if oldest else "unknown"


def commands(row: Row, table: str = "") -> tuple[str, str]:
    """Give the commands that install a stack and that build its image. They work in an empty folder."""
    write = f"compat recommended {shlex.quote(name_of(row))}{table} --to stack"
    install = (row.get("install") or "").replace(row["lock"] or "", "stack/lock.txt")
    return f"{write} && {install}", f"{write} && docker build --tag stack stack"


def markdown_blocks(rows: Sequence[Row]) -> Iterator[str]:
    if not (stacks := recommended(rows)):
        return
    yield "## Recommended stacks"
    yield basis(stacks)
    lines = [{heading: escaped(cell) for heading, cell in cells(row).items()} for row in stacks]
    linked = [
        line | {"name": link(line["name"], row["lock"])} for line, row in zip(lines, stacks, strict=True)
    ]
    yield tabulate(linked, "keys", tablefmt="github", disable_numparse=True)
    yield "A name links to its lock. To install one from this folder, in a new virtual environment of that Python:"
    yield fenced(stacks[0].get("install") or "")
    yield "To build its image, with compat:"
    yield fenced(commands(stacks[0], " --table .")[1])
