"""uv and pip-tools behind one interface. They choose versions from a view of the sources; hashes are the index's."""

import re
import sys
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from compat import processes
from compat.errors import MachineError
from compat.locking.index import Index
from compat.locking.lockfile import Lock
from compat.locking.request import ResolveRequest
from compat.locking.uv import BACKEND_FAILED, Uv, complaint, machine_error
from compat.locking.view import View, serve
from compat.planning.forms import RUNNING_PYTHON


class Unresolvable(Exception):
    """No set of releases meets the requirements. Unlike a MachineError, this is a verdict."""

    def __init__(self, reason: str, *, is_settled: bool = True) -> None:
        super().__init__(reason)
        self.is_settled = is_settled


@dataclass(frozen=True)
class Resolution:
    versions: dict[str, str]
    # False if the sources lacked a package altogether. A mirror may have it tomorrow, so this is not cached.
    is_settled: bool = True


class Resolver(Protocol):
    def resolve(self, request: ResolveRequest) -> Resolution:
        """A version for each package."""

    def identity(self, python: str) -> str:
        """What decides its answers, apart from the request and the sources."""


def _resolution(output: str, view: View) -> Resolution:
    return Resolution({name: pin.version for name, pin in Lock(output).pins.items()}, not view.missing)


def _refusal(reason: str, request: ResolveRequest, view: View) -> Unresolvable:
    if request.until and re.search("no versions? of|only .* available|No matching distribution", reason):
        reason += f" Only files uploaded by {request.until[:10]} count."
    return Unresolvable(reason, is_settled=not view.missing)


def _write_inputs(folder: Path, request: ResolveRequest) -> list[str | Path]:
    (folder / "requirements.in").write_text("\n".join(request.requirements))
    (folder / "constraints.txt").write_text("\n".join(request.constraints))
    inputs: list[str | Path] = [folder / "requirements.in"]
    return [*inputs, "-c", folder / "constraints.txt"] if request.constraints else inputs


class UvResolver:
    def __init__(self, uv: Uv, index: Index) -> None:
        self._uv = uv
        self._index = index
        self._unbuilt: set[str] = set()  # source packages that could not be asked what they need

    def identity(self, python: str) -> str:
        return f"uv for Python {self._interpreter(python)[1]}"

    def resolve(self, request: ResolveRequest) -> Resolution:
        python, version = self._interpreter(request.target.python)
        unbuilt = frozenset(self._unbuilt)
        view = View(self._index, request, unbuilt)
        with (
            tempfile.TemporaryDirectory(prefix="compat-") as folder,
            serve(view, self._uv.variables) as variables,
        ):
            arguments = ["pip", "compile", *_write_inputs(Path(folder), request), "--no-header"]
            arguments += ["--no-annotate", "--python", python, "--python-version", version]
            result = self._uv(
                *arguments, "--python-platform", request.target.uv_platform, variables=variables
            )
        if result.returncode == 0:
            return _resolution(result.stdout, view)
        reason = complaint(result.stderr)
        if "No solution found" in reason:
            reason = reason.partition("resolving dependencies")[2].lstrip(": ") or reason
            raise _refusal(reason, request, view)
        failed = re.search(r"Failed to (?:download and )?build `([a-z0-9-]+)==", reason)
        if failed and failed[1] not in unbuilt and BACKEND_FAILED.search(reason):
            # It may need the stack's torch. Whether it builds shows when the stack is installed.
            self._unbuilt.add(failed[1])
            return self.resolve(request)
        raise machine_error("uv could not resolve", result.stderr)

    def _interpreter(self, python: str) -> tuple[Path, str]:
        """And the version to resolve for. Locking needs the real interpreter only for source archives."""
        try:
            return self._uv.python(python), self._uv.full_version(python)
        except MachineError:
            return self._uv.python(RUNNING_PYTHON), f"{python}.99"  # whoever installs it gets its last patch


class PipToolsResolver:
    def __init__(self, uv: Uv, index: Index, cache: Path) -> None:
        self._uv = uv
        self._index = index
        self._cache = cache
        self._guard = threading.Lock()

    def identity(self, python: str) -> str:
        return f"pip-tools for Python {self._uv.full_version(python)}"

    def resolve(self, request: ResolveRequest) -> Resolution:
        python, view = self._python(request.target.python), View(self._index, request)
        with (
            tempfile.TemporaryDirectory(prefix="compat-") as folder,
            serve(view, self._index.settings.environment()) as variables,
        ):
            command = [python, "-m", "piptools", "compile", *_write_inputs(Path(folder), request)]
            command += ["--no-config", "--output-file", "-", "--no-header", "--no-annotate", "--allow-unsafe"]
            command += ["--no-emit-options", "--strip-extras", "--cache-dir", self._cache / "pip-tools"]
            variables["PIP_CACHE_DIR"] = str(self._cache)
            result = processes.run(command, env=variables, cwd=Path(folder))
        if result.returncode == 0:
            return _resolution(result.stdout, view)
        if re.search("ResolutionImpossible|No matching distribution|DistributionNotFound", result.stderr):
            raise _refusal(_pip_reason(result.stderr), request, view)
        last = result.stderr.strip().rpartition("\n")[2]
        raise machine_error("pip-tools could not resolve", last)

    def _python(self, version: str) -> Path:
        """pip-compile resolves for the interpreter that runs it."""
        if version == RUNNING_PYTHON:
            return Path(sys.executable)
        venv = self._cache / f"python{version}"
        with self._guard:
            if not (venv / "bin" / "pip-compile").exists():
                self._uv("venv", "--clear", "--no-project", "--python", self._uv.python(version), venv)
                result = self._uv("pip", "install", *self._uv.sources, "--python", venv, "pip-tools")
                if result.returncode:
                    raise machine_error(f"could not install pip-tools for Python {version}", result.stderr)
        return venv / "bin" / "python"


def _pip_reason(output: str) -> str:
    said = [
        line.strip().removeprefix("ERROR: ")
        for line in output.splitlines()
        if line.strip().startswith("ERROR")
    ]
    wanted = dict.fromkeys(re.findall(r"SpecifierRequirement\('([^']+)'\)", output))
    reason = re.sub(r" \((from -r|from versions:) .*?\)+", "", " ".join(said[:2]))
    return f"{reason} In conflict: {', '.join(wanted)}." if len(wanted) > 1 else reason or "No versions fit."
