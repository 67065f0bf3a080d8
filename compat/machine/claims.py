"""Claims on cards and ports that every run on this machine respects, whoever started it.

A claim is an flock, so the kernel ends it with its process, however that ends. filelock is not used
because it opens for writing and creation, which Linux denies on another user's file in a sticky folder.
"""

import contextlib
import fcntl
import os
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from compat.errors import MachineError

# Not TMPDIR, which differs between users and between jobs.
_FOLDER = "/tmp/compat-claims"

# Above torchrun's defaults, and below the ports that the kernel hands to outgoing connections.
_PORTS = range(29600, 32768)


@dataclass(frozen=True)
class Claim:
    descriptor: int

    def release(self) -> None:
        # Closing alone would leave the lock with a child that has forked and not yet run its program.
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)
        os.close(self.descriptor)


def claim(name: str) -> Claim | None:
    """Claim a card or a port, or return None while another job holds it."""
    path = Path(os.environ.get("COMPAT_CLAIMS") or _FOLDER, quote(name, safe=""))
    try:
        if not os.path.lexists(path):
            _create(path)
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise MachineError(
            f"cannot reserve {name}: {error.strerror}. "
            "Set COMPAT_CLAIMS to a local folder that every user of this machine can write."
        ) from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return Claim(descriptor)


def claim_port() -> tuple[int, Claim]:
    for port in _PORTS:
        if held := claim(f"port-{port}"):
            if _is_free(port):
                return port, held
            held.release()
    raise MachineError(f"no TCP port from {_PORTS[0]} to {_PORTS[-1]} is free. Free one and run again.")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True


def _create(path: Path) -> None:
    with contextlib.suppress(FileExistsError):
        path.parent.mkdir(parents=True)
        path.parent.chmod(0o1777)
    # Linked into place, so that no other user ever meets it with the mode that our umask gave it.
    with tempfile.NamedTemporaryFile(dir=path.parent) as file, contextlib.suppress(FileExistsError):
        os.fchmod(file.fileno(), 0o444)
        os.link(file.name, path)
