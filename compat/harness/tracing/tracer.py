"""Hooks that see what one process uses. When in doubt they note more, or that they are blind."""

from __future__ import annotations

import atexit
import os
import sys
from _thread import get_ident
from importlib.machinery import FileFinder

from .. import probes
from . import metadata_watch, native, startup
from .notes import Notes, at_descriptor
from .spawn_watch import SpawnWatch

TYPE_CHECKING = False  # importing typing would slow the start of every process
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

_IMPORT_SYSTEM = ("importlib._bootstrap_external", "_frozen_importlib_external")
# Functions of the C library that would do, through ctypes, what the hooks are there to see.
_UNSEEN_IN_C = {
    *("open", "open64", "openat", "fopen", "fopen64", "opendir", "stat", "access"),
    *("system", "popen", "execv", "execve", "execvp", "execl", "execlp", "posix_spawn", "posix_spawnp"),
    *("setenv", "putenv", "unsetenv", "clearenv"),
}


class Tracer:
    def __init__(self, folder: str) -> None:
        self.notes = Notes(folder)
        self._libraries: set[str] = set()
        self._listers = set(_IMPORT_SYSTEM)

    def start(self) -> None:
        notes, spawns = self.notes, SpawnWatch(self.notes, self._link)
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._open,
            "sqlite3.connect": self._connect,
            "lookup": notes.touch,
            "search": self._search,
            "os.chdir": notes.touch,
            "os.listdir": self._list,
            "os.scandir": self._list,
            "os.symlink": self._symlink,
            "os.link": lambda source, _, source_at, __: notes.touch(at_descriptor(source_at, source)),
            "os.rename": self._rename,
            "import": lambda name, file, *_: self._load(file),
            "ctypes.dlopen": self._load,
            "ctypes.dlsym": self._find_symbol,
            **spawns.handlers(),
        }
        startup.note_all(notes)
        self._watch_imports()
        for name in ("stat", "lstat", "access", "readlink", "open"):
            _Lookup(name, self._audit, notes.touched).install()
        self._watch_exit()
        spawns.watch_fork_exec(self._audit)
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in self._handlers or get_ident() in self.notes.busy:
            return
        handler, busy = self._handlers[event], self.notes.busy
        busy.add(get_ident())
        try:
            handler(*arguments)
        except Exception as error:  # the check must never fail for being watched
            self.notes.blind(f"{event}: {error!r}")
        finally:
            busy.discard(get_ident())

    def _open(self, path: Any, mode: str | None, _flags: int) -> None:
        if isinstance(path, int) or path == self.notes.file:
            return
        if mode is None:  # by os.open, whose descriptor can stand for a folder
            self.notes.hand_over(path)
        else:
            self.notes.touch(path)

    def _connect(self, database: Any) -> None:
        path = os.fsdecode(database)
        self.notes.touch(path[len("file:") :].partition("?")[0] if path.startswith("file:") else path)

    def _symlink(self, source: Any, link: Any, at: int) -> None:
        """Note the link's target, since native code can follow it unseen."""
        folder = os.path.dirname(os.fsdecode(at_descriptor(at, link)))
        self.notes.hand_over(os.path.join(folder, os.fsdecode(source)))
        self.notes.links_changed()

    def _rename(self, source: Any, target: Any, source_at: int, target_at: int) -> None:
        self.notes.hand_over(source := at_descriptor(source_at, source))
        if os.path.islink(source):
            self.notes.links_changed()

    def _find_symbol(self, library: Any, name: Any) -> None:
        if name in _UNSEEN_IN_C:
            self.notes.blind(f"called {name} through ctypes")

    def _load(self, library: Any, inherited: tuple[str, ...] = ()) -> None:
        """Note a shared library, and each place where the loader would look for those that it needs."""
        if library is None or "/" not in os.fsdecode(library):
            return
        notes, library = self.notes, os.path.abspath(os.fsdecode(library))
        notes.touch(library)
        if library in self._libraries or ".so" not in os.path.basename(library):
            return
        self._libraries.add(library)
        folders, needed = native.search(notes.reached(library))
        searched = tuple(dict.fromkeys([*filter(notes.inside, folders), *inherited]))
        for folder in searched:
            notes.touch(folder)  # it may also load libraries from there that it does not declare
            for name in needed:
                self._load(os.path.join(folder, name), searched)

    def _link(self, library: str, folders: list[str]) -> None:
        self._libraries.clear()  # those already seen may find other libraries in these folders
        self._load(
            os.path.abspath(library), tuple(filter(self.notes.inside, map(self.notes.reached, folders)))
        )

    def _list(self, path: Any) -> None:
        lister = sys._getframe(2).f_globals.get("__name__", "")
        path = at_descriptor(path, ".") if isinstance(path, int) else path or "."
        relative = self.notes.inside(path := self.notes.reached(path))
        if relative is None:
            return
        if relative in self.notes.sites or "/" not in relative:
            if lister not in self._listers:  # these list a folder only to answer for one name, which is noted
                self.notes.note(probes.ALL)
        else:
            self.notes.touch(path)

    def _watch_imports(self) -> None:
        """Watch every search of a folder for a module, whether it finds one or not."""
        find_spec = FileFinder.find_spec

        def watched(finder: FileFinder, name: str, target: ModuleType | None = None) -> Any:
            spec = find_spec(finder, name, target)
            self._audit("search", (finder.path, name.rpartition(".")[2], spec and spec.origin))
            if spec and spec.loader and name.endswith(metadata_watch.MODULES):
                self._after_import(spec.loader, self._watch_metadata)
            return spec

        FileFinder.find_spec = watched  # type: ignore[method-assign, assignment]
        for name, module in list(sys.modules.items()):
            if name.endswith(metadata_watch.MODULES):
                self._watch_metadata(module)

    def _search(self, folder: str, module: str, found: str | None) -> None:
        notes = self.notes
        folder = notes.reached(folder)
        if (relative := notes.inside(folder)) in notes.sites:
            # Finding a package tells only that it is there. Importing it opens its files, which is noted then.
            is_source_package = (found or "").endswith("/__init__.py")
            notes.note(probes.PRESENT + module if is_source_package else probes.of_entry(module))
        elif relative:
            notes.touch(os.path.join(folder, module))

    @staticmethod
    def _after_import(loader: Any, then: Callable[[ModuleType], None]) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            then(module)

        loader.exec_module = exec_module

    def _watch_metadata(self, module: ModuleType) -> None:
        if metadata_watch.install(self.notes, module):
            self._listers.add(module.__name__)

    def _watch_exit(self) -> None:
        leave = os._exit

        def _exit(status: int) -> None:
            self._end()
            leave(status)

        _exit.__module__, _exit.__qualname__ = "os", "_exit"
        os._exit = _exit  # type: ignore[assignment]
        atexit.register(self._end)  # registered first, so it runs last

    def _end(self) -> None:
        """Finish the trace with the memory map, since shared libraries load one another without Python knowing."""
        try:
            with open("/proc/self/maps") as maps:
                paths = {line[line.find("/") :].rstrip("\n") for line in maps if "/" in line}
        except OSError:
            return
        for path in paths:
            self._audit("ctypes.dlopen", (path,))
        notes = self.notes
        if os.getpid() == notes.pid and not notes.lost_a_line:
            notes.note(probes.ENDED)


class _Lookup:
    """Stands for `os.stat` and its like, which raise no audit event, and for `os.open`, whose event lacks `dir_fd`.

    Not a function: like the built-in that it replaces, it must not become a method when a class holds it.
    """

    def __init__(self, name: str, audit: Callable[[str, tuple[Any, ...]], None], touched: set[str]) -> None:
        self._original, self._audit, self._touched = getattr(os, name), audit, touched
        self.__name__ = self.__qualname__ = name
        self.__module__ = "os"

    def install(self) -> None:
        for able in (
            os.supports_fd,
            os.supports_dir_fd,
            os.supports_follow_symlinks,
            os.supports_effective_ids,
        ):
            if self._original in able:
                able.add(self)
        setattr(os, self.__name__, self)

    def __call__(self, path: Any, *arguments: Any, **options: Any) -> Any:
        meant = at_descriptor(options["dir_fd"], path) if "dir_fd" in options else path
        if self.__name__ == "open":
            self._audit("open", (meant, None, 0))
        elif type(meant) is not str or meant not in self._touched:  # imports repeat 50,000 of these calls
            self._audit("lookup", (meant,))
        return self._original(path, *arguments, **options)

    def __reduce__(self) -> str:
        return self.__name__
