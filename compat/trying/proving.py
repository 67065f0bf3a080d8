"""Tries the command for a move before it is shown, so that it gives the very lock that was tested."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from compat.checks.common.findings import some
from compat.errors import InputError, MachineError
from compat.files import read_text
from compat.locking.client import local_path
from compat.locking.lockfile import Lock, changes
from compat.locking.user_lock import UserLock
from compat.planning.addresses import shareable
from compat.planning.base_python import LOCK_LIMIT
from compat.redact import without_credentials
from compat.running.packages import Packages
from compat.running.user_locks.places import Places
from compat.running.user_locks.project import read_project
from compat.running.user_locks.reading import read_user_lock
from compat.trying import commands
from compat.trying.commands import LockChange, Step
from compat.trying.project_copy import NoCommand, ProjectCopy, copied, run
from compat.versions import cuda_of_build, derived

_SETTINGS = ("pyproject.toml", "uv.toml", "poetry.toml", "pdm.toml", ".python-version")
_MOST_ROUNDS = 5
_PYTHONS = re.compile(r"""(?m)^[ \t]*(?:requires-)?python *= *(["'].*?["'])""")
_DATE_LIMIT = re.compile(r"""(?m)^[ \t]*exclude-newer *= *("[^"\n]*"|'[^'\n]*'|\S+)""")
_NO_DATE_LIMIT = '"2200-01-01"'
_CLAUSE = r" *(?:[<>]=?|[=!~]==?) *\d[\w.*+!]*"


@dataclass(frozen=True)
class Command:
    text: str | None  # None if no command gives the tested lock. A warning then says why
    warnings: tuple[str, ...] = ()
    by_hand: str | None = None  # a file that the command leaves as it is, though it holds the old pin


@dataclass(frozen=True)
class _Obstacle:
    """A setting of the project that may forbid the move."""

    file: Path
    span: tuple[int, int]  # in its text
    replacement: str
    sentence: str


def proven_command(packages: Packages, move: LockChange, file: Path, theirs: Lock, tested: Lock) -> Command:
    """Return the command that turns the user's `file`, whose lock is `theirs`, into `tested`. It blocks."""
    try:
        header = commands.header_command(read_text(file, limit=LOCK_LIMIT))
        if not header and "compile" in move.lock.tool:
            header = move.lock.tool.split()
        if header or move.lock.is_solved:
            return _WithTool(packages, move, file, header, tested).command()
        return Command(_with_pip(packages, move, theirs, tested), by_hand=file.name)
    except (NoCommand, InputError, MachineError, OSError) as error:
        if commands.not_locked(move.lock, move.projects, move.target):  # that has a warning of its own
            return Command(None)
        said = without_credentials(str(error)).rstrip(".")
        return Command(None, (f"No command was found that gives the tested lock: {said}.",))


def _read(file: Path, folder: Path, move: LockChange) -> UserLock:
    project = read_project(folder, move.projects[0].extras, is_wanted=False)
    return read_user_lock(file, move.target.python, project, Places(folder, file.parent))


def _differences(got: UserLock, tested: Lock, move: LockChange) -> dict[str, str]:
    """Return each package that a command's lock has otherwise than the tested one, with what it has."""
    found = {}
    cuda = derived(tested.versions).get("cuda")
    for name, version in got.pins.items():
        pin, (public, _, label) = tested.pins.get(name), version.partition("+")
        # The main index has one of torch's builds without its label.
        is_default_build = pin and cuda and (public, cuda_of_build(label)) == (pin.version, cuda)
        if pin and version != pin.version and not is_default_build:
            found[name] = f"{name} {version} in place of {pin.version}"
        elif not pin and version != move.lock.pins.get(name):
            found[name] = f"{name} {version}, which was not tested"
    sources = {origin.name: origin.source for origin, _ in got.origins}
    for pin in tested.pins.values():
        source = sources.get(pin.name, "")
        if source and (not pin.source or (pin.commit and pin.commit not in source)):
            found[pin.name] = f"{pin.name} from {source} in place of {pin.release}"
        elif pin.name in move.pins and pin.name not in got.names and pin.source not in sources.values():
            found[pin.name] = f"no {pin.name}"
    return found


def _naming(move: LockChange, names: Collection[str], tested: Lock) -> LockChange:
    """Return the move with these packages too, at their tested releases."""
    return replace(move, pins={**move.pins, **{n: tested.pins[n] for n in names if n in tested.pins}})


def _with_pip(packages: Packages, move: LockChange, theirs: Lock, tested: Lock) -> str:
    """Word a pip command. pip changes no file, so uv's resolver says what it would install over these pins."""
    options, torch_index = list(move.lock.index_options), packages.index.settings.torch_index
    has_build = any(f"/{tested.build_folder}/" in f"{word}/" for word in options)
    if torch_index and not has_build and any(map(tested.is_from_torch_index, move.kept)):
        url = f"{torch_index.rstrip('/')}/{tested.build_folder}"
        options += ["--find-links" if local_path(url) else "--extra-index-url", url]
    indexes = [f"{option} {value}" for option, value in zip(options[::2], options[1::2], strict=True)]
    held = "".join(f"{pin.name}=={pin.version}\n" for pin in theirs.pins.values() if not pin.source)

    def written(move: LockChange, *more: str) -> str:
        places = [*(pin.source for pin in move.kept), *options[1::2]]
        has_paths = any(place and "://" not in place for place in places)
        steps = commands.pip_steps(move, [*more, *map(shareable, options)])
        return commands.written(steps, packages.root if has_paths else Path())

    with tempfile.TemporaryDirectory(prefix="compat-") as scratch, suppress(NoCommand):
        for _ in range(_MOST_ROUNDS):
            (result := Path(scratch, "requirements.txt")).write_text(held)
            wanted = "\n".join([*indexes, *map(commands.requirement, move.kept)])
            run(["pip-compile", "-", "-o", str(result)], packages.root, packages, move.target.python, wanted)
            if not (differences := _differences(_read(result, packages.root, move), tested, move)):
                return written(move)
            move = _naming(move, differences, tested)
    # With every changed pin and no resolving, pip has no choice left.
    return written(_naming(move, changes(theirs, tested), tested), "--no-deps")


class _WithTool:
    """The command for a lock that uv, Poetry, PDM or a compiler of requirements writes."""

    def __init__(self, packages: Packages, move: LockChange, file: Path, header: Step, tested: Lock) -> None:
        self._packages, self._move, self._header, self._tested = packages, move, header, tested
        self._file = file.absolute().parent.resolve() / file.name
        self._tool = header[0] if header else move.lock.tool
        self._project = self._folder = move.projects[0].folder.resolve()  # the command runs in `_folder`
        self._inputs: list[Path] = []
        self._lock = self._file
        if header and header[:2] != ["uv", "export"]:
            self._find_inputs()
        else:  # a workspace has its lock at the top
            above = (folder / f"{self._tool}.lock" for folder in (self._project, *self._project.parents))
            self._lock = next(filter(Path.is_file, above), self._file)

    def _find_inputs(self) -> None:
        """Find a compiler's input files, and with them the folder in which its header's command was run."""
        words = [word.rpartition("=")[2] for word in self._header]
        for folder in (Path.cwd(), self._project, *self._file.parents):
            if found := [folder / word for word in words if os.path.isfile(folder / word)]:
                self._folder = folder
                break
        else:
            found = [self._file.with_suffix(".in")]
            self._header = [*self._header, os.path.relpath(found[0], self._folder)]
        for path in filter(Path.is_file, list(found)):
            included = re.findall(r"(?m)^-[rc] *(\S+)", read_text(path, limit=LOCK_LIMIT))
            found += filter(os.path.isfile, (path.parent / name for name in included))
        self._inputs = [Path(os.path.normpath(path)) for path in found]

    def command(self) -> Command:
        move, lock = self._move, self._move.lock
        pins = ", ".join(map(commands.requirement, move.kept))
        if self._tool == "pylock":
            raise NoCommand(
                f"{self._file.name} does not say which command made it. Make it again with {pins}"
            )
        if self._inputs and (move.gone or move.new or any(pin.source for pin in move.kept)):
            edits = [f"add {pins}"] if pins else []
            edits += (f"remove {name}" for name in move.gone)
            raise NoCommand(f"in {self._inputs[0].name}, {' and '.join(edits)}. Then compile it again")
        if self._tool in ("poetry", "pdm") and not shutil.which(self._tool):
            if other_build := self._other_build():
                return Command(None, other_build)
            untried = f"The command was not tried on a copy, since {self._tool} is not installed here."
            return Command(commands.written(self._steps(move), self._folder), (untried,))

        folders = [self._folder, self._lock.parent, *(each.folder.resolve() for each in move.projects)]
        files = {self._file, self._lock, *(folder / name for folder in folders for name in _SETTINGS)}
        top = os.path.commonpath(files)
        files.update(path for path in self._inputs if path.is_relative_to(top))
        local = filter(None, map(local_path, [*lock.find_links, *lock.indexes, *lock.index_of.values()]))
        origins = (Path(os.path.normpath(self._project / origin.source)) for origin, _ in lock.origins)
        with copied(files, {*local, *origins, *self._inputs}) as copy:
            try:
                return self._attempt(copy, ())
            except NoCommand:
                if warnings := self._other_build() or self._forbidding(copy):
                    return Command(None, warnings)
                raise

    def _other_build(self) -> tuple[str, ...]:
        """Say so if the release that was tested does not come in the lock's build, whose index the project names."""
        build, tested = self._move.lock.build, self._tested
        cuda = derived(tested.versions).get("cuda")
        if (
            build in (None, tested.build)
            or "torch" not in tested.pins
            or (cuda and cuda == cuda_of_build(build))
        ):
            return ()
        setting = {"uv": "[tool.uv.sources] or uv's indexes", "poetry": "Poetry's `source`"}
        return (
            f"Your project takes torch from the index for {build}, by {setting.get(self._tool, 'its settings')}. "
            f"What was tested is the {tested.build or 'default'} build of torch {tested.pins['torch'].public}"
            f"{f', for CUDA {cuda}' if cuda else ''}, which that index does not have. Change the index first.",
        )

    def _forbidding(self, copy: ProjectCopy) -> tuple[str, ...]:
        """Find the settings that forbid the move: lift all that may, and then put back each that need not go."""
        files = (file for file in copy.texts if file not in (self._file, self._lock))
        needed = [each for file in files for each in _obstacles(file, copy.texts[file], self._move)]
        with suppress(NoCommand):
            command = self._attempt(copy, needed) if needed else None
            for obstacle in list(needed):
                with suppress(NoCommand):
                    if fewer := [each for each in needed if each != obstacle]:
                        command, needed = self._attempt(copy, fewer), fewer
            if command:
                return (
                    *(each.sentence for each in needed),
                    f"After that, this gives the tested lock: {command.text}",
                )
        return ()

    def _attempt(self, copy: ProjectCopy, without: Sequence[_Obstacle]) -> Command:
        """Run the command, and then name in it each package that came out otherwise than it was tested."""
        move, failures = self._move, []
        tried: list[list[Step]] = []
        while (steps := self._steps(move)) not in tried and len(tried) < _MOST_ROUNDS:
            tried.append(steps)
            copy.reset(_lifted(copy.texts, without))
            try:
                for step in steps:
                    run(step, copy.of(self._folder), self._packages, move.target.python)
            except NoCommand as failure:
                failures.append(failure)
                # uv locks for every Python and platform, where a package that only follows may need another release.
                forked = [n for n in move.pins if n not in move.wanted or n in move.lock.alternatives]
                marker = f'python_version >= "{move.target.python}"'
                marker += ' and sys_platform == "linux"' if move.markers else ""
                move = replace(move, markers=dict.fromkeys(forked, marker))
                continue
            got = _read(copy.of(self._file if self._header else self._lock), copy.of(self._project), move)
            if differences := _differences(got, self._tested, move):
                failures.append(NoCommand(f"{self._tool} would lock {some(list(differences.values()))}"))
                move = _naming(move, differences, self._tested)
                continue
            lost = sorted((move.lock.pins.keys() & self._tested.pins.keys()) - got.names)
            warning = f"The command also removes {some(lost)}, which the tested lock still has."
            return Command(commands.written(steps, self._folder), (warning,) if lost else ())
        raise failures[0]

    def _steps(self, move: LockChange) -> list[Step]:
        again = [*self._header, "-o", os.path.relpath(self._file, self._folder)]
        if self._inputs:
            return [again + [word for pin in move.kept for word in ("-P", commands.requirement(pin))]]
        if self._tool == "uv":
            return [*commands.uv_steps(move), again] if self._header else commands.uv_steps(move)
        return commands.adding_steps(move)


def _obstacles(file: Path, text: str, move: LockChange) -> Iterator[_Obstacle]:
    def at(match: re.Match[str], replacement: str, remedy: str) -> _Obstacle:
        line = text.count("\n", 0, match.start()) + 1
        sentence = f"{os.path.relpath(file)}:{line} forbids this move with {match[0].strip()}. {remedy}"
        return _Obstacle(file, match.span(1), replacement, sentence)

    python = move.target.python
    for match in _PYTHONS.finditer(text):
        remedy = f"Narrow it to the Pythons that the new releases support; {python} was tested."
        yield at(match, f'"=={python}.*"', remedy)
    for match in _DATE_LIMIT.finditer(text):
        yield at(match, _NO_DATE_LIMIT, "Give a later date, or an exception under exclude-newer-package.")
    for pin in move.kept:
        name = "[-_.]".join(pin.name.split("-"))
        for match in re.finditer(rf"""(?i)(?<![\w-]){name}"? *= *("\d+(?:-\d\d-| [a-z])[^"\n]*")""", text):
            yield at(match, _NO_DATE_LIMIT, "Give it a later date under exclude-newer-package.")
        for match in re.finditer(
            rf"(?i)(?<![\w.-]){name}(?:\[[\w, .-]*\])?({_CLAUSE}(?: *,{_CLAUSE})*)", text
        ):
            with suppress(InvalidRequirement):
                if commands.forbids(Requirement(match[0]), pin):
                    yield at(match, "", f"Let it allow {pin.public}.")


def _lifted(texts: Mapping[Path, str], without: Sequence[_Obstacle]) -> dict[Path, str]:
    """Return the files as they would read without these settings."""
    result = dict(texts)
    for each in sorted(without, key=lambda each: each.span, reverse=True):
        text, (start, end) = result[each.file], each.span
        result[each.file] = text[:start] + each.replacement + text[end:]
    return result
