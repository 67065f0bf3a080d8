"""`compat recommended`: full stacks that have passed every check, and the files that install one."""

import argparse
import re
import shlex
from pathlib import Path
from textwrap import fill

from tabulate import tabulate

from compat.advice.tables import Tables
from compat.cli import consulting
from compat.cli.output import emit_json
from compat.errors import Exit, InputError
from compat.files import write_atomic
from compat.gpu_fit import fit
from compat.gpu_text import given_gpu
from compat.report import recommended as shown
from compat.report.terminal import WIDTH
from compat.report.text import plain
from compat.rows.builds import builds_of
from compat.rows.recommended import name_of, recommended
from compat.rows.schema import Row

_OVERVIEW = ("name", "transformers", "trl", "deepspeed", "cards", "oldest driver", "passed on")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="only this stack, such as 2.16 or 2.14-vllm")
    parser.add_argument("--on", metavar="CARD", help="only stacks whose torch has code for it, such as V100")
    parser.add_argument(
        "--driver", metavar="VERSION", help="only stacks that this driver can run, such as 535"
    )
    parser.add_argument(
        "--to", type=Path, metavar="DIR", help="write the first stack's lock.txt and Dockerfile there"
    )
    consulting.add_tables(parser)


def execute(args: argparse.Namespace) -> Exit:
    gpu, tables = given_gpu(args.on, args.driver), Tables.load(args.table)
    if gpu.card and not gpu.capability:
        raise InputError(
            f"--on {gpu.card}: compat does not know this card. Give its compute capability, such as 8.6."
        )
    stacks = recommended(tables.published)
    names = list(dict.fromkeys(map(name_of, stacks)))
    if args.name and names and args.name not in names:
        raise InputError(f"No recommended stack is named {args.name!r}. Give one of: {', '.join(names)}.")
    builds = builds_of(stacks)
    named = [row for row in stacks if args.name in (None, name_of(row))]
    fits = [fit({"torch": row["build"]["torch"], "cuda": row["build"]["cuda"]}, gpu, builds) for row in named]
    chosen = [row for row, found in zip(named, fits, strict=True) if found.can_run]
    if chosen and args.to:
        _write(chosen[0], tables, args.to)
    if args.json:
        emit_json({"stacks": [_entry(row, tables) for row in chosen]})
    elif not chosen:
        print(f"No recommended stack fits: {fits[0].reason}." if fits else "This table recommends no stack.")
    elif args.to:
        name, python = name_of(chosen[0]), chosen[0]["versions"]["python"]
        print(plain(f"Wrote the lock and the Dockerfile of {name} to {args.to}. It needs Python {python}."))
    else:
        _show(chosen, args.table)
    return Exit.YES if chosen else Exit.CANNOT_TELL


def _show(stacks: list[Row], tables: list[str]) -> None:
    if len(stacks) > 1:
        lines = [[plain(shown.cells(row)[heading]) for heading in _OVERVIEW] for row in stacks]
        print(tabulate(lines, _OVERVIEW, disable_numparse=True), end="\n\n")
    print(fill(plain(" ".join(shown.describe(stacks[0]))), WIDTH, break_on_hyphens=False))
    print(fill(shown.basis(stacks), WIDTH))
    # An address may hold a password.
    options = "".join(f" --table {'URL' if '://' in table else shlex.quote(table)}" for table in tables)
    install, image = shown.commands(stacks[0], options)
    print(plain(f"Install: {install}"), plain(f"Image:   {image}"), sep="\n")


def _entry(row: Row, tables: Tables) -> dict[str, object]:
    kept = {key: row.get(key) for key in ("id", "versions", "device", "gpu", "build", "date")}
    return {
        "name": name_of(row),
        **kept,
        "lock": tables.locate(row, row["lock"]),
        "install": tables.install(row),
    }


def _write(row: Row, tables: Tables, folder: Path) -> None:
    from compat.environments.containers.building import dockerfile  # here, since it loads Docker's client

    python = re.fullmatch(r"3\.\d+", row["versions"]["python"])
    if not python:
        raise InputError(
            f"The table gives no Python for {name_of(row)}. Publish it again with `compat table`."
        )
    recipe = re.sub(r"(?m)^ARG PYTHON=.*", f"ARG PYTHON={python[0]}", dockerfile().decode())
    files = {folder / "lock.txt": tables.lock_text(row), folder / "Dockerfile": recipe}
    for path, text in files.items():
        if path.exists() and path.read_bytes() != text.encode():
            raise InputError(f"{path} exists, and is another file. Remove it, or give --to another folder.")
    for path, text in files.items():
        write_atomic(path, text)
