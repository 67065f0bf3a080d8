"""Starts uv, and finds interpreters with it."""

import platform
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import CompletedProcess

from uv import find_uv_bin

from compat import processes
from compat.errors import MachineError
from compat.locking.client import pause
from compat.locking.settings import IndexSettings
from compat.once import Once
from compat.planning.forms import RUNNING_PYTHON
from compat.redact import without_credentials

_DOWNLOADING = (("pip", "sync"), ("pip", "install"), ("build",))
BACKEND_FAILED = re.compile("build backend returned an error|Call to `[^`]+` failed")
_NOT_THE_NETWORK = re.compile(f"No space left|quota exceeded|{BACKEND_FAILED.pattern}|Permission denied")


class Uv:
    def __init__(self, settings: IndexSettings, cache: Path) -> None:
        self.cache = cache
        self.sources = [] if settings.index else ["--no-index"]  # the rest travels in variables
        self.variables = settings.environment() | {"UV_CACHE_DIR": str(cache)}
        self._retries = settings.retries if settings.addresses else 0
        self._pythons: Once[Path] = Once()
        self._versions: Once[str] = Once()

    def __call__(
        self,
        *arguments: str | Path,
        text: str = "",
        keep: Sequence[int] = (),
        variables: Mapping[str, str] | None = None,
    ) -> CompletedProcess[str]:
        """Run uv. If a download fails, run it again without what it cached of the packages that it names.

        uv's own retries cover only lost connections and server errors. It gives up on a proxy's 403 or login
        page, and caches the latter.
        """
        command: list[str | Path] = [find_uv_bin(), *arguments]
        if "--offline" in arguments or not any(arguments[: len(words)] == words for words in _DOWNLOADING):
            return processes.run(command, env=variables or self.variables, text=text, keep=keep)
        variables = system_certificates() | dict(variables or self.variables)
        failures: Counter[frozenset[str]] = Counter()
        blamed: frozenset[str] = frozenset()
        while True:
            refresh = [f"--refresh-package={name}" for name in sorted(blamed)]
            result = processes.run([*command, *refresh], env=variables, text=text, keep=keep)
            if result.returncode == 0 or _NOT_THE_NETWORK.search(result.stderr):
                return result
            blamed = _named_in(complaint(result.stderr), text)
            if failures[blamed] >= self._retries or failures.total() >= 5 * self._retries:
                return result
            pause(failures[blamed])
            failures[blamed] += 1

    def python(self, version: str) -> Path:
        if version == RUNNING_PYTHON:
            return Path(sys.executable).resolve()
        return self._pythons(version, lambda: self._find(version))

    def full_version(self, version: str) -> str:
        """Return "3.11.7" for "3.11"."""

        def ask() -> str:
            program = "import sys; print(*sys.version_info[:3], sep='.')"
            return processes.run([self.python(version), "-ISc", program]).stdout.strip() or version

        return platform.python_version() if version == RUNNING_PYTHON else self._versions(version, ask)

    def _find(self, version: str) -> Path:
        found = self("python", "find", "--system", "--no-project", f"cpython@{version}")
        if found.returncode == 0:
            return Path(found.stdout.strip()).resolve()
        # pyenv's shims answer only for the version that is selected, so uv misses the others.
        root = Path(self.variables.get("PYENV_ROOT") or Path.home() / ".pyenv")
        if newest := max(root.glob(f"versions/{version}.*/bin/python{version}"), default=None):
            return newest
        raise MachineError(f"this machine has no Python {version}. Install it: uv python install {version}")


def system_certificates() -> dict[str, str]:
    """Tell uv to trust the system's certificates, as pip does. If there are none, it would then trust nothing."""
    import ssl

    return {"UV_SYSTEM_CERTS": "1"} if ssl.get_default_verify_paths().cafile else {}


def _named_in(message: str, requirements: str) -> frozenset[str]:
    """Return the packages of `requirements` that a message names. With no requirements, return all that it quotes."""
    if not requirements:
        return frozenset(re.findall(r"`([a-z0-9]+(?:-[a-z0-9]+)*)[`=<>~! ]", message))
    names = re.findall(r"^[a-z0-9][a-z0-9-]*", requirements, re.MULTILINE)
    return frozenset(names).intersection(re.findall(r"[a-z0-9-]+", message))


def complaint(output: str) -> str:
    """Return what uv said went wrong, on one line."""
    lines = [line.strip() for line in output.splitlines() if not line.startswith("warning:")]
    start = next((n for n, line in enumerate(lines) if line.startswith(("error:", "×"))), 0)
    words = (line.removeprefix("error:").removeprefix("cause:").lstrip("×╰─▶├│ ") for line in lines[start:])
    return without_credentials(" ".join(" ".join(words).split()))


def machine_error(doing: str, output: str) -> MachineError:
    is_full = "No space left" in output or "quota exceeded" in output
    fix = " Free some space, or point COMPAT_CACHE at a larger disk." if is_full else ""
    return MachineError(f"{doing}: {complaint(output)[:1500]}{fix}", "disk-full" if is_full else None)
