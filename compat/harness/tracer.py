"""Notes what one process touches in its environment. When in doubt it notes more, or that it is blind."""

from __future__ import annotations

import atexit
import os
import site
import sys
from _thread import get_ident
from importlib.machinery import FileFinder

from . import metadata_watch, native, probes, spawn_watch, startup

TYPE_CHECKING = False  # importing typing would slow the start of every process
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

_OPENS = {"open", "sqlite3.connect", "os.chdir", "os.symlink", "os.link"}
_LOADS = {"ctypes.dlopen": 0, "import": 1}  # and which argument is the library
_LISTINGS = {"os.listdir", "os.scandir"}
_SPAWNS = {"subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"}
_WATCHED = _OPENS | _LISTINGS | _SPAWNS | set(_LOADS)
_MOST_REMEMBERED = 50_000  # paths


class Tracer:
    def __init__(self) -> None:
        self.prefixes: tuple[str, ...] = ()  # each ends in a slash; after a move, of both venvs
        self._libraries: set[str] = set()
        self._found: dict[str, None] = {}  # modules, in the order in which their imports began
        self._sites = {os.path.relpath(path, sys.prefix) for path in site.getsitepackages()}
        self._sites |= {path.replace("lib/", "lib64/", 1) for path in self._sites}
        self._listers = {"importlib._bootstrap_external", "_frozen_importlib_external"}
        self.quiet: set[int] = set()  # threads inside a listing whose answers are noted as they are used

    def begin(self, folder: str) -> None:
        """A trace of its own for this process, in the environment that `sys.prefix` now names."""
        self.folder = folder
        self._pid = os.getpid()
        self._file = os.path.join(folder, f"{self._pid}-{os.urandom(4).hex()}")
        self._seen: set[str] = set()
        self._touched: set[str] = set()
        self._lost_a_line = False
        self._own = (os.path.realpath(sys.prefix) + "/", sys.prefix + "/")
        self.prefixes = tuple(dict.fromkeys([*self._own, *self.prefixes]))

    def start(self, folder: str) -> None:
        self.begin(folder)
        startup.note_all(self)
        self._watch_imports()
        for name in ("stat", "lstat", "access"):
            self._watch_lookups(name)
        self._watch_exit()
        spawn_watch.install(self)
        sys.addaudithook(self._audit)

    def note(self, line: str) -> None:
        """Written at once: forked children share the file, and may end without warning."""
        if line not in self._seen:
            self._seen.add(line)
            try:
                file = os.open(self._file, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
                try:
                    os.write(file, line.replace("\n", " ").encode(errors="replace") + b"\n")
                finally:
                    os.close(file)
            except OSError:
                self._lose_a_line()

    def answered(self, probe: str, path: Any) -> None:
        """Notes a question that was put to the environment which holds this path."""
        self.note(probe)
        if self.prefixes[-1] not in self._own and not f"{_absolute(path)}/".startswith(self._own):
            self.note(probes.BORROWED + probe)

    def _lose_a_line(self) -> None:
        self._lost_a_line = True
        try:  # a forked child's flag dies with it, and a folder needs no descriptor
            os.mkdir(f"{self._file}.lost")
        except OSError:
            return

    def inside(self, path: Any) -> str | None:
        """The path relative to the environment, if it lies there."""
        try:
            text = _absolute(path) + "/"
        except (TypeError, ValueError, OSError):
            return None
        for prefix in self.prefixes:
            if text.startswith(prefix):
                return text[len(prefix) :].rstrip("/")
        return None

    def touch(self, path: Any) -> None:
        if get_ident() in self.quiet:
            return
        if type(path) is str and path.startswith("/"):  # realpath asks about the same folders all the time
            if path in self._touched:
                return
            if len(self._touched) < _MOST_REMEMBERED:
                self._touched.add(path)
        relative = self.inside(path)
        if not relative or relative in self._sites:
            return
        for folder in self._sites:
            if relative.startswith(folder + "/"):
                # A module that is loaded by its path may open nothing but its bytecode.
                entry = relative[len(folder) + 1 :].removeprefix("__pycache__/").partition("/")[0]
                self.answered(probes.of_entry(entry), path)
                return
        self.answered(probes.of_outside(relative), path)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _WATCHED:
            return
        try:
            if event in _SPAWNS:
                spawn_watch.observe(self, event, arguments)
            elif event in _LISTINGS:
                self._list(arguments[0] or ".", sys._getframe(1).f_globals.get("__name__", ""))
            elif event in _LOADS:
                self._load(arguments[_LOADS[event]])
            elif event == "open" and self._holds_everything(self.inside(arguments[0])):
                self.answered(probes.ALL, arguments[0])  # names relative to a descriptor cannot be followed
            else:
                self.touch(arguments[0])
        except Exception as error:  # the check must never fail for being watched
            self.note(f"{probes.BLIND} {event}: {error!r}")

    def _holds_everything(self, relative: str | None) -> bool:
        return relative is not None and any(f"/{path}/".startswith(f"/{relative}/") for path in self._sites)

    def _load(self, library: Any, inherited: tuple[str, ...] = ()) -> None:
        """Notes a shared library, and each place where the loader would look for those that it needs."""
        if library is None or not self.inside(library):
            return
        library = os.path.abspath(os.fsdecode(library))
        self.touch(library)
        if library in self._libraries or ".so" not in os.path.basename(library):
            return
        self._libraries.add(library)
        folders, needed = native.search(library)
        searched = tuple(dict.fromkeys([*filter(self.inside, folders), *inherited]))
        for folder in searched:
            self.touch(folder)  # it may also load libraries from there that it does not declare
            for name in needed:
                self._load(os.path.join(folder, name), searched)

    def _list(self, path: Any, lister: str) -> None:
        relative = self.inside(path)
        if relative is None:
            return
        if relative in self._sites or "/" not in relative:
            if lister not in self._listers:  # these list a folder only to answer for one name, which is noted
                self.answered(probes.ALL, path)
        else:
            self.touch(path)

    def _watch_imports(self) -> None:
        """Every search of a folder for a module passes here, whether it finds one or not."""
        find_spec = FileFinder.find_spec

        def watched(finder: FileFinder, name: str, target: ModuleType | None = None) -> Any:
            spec, last = find_spec(finder, name, target), name.rpartition(".")[2]
            if self.inside(finder.path) in self._sites:
                # Finding a package tells only that it is there. Importing it opens its files, which is noted then.
                is_source_package = spec and (spec.origin or "").endswith("/__init__.py")
                self.answered(
                    probes.PRESENT + last if is_source_package else probes.of_entry(last), finder.path
                )
            elif self.inside(finder.path):
                self.touch(os.path.join(finder.path, last))
            if spec:
                self._found[name] = None
            if spec and spec.loader and name.endswith(metadata_watch.MODULES):
                self._after_import(spec.loader, self._watch_metadata)
            return spec

        FileFinder.find_spec = watched  # type: ignore[method-assign, assignment]
        for name, module in list(sys.modules.items()):
            if name.endswith(metadata_watch.MODULES):
                self._watch_metadata(module)

    @staticmethod
    def _after_import(loader: Any, then: Callable[[ModuleType], None]) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            then(module)

        loader.exec_module = exec_module

    def _watch_metadata(self, module: ModuleType) -> None:
        if metadata_watch.install(self, module):
            self._listers.add(module.__name__)

    def _watch_lookups(self, name: str) -> None:
        """Asking whether a file exists raises no audit event."""
        original = getattr(os, name)
        watched = _Lookup(original, self.touch)
        for abilities in (
            os.supports_fd,
            os.supports_dir_fd,
            os.supports_follow_symlinks,
            os.supports_effective_ids,
        ):
            if original in abilities:
                abilities.add(watched)
        setattr(os, name, watched)

    def _watch_exit(self) -> None:
        leave = os._exit

        def _exit(status: int) -> None:
            self.end()
            leave(status)

        _exit.__module__, _exit.__qualname__ = "os", "_exit"
        os._exit = _exit  # type: ignore[assignment]
        atexit.register(self.end)  # registered first, so it runs last

    def end(self) -> None:
        """Shared libraries load one another without Python knowing; the memory map shows them."""
        try:
            with open("/proc/self/maps") as maps:
                paths = {line[line.find("/") :].rstrip("\n") for line in maps if "/" in line}
        except OSError:
            return
        for path in paths:
            self._load(path)
        if os.getpid() == self._pid and not self._lost_a_line:
            self.note(probes.IMPORTED + " ".join(name for name in list(self._found) if name in sys.modules))
            self.note(probes.ENDED)


def _absolute(path: Any) -> str:
    text = os.fsdecode(path)
    is_plain = text.startswith("/") and not ("/.." in text or "//" in text or "/./" in text)
    return text if is_plain else os.path.abspath(text)


class _Lookup:
    """Not a function: like the built-in that it replaces, it must not become a method when a class holds it."""

    def __init__(self, original: Callable[..., Any], touch: Callable[[Any], None]) -> None:
        self._original, self._touch = original, touch
        self.__name__ = self.__qualname__ = original.__name__
        self.__module__ = "os"

    def __call__(self, path: Any, *arguments: Any, **options: Any) -> Any:
        self._touch(path)
        return self._original(path, *arguments, **options)

    def __reduce__(self) -> str:
        return self.__name__


CURRENT = Tracer()  # of this process; sitecustomize starts it
