"""The arguments that the commands on a matrix share."""

import argparse
import re
from dataclasses import replace
from datetime import date
from pathlib import Path

from compat.checks.catalog import selectors
from compat.errors import InputError
from compat.planning.matrix import Include, Matrix
from compat.planning.reader import MOST_RANKS, read_matrix
from compat.planning.selection import parse_term, split_terms
from compat.records.ownership import refuse_if_foreign
from compat.running.backends import EXECUTORS, RUNNERS, Options

_PACKAGE = Path(__file__).parent.parent
_SECONDS = {"h": 3600, "m": 60, "s": 1}
_PART = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) ?([hms]) ?")
_USUAL_PLACES = (Path("compat.toml"), Path("matrix.toml"), Path("matrix/default.toml"))


def positive(text: str) -> int:
    if not re.fullmatch("[0-9]{1,6}", text) or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 on")
    return int(text)


def duration(text: str) -> float:
    """Read a length of time as seconds, for argparse."""
    words = text.strip().lower()
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(words))
    if _PART.sub("", words) or not seconds:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a length of time. Write one as 2h, 90m, 45s or 1h30m"
        )
    return seconds


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Options.out, metavar="DIR", help="default: %(default)s")


def add_matrix(parser: argparse.ArgumentParser) -> None:
    usual = ", ".join(map(str, _USUAL_PLACES))
    parser.add_argument("matrix", nargs="?", type=Path, help=f"default: {usual}, or else the one that ships")
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="SPEC",
        help='only the stacks with these versions ("torch>=2.6 torchtune==none") or this id, or "required"',
    )
    parser.add_argument("--plan", type=Path, metavar="FILE", help="take the stacks from `compat plan --json`")
    parser.add_argument("--shard", metavar="I/N", help="only the Ith of N shares of the stacks")
    parser.add_argument(
        "--stack", metavar="SPECS", help='this stack instead of the matrix\'s: "torch==2.6.0 trl"'
    )
    parser.add_argument(
        "--checks",
        action="append",
        choices=selectors(),
        metavar="CHECK",
        help="with --stack: only this check or part, such as trl/sft; may be repeated",
    )
    parser.add_argument(
        "--ranks",
        type=int,
        choices=range(1, MOST_RANKS + 1),
        metavar="N",
        help="with --stack: only on N ranks",
    )
    parser.add_argument(
        "--as-of", type=date.fromisoformat, metavar="DATE", help="with --stack: resolve it as of this day"
    )


def add_resolver(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--resolver", choices=("uv", "pip-tools"), default="uv", help="default: %(default)s")


def add_base_image(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--base-image", metavar="NAME", help="default: a slim image of the stack's Python")


def add_runner(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--runner", choices=RUNNERS, default="venv", help="default: %(default)s")
    add_base_image(parser)
    parser.add_argument("--executor", choices=EXECUTORS, default="local", help="default: %(default)s")


def add_machine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", choices=("auto", "cpu", "cuda"), default="auto", help="default: %(default)s"
    )
    parser.add_argument("--jobs", type=positive, metavar="N", help="checks at once; default: as many as fit")
    parser.add_argument(
        "--repeat", type=positive, default=1, metavar="N", help="real runs wanted of each check"
    )


def add_retest(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--retest",
        action="store_true",
        help="run every check again and let the results replace the earlier ones, as after mending the machine",
    )


def options(args: argparse.Namespace) -> Options:
    """Read the options from whichever of the shared arguments the command has."""
    given = {name: getattr(args, name) for name in Options.__dataclass_fields__ if hasattr(args, name)}
    if given.get("runner") == "venv" and (args.base_image or getattr(args, "push", None)):
        raise InputError("--base-image and --push are for images. Add --runner docker.")
    if getattr(args, "push", None):
        from compat.environments.containers.registry import check_repository

        check_repository(args.push)
    if given.get("runner") == "docker" and given.get("executor") == "slurm":
        raise InputError(
            "--runner docker builds images on this machine, where Slurm's nodes cannot see them. Drop one."
        )
    refuse_if_foreign(given.get("out") or Options.out)
    return Options(**given)


def matrix_of(args: argparse.Namespace) -> Matrix:
    if args.stack is None:
        if args.checks or args.ranks or args.as_of:
            raise InputError(
                "--checks, --ranks and --as-of go with --stack. For a matrix, set them in its file."
            )
        return read_matrix(args.matrix or _default_matrix())
    matrix = read_matrix(args.matrix) if args.matrix else Matrix(Path("--stack"))
    terms = {term: parse_term(term, "--stack") for term in split_terms(args.stack)}
    axes = {parsed[0]: (parsed[1],) for parsed in terms.values() if parsed}
    for term in (term for term, parsed in terms.items() if not parsed):
        if not (parsed := parse_term(f"{term}=latest", "--stack")):
            raise InputError(f'--stack: "{term}" is not a package and a version. Write one as torch==2.6.0.')
        axes[parsed[0]] = (parsed[1],)
    if not axes:
        raise InputError('--stack names no package. Write it as --stack "torch==2.6.0 transformers==4.51.3".')
    if args.checks:
        matrix = replace(matrix, checks=tuple(dict.fromkeys(args.checks)))
    if args.ranks:
        matrix = replace(matrix, ranks=(args.ranks,), cpu_ranks=None)
    if args.as_of:
        matrix = replace(matrix, as_of=args.as_of.isoformat())
    return replace(matrix, axes={}, exclude=(), include=(Include(axes),), strategy="full")


def own_matrix() -> Path | None:
    return next((path for path in _USUAL_PLACES if path.is_file()), None)


def _default_matrix() -> Path:
    # The first is its place in a wheel, and the second in a checkout.
    shipped = _PACKAGE / "default.toml", _PACKAGE.parent / "matrix" / "default.toml"
    return own_matrix() or next((path for path in shipped if path.is_file()), _USUAL_PLACES[0])
