"""compat schema"""

import argparse
import json

from compat.errors import Exit
from compat.planning.json_schema import matrix_schema


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no argument."""


def execute(args: argparse.Namespace) -> Exit:
    print(json.dumps(matrix_schema(), indent=1))
    return Exit.YES
