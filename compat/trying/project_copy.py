"""A copy of the user's project, on which their locking tool can be run without changing anything of theirs."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from compat import processes
from compat.files import cache_root, read_text
from compat.locking.checkouts import WorkingTree
from compat.locking.uv import complaint
from compat.planning.base_python import LOCK_LIMIT
from compat.running.packages import Packages
from compat.trying.commands import Step

# These would point a tool at the user's own folder, or keep it from locking.
_NOT_PASSED_ON = ("UV_PROJECT", "UV_WORKING_DIR", "UV_FROZEN", "UV_LOCKED", "PDM_PROJECT", "PDM_LOCKFILE")


class NoCommand(Exception):
    """The command ends with an error, or gives another lock than the tested one."""


@dataclass(frozen=True)
class ProjectCopy:
    original: Path
    folder: Path
    texts: Mapping[Path, str]  # the files that a tool may write or that hold its settings, by their own paths

    def of(self, path: Path) -> Path:
        return Path(os.path.normpath(self.folder / os.path.relpath(path, self.original)))

    def reset(self, texts: Mapping[Path, str]) -> None:
        for path, text in texts.items():
            self.of(path).parent.mkdir(parents=True, exist_ok=True)
            self.of(path).unlink(missing_ok=True)  # it may be a link to the user's file
            self.of(path).write_text(text, "utf-8")


@contextmanager
def copied(files: Collection[Path], also_needed: Collection[Path]) -> Iterator[ProjectCopy]:
    """Copy the folder that holds `files`, and link in what git ignores or what lies outside it, such as wheels."""
    top = Path(os.path.commonpath([file.parent for file in files]))
    texts = {file: read_text(file, limit=LOCK_LIMIT) for file in files if file.is_file()}
    with tempfile.TemporaryDirectory(prefix="compat-") as temporary:
        scratch = Path(temporary).resolve()
        (within := scratch.joinpath(*top.parts[1:])).mkdir(parents=True)  # deep enough for "../../lib"
        with WorkingTree(top, cache_root()).copied(within) as folder:
            copy = ProjectCopy(top, folder, texts)
            for file in texts:
                if not copy.of(file).parent.resolve().is_relative_to(folder):
                    raise NoCommand(
                        f"{os.path.relpath(file)} lies in a linked folder, which cannot be copied"
                    )
            copy.reset(texts)
            for path in sorted(filter(os.path.exists, also_needed)):
                link = copy.of(path)
                if not os.path.lexists(link) and link.parent.resolve().is_relative_to(scratch):
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(path)
            yield copy


def run(step: Step, folder: Path, packages: Packages, python: str, text: str = "") -> None:
    """Run one step with the user's own settings, and the matrix's [sources]. Raise NoCommand if it fails."""
    uv, sources = packages.uv, packages.matrix.sources
    variables = {name: value for name, value in os.environ.items() if name not in _NOT_PASSED_ON}
    program, *words = step
    if program == "pip-compile":  # which would download every wheel. uv takes its options, and pip's index
        program, words = "uv", ["pip", "compile", "--index-strategy=unsafe-best-match", *words]
        variables = dict(uv.variables)
    if program == "uv":
        given = {"UV_DEFAULT_INDEX": sources.index, "UV_FIND_LINKS": sources.find_links}
        variables |= {name: uv.variables[name] for name in given.keys() & uv.variables.keys() if given[name]}
        if words[0] == "export":  # a header may name the project by its full path, and its lock must stay
            words = [*(word for word in words if word not in ("--locked", "--frozen")), "--frozen"]
        elif sources.no_index and words[0] in ("lock", "pip") and "--no-index" not in words:
            words.append("--no-index")
    interpreter = uv.python(python)
    variables |= {
        "PATH": f"{interpreter.parent}{os.pathsep}{os.environ.get('PATH', '')}",
        "NO_COLOR": "1",
        "UV_NO_WRAP": "1",
        "UV_CACHE_DIR": str(uv.cache),
        "UV_PYTHON": str(interpreter),
        "PDM_PYTHON": str(interpreter),
        "PDM_CHECK_UPDATE": "false",
        "POETRY_VIRTUALENVS_CREATE": "false",
    }
    binary = find_uv_bin() if program == "uv" else shutil.which(program) or program
    done = processes.run([binary, *words], env=variables, cwd=folder, text=text)
    if done.returncode:
        said = complaint(done.stderr or done.stdout).replace(f"{folder}/", "")
        raise NoCommand(f"on a copy of the project, {step[0]} fails. {said}")
