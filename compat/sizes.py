"""Numbers of bytes, as people write and read them."""

import os
import re

from compat.errors import InputError

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?)\s*(?:([KMGT])(I?))?B?", re.ASCII)


def size_variable(name: str, *, kilo: int = 1000) -> int | None:
    """Read a size from an environment variable, if it is set. 1KiB is 1024 bytes, and 1KB is `kilo`."""
    written = os.environ.get(name, "").strip()
    if not written:
        return None
    found = _SIZE.fullmatch(written.upper())
    if not found:
        raise InputError(f"{name}={written} is not a size. Write one such as 512MB, 40GB or 16GiB.")
    number, unit, is_binary = found.groups()
    scale: int = (1024 if is_binary else kilo) ** " KMGT".index(unit or " ")
    return int(float(number) * scale)


def in_words(count: float) -> str:
    """Return a size for a person to read: "96.0 GB"."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count / 1e6:.0f} MB"
