"""Source folders to build from: a commit of a git repository, or a copy of a working tree."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from subprocess import CompletedProcess

from compat import processes
from compat.digest import digest
from compat.errors import InputError, MachineError
from compat.locking.settings import IndexSettings
from compat.planning.addresses import Git
from compat.records.ownership import is_output
from compat.redact import without_credentials

_LARGEST_COPIED = 10_000_000  # bytes. Larger files, such as weights, are linked
_NOT_SOURCE = ("__pycache__", "node_modules", ".git", ".nox", ".tox")
_SET_BY_HOOKS = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")  # they would point git at another repository


def git(*arguments: str | Path, cwd: Path, **variables: str) -> CompletedProcess[str]:
    """Run git so that it asks for no password, and writes nothing to a repository that it only reads."""
    quiet = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
    inherited = {name: value for name, value in os.environ.items() if name not in _SET_BY_HOOKS}
    return processes.run(["git", *arguments], cwd=cwd, env=inherited | quiet | variables)


def _git_with_login(settings: IndexSettings, address: Git, cwd: Path, *arguments: str) -> str:
    """Run git against a remote. The login travels in variables, since every user can see arguments."""
    variables, number = {}, int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    if (private := settings.with_login(address.repository)) != address.repository:
        variables["GIT_CONFIG_COUNT"] = str(number + 1)
        variables[f"GIT_CONFIG_KEY_{number}"] = f"url.{private}.insteadOf"
        variables[f"GIT_CONFIG_VALUE_{number}"] = address.repository
    result = git(*arguments, cwd=cwd, **variables)
    if result.returncode:
        lines = without_credentials(result.stderr).strip().split("\n")
        said = next((line for line in lines if line.startswith(("fatal:", "error:"))), lines[-1])
        shown = without_credentials(str(address))
        raise MachineError(f"could not fetch {shown} ({said}). Check that `git clone` reaches it from here.")
    return result.stdout


def locked_commit(settings: IndexSettings, address: Git) -> Git:
    """Replace a branch or tag with the commit that it stands for now."""
    if address.is_locked:
        return address
    ref, remote = address.ref or "HEAD", partial(_git_with_login, settings, address)
    listed = remote(Path("/"), "ls-remote", address.repository, ref, f"{ref}^{{}}")
    commits = {name: commit for commit, name in map(str.split, listed.splitlines())}
    for name in (ref, f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}"):
        if name in commits:
            return address._replace(ref=commits[name])
    if set(ref) <= set("0123456789abcdef"):  # only a clone can complete a short hash
        with tempfile.TemporaryDirectory(prefix="compat-") as scratch:
            remote(Path(scratch), "clone", "--bare", "--filter=tree:0", address.repository, ".")
            if commit := git("rev-parse", "-q", "--verify", f"{ref}^{{commit}}", cwd=Path(scratch)).stdout:
                return address._replace(ref=commit.strip())
    raise InputError(f"{address.repository} has no branch, tag or commit {ref}. Correct what follows the @.")


@contextmanager
def cloned(settings: IndexSettings, address: Git, within: Path) -> Iterator[Path]:
    """Check out a commit with its history, from which some builds take their version."""
    with tempfile.TemporaryDirectory(dir=within) as scratch:
        remote = partial(_git_with_login, settings, address, folder := Path(scratch))
        remote("clone", "--no-checkout", "--filter=blob:none", address.repository, ".")
        if not git("branch", "--remotes", "--contains", address.ref, cwd=folder).stdout:
            with suppress(MachineError):  # it is on no branch, as a pull request's commit may be
                remote("fetch", "origin", address.ref)
        remote("checkout", "--quiet", address.ref)
        if (folder / ".gitmodules").exists():
            remote("submodule", "update", "--init", "--recursive")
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
                # setuptools would ship the stale files of build/lib.
                or (folder == self._folder / "build" and (folder / "lib").is_dir())
                or (folder / "pyvenv.cfg").exists()
                or is_output(folder)
            )
        return self._skipped[folder]

    def _below(self, path: Path) -> Iterator[Path]:
        if path.is_dir() and not path.is_symlink():
            if not self._is_skipped(path):
                yield from (file for child in path.iterdir() for file in self._below(child))
        elif path.exists() and not self._is_skipped(path.parent):
            yield path

    @cached_property
    def stamp(self) -> str:
        """A digest that changes when a file does, or the commit."""
        states = [(file, (status := file.stat()).st_size, status.st_mtime_ns) for file in self._files]
        return digest([states, self._top and git("describe", "--tags", "--always", cwd=self._folder).stdout])

    @contextmanager
    def copied(self, within: Path) -> Iterator[Path]:
        """Yield a copy, since builds write into their source. The rest of the repository is linked around it."""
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
