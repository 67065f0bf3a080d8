"""Turns files, folders and standard input into blocks of plain UTF-8, whatever they held."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from compat.errors import InputError
from compat.files import detect_encoding

STANDARD_INPUT = Path("-")

_BLOCK = 1 << 16  # small enough that its words stay in the CPU's cache
_OVERLAP = 600  # so that a phrase is whole on one side of a cut through an endless line
# A log holds stray bytes, so only a byte-order mark makes it anything but UTF-8.
_ENCODINGS = ("utf_8", "utf_16", "utf_32")
_ESCAPES = re.compile(rb"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)|\([A-Z])")
_PACKED: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
# A run's folder also holds weights, data and code, and code quotes every error that it can raise.
_NOT_LOGS = re.compile(
    r"\.(?:safetensors|bin|pt|pth|ckpt|distcp|gguf|np[yz]|arrow|parquet|pkl|model|so|pyc?|ipynb|sh|sbatch|md"
    r"|ya?ml|toml|png|jpe?g|zip|whl|wandb)$|tfevents|^(?:tokenizer|vocab|merges|samples_).*\.(?:jsonl?|txt)$"
)


def list_logs(paths: Sequence[Path]) -> list[Path]:
    logs: list[Path] = []
    for path in paths:
        if path == STANDARD_INPUT or not path.is_dir():
            logs.append(path)
            continue
        inside = [
            file
            for file in sorted(path.rglob("*"))
            if file.is_file()
            and not _NOT_LOGS.search(file.name)
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
        ]
        if not inside:
            raise InputError(f"{path}: this folder holds no logs. Give a log file, or a folder of them.")
        logs += inside
    return list(dict.fromkeys(logs))


def read_blocks(path: Path) -> Iterator[bytes]:
    try:
        with open(0 if path == STANDARD_INPUT else path, "rb") as file:
            yield from split_blocks(file)
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Give a readable log, a folder, or - for a pipe."
        ) from None


def split_blocks(file: io.BufferedReader) -> Iterator[bytes]:
    """Yield blocks that end where a line does, without colours, and with CRLF made LF."""
    data = b""
    for chunk in _as_utf8(_unpacked(file)):
        data += chunk
        if len(data) < _BLOCK:
            continue
        if end := max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1:
            yield _plain(data[:end])
            data = data[end:]
        else:
            yield _plain(data) + b"\r"
            data = data[-_OVERLAP:]
    if data:
        yield _plain(data).removesuffix(b"\n") + b"\n"


def _plain(block: bytes) -> bytes:
    # A search for one byte is many times quicker than any of these replacements.
    if b"\x1b" in block:
        block = _ESCAPES.sub(b"", block)
    if b"\xa0" in block:  # hard spaces, from a log that was pasted
        block = block.replace("\xa0".encode(), b" ")
    block = block.replace(b"\0", b"")
    return block.replace(b"\r\n", b"\n") if b"\r" in block else block


def _unpacked(file: io.BufferedReader) -> Iterator[bytes]:
    opener = next((opener for magic, opener in _PACKED.items() if file.peek().startswith(magic)), None)
    if opener is None:
        yield from iter(lambda: file.read(_BLOCK), b"")
        return
    # A killed job leaves its archive cut short. What came before the cut still counts.
    with opener(file) as packed, suppress(EOFError, OSError, zlib.error, lzma.LZMAError):
        yield from iter(lambda: packed.read1(_BLOCK), b"")


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    head = next(chunks, b"")
    encoding = detect_encoding(head, among=_ENCODINGS)
    if encoding == "utf_8":
        return chain([head.removeprefix(codecs.BOM_UTF8)], chunks)
    return map(str.encode, codecs.iterdecode(chain([head], chunks), encoding, errors="replace"))
