"""Lets the supervisor ask a process where it is."""

import faulthandler
import os
import signal

SIGNAL = signal.SIGRTMIN + 7


def keep(folder: str) -> None:
    """Print this process's stack into the folder when the supervisor asks, and on torchrun's SIGTERM."""
    name = f"{os.getpid()}.{os.environ.get('RANK', '')}"
    file = os.open(os.path.join(folder, name), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.register(SIGNAL, file)
    if "RANK" in os.environ:
        faulthandler.register(signal.SIGTERM, file, chain=True)
