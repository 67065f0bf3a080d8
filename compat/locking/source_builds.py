"""Builds a wheel from source: once for each Python, and once for each torch if the build uses torch."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cache
from pathlib import Path
from subprocess import CompletedProcess

from compat.digest import digest
from compat.errors import MachineError
from compat.files import parse_toml
from compat.flocks import locked
from compat.locking.archives import source_files
from compat.locking.index import Index
from compat.locking.lockfile import Lock
from compat.locking.uv import BACKEND_FAILED, Uv, complaint, machine_error
from compat.redact import without_credentials

_USES_TORCH = "uses-torch"  # a file beside a source's wheels
_TORCH = re.compile(r"(?i)torch(?![\w.-])")
_LACKS_TORCH = re.compile(
    r"No module named '?torch\b|(?i:(?:error|exception).*(?:\b(?:py)?torch\b.*\binstall|\binstall.*\b(?:py)?torch\b))"
)
_USUAL_FOR_SETUP_PY = ("wheel", "packaging", "ninja", "psutil")  # torch's extensions use them undeclared
_ERROR = re.compile(
    r"(?m)^\W*([\w.]*(?:Error|Exception): .*|.*\berror: .*|.*: (?:command )?not found|No CMAKE_.*)$"
)
_TOOL = (
    r"(?:nvcc|hipcc|[\w-]*gcc|[\w-]*g\+\+|cc|c\+\+|clang\+*|gfortran|cmake|make|ninja|cargo|rustc|pkg-config)"
)
_NO_TOOLCHAIN = re.compile(
    rf"(?i)(?<![\w.-]){_TOOL}(?![\w.]).*(?:No such file|not found|not installed|must be installed|is required)"
    rf"|(?:No such file or directory|(?:can't|cannot|could not|unable to) (?:find|execute)).*\b{_TOOL}(?![\w.])"
    r"|CUDA_HOME|(?:no|find) .*compiler|No CMAKE_\w+_COMPILER|(?:Python|cu\w+)\.h: No such file"
    r"|detected CUDA version|unsupported GNU version"
)
_OTHER_FAULT_OF_THE_MACHINE = re.compile(
    r"No space left|quota exceeded|Killed signal|Cannot allocate memory|MemoryError|URLError|ConnectionError"
)


class BuildFailed(MachineError):
    """The package's own build went wrong. That is a verdict on a stack, unless this machine lacks a toolchain."""

    def __init__(self, package: str, error: str, output: str, *, lacks_toolchain: bool) -> None:
        fix = " This machine lacks the tools to build it." if lacks_toolchain else ""
        super().__init__(f"{package} does not build: {error.rstrip('.')}.{fix}")
        self.package = package
        self.output = output
        self.lacks_toolchain = lacks_toolchain


def _failure(package: str, output: str) -> MachineError:
    output = without_credentials(output)
    if not BACKEND_FAILED.search(output):
        return machine_error(f"could not build {package}", output)
    own = re.split(r"(?m)^\W*(?:error: )?Failed to build `", output)[0]
    errors = [line.strip() for line in _ERROR.findall(own)] or own.strip().split("\n")[-1:]
    if fault := next(filter(_OTHER_FAULT_OF_THE_MACHINE.search, errors), None):
        return machine_error(f"could not build {package}", fault)
    tool = next(filter(_NO_TOOLCHAIN.search, errors), None)
    compiler = next((line for line in errors if re.search(r":\d+(:\d+)?\)?: (fatal )?error", line)), None)
    error = tool or compiler or errors[-1] or complaint(output)
    return BuildFailed(package, error[:300], output[-20_000:], lacks_toolchain=bool(tool))


def _build_requirements(source: Path) -> list[str]:
    with suppress(ValueError, KeyError, TypeError):
        return list(map(str, parse_toml(source_files(source)["pyproject.toml"])["build-system"]["requires"]))
    return ["setuptools"]


