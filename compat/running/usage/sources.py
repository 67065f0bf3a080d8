"""Finds a project's own scripts, modules, notebooks and configs, and names all that it passes over."""

import json
import keyword
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from importlib.metadata import distribution
from pathlib import Path

from compat.checks.usage.finding import Finding, Kind
from compat.checks.usage.project import parsed
from compat.checks.usage.questions import Section
from compat.digest import digest
from compat.environments.cache import Cache
from compat.errors import InputError, MachineError
from compat.files import read_text
from compat.locking.checkouts import git
from compat.records.ownership import is_output
from compat.running.usage.configs import CONFIG_SUFFIXES, InvalidConfig, sections_of

_NOT_WORTH_A_WORD = re.compile(r"\.git|__pycache__|\.ipynb_checkpoints|\.\w+_cache")
_INSTALLED = re.compile(r"\.(?!github$|ci$).*|node_modules|(site|dist)-packages")
_VENDORED = re.compile(r"_?vendor(ed)?|(third|3rd)[-_]?party", re.IGNORECASE)
_MARKS_OF_INSTALLED = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_LARGEST_CODE = 100_000_000  # a notebook holds its outputs
_LARGEST_CONFIG, _MOST_CONFIGS_IN_A_FOLDER = 200_000, 1000  # beyond these it is data
_MOST_CODE = 500_000_000
_TIMED = re.compile(r"^([ \t]*)%(?:time|timeit|prun)(?: +-\w+(?: +\d+)?)* +", re.MULTILINE)
_MAGIC = re.compile(r"^([ \t]*)(?:(?:[\w, ]+=\s*)?[%!?](?![=\s]*=)(?:.*\\\n)*.*|[\w.]+\?+ *$)", re.MULTILINE)
_COMMAND = re.compile(r"[\w./-]+ +-*\w")
_AROUND_PYTHON = re.compile(r"%%(time|timeit|capture|prun|(writefile|file) .*\.py[\"']?\s*$)")


@dataclass
class ProjectFiles:
    sources: dict[str, str] = field(default_factory=dict)  # Python, under names that end in ".py"
    # For a source under another name than its own: that name, and the line at which each cell starts.
    origins: dict[str, tuple[str, list[tuple[int, int]]]] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)
    skipped: list[Finding] = field(default_factory=list)

    def to_json(self) -> str:
        fields = {"skipped": list(map(asdict, self.skipped)), "type_checker": str(type_checker())}
        return json.dumps(vars(self) | fields)

    @cached_property
    def digest(self) -> str:
        """Return a digest of all that can change the check's outcome."""
        unread = [str(each) for each in self.skipped if each.kind == "unread"]
        return digest([self.sources, self.origins, self.sections, unread, distribution("pyrefly").version])

    def skip(self, name: str, why: str, kind: Kind = "left-out", cell: int | None = None) -> None:
        self.skipped.append(Finding(name.encode(errors="replace").decode(), None, why, kind=kind, cell=cell))


def type_checker() -> Path:
    files = distribution("pyrefly").files or ()
    return next(Path(file.locate()).resolve() for file in files if file.match("bin/pyrefly"))


def read_project(folder: Path) -> ProjectFiles:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the project's code.")
    found, root, vendored = ProjectFiles(), folder.resolve(), list[Path]()
    _read_folder(root, root, found, vendored)
    for each in vendored:  # someone else's code matters only if the project's own names it
        if any(each.name in text for text in found.sources.values()):
            _read_folder(each, root, found, vendored)
        else:
            found.skip(f"{each.relative_to(root)}/", "is vendored, and none of the project's code names it")
    return found


def _read_folder(folder: Path, root: Path, found: ProjectFiles, vendored: list[Path]) -> None:
    size = 0
    for path in _files(folder, root, found, vendored):
        name = str(path.relative_to(root)).encode(errors="replace").decode()
        try:
            if path.suffix.lower() in CONFIG_SUFFIXES:
                found.sections += sections_of(name, read_text(path, limit=_LARGEST_CONFIG))
            elif path.suffix.lower() == ".ipynb":
                _read_notebook(name, read_text(path, limit=_LARGEST_CODE), found)
            elif path.suffix.lower() == ".py" or _is_a_python_script(path):
                source = name if path.suffix == ".py" else f"{name}_.py"
                found.sources[source] = read_text(path, limit=_LARGEST_CODE)
                if source != name:
                    found.origins[source] = name, []
                size += len(found.sources[source])
        except (InputError, OSError) as error:
            if path.suffix.lower() in CONFIG_SUFFIXES and os.access(path, os.R_OK):
                found.skip(name, "is too large for a config")
            else:
                found.skip(name, f"cannot be read: {str(error).removeprefix(f'{path}: ')}", "unread")
        except InvalidConfig as error:
            found.skip(name, f"is no valid YAML or JSON: {error}")
        except (ValueError, LookupError, TypeError, RecursionError):
            found.skip(name, "is no valid notebook", "unread")
        if size > _MOST_CODE:
            raise InputError(f"{root} holds over {_MOST_CODE // 10**6} MB of code. Have git ignore some.")


