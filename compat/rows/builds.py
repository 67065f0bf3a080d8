"""What the rows of a table say of torch's builds."""

from collections.abc import Iterable

from compat.cuda_facts import Build, numbers
from compat.rows.schema import Row


def recorded_builds(rows: Iterable[Row]) -> list[Build]:
    """List the published x86-64 wheels that these rows ran, oldest first.

    A wheel that pins no NCCL was built by conda, by a vendor or from source, and says nothing of PyTorch's own.
    """
    builds = {Build.from_json(row["build"]) for row in rows if "build" in row and row.get("arch") == "x86_64"}
    return sorted((b for b in builds if b.nccl), key=lambda b: (numbers(b.torch), b.torch, b.gpu_code))
