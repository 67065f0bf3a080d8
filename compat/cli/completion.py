"""compat completion"""

import argparse

from argcomplete.shell_integration import shellcode

from compat.cli.output import emit_json
from compat.errors import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish", "powershell"))


def execute(args: argparse.Namespace) -> Exit:
    script = shellcode(["compat"], shell=args.shell)
    if args.json:
        emit_json({"script": script})
    else:
        print(script)
    return Exit.YES
