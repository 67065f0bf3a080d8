"""Reads what a Dockerfile's last stage installs, with each build argument at its default."""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion

from compat.envfiles import conda, documents, shell
from compat.envfiles.folders import Folder, why_unread
from compat.envfiles.listing import Claims, normalise, refuse_long_program
from compat.envfiles.shell import UNKNOWN
from compat.envfiles.wanted import INSTALLS_A_PROJECT, add_requirement, build_of_index, requirements_claims
from compat.errors import InputError

_PLATFORM = {"TARGETPLATFORM": "linux/amd64", "TARGETARCH": "amd64", "TARGETOS": "linux"}
_PROJECT = re.compile(r"\.(/?$|/?\[)")
_CONDA = "conda|mamba|micromamba"
_HEREDOC = re.compile(r"(?<!<)<<-?[\"']?([A-Za-z_]\w*)[\"']?")
_HOLDS_PACKAGES = re.compile(
    r"env\b|conda|forge|mamba|-packages|\.local|^/(usr(/local(/lib)?)?|install|opt)?/?$"
)
_INDEX_VARIABLES = ("PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_TORCH_BACKEND")
_INDEX_OPTIONS = ("-i", "--index-url", "--index", "--default-index", "--torch-backend")
_FROM_IMAGE = {  # by whether the tag gives the version
    True: "torch is the base image's. pip replaces it if a package that it installs needs another.",
    False: "torch is the base image's, whose tag does not give its version. Give a pip freeze from the image.",
}
# Options of pip, uv and conda whose value is the next word.
_TAKES_VALUE = re.compile(
    r"-[rcefiptnCPb]|--(requirements?|constraints?|overrides?|editable|(extra-)?index(-url)?|default-index"
    r"|find-links|target|prefix|root|src|python(-version|-platform)?|platform|(no|only)-binary|trusted-host"
    r"|(upgrade|index)-strategy|config-settings?|(global|install|build)-option|cache-dir|(default-)?timeout"
    r"|retries|proxy|cert|log|progress-bar|root-user-action|use-(feature|deprecated)|exists-action|extra|group"
    r"|torch-backend|link-mode|prerelease|resolution|exclude-newer|[\w-]+-package|keyring-provider|name"
    r"|channel|file|solver|directory|project)"
)


@dataclass
class _Stage:
    installed: Claims = field(default_factory=Claims)
    environment: dict[str, str] = field(default_factory=dict)
    workdir: str = "/"
    copies: list[tuple[str, str]] = field(default_factory=list)  # from the build's folder, to the image
    written: dict[str, str] = field(default_factory=dict)  # files that the Dockerfile holds, by path

    def remove(self, name: str) -> None:
        self.installed.remove(name)
        if name == "torch":
            self.installed.build = None
            self.installed.notes = [note for note in self.installed.notes if note not in _FROM_IMAGE.values()]

    def install(self, wanted: Claims, *, upgrade: bool = False, certain: bool = True) -> None:
        """Install as pip does, which leaves a package alone that is already as wanted."""
        installed = self.installed
        names = [n for n in wanted.pins | wanted.ranges if upgrade or not _satisfied(installed, wanted, n)]
        for name in names:
            self.remove(name)
            if not certain:
                installed.allow(name)
                installed.notes.append(
                    f"Whether {name} is installed depends on a condition, so it is not pinned."
                )
            elif name == "torch":
                installed.build = wanted.build
        installed.absorb(wanted, names if certain else ())
        for name in wanted.extras if certain else ():
            installed.extras.setdefault(name, set()).update(wanted.extras[name])


def _satisfied(installed: Claims, wanted: Claims, name: str) -> bool:
    if name in wanted.unreleased or name in installed.unreleased:
        return name not in wanted.unreleased and name not in wanted.pins
    if name not in installed.pins:
        return name in installed.ranges and name not in wanted.pins and not wanted.ranges[name]
    if name in wanted.pins:
        return wanted.pins[name] == installed.pins[name]
    with suppress(InvalidVersion):
        specifier = SpecifierSet(wanted.ranges[name])
        return all(specifier.contains(version, prereleases=True) for version in installed.pins[name])
    return False