class SourceBuilder:
    """Building needs the index, for the build's own requirements; images and offline runs have none."""

    def __init__(self, index: Index, uv: Uv) -> None:
        self._index = index
        self._uv = uv
        self._failures: dict[Path, MachineError] = {}  # since a build may take an hour to fail

    def uses_torch(self, place: Path) -> bool:
        return (place / _USES_TORCH).exists()

    def wheel(
        self,
        package: str,
        source: Callable[[], AbstractContextManager[Path]],
        place: Path,
        python: str,
        stack: Callable[[], Lock],
    ) -> Path:
        """Return the wheel that `place` keeps, or build it.

        `source` opens an archive or a folder. `stack` gives the lock with the torch to build against.
        """
        place.mkdir(parents=True, exist_ok=True)
        with locked(place.parent.with_name(f".source-{place.name[-2:]}.lock")), ExitStack() as held:
            opened = cache(lambda: held.enter_context(source()))
            if not self.uses_torch(place):
                with suppress(_NeedsTorch):
                    folder = place / f"python{python}"
                    return self._kept(folder, lambda out: self._isolated(package, opened(), python, out))
                (place / _USES_TORCH).touch()
            lock = stack()
            if "torch" not in lock.pins:
                error = "it imports torch while building, and this stack has no torch"
                raise BuildFailed(package, error, error, lacks_toolchain=False)
            folder = place / f"python{python}-torch-{digest(lock.pins['torch'])}"
            return self._kept(folder, lambda out: self._with_torch(package, opened(), python, lock, out))

    def _kept(self, folder: Path, build: Callable[[Path], None]) -> Path:
        if folder in self._failures:
            raise self._failures[folder]
        if not (wheel := next(folder.glob("*.whl"), None)):
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                try:
                    build(Path(scratch))
                except MachineError as error:
                    self._failures[folder] = error
                    raise
                folder.mkdir(exist_ok=True)
                built = next(Path(scratch).glob("*.whl"))
                wheel = built.replace(folder / built.name)
        os.utime(wheel)  # for eviction
        return wheel

    def _isolated(self, package: str, source: Path, python: str, out: Path) -> None:
        if any(map(_TORCH.match, _build_requirements(source))):  # uv would take the newest torch
            raise _NeedsTorch
        options = ("--wheel", f"--out-dir={out}", *self._uv.sources)
        result = self._uv("build", source, *options, "--python", self._uv.python(python))
        if result.returncode:
            raise _NeedsTorch if _LACKS_TORCH.search(result.stderr) else _failure(package, result.stderr)

    def _with_torch(self, package: str, source: Path, python: str, lock: Lock, out: Path) -> None:
        """Build in a venv that has the lock's wheels and the tools of the build."""
        venv, uv, index = out / "venv", self._uv, self._index
        options = (f"--python={venv}", *uv.sources)

        def install(lines: Iterable[str], *flags: str) -> CompletedProcess[str]:
            return uv("pip", "install", *options, *flags, "-r", "-", text="\n".join(lines))

        def check(result: CompletedProcess[str]) -> None:
            if result.returncode:
                raise machine_error(f"could not prepare to build {package}", result.stderr)

        check(uv("venv", "--no-project", "--python", uv.python(python), venv))
        pins = [pin for pin in lock.pins.values() if not index.is_built_here(pin, lock)]
        check(install((index.install_line(pin, lock) for pin in pins), "--no-deps"))
        check(install(line for line in _build_requirements(source) if not _TORCH.match(line)))
        if "setup.py" in source_files(source):
            install(filter(index.releases, _USUAL_FOR_SETUP_PY))
        variables = uv.variables | {"PATH": f"{venv / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"}
        arguments = ("--wheel", "--no-build-isolation", f"--out-dir={out}", *options)
        result = uv("build", source, *arguments, variables=variables)
        if result.returncode:
            raise _failure(package, result.stderr)


class _NeedsTorch(Exception):
    """The build imports torch, so it has to run where the stack's own torch is installed."""
