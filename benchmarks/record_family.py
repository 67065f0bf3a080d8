"""Fills in the `tensors` and `logits` of model families' files from their `config`, and lays the files out.

Run it with the Python of a stack, in the repository's root:

    STACK/bin/python -m benchmarks.record_family compat/checks/models/families/NAME.json

Use an early release that has the family, since later ones may save tensors under other names than the published
checkpoints have. `tensors` that the file has already are kept.
"""

import dataclasses
import itertools
import json
import re
import sys
import tempfile
import textwrap
from collections import defaultdict
from pathlib import Path

import torch

from compat.checks.common.ranks import Rank
from compat.checks.models.family import Family
from compat.checks.models.recording import recorded

_INDEX = re.compile(r"(?<=\.)\d+(?=\.)")


def folded(tensors):
    """Write names that differ only in their layer's or expert's number as one."""
    groups = defaultdict(list)
    for name, shape in sorted(tensors.items()):
        groups[_INDEX.sub("%s", name), tuple(shape)].append(tuple(_INDEX.findall(name)))
    for (pattern, shape), indexes in groups.items():
        choices = [sorted(set(column)) for column in zip(*indexes, strict=True)]
        if set(itertools.product(*choices)) == set(indexes):
            indexes = [["{" + ",".join(each) + "}" if each[1:] else each[0] for each in choices]]
        yield from ((pattern % tuple(each), shape) for each in indexes)


def laid_out(family):
    fields = {**dataclasses.asdict(family), "tensors": dict(folded(family.tensors))}
    del fields["width"]
    entries = []
    for key, value in filter(lambda item: item[1], fields.items()):
        text = json.dumps(value, separators=(",~", ":~")).replace(',~"', ', "')  # break only before a key
        lines = textwrap.wrap(f'"{key}": {text}', 116, break_long_words=False, break_on_hyphens=False)
        entries.append("  " + "\n    ".join(lines).replace("~", " "))
    return "{\n" + ",\n".join(entries) + "\n}\n"


if __name__ == "__main__":
    for file in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as scratch:
            rank = Rank(0, 1, torch.device("cpu"), False, Path(scratch))
            file.write_text(laid_out(recorded(rank, Family.read(file))))