def _is_a_python_script(path: Path) -> bool:
    if path.suffix or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return bool(re.match(rb"#!.*\b(python|uv run)", file.read(200)))


def _read_notebook(name: str, text: str, found: ProjectFiles) -> None:
    """Join the cells into one module. They are counted from the top, with those of text."""
    lines: list[str] = []
    starts = []
    for number, cell in enumerate(json.loads(text)["cells"], 1):
        code = "".join(cell["source"]).replace("\r\n", "\n") if cell["cell_type"] == "code" else ""
        head = code.lstrip().partition("\n")[0]
        if head.startswith("%%") and not _AROUND_PYTHON.match(head):
            continue
        without_magics = _MAGIC.sub(
            lambda m: f"{m[1]}pass" + "\n" * m[0].count("\n"), _TIMED.sub(r"\1", code)
        )
        valid = next((each for each in (code, without_magics) if not parsed(name, each).error), None)
        if valid is None and _COMMAND.match(head) and not keyword.iskeyword(head.split()[0]):
            found.skip(name, "holds a shell command", cell=number)
        elif valid is None:
            found.skip(name, "is no valid code", "unread", number)
        else:
            starts.append((len(lines), number))
            lines += valid.split("\n")
    found.sources[f"{name}_.py"], found.origins[f"{name}_.py"] = "\n".join(lines), (name, starts)


def _files(top: Path, root: Path, found: ProjectFiles, vendored: list[Path]) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        found.skip(os.path.relpath(error.filename, root), f"cannot be read: {error.strerror}", "unread")

    ignored, seen = _ignored_by_git(top), {Cache().root, *root.parents}
    for place, folders, names in os.walk(top, followlinks=True, onerror=unreadable):
        folder, real, entries = Path(place), Path(place).resolve(), {*folders, *names}
        # A link into the project leads to files that are read under their own names.
        is_again = real in seen or (real != folder and real.is_relative_to(root))
        if folder != top:
            why = _why_left_out(folder, entries, ignored)
            is_silent = is_again or is_output(folder) or _NOT_WORTH_A_WORD.fullmatch(folder.name)
            if is_silent or why or _VENDORED.fullmatch(folder.name):
                if why and not is_silent:
                    found.skip(f"{folder.relative_to(root)}/", why)
                elif not is_silent:
                    vendored.append(folder)
                folders.clear()
                continue
            ignored |= _ignored_by_git(folder) if ".git" in entries else set()
        seen.add(real)
        folders.sort()
        paths = [folder / name for name in sorted(names)]
        configs = {path for path in paths if path.suffix.lower() in CONFIG_SUFFIXES}
        if len(configs) > _MOST_CONFIGS_IN_A_FOLDER:
            found.skip(f"{folder.relative_to(root)}/", "has so much YAML and JSON that it is taken for data")
            paths = [path for path in paths if path not in configs]
        for path in paths:
            if path not in ignored and path.is_file():
                yield path
            elif path in configs or path.suffix in (".py", ".ipynb"):
                why = "is ignored by git" if path in ignored else "is no file, or a link to none"
                found.skip(str(path.relative_to(root)), why)


def _why_left_out(folder: Path, entries: set[str], ignored: set[Path]) -> str | None:
    if _INSTALLED.fullmatch(folder.name):
        return "is hidden, or holds installed packages"
    if entries.intersection(_MARKS_OF_INSTALLED):
        return "is an environment or a cache"
    if folder.parent.name == "build" and re.fullmatch(r"lib(\..*)?", folder.name):
        return "holds a build's copy of the code"
    return "is ignored by git" if folder in ignored else None


def _ignored_by_git(folder: Path) -> set[Path]:
    """List what git ignores, such as a checkpoint's old copy of a script. Without git or a repository, nothing is."""
    with suppress(MachineError):
        listed = git(
            "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", cwd=folder
        )
        return {folder / name for name in listed.stdout.split("\0") if name}
    return set()
