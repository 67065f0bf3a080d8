"""One process's trace file, and the question that using a path puts to the environment.

Each question, and when two stacks give it the same answer:

has:NAME       the package was found, as by find_spec            both have a package of that name
top:NAME       a module or file under it was used or looked for  the same wheels put files under that name
top:bin/NAME   the script was run or looked for                  the same wheel provides it
top:.pth       the process started                               the same wheels have start-up files
dist:NAME      its metadata was asked for                        it is the same wheel
group:NAME     the group's entry points were used                the same wheels have entries in it
all            site-packages was listed, or given to a compiler  the locks hold the same wheels

A namespace package counts as a whole: a check that touches `nvidia` depends on every wheel with files there.
"""

from __future__ import annotations

import os
import posix
import site
import sys
from _thread import get_ident

from .. import probes

TYPE_CHECKING = False  # importing typing would slow the start of every process
if TYPE_CHECKING:
    from typing import Any

_MOST_REMEMBERED = 50_000  # paths
PROGRAMS = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


class Notes:
    def __init__(self, folder: str) -> None:
        self.sites = {os.path.relpath(path, sys.prefix) for path in site.getsitepackages()}
        self.sites |= {path.replace("lib/", "lib64/", 1) for path in self.sites}
        self.quiet: set[int] = set()  # threads inside a listing whose answers are noted as they are used
        self.busy: set[int] = set()  # threads in which the tracer itself is looking at files
        self.standard_library = os.path.dirname(os.__file__) + "/"
        self.folder = folder
        self.pid = os.getpid()
        self.file = os.path.join(folder, f"{self.pid}-{os.urandom(4).hex()}")
        self.lost_a_line = False
        self._seen: set[str] = set()
        self.touched: set[str] = set()
        self.prefixes = tuple(dict.fromkeys([self.real(sys.prefix) + "/", sys.prefix + "/"]))

    def note(self, line: str) -> None:
        """Write a line at once: forked children share the file, and may end without warning."""
        if line not in self._seen:
            self._seen.add(line)
            try:
                file = posix.open(self.file, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
                try:
                    os.write(file, line.replace("\n", " ").encode(errors="replace") + b"\n")
                finally:
                    os.close(file)
            except OSError:
                self._lose_a_line()

    def blind(self, why: str) -> None:
        self.note(f"{probes.BLIND} {why}")

    def _lose_a_line(self) -> None:
        self.lost_a_line = True
        try:  # a forked child's flag dies with it, and a folder needs no descriptor
            os.mkdir(f"{self.file}.lost")
        except OSError:
            return

    def real(self, path: Any) -> str:
        """Follow a path's links, without tracing that."""
        was_busy = get_ident() in self.busy
        self.busy.add(get_ident())
        try:
            return os.path.realpath(os.fsdecode(path))
        finally:
            if not was_busy:
                self.busy.discard(get_ident())

    def inside(self, path: Any) -> str | None:
        """Return the path relative to the environment, if it lies there."""
        try:
            text = absolute(path) + "/"
        except (TypeError, ValueError, OSError):
            return None
        for prefix in self.prefixes:
            if text.startswith(prefix):
                return text[len(prefix) :].rstrip("/")
        return None

    def reached(self, path: Any) -> Any:
        """Return where a path that lies outside the environment leads, since a link may lead into it."""
        try:
            is_plain = self.inside(path) is not None or absolute(path).startswith(self.standard_library)
            return path if is_plain else self.real(path)
        except (TypeError, ValueError, OSError):
            return path

    def links_changed(self) -> None:
        self.touched.clear()

    def holds_everything(self, path: Any) -> bool:
        """Tell whether this is site-packages, or a folder of the environment above it."""
        relative = self.inside(path)
        return relative == "" or any(f"{folder}/".startswith(f"{relative}/") for folder in self.sites)

    def touch(self, path: Any) -> None:
        if get_ident() in self.quiet:
            return
        if type(path) is str and path.startswith("/"):  # realpath asks about the same folders all the time
            if path in self.touched:
                return
            if len(self.touched) < _MOST_REMEMBERED and not path.startswith(("/proc/", "/dev/")):
                self.touched.add(path)
        relative = self.inside(path)
        if relative is None:
            relative = self.inside(self.reached(path))
        if not relative or relative in self.sites:
            return
        for folder in self.sites:
            if relative.startswith(folder + "/"):
                # A module that is loaded by its path may open nothing but its bytecode.
                entry = relative[len(folder) + 1 :].removeprefix("__pycache__/").partition("/")[0]
                self.note(probes.of_entry(entry))
                return
        self.note(probes.of_outside(relative))

    def hand_over(self, path: Any) -> None:
        """Note a path that goes where it cannot be followed: to a descriptor, or to another program."""
        if self.holds_everything(self.reached(path)):
            self.note(probes.ALL)
        else:
            self.touch(path)


def absolute(path: Any) -> str:
    text = os.fsdecode(path)
    is_plain = text.startswith("/") and not ("/.." in text or "//" in text or "/./" in text)
    return text if is_plain else os.path.abspath(text)


def at_descriptor(descriptor: int | None, path: Any) -> Any:
    """Return the path that a call with `dir_fd` means. Audit events give -1 where there is none."""
    if descriptor is None or descriptor < 0 or isinstance(path, int):
        return path
    try:
        return os.path.join(os.readlink(f"/proc/self/fd/{descriptor}"), os.fsdecode(path))
    except (OSError, TypeError):  # the call itself will fail
        return path