def read_dockerfile(text: str, folder: Folder) -> Claims:
    refuse_long_program(text, "a Dockerfile")
    if folder.paths:  # the build's context is often above, as in `docker build -f docker/Dockerfile .`
        here = folder.paths[0].resolve()
        roots = (each for each in here.parents if each == Path.cwd() or (each / ".git").exists())
        folder = replace(folder, paths=(*folder.paths, here.parent, *roots))
    defaults = dict(_PLATFORM)  # the arguments above the first FROM
    stages: dict[str, _Stage] = {}
    stage, arguments, count = _Stage(), defaults, 0
    for line, keyword, rest, body in _instructions(text):
        variables = arguments | stage.environment
        words = shell.split_words(rest, defaults if keyword == "from" else variables)
        operands = [word for word in words if not word.startswith("--")]
        if keyword == "from" and operands:
            parent = stages.get(operands[0].lower())
            stage = deepcopy(parent) if parent else _Stage(_read_image(operands[0].lower()))
            arguments = dict(arguments if parent else _PLATFORM)
            stages |= dict.fromkeys([str(count), *(name.lower() for name in operands[2:3])], stage)
            count += 1
        elif keyword == "arg":
            for name, equals, value in (word.partition("=") for word in words):
                arguments[name] = value if equals else defaults.get(name, "")
        elif keyword == "env" and words:
            pairs = words if "=" in words[0] else [f"{words[0]}={' '.join(words[1:])}"]
            stage.environment.update(pair.partition("=")[::2] for pair in pairs)
        elif keyword == "workdir" and words:
            stage.workdir = _absolute(stage.workdir, words[0])
        elif keyword in ("copy", "add"):
            _copy(stage, stages, words, _json_words(rest) or operands, body)
        elif keyword == "run":
            _Run(stage, folder, line).read(rest, body, variables)
    if not stage.installed and any(other.installed for other in stages.values()):
        stage.installed.notes.append("Only the last stage counts, and it takes no packages from the others.")
    return stage.installed


def _instructions(text: str) -> Iterator[tuple[int, str, str, str]]:
    """Yield the line, keyword, arguments and here-document of each instruction."""
    lines = enumerate([*text.splitlines(), ";"], 1)  # the last ends an instruction that was left open
    pending, start = "", 0
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        start = start if pending else number
        pending += line.rstrip().removesuffix("\\")
        if line.rstrip().endswith("\\"):
            continue
        keyword, rest, *_ = *pending.split(None, 1), "", ""
        body = ""
        for end in _HEREDOC.findall(rest) if keyword.lower() in ("run", "copy") else ():
            for _, inner in lines:
                if inner.strip() == end:
                    break
                body += f"{inner}\n"
        yield start, keyword.lower(), rest, body
        pending = ""


def _read_image(image: str) -> Claims:
    """Read what the tag states. The CUDA of nvidia/cuda is a toolkit, and says nothing of torch's build."""
    claims = Claims()
    name, _, tag = image.partition("@")[0].rpartition("/")[2].partition(":")
    repository = f"{image.rpartition('/')[0].rpartition('/')[2]}/{name}"
    python_tag = f"py{tag}" if name == "python" else tag
    if python := re.search(r"(?:^|[-_])py(?:thon)?(3)\.?(\d\d?)(?!\d)", python_tag):
        claims.pin("python", f"{python[1]}.{python[2]}")
    release = re.match(r"v?(\d\.\d+\.\d+(?:\.post\d+)?)(?:-|$)", tag)
    if release and (repository == "pytorch/pytorch" or name in ("pytorch-training", "pytorch-inference")):
        claims.pin("torch", release[1])
        claims.build = conda.build_in(tag)
    elif release and name == "vllm-openai":
        claims.pin("vllm", release[1])
    for package, version in re.findall(r"(torch|transformers|vllm)(?:_release)?[-_]?(\d\.\d+\.\d+)", tag):
        claims.pin(package, version)
    if "torch" in name and "torch" not in claims.pins:
        claims.allow("torch")
    if "torch" in claims.names:
        claims.notes.append(_FROM_IMAGE["torch" in claims.pins])
    if UNKNOWN in image or image.endswith(":"):
        claims.notes.append("The base image depends on a build argument that has no default.")
    return claims


def _json_words(text: str) -> list[str]:
    with suppress(ValueError):
        if isinstance(words := json.loads(text), list):
            return [str(word) for word in words]
    return []


