"""What makes two rows the same row at different times."""

from compat.table.schema import Row

Place = tuple[str, ...]


def place(row: Row) -> Place:
    """The suite and the hardware. A workload counts by its content, and checks in any order."""
    suite = (
        (" ".join(sorted(row["suite"]["checks"])), row["suite"]["workload_digest"])
        if "suite" in row
        else ("", "")
    )
    return (*suite, row["device"], row.get("gpu") or "", row.get("driver") or "", row.get("arch", "x86_64"))


def identity(row: Row) -> tuple[str, Place]:
    return row["id"], place(row)


def mended(row: Row) -> tuple[str, Place] | None:
    """The identity of the row that this one repairs."""
    return (row["repair"]["of"], place(row)) if "repair" in row else None
