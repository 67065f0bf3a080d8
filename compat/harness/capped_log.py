"""A log that keeps both ends of any amount of output."""

from __future__ import annotations

import re
from contextlib import suppress

HEAD_BYTES = 256 * 1024
TAIL_BYTES = 640 * 1024
_MOST_RESCUED = 5  # of each kind
# Lines that show the machine at fault are rescued from the middle, since they decide the outcome.
_TELLING = (b"No space left", b"Disk quota exceeded", b"out of memory", b"Cannot allocate memory")


class CappedLog:
    def __init__(self, path: str) -> None:
        self._path = path
        self._head = bytearray()
        self._tail = bytearray()
        self._rescued: list[bytes] = []
        self._dropped = 0

    def add(self, data: bytes) -> None:
        room = HEAD_BYTES - len(self._head)
        if room:
            self._head += data[:room]
            # The head is on disk as it comes, for whoever watches; a full disk must not end the supervisor.
            with suppress(OSError), open(self._path, "ab") as file:
                file.write(data[:room])
        self._tail += data[room:]
        if len(self._tail) > 2 * TAIL_BYTES:
            self._trim()

    def _trim(self) -> None:
        middle = bytes(self._tail[:-TAIL_BYTES])
        del self._tail[:-TAIL_BYTES]
        self._dropped += len(middle)
        for words in _TELLING:
            at = middle.find(words)
            if at >= 0 and sum(words in line for line in self._rescued) < _MOST_RESCUED:
                before = middle[max(0, at - 300) : at].rpartition(b"\n")[2]
                self._rescued.append(before + middle[at : at + 300].partition(b"\n")[0] + b"\n")

    def close(self) -> None:
        self._trim()
        head, tail = bytes(self._head), bytes(self._tail)
        if self._dropped:
            # Cut between lines where there are any: half of a secret would escape redaction.
            head = re.sub(rb"\n[^\n]{0,4096}\Z", b"", head)
            tail = re.sub(rb"\A[^\n]{0,4096}\n", b"", tail)
            head += f"\n[compat] {self._dropped:,} bytes of output are left out here\n".encode()
        with open(self._path, "wb") as file:
            file.write(head + b"".join(self._rescued) + tail)
