"""Parses the command line, runs one command, and turns errors into messages and exit codes."""

import argparse
import atexit
import gc
import importlib
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from types import ModuleType

from compat import processes
from compat.cli.commands import COMMANDS
from compat.cli.output import emit_json, say
from compat.errors import Bug, CompatError, Exit, MachineError
from compat.redact import without_credentials

_VERBOSE = "show the evidence, every command that compat starts, and the traceback of a bug"


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("compat", version("compat-matrix"))
        parser.exit()


def _import_command(name: str) -> ModuleType:
    """Import a command. An interrupt waits, since inside an extension's start-up it would become another error."""
    received: list[int] = []
    stops = (signal.SIGINT, signal.SIGTERM)
    handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in stops}
    try:
        return importlib.import_module(f"compat.cli.{name}")
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for stop in received:
            signal.raise_signal(stop)


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    """Build the parser. Only the command that is asked for is imported, so that the consulting ones start fast."""
    chosen = next((word for word in words if word[:1] != "-"), None)
    parser = argparse.ArgumentParser(
        prog="compat",
        description="Tells whether a stack for fine-tuning and evals works, before you upgrade to it.",
        epilog="Start with `compat check --from FILE`. `compat COMMAND --help` has examples and exit codes.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    parser.add_argument("-v", "--verbose", action="store_true", help=_VERBOSE)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, about in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=about.summary,
            description=about.summary,
            epilog=about.epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if name == chosen:
            module = _import_command(name)
            module.configure(command)
            command.add_argument("--json", action="store_true", help="one JSON document on standard output")
            command.add_argument(
                "-v", "--verbose", action="store_true", default=argparse.SUPPRESS, help=_VERBOSE
            )
            command.set_defaults(execute=module.execute)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    # Modules and tables live to the end. Looking for cycles in them would take longer than loading them.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # the same clean end as Ctrl-C
    args = argparse.Namespace(json="--json" in arguments, verbose="--verbose" in arguments)
    try:
        if "_ARGCOMPLETE" in os.environ:  # the shell asks for completions
            import argcomplete

            argcomplete.autocomplete(_parser(os.environ.get("COMP_LINE", "").split()[1:]))
        args = _parser(arguments).parse_args(arguments or ["--help"])
        processes.show_commands(args.verbose)
        code = int(args.execute(args))
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        say("compat: interrupted. Everything that had finished is kept.")
        return Exit.INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again at exit
        return Exit.CANNOT_TELL
    except CompatError as error:
        failure = error
    except OSError as error:
        failure = MachineError.of(error)
    except Exception as error:  # exit 1 would read as "broken"
        if args.verbose:
            say(without_credentials(traceback.format_exc()))
        failure = Bug.of(error)
    message = without_credentials(str(failure))
    say(f"compat: {message}")
    if args.json:
        emit_json({"error": message})
    return failure.exit_code
