"""uv and pip-tools behind one interface. They choose versions; hashes come from the index."""

import re
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from packaging.utils import canonicalize_name

from compat import processes
from compat.errors import MachineError
from compat.locking.index import Index
from compat.locking.listing import File, render_page
from compat.locking.target import Target
from compat.locking.uv import Uv, complaint, machine_error
from compat.planning.forms import RUNNING_PYTHON


class Unresolvable(Exception):
    """No set of releases meets the requirements. Unlike a MachineError, this is a verdict."""


@dataclass(frozen=True)
class Request:
    requirements: tuple[str, ...]
    target: Target
    until: str | None = None  # files uploaded later are not seen
    constraints: tuple[str, ...] = ()
    build_files: tuple[File, ...] = ()  # the torch family's, from the torch index
    hidden: tuple[File, ...] = ()  # files of find-links that must not be chosen


class Resolver(Protocol):
    def resolve(self, request: Request) -> dict[str, str]:
        """A version for each package."""


def _pins(output: str) -> dict[str, str]:
    found = re.findall(r"^([A-Za-z0-9][\w.-]*)(?:\[.*\])?==([^\s;]+)", output, re.MULTILINE)
    return {canonicalize_name(name): version for name, version in found}


def _write_inputs(folder: Path, request: Request) -> list[str | Path]:
    (folder / "requirements.in").write_text("\n".join(request.requirements))
    (folder / "constraints.txt").write_text("\n".join(request.constraints))
    inputs: list[str | Path] = [folder / "requirements.in"]
    return [*inputs, "-c", folder / "constraints.txt"] if request.constraints else inputs


@dataclass(frozen=True)
class _Cached:
    pins: dict[str, str]
    stale: set[str]  # packages whose pages uv trusted, though it had not fetched them in this run


class UvResolver:
    """Resolves from uv's cache where that is sure to give what the index would."""

    def __init__(self, uv: Uv, index: Index) -> None:
        self._uv = uv
        self._index = index
        self._fresh: frozenset[str] = frozenset()  # packages whose pages uv fetched in this run
        self._online = threading.Lock()

    def resolve(self, request: Request) -> dict[str, str]:
        with tempfile.TemporaryDirectory(prefix="compat-") as folder:
            arguments = self._arguments(Path(folder), request)
            if not self._index.settings.addresses:
                return self._from_index(arguments)
            if (cached := self._from_cache(arguments)) and not cached.stale:
                return cached.pins
            with self._online:  # one at a time: what it fetches often serves those that wait
                if (cached := self._from_cache(arguments)) and cached.stale:
                    self._refresh(cached, request)
                    cached = self._from_cache(arguments)
                return cached.pins if cached and not cached.stale else self._from_index(arguments)

    def _refresh(self, cached: _Cached, request: Request) -> None:
        """Only the stale pages. Resolving the whole request online may fetch every page again."""
        pins = cached.pins
        wanted = tuple(f"{name}=={pins[name]}" if name in pins else name for name in sorted(cached.stale))
        with tempfile.TemporaryDirectory(prefix="compat-") as folder, suppress(Unresolvable):
            arguments = self._arguments(Path(folder), replace(request, requirements=wanted))
            self._from_index([*arguments, "--no-deps"])

    def _arguments(self, folder: Path, request: Request) -> list[str | Path]:
        try:
            python = self._uv.python(request.target.python)
        except MachineError:
            python = self._uv.python(RUNNING_PYTHON)  # locking needs the real one only for source archives
        arguments = ["pip", "compile", *_write_inputs(folder, request), *self._uv.sources, "--verbose"]
        arguments += ["--no-header", "--no-annotate", "--python", python]
        arguments += [
            "--python-version",
            request.target.python,
            "--python-platform",
            request.target.uv_platform,
        ]
        if request.until:
            arguments += ["--exclude-newer", f"{request.until}.999Z"]
        if request.build_files or request.hidden:
            linked = [
                f for releases in self._index.linked().values() for found in releases.values() for f in found
            ]
            offered = [file for file in (*request.build_files, *linked) if file not in request.hidden]
            page = render_page(
                [file._replace(url=self._index.client.with_login(file.url)) for file in offered]
            )
            (folder / "links.html").write_text(page)
            arguments += ["--find-links", folder / "links.html"]  # in place of the variable
        return arguments

    def _from_cache(self, arguments: list[str | Path]) -> _Cached | None:
        fresh = self._fresh  # as it is before uv reads its cache
        if not fresh:
            return None
        result = self._uv(*arguments, "--offline")
        # Offline, uv passes over a release whose metadata it lacks, with only a warning.
        if result.returncode or re.search("^WARN.*download", result.stderr, re.M):
            return None
        considered = _considered(result.stderr)
        return _Cached(_pins(result.stdout), considered - fresh) if considered else None

    def _from_index(self, arguments: list[str | Path]) -> dict[str, str]:
        # The index's own cache lifetime would hide a release of the last few minutes.
        result = self._uv(*arguments, *([] if self._fresh else ["--refresh"]))
        asked: set[str] = set()
        while stale := (_considered(result.stderr) & _taken_on_trust(result.stderr)) - self._fresh - asked:
            asked |= stale
            result = self._uv(*arguments, *(f"--refresh-package={name}" for name in asked))
        if result.returncode == 0:
            self._fresh |= _considered(result.stderr)
            return _pins(result.stdout)
        reason = complaint(result.stderr)
        if "No solution found" in reason and not re.search(r"could not be queried|\b40[13] [UF]", reason):
            raise Unresolvable(reason.partition("resolving dependencies")[2].lstrip(": ") or reason)
        raise machine_error("uv could not resolve", result.stderr)


def _considered(log: str) -> set[str]:
    return set(re.findall(r"Searching for a compatible version of ([a-z0-9-]+)", log))


def _taken_on_trust(log: str) -> set[str]:
    """The packages whose pages came from uv's cache without a question to the index."""
    return set(re.findall(r"Found fresh response for: \S+/([a-z0-9-]+)/$", log, re.MULTILINE))


class PipToolsResolver:
    """pip-compile, against a view of the sources on loopback that applies the date and the torch build."""

    def __init__(self, uv: Uv, index: Index, cache: Path) -> None:
        self._uv = uv
        self._index = index
        self._cache = cache
        self._guard = threading.Lock()

    def resolve(self, request: Request) -> dict[str, str]:
        from compat.locking.view import serve_view

        python = self._python(request.target.python)
        with (
            tempfile.TemporaryDirectory(prefix="compat-") as folder,
            serve_view(self._index, request) as view,
        ):
            command = [
                python,
                "-m",
                "piptools",
                "compile",
                *_write_inputs(Path(folder), request),
                "--no-config",
            ]
            command += [
                "--output-file",
                "-",
                "--no-header",
                "--no-annotate",
                "--no-emit-options",
                "--allow-unsafe",
            ]
            command += ["--strip-extras", "--cache-dir", self._cache / "pip-tools"]
            environment = self._index.settings.environment()
            environment |= {"PIP_INDEX_URL": view.url, "PIP_CACHE_DIR": str(self._cache)}
            environment["no_proxy"] = (
                f"127.0.0.1,{environment.get('no_proxy') or environment.get('NO_PROXY', '')}"
            )
            result = processes.run(command, env=environment, cwd=Path(folder))
        if view.errors:  # pip reads a failed page as "no such package"
            raise view.errors[0]
        if result.returncode == 0:
            return _pins(result.stdout)
        if re.search("ResolutionImpossible|No matching distribution|DistributionNotFound", result.stderr):
            raise Unresolvable(_pip_reason(result.stderr))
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
