"""What a user's check depends on outside its stack: files of the project, and variables."""

import os
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from compat import processes
from compat.digest import digest, file_sha256
from compat.records.model import ProjectState
from compat.running.check import Check
from compat.running.copies import is_project_folder, working_tree

_LARGEST_HASHED = 20_000_000  # bytes. Weights that nobody listed are known by their size and times
_SCRIPTS = (".py", ".sh")
_FOUND_BY_TEST_RUNNERS = re.compile(r"(test.*|.*_test|conftest)\.py")


class Project:
    """Takes the state of each check's files once in a run, and compares records with that."""

    def __init__(self, matrix_file: Path, out: Path, cache_root: Path) -> None:
        self._folder = matrix_file.parent.resolve()
        # What the matrix says of a check is in the key of its records, so a new stack voids no result.
        self._matrix_file = self._folder / matrix_file.name
        self._ours = cache_root, out.resolve()
        self._taken: dict[str, tuple[ProjectState, str]] = {}

    def state(self, check: Check) -> ProjectState:
        """Return the digests of the check's files and variables, as this run first found them."""
        if check.name not in self._taken:
            files = self._inputs(check)
            stamps = _stamps(files)
            contents = {
                os.path.relpath(file, self._folder): _content(file, is_listed=bool(check.inputs))
                for file in files
            }
            self._taken[check.name] = ProjectState(digest(contents), digest(check.passed_variables)), stamps
        return self._taken[check.name][0]

    def after_job(self, check: Check) -> ProjectState:
        """Return the state for a job's records. If a file was touched meanwhile, they hold for this run only."""
        state, stamps = self._taken[check.name]
        return replace(state, is_complete=stamps == _stamps(self._inputs(check)))

    def listed(self, command: Sequence[str], inputs: Sequence[str]) -> set[Path]:
        """Find the listed files, those of the command, and the project's scripts that any of their code names."""
        files = self._of_command(command)
        for name in inputs:
            is_plain = os.path.exists(self._folder / name)
            for path in [self._folder / name] if is_plain else self._folder.glob(name):
                files.update(self._walk(path, os.listdir))
        texts = [" ".join(command), *map(_code, files)]
        while texts:
            text = texts.pop()
            for word in {*re.findall(r"\w+", text), *re.findall(r"[\w-]+", text)}:
                named = self._scripts.get(word, set()) - files
                files |= named
                texts += map(_code, named)
        return files

    def _inputs(self, check: Check) -> set[Path]:
        if check.inputs:
            return self.listed(check.command, check.inputs)
        # Of the ignored files that a command names, the scripts count. The others may be its outputs.
        return self._unignored() | set(filter(_is_script, self._of_command(check.command)))

    def _of_command(self, command: Sequence[str]) -> set[Path]:
        words = {*command, *re.split(r"[\s=;&|]+", " ".join(command))}
        return {self._folder / word for word in words if os.path.isfile(self._folder / word)}

    @cached_property
    def _scripts(self) -> dict[str, set[Path]]:
        """The project's modules and scripts, by the name that imports or runs them."""
        found = defaultdict(set)
        for file in self._unignored():
            if file.suffix in _SCRIPTS:
                found[file.parent.name if file.stem in ("__init__", "__main__") else file.stem].add(file)
            if _FOUND_BY_TEST_RUNNERS.fullmatch(file.name):
                found["pytest"].add(file)
                found["unittest"].add(file)
        return found

    def _unignored(self) -> set[Path]:
        files = set(self._walk(working_tree(self._folder).top, _git_files))
        if self._matrix_file not in files:  # the repository around the project may ignore all of it
            files.update(self._walk(self._folder, _git_files))
        return files - {self._matrix_file}

    def _walk(
        self, path: Path, listing: Callable[[Path], list[str]], above: tuple[Path, ...] = ()
    ) -> Iterator[Path]:
        """Yield the files below a path, through links and submodules, but none of compat's or of an environment."""
        if os.path.isfile(path):
            yield path
        elif os.path.isdir(path) and os.access(path, os.R_OK) and path.resolve() not in above:

            @cache
            def counts(folder: str) -> bool:
                return not folder or (
                    counts(os.path.dirname(folder)) and is_project_folder(path / folder, *self._ours)
                )

            for name in sorted(listing(path)):
                if counts(name.rstrip("/") if os.path.isdir(f"{path}/{name}") else os.path.dirname(name)):
                    yield from self._walk(path / name, listing, (*above, path.resolve()))


def _git_files(folder: Path) -> list[str]:
    """List the files that git tracks or does not ignore. Where git cannot say, list the whole folder."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}

    def git(*arguments: str) -> str:
        processes.echo(["git", *arguments])
        done = subprocess.run(["git", *arguments], cwd=folder, env=variables, capture_output=True, check=True)
        return os.fsdecode(done.stdout)

    with suppress(OSError, subprocess.CalledProcessError), tempfile.TemporaryDirectory() as empty:
        where = []
        if not (folder / ".git").exists():  # git reads a .gitignore only for some repository
            git("init", "--bare", "--template=", empty)
            where = [f"--git-dir={empty}", "--work-tree=."]
        return git(*where, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")[:-1]
    return os.listdir(folder)


def _is_script(file: Path) -> bool:
    return file.suffix in _SCRIPTS or (not file.suffix and os.access(file, os.X_OK))


def _code(file: Path) -> str:
    with suppress(OSError):
        if _is_script(file):
            return file.read_text("utf-8", errors="replace")
    return ""


def _content(file: Path, *, is_listed: bool) -> object:
    with suppress(OSError):
        status = file.stat()
        if is_listed or status.st_size <= _LARGEST_HASHED:
            return file_sha256(file), bool(status.st_mode & 0o100)
    return _stamps([file])


def _stamps(files: Iterable[Path]) -> str:
    """Digest the sizes and times of files. No program can set a ctime back, so an edit that was undone shows too."""
    stamps = {}
    for file in files:
        with suppress(OSError):
            status = file.stat()
            stamps[str(file)] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return digest(stamps)
