"""uv and pip-tools behind one interface. They choose versions from a view of the sources; hashes are the index's."""

import re
import sys
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess
from typing import Protocol

from uv import find_uv_bin

from compat import processes
from compat.errors import MachineError
from compat.locking.index import Index
from compat.locking.lockfile import Lock
from compat.locking.request import ResolveRequest
from compat.locking.uv import BACKEND_FAILED, Uv, complaint, machine_error
from compat.locking.view import View
from compat.once import Once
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
        """Choose a version for each package."""

    def identity(self, python: str) -> str:
        """Name what decides its answers, apart from the request and the sources."""


def _compile(command: Sequence[str | Path], view: View, variables: dict[str, str]) -> CompletedProcess[str]:
    """Run `uv pip compile` or pip-compile, which take the same arguments, on the view's request."""
    with view.serving(variables) as variables, tempfile.TemporaryDirectory(prefix="compat-") as folder:
        Path(folder, "requirements.in").write_text("\n".join(view.request.requirements))
        arguments = [*command, "requirements.in", "--no-header", "--no-annotate"]
        if view.request.constraints:
            Path(folder, "constraints.txt").write_text("\n".join(view.request.constraints))
            arguments += ["-c", "constraints.txt"]
        return processes.run(arguments, env=variables, cwd=Path(folder))


def _refusal(reason: str, view: View) -> Unresolvable:
    until = view.request.until
    if until and re.search("no versions? of|only .* available|No matching distribution", reason):
        reason += f" Only files uploaded by {until[:10]} count."
    return Unresolvable(reason, is_settled=not view.missing)


class UvResolver:
    def __init__(self, uv: Uv, index: Index) -> None:
        self._uv = uv
        self._index = index
        self._inspected: Once[object] = Once(retries=True)
        self._unbuilt: set[str] = set()  # source packages that could not be asked what they need

    def identity(self, python: str) -> str:
        return f"uv for Python {self._interpreter(python)[1]}"

    def resolve(self, request: ResolveRequest) -> Resolution:
        python, version = self._interpreter(request.target.python)
        # uv inspects an interpreter once and caches that. Without this, each of the first stacks would do so.
        self._inspected(python, lambda: self._uv("python", "find", "--no-project", python))
        view = View(self._index, request, unbuilt := frozenset(self._unbuilt))
        command = [find_uv_bin(), "pip", "compile", f"--python={python}", f"--python-version={version}"]
        command.append(f"--python-platform={request.target.uv_platform}")
        result = _compile(command, view, self._uv.variables)
        if result.returncode == 0:
            return Resolution(Lock(result.stdout).versions, not view.missing)
        reason = complaint(result.stderr)
        if "No solution found" in reason:
            raise _refusal(reason.partition("resolving dependencies")[2].lstrip(": ") or reason, view)
        failed = re.search(r"Failed to (?:download and )?build `([a-z0-9-]+)==", reason)
        if failed and failed[1] not in unbuilt and BACKEND_FAILED.search(reason):
            # It may need the stack's torch. Whether it builds shows when the stack is installed.
            self._unbuilt.add(failed[1])
            return self.resolve(request)
        raise machine_error("uv could not resolve", result.stderr)

    def _interpreter(self, python: str) -> tuple[Path, str]:
        """Return an interpreter, and the version to resolve for. Only source archives need the real one."""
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
        command: list[str | Path] = [self._python(request.target.python), "-m", "piptools", "compile"]
        command += ["--no-config", "--output-file=-", "--allow-unsafe", "--no-emit-options", "--strip-extras"]
        command += ["--cache-dir", self._cache / "pip-tools"]
        view = View(self._index, request)
        result = _compile(command, view, self._uv.variables | {"PIP_CACHE_DIR": str(self._cache)})
        if result.returncode == 0:
            return Resolution(Lock(result.stdout).versions, not view.missing)
        if re.search("ResolutionImpossible|No matching distribution|DistributionNotFound", result.stderr):
            raise _refusal(_pip_reason(result.stderr), view)
        raise machine_error("pip-tools could not resolve", result.stderr.strip().rpartition("\n")[2])

    def _python(self, version: str) -> Path:
        """Return an interpreter that has pip-tools, which resolves for the Python that runs it."""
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
    errors = re.findall(r"(?m)^\s*ERROR:? *(.*\S)", output)
    wanted = dict.fromkeys(re.findall(r"SpecifierRequirement\('([^']+)'\)", output))
    reason = re.sub(r" \((from -r|from versions:) .*?\)+", "", " ".join(errors[:2]))
    return f"{reason} In conflict: {', '.join(wanted)}." if len(wanted) > 1 else reason or "No versions fit."
