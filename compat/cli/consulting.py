"""What the commands that run nothing share: their options."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from compat.advice.purpose import Purpose
from compat.advice.question import Question, ask
from compat.advice.tables import Tables
from compat.checks.catalog import selectors
from compat.envfiles.listing import Listing
from compat.envfiles.reader import current_environment, read_environment

_MOST_DAYS = 36_500


def days(text: str) -> int:
    if not text.isdecimal() or int(text) > _MOST_DAYS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of days. Give one such as 30.")
    return int(text)


def complete_with(option: argparse.Action, words: Sequence[str]) -> None:
    """Have Tab offer these words for an option that takes other values too."""
    option.completer = lambda **_: words  # type: ignore[attr-defined]


def add_source(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--from",
        dest="file",
        type=Path,
        metavar="FILE",
        help="a freeze, lock, requirements file, conda list or bug report; - is standard input",
    )
    source.add_argument("--python", metavar="PATH", help="the environment of this interpreter")


def add_tables(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--table",
        action="append",
        default=[],
        metavar="DIR|URL",
        help="may be repeated (default: compat-out if present, and the table that ships)",
    )


def add_options(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    purpose = parser.add_argument(
        "--for",
        dest="purpose",
        action="append",
        default=[],
        metavar="CHECK",
        help="only what you do, such as trl/sft or finetune,eval (default: every check that applies)",
    )
    parser.add_argument(
        "--model",
        metavar="MODEL",
        help="a model type such as gemma3, a config.json, its folder, or a hub name",
    )
    hardware = parser.add_argument("--on", metavar="HARDWARE", help="cpu, cuda, or a GPU model such as H100")
    parser.add_argument("--driver", metavar="VERSION", help="NVIDIA's, such as 535.104.05")
    complete_with(purpose, selectors())
    complete_with(hardware, ("cpu", "cuda"))
    add_tables(parser)


def read_tables(args: argparse.Namespace) -> Tables:
    return Tables.load(args.table, Purpose.parse(args.purpose, args.model))


def read_listing(args: argparse.Namespace) -> Listing:
    return read_environment(args.file) if args.file else current_environment(args.python)


def read_question(args: argparse.Namespace) -> tuple[Question, Sequence[str]]:
    """Return the question, and the notes on reading its file. With no spec or file, it is about this environment."""
    listing = read_listing(args) if args.file or args.python or not args.specs else Listing({})
    return ask(args.specs, listing, args.on, args.driver), listing.notes