def _absolute(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


def _copy(stage: _Stage, stages: dict[str, _Stage], words: list[str], paths: list[str], body: str) -> None:
    if len(paths) < 2:
        return
    *sources, target = paths
    target = _absolute(stage.workdir, target)
    origin = next((word.lower()[7:] for word in words if word.lower().startswith("--from=")), None)
    if body:
        stage.written[target] = body
    elif origin is None:
        stage.copies += ((source, target) for source in sources)
    elif other := stages.get(origin):
        parents = {posixpath.dirname(other.environment.get("VIRTUAL_ENV", "")), other.workdir}
        if any(_HOLDS_PACKAGES.search(path.lower()) or path.rstrip("/") in parents for path in sources):
            stage.install(other.installed)


class _Run:
    """One RUN instruction."""

    def __init__(self, stage: _Stage, context: Folder, line: int) -> None:
        self._stage, self._context, self._line = stage, context, line
        self._folder = stage.workdir
        self._copies = list(stage.copies)

    def read(self, text: str, body: str, variables: dict[str, str]) -> None:
        while flag := re.match(r"--(\S+)\s*", text):
            mount = dict(pair.partition("=")[::2] for pair in flag[1].partition("=")[2].split(","))
            target = mount.get("target") or mount.get("dst")
            if target and mount.get("type", "bind") == "bind" and "from" not in mount:
                source = mount.get("source") or mount.get("src") or "."
                self._copies.append((source, _absolute(self._folder, target)))
            text = text[flag.end() :]
        if words := _json_words(text):
            self._command(shell.Command(words, variables, certain=True))
        elif body and re.fullmatch(r"\s*(\S*sh\b.*|-\S+\s*)?", _HEREDOC.sub("", text)):
            self._script(shell.commands(body, variables))
        else:
            if written := body and re.search(r"\bcat\b.*> *([^\s<]+)", text):
                self._stage.written[_absolute(self._folder, written[1])] = body
            self._script(shell.commands(text, variables))

    def _script(self, commands: Iterable[shell.Command]) -> None:
        for command in commands:
            self._command(command)

    def _command(self, command: shell.Command) -> None:
        program = posixpath.basename(command.words[0].lower())
        options, operands = _options(command.words[1:])
        verbs = [word.lower() for word in operands]
        start = " ".join([program, *verbs[:2]])
        scripts = [after for flag, after in pairwise(command.words) if re.fullmatch(r"-\w*[cC]", flag)]
        if program == "cd" and operands:
            self._folder = _absolute(self._folder, operands[0])
        elif program in ("sh", "bash") and scripts:
            self._script(shell.commands(scripts[0], command.variables, certain=command.certain))
        elif re.match(rf"({_CONDA}|uv|poetry) run .", start) and operands[1] in command.words[2:]:
            self._command(command._replace(words=command.words[command.words.index(operands[1], 2) :]))
        elif re.match(rf"(pip[\d.]*|(python\S*|uv|{UNKNOWN}\S*) pip) ", start):  # or `$PYTHON -m pip`
            self._python(program)
            self._pip(command, options, operands[1:] if verbs[0] == "pip" else operands)
        elif re.fullmatch(_CONDA, program):
            self._conda(command, options, verbs)
        elif re.match(r"(virtualenv|(python\S*|uv) venv)( |$)", start):
            if "--system-site-packages" not in options:
                self._start_environment()
            self._python(program, *options.get("--python", ()), *options.get("-p", ()))
        elif start == "uv python pin":
            self._python(*verbs[2:])
        elif re.match(r"(uv sync|poetry install)( |$)", start):
            self._stage.install(self._file(f"{program}.lock"), certain=command.certain)
        elif program == "sed" and "-i" in options and command.words[-1].endswith(".txt"):
            self._say(f"edits {posixpath.basename(command.words[-1])}, and that edit was not followed")
        elif re.match(r"((ba)?sh )?\S*(install|setup)[\w-]*\.sh( |$)", start):
            self._say("runs a script, which was not read")

    def _say(self, what: str, *, unread: bool = True) -> None:
        notes = self._stage.installed.unread if unread else self._stage.installed.notes
        notes.append(f"The RUN at line {self._line} {what}.".replace(UNKNOWN, "*"))

    def _python(self, *names: str) -> None:
        for name in names:
            if version := re.fullmatch(r"(?:\S*python|pip)?(3\.\d+)(?:\.\d+)?", name):
                self._stage.installed.pins["python"] = {version[1]}

    def _start_environment(self) -> None:
        installed = self._stage.installed
        if "torch" in installed.pins:
            self._say("makes a new environment, so what was installed before it does not count", unread=False)
        for name in installed.names - {"python"}:
            self._stage.remove(name)

    def _pip(self, command: shell.Command, options: dict[str, list[str]], operands: list[str]) -> None:
        def given(*names: str) -> list[str]:
            return [value for name in names for value in options.get(name, ())]

        verb, *specs = operands or [""]
        if verb.lower() == "uninstall":
            for spec in specs:
                self._stage.remove(normalise(spec))
        if verb.lower() not in ("install", "sync") or "--dry-run" in options:
            return
        files = given("-r", "--requirement", "--requirements")
        if verb.lower() == "sync":
            files, specs = specs, []
        wanted = Claims()
        for spec in specs + given("-e", "--editable"):
            if not ("--no-deps" in options and _PROJECT.match(spec)):  # that brings no other package
                self._want(wanted, spec)
        for name in files:
            wanted.absorb(self._file(name))
        for name in given("-c", "--constraint", "--constraints"):
            wanted.constrain(self._file(name))
        indexes = [command.variables.get(name, "") for name in _INDEX_VARIABLES] + given(*_INDEX_OPTIONS)
        for index in indexes:
            wanted.build = build_of_index(index) or wanted.build
        again = ("-U", "-I", "--upgrade", "--force-reinstall", "--ignore-installed", "--reinstall")
        self._stage.install(wanted, upgrade=any(name in options for name in again), certain=command.certain)

    def _want(self, wanted: Claims, spec: str) -> None:
        """Add one of pip's operands. Notes name only the package, since a URL may hold a login."""
        known, unknown, _ = spec.partition(UNKNOWN)  # a repository is known without its branch
        target = self._context.target("", self._stage.installed.python)
        if (not unknown or "git+" in spec) and add_requirement(wanted, known, target):
            return
        if named := re.match(r"(\w[\w.-]*)(?:\[[^\]]*\])? *[=<>~!@]", spec):
            wanted.allow(named[1])
            self._say(f"takes the version of {named[1]} from a value that is not in the file")
        elif _PROJECT.match(spec):
            self._say(INSTALLS_A_PROJECT)
        else:
            self._say("installs a folder, a wheel or a computed name, whose packages were not read")

    def _conda(self, command: shell.Command, options: dict[str, list[str]], verbs: list[str]) -> None:
        verb, *specs = (verbs[1:] if verbs[:1] == ["env"] else verbs) or [""]
        if verb not in ("create", "install", "update"):
            return
        if verb == "create":
            self._start_environment()
        wanted = Claims()
        for name in (*options.get("-f", ()), *options.get("--file", ())):
            wanted.absorb(self._file(name))
        for spec in specs:
            if UNKNOWN in spec or spec.endswith("="):
                self._say("gives conda a value that is not in the file")
                spec = spec.partition("=")[0]
            conda.add_spec(wanted, spec)
        self._stage.install(wanted, upgrade=verb == "update", certain=command.certain)

    def _file(self, name: str) -> Claims:
        """Follow a path in the image back to the file that was copied there."""
        path = _absolute(self._folder, name)
        if path in self._stage.written:
            return requirements_claims(
                self._stage.written[path], Folder(), self._stage.installed.python, certain=True
            )
        if "://" in name:
            return self._copied(name)
        if not self._copies:  # an excerpt
            copied = self._folder == self._stage.workdir and not name.startswith("/")
            sources = [name] if copied else []
        else:
            sources = [found for copy in reversed(self._copies) if (found := _source_of(path, *copy))]
        if not sources or UNKNOWN in name:
            self._say(f"reads {posixpath.basename(name)}, which is not copied from beside the Dockerfile")
            return Claims()
        read = [self._copied(source) for source in dict.fromkeys(sources)]
        return next(filter(None, read), read[0])

    def _copied(self, name: str) -> Claims:
        try:
            text, folder = self._context.open(name)
            if name.endswith((".yml", ".yaml")):
                return conda.read_environment_yaml(text, folder)
            as_toml = name.endswith((".lock", ".toml")) and documents.read_toml(text, folder)
            return as_toml or requirements_claims(text, folder, self._stage.installed.python, certain=True)
        except InputError as error:
            return Claims(unread=[why_unread(name, error)])


def _source_of(path: str, source: str, target: str) -> str | None:
    source = posixpath.normpath(source.lstrip("/") or ".")
    if path == target:
        return source
    if not path.startswith(target.rstrip("/") + "/"):
        return None
    inside = posixpath.relpath(path, target)
    folder, name = posixpath.split(source)
    if fnmatchcase(inside, name):
        return posixpath.join(folder, inside)
    return None if posixpath.splitext(name)[1] else posixpath.normpath(posixpath.join(source, inside))


def _options(words: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    options: dict[str, list[str]] = {}
    operands = []
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("-"):
            operands.append(word)
            continue
        if word.startswith("--"):
            name, _, value = word.partition("=")
            name = name.lower()
        else:  # -qU, -Ur requirements.txt, -rrequirements.txt
            flags, name, value = re.findall(r"-([qvUIy]*)(.?)=?(.*)", word)[0]
            options |= {f"-{flag}": [] for flag in flags}
            name = f"-{name}"
        if not value and _TAKES_VALUE.fullmatch(name):
            value = next(remaining, "")
        options.setdefault(name, []).append(value)
    return options, operands
