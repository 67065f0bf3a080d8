"""Source folders to build from: a commit of a git repository, or a copy of a working tree."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from compat import processes
from compat.digest import digest
from compat.errors import InputError, MachineError
from compat.locking.client import Client
from compat.planning.addresses import Git
from compat.redact import without_credentials

_LARGEST_COPIED = 10_000_000  # bytes. Larger files, such as weights, are linked
_NOT_SOURCE = ("__pycache__", "node_modules", ".git", ".nox", ".tox")


def git(*arguments: str | Path, cwd: Path, **variables: str) -> "subprocess.CompletedProcess[str]":
    """It asks nobody for a password, and writes nothing to a repository that it only reads."""
    quiet = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
    ours = {
        name: v
        for name, v in os.environ.items()
        if name not in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    }
    return processes.run(["git", *arguments], cwd=cwd, env=ours | quiet | variables)


def _remote(client: Client, address: Git, *arguments: str | Path, cwd: Path) -> str:
    """The login travels in variables: any user of a machine can see arguments."""
    variables, number = {}, int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    if (private := client.with_login(address.repository)) != address.repository:
        variables["GIT_CONFIG_COUNT"] = str(number + 1)
        variables[f"GIT_CONFIG_KEY_{number}"] = f"url.{private}.insteadOf"
        variables[f"GIT_CONFIG_VALUE_{number}"] = address.repository
    result = git(*arguments, cwd=cwd, **variables)
    if result.returncode:
        lines = result.stderr.strip().split("\n")
        said = next((line for line in lines if line.startswith(("fatal:", "error:"))), lines[-1])
        raise MachineError(
            without_credentials(
                f"could not fetch {address} ({said}). Check that `git clone` reaches it from here."
            )
        )
    return result.stdout


def locked_commit(client: Client, address: Git) -> Git:
    """With the commit that its branch or tag stands for now."""
    if address.is_locked:
        return address
    ref = address.ref or "HEAD"
    listed = _remote(client, address, "ls-remote", address.repository, ref, f"{ref}^{{}}", cwd=Path("/"))
    commits = {name: commit for commit, name in map(str.split, listed.splitlines())}
    for name in (ref, f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}"):
        if name in commits:
            return address._replace(ref=commits[name])
    if set(ref) <= set("0123456789abcdef"):  # only a clone can complete a short hash
        with tempfile.TemporaryDirectory(prefix="compat-") as scratch:
            _remote(
                client,
                address,
                "clone",
                "--bare",
                "--filter=tree:0",
                address.repository,
                ".",
                cwd=Path(scratch),
            )
            if commit := git(
                "rev-parse", "-q", "--verify", f"{ref}^{{commit}}", cwd=Path(scratch)
            ).stdout.strip():
                return address._replace(ref=commit)
    raise InputError(f"{address.repository} has no branch, tag or commit {ref}. Correct what follows the @.")


@contextmanager
def cloned(client: Client, address: Git, within: Path) -> Iterator[Path]:
    """With its history, from which some builds take their version."""
    with tempfile.TemporaryDirectory(dir=within) as scratch:
        folder = Path(scratch)
        _remote(
            client,
            address,
            "clone",
            "--no-checkout",
            "--filter=blob:none",
            address.repository,
            ".",
            cwd=folder,
        )
        if not git(
            "branch", "--remotes", "--contains", address.ref, cwd=folder
        ).stdout:  # as a pull request's
            with suppress(MachineError):
                _remote(client, address, "fetch", "origin", address.ref, cwd=folder)
        _remote(client, address, "checkout", "--quiet", address.ref, cwd=folder)
        if (folder / ".gitmodules").exists():
            _remote(client, address, "submodule", "update", "--init", "--recursive", cwd=folder)
        yield folder / address.subdirectory


class WorkingTree:
    """A folder's files, but for those that git ignores, environments, and compat's own output."""

    def __init__(self, folder: Path, cache: Path) -> None:
        self._folder = folder
        self._cache = cache
        self._top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
        listed = git("ls-files", "-zco", "--exclude-standard", cwd=folder).stdout if self._top else ""
        paths = [folder / name for name in listed.split("\0") if name] or list(folder.iterdir())
        self._skipped: dict[Path, bool] = {folder: False}
        self._files = sorted({file for path in paths for file in self._below(path)})

    def _is_skipped(self, folder: Path) -> bool:
        if folder not in self._skipped:
            self._skipped[folder] = (
                self._is_skipped(folder.parent)
                or folder == self._cache
                or folder.name in _NOT_SOURCE
                or folder.suffix == ".egg-info"
                or (
                    folder == self._folder / "build" and (folder / "lib").is_dir()
                )  # setuptools would ship its stale files
                or (folder / "pyvenv.cfg").exists()
                or all((folder / name).is_dir() for name in ("records", "locks"))
            )
        return self._skipped[folder]

    def _below(self, path: Path) -> Iterator[Path]:
        if path.is_dir() and not path.is_symlink():
            for child in () if self._is_skipped(path) else path.iterdir():
                yield from self._below(child)
        elif path.exists() and not self._is_skipped(path.parent):
            yield path

    def stamp(self) -> str:
        """Changes when a file does, or the commit."""
        states = [(file, (status := file.stat()).st_size, status.st_mtime_ns) for file in self._files]
        return digest([states, self._top and git("describe", "--tags", "--always", cwd=self._folder).stdout])

    @contextmanager
    def copied(self, within: Path) -> Iterator[Path]:
        """Builds write into their source folder. The rest of its repository is linked around the copy."""
        with tempfile.TemporaryDirectory(dir=within) as scratch:
            source = self._top or self._folder
            copy = Path(scratch, source.name or "source")
            copy.mkdir()
            if self._top:
                (copy / ".git").symlink_to(source / ".git")
            for part in self._folder.relative_to(source).parts:
                for sibling in (each for each in source.iterdir() if each.name not in (part, ".git")):
                    (copy / sibling.name).symlink_to(sibling)
                source, copy = source / part, copy / part
                copy.mkdir()
            for file in self._files:
                target = copy / file.relative_to(source)
                target.parent.mkdir(parents=True, exist_ok=True)
                if file.is_file() and file.stat().st_size <= _LARGEST_COPIED:
                    shutil.copy2(file, target)
                elif not target.exists():
                    target.symlink_to(file.resolve())
            yield copy
