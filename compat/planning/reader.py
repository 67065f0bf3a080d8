"""Reads a matrix file, and refuses a wrong one with its place and the fix."""

import difflib
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from compat.checks.catalog import selectors
from compat.errors import InputError
from compat.planning import forms
from compat.planning.addresses import Git, is_git, logins_in, shareable
from compat.planning.base_python import python_of
from compat.planning.document import TomlValue, load, suggestion
from compat.planning.matrix import (
    SET_BY_COMPAT,
    STRATEGIES,
    Axes,
    Include,
    Limits,
    Matrix,
    OwnCheck,
    SlurmOptions,
    Sources,
    WorkloadOptions,
    split_extras,
)
from compat.redact import is_address
from compat.versions import PSEUDO

Readers = dict[str, Callable[[TomlValue], object]]

SIZE_LIMIT = 1_000_000
MOST_RANKS = 8
PACKAGE_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,98}[a-z0-9])?")


def read_matrix(path: Path, encoding: str | None = None) -> Matrix:
    root = load(path, limit=SIZE_LIMIT, keys=_TOP, encoding=encoding)
    if not root.value:
        raise InputError(f'{path}: holds no matrix. Start with [axes] and a line such as torch = ["2.6.0"].')
    matrix = Matrix(path, **root.fields(_TOP))
    nodes = dict(root.entries())
    matrix = replace(
        matrix,
        axis_extras=_axis_extras(nodes["axes"]) if "axes" in nodes else (),
        python=python_of(matrix.base_path, encoding) if matrix.base_path else None,
        sources=replace(matrix.sources, logins=logins_in(root.source)),
    )
    for item in nodes["include"].items() if "include" in nodes and not matrix.base_label else ():
        if not _include(item).axes:
            item.refuse('names no package. Add a line such as torch = "2.6.0"')
    for rule in nodes["exclude"].items() if "exclude" in nodes else ():
        for axis, node in rule.entries():
            if split_extras(axis)[0] not in (*matrix.axes, "python"):
                node.refuse(f"is not an axis. {suggestion(axis, [*matrix.axes, 'python'])}")
    for item in nodes["checks"].items() if "checks" in nodes else ():
        if (name := item.word(selectors()).partition("/")[0]) in (check.name for check in matrix.check):
            item.refuse(f'"{name}" is also the name of one of your own checks. Rename that one')
    if matrix.strategy == "frontier":
        _check_frontier(matrix, nodes)
    else:
        for key in sorted(nodes.keys() & {"pairs", "metadata-only"}):
            nodes[key].refuse('has a meaning only with strategy = "frontier". Set that, or remove the line')
    return matrix


def _check_frontier(matrix: Matrix, nodes: Mapping[str, TomlValue]) -> None:
    packages = [
        axis for axis, values in matrix.axes.items() if axis not in PSEUDO and values != (forms.NONE,)
    ]
    if len(packages) < 2:
        nodes["strategy"].refuse('"frontier" maps pairs of packages. Put at least two under [axes]')
    for axis, node in nodes["axes"].entries():
        if any(value == forms.COMPATIBLE or is_git(value) for value in matrix.axes[split_extras(axis)[0]]):
            node.refuse("a frontier is mapped over releases. Put this value in an [[include]]")
        if axis in ("cuda", "nccl") and len(matrix.axes[axis]) > 1:
            node.refuse(
                "a frontier is mapped on one build of torch. List one value, and [[include]] the others"
            )
    for item in nodes["pairs"].items() if "pairs" in nodes else ():
        for name in (name for name in _pair(item) if name not in packages):
            item.refuse(f'"{name}" is not a package under [axes]. {suggestion(name, packages)}')


def _pair(node: TomlValue) -> tuple[str, str]:
    names = [canonicalize_name(name) for name in node.texts()] if isinstance(node.value, list) else []
    if len(names) != 2 or names[0] == names[1]:
        node.refuse('must name two different packages, as in pairs = [["transformers", "peft"]]')
    return names[0], names[1]


def _pairs(node: TomlValue) -> tuple[tuple[str, str], ...]:
    if not node.items():
        node.refuse("is empty. List at least one pair, or remove the line to map every two axes")
    pairs: dict[frozenset[str], tuple[str, str]] = {}
    for pair in map(_pair, node.items()):
        pairs.setdefault(frozenset(pair), pair)
    return tuple(pairs.values())


def _as_of(node: TomlValue) -> str:
    value = node.value.date() if isinstance(node.value, datetime) else node.value
    word = str(value).strip().lower()
    if word in ("latest", "release"):
        return word
    try:
        return date.fromisoformat(word).isoformat()
    except ValueError:
        node.refuse(f'"{value}" is not a date. Write one as 2026-12-01, or "latest" or "release"')


def _counts(most: int) -> Callable[[TomlValue], tuple[int, ...]]:
    def read(node: TomlValue) -> tuple[int, ...]:
        if not node.items():
            node.refuse("is empty. List at least one count, as in [1]")
        return tuple(sorted({item.count(most) for item in node.items()}))

    return read


def _requirement(node: TomlValue) -> str:
    try:
        requirement = Requirement(node.text())
    except InvalidRequirement:
        node.refuse(
            f'"{node.value}" is not a requirement. Write one such as "trl", "numpy<2" or "lib @ git+https://...". '
            'For your own folder, write project = "."'
        )
    try:
        if (url := requirement.url) and "?" in url and not is_git(url):
            raise ValueError(
                "its address has a query, which may be a credential. Save the file, and give its path"
            )
        requirement.url = url and (str(Git.parse(url)) if is_git(url) else shareable(url))
    except ValueError as error:
        node.refuse(str(error))
    requirement.name = canonicalize_name(requirement.name)
    return str(requirement)


def _requirements(node: TomlValue) -> tuple[str, ...]:
    return tuple(_requirement(item) for item in node.items())


def _values(
    axis: str, node: TomlValue, spell: Callable[[str, str], str] = forms.normalise
) -> tuple[str, ...]:
    axis, extras = split_extras(axis)
    if not PACKAGE_NAME.fullmatch(axis) or (extras and axis in PSEUDO):
        node.refuse('is not a package name. Write one with extras in quotes, as in "lm-eval[ifeval]"')
    if not node.items():
        node.refuse("is empty. List at least one version, or remove the line")
    try:
        return tuple(dict.fromkeys(spell(axis, text) for text in node.texts()))
    except ValueError as error:
        close = difflib.get_close_matches(axis, [*_INCLUDE, "python", "cuda", "nccl"], n=1, cutoff=0.7)
        node.refuse(f'{error}. Did you mean "{close[0]}"?' if close and close != [axis] else str(error))


def _axes(node: TomlValue) -> Axes:
    for axis, values in node.entries():
        if axis in _TOP:
            values.refuse("is a setting, not an axis. Move it above the first [heading]")
    return _by_package(dict(node.entries()))


def _by_package(entries: Mapping[str, TomlValue], spell: Callable[[str, str], str] = forms.normalise) -> Axes:
    axes: dict[str, tuple[str, ...]] = {}
    for written, node in entries.items():
        if (axis := split_extras(written)[0]) in axes:
            node.refuse(f"{axis} is given twice. Keep one line, with all its extras")
        axes[axis] = _values(written, node, spell)
    return axes


def _axis_extras(node: TomlValue) -> tuple[str, ...]:
    axes = (split_extras(written) for written, _ in node.entries())
    return tuple(f"{axis}[{','.join(sorted(extras))}]" for axis, extras in axes if extras)


def _exclude(node: TomlValue) -> Axes:
    if not node.value:
        node.refuse("is empty, so it would exclude every stack. Name an axis in it, or remove it")
    return _by_package(dict(node.entries()), forms.condition)


def _include(node: TomlValue) -> Include:
    entries = dict(node.entries())
    for key, value in entries.items():
        if key in _TOP and key not in _INCLUDE:
            value.refuse("holds for the whole matrix. Move it above the first [heading]")
        if key not in _INCLUDE and not isinstance(value.value, str | list) and type(value.value) is not int:
            value.refuse(f"unknown key, or not a version. {suggestion(key, _INCLUDE)}")
    settings = replace(node, value={key: entries.pop(key).value for key in _INCLUDE if key in entries})
    return Include(_by_package(entries), axis_extras=_axis_extras(node), **settings.fields(_INCLUDE))


def _base(node: TomlValue) -> str:
    if not os.path.isfile(node.path.parent / node.text()):
        node.refuse(f'"{node.value}" is not a file. Name your lock, as in "uv.lock", relative to this file')
    return os.path.normpath(node.text())


def _project(node: TomlValue) -> str:
    folder, extras = split_extras(node.text().strip())
    if not folder or not os.path.isdir(node.path.parent / folder):
        node.refuse(f'"{folder}" is not a folder. Write "." or ".[gpu]", relative to this file')
    return os.path.normpath(folder) + (f"[{','.join(sorted(extras))}]" if extras else "")


def _command(node: TomlValue) -> tuple[str, ...]:
    try:
        command = tuple(shlex.split(node.value)) if isinstance(node.value, str) else node.texts()
    except ValueError:
        command = ()
    if not command or not command[0]:
        node.refuse('must list a program and its arguments, as in ["python", "train.py"]')
    return command


def _inputs(node: TomlValue) -> tuple[str, ...]:
    folder = node.path.parent
    for item in node.items():
        pattern = item.text()
        if not pattern or Path(pattern).is_absolute():
            item.refuse(f'"{pattern}" must be a path relative to this file')
        if not os.path.exists(folder / pattern) and any("**" in p and p != "**" for p in Path(pattern).parts):
            item.refuse(
                f'"{pattern}" is not a pattern. ** must stand alone between slashes, as in "src/**/*.py"'
            )
        if not os.path.exists(folder / pattern) and (len(pattern) > 255 or not any(folder.glob(pattern))):
            item.refuse(f'"{pattern}" does not exist. Paths are relative to this file')
    return node.texts()


def _env(node: TomlValue) -> tuple[tuple[str, str], ...]:
    """Names keep their spelling, unlike other keys."""
    if not isinstance(node.value, dict):
        node.refuse('must be a table of variables, as in env = { ATTN = "sdpa" }')
    variables = {}
    for name, value in node.value.items():
        entry = node.child(name, value)
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            entry.refuse("is not the name of a variable. Use letters, digits and underscores")
        if SET_BY_COMPAT.fullmatch(name):
            entry.refuse("is set by compat for each run. Remove it")
        variables[name] = entry.text()
    return tuple(sorted(variables.items()))


def _pass_env(node: TomlValue) -> tuple[str, ...]:
    for item in node.items():
        if not re.fullmatch(r"[\w*?]+", item.text(), re.ASCII):
            item.refuse('must list names of variables, or patterns such as "OUR_*". To set one, use env')
    return node.texts()


def _own_checks(node: TomlValue) -> tuple[OwnCheck, ...]:
    checks: dict[str, OwnCheck] = {}
    for item in node.items():
        if isinstance(item.value, str):
            item.refuse('is for your own checks, under [[check]]. Did you mean "checks"?')
        fields = item.fields(_CHECK)
        for key in ("name", "command"):
            if not fields.get(key):
                item.refuse(f"needs a {key}")
        name = fields["name"]
        # The names of built-in checks that came later stay free, as matrices already had checks of those names.
        if name in checks or name in ("imports", "finetune", "torchtune", "eval", "distributed"):
            item.refuse(f'the name "{name}" is taken. Choose another')
        if len(name) > 100 or not name.isprintable():
            item.refuse("its name must be one line of at most 100 characters")
        checks[name] = OwnCheck(**fields)
    return tuple(checks.values())


def _slurm_name(node: TomlValue) -> str:
    """It goes into a line of a batch script."""
    name = node.text().strip()
    if not name.isprintable() or set(name) & set("'\"\\"):
        node.refuse("must be one line, with no quote or backslash in it")
    return name


def _gpu_type(node: TomlValue) -> str:
    name = node.text().strip()
    if not re.fullmatch(r"[\w.+-]+", name):
        node.refuse('must be a type alone, such as "a100". `sinfo -o %G` lists them')
    return name


def _location(node: TomlValue) -> str:
    """An address as it is; a path as a file address."""
    text = node.text().strip()
    if is_address(text):
        return text
    path = (node.path.absolute().parent / os.path.expanduser(text)).resolve()
    if not os.path.exists(path):
        if "://" in text or "@" in text:  # not shown, since it may hold a password
            node.refuse(
                "is not an address that can be read. Use http, https or a path, and escape any password"
            )
        node.refuse(f'"{text}" does not exist. Paths are relative to this file')
    return path.as_uri()


_INCLUDE: Readers = {"as-of": _as_of, "extra": _requirements, "required": TomlValue.flag}
_CHECK: Readers = {
    "name": TomlValue.text,
    "command": _command,
    "timeout": TomlValue.seconds,
    "no-progress": TomlValue.seconds,
    "distributed": TomlValue.flag,
    "needs": lambda node: tuple(canonicalize_name(name) for name in node.texts()),
    "inputs": _inputs,
    "env": _env,
    "pass-env": _pass_env,
    "workload": TomlValue.flag,
}
_WORKLOAD: Readers = {"model": TomlValue.text, "tasks": TomlValue.texts, "steps": TomlValue.count}
_SOURCES: Readers = {
    "index": _location,
    "torch-index": _location,
    "find-links": lambda node: tuple(_location(item) for item in node.items()),
    "no-index": TomlValue.flag,
}
_LIMITS: Readers = dict.fromkeys(("timeout", "no-progress", "collective-timeout"), TomlValue.seconds)
_SLURM: Readers = dict.fromkeys(("partition", "account", "constraint", "qos"), _slurm_name)
_SLURM["gpu-type"] = _gpu_type
_SLURM |= dict.fromkeys(
    ("minutes", "memory-gb", "cpus-per-rank", "max-jobs", "max-array", "attempts"), TomlValue.count
)
_TOP: Readers = {
    "as-of": _as_of,
    "ranks": _counts(MOST_RANKS),
    "cpu-ranks": _counts(MOST_RANKS),
    "nodes": _counts(64),
    "checks": lambda node: tuple(dict.fromkeys(item.word(selectors()) for item in node.items())),
    "strategy": lambda node: node.word(STRATEGIES),
    "pairs": _pairs,
    "base": _base,
    "project": _project,
    "metadata-only": _requirements,
    "extra": _requirements,
    "axes": _axes,
    "exclude": lambda node: tuple(_exclude(item) for item in node.items()),
    "include": lambda node: tuple(_include(item) for item in node.items()),
    "workload": lambda node: WorkloadOptions(**node.fields(_WORKLOAD)),
    "check": _own_checks,
    "sources": lambda node: Sources(**node.fields(_SOURCES)),
    "limits": lambda node: Limits(**node.fields(_LIMITS)),
    "slurm": lambda node: SlurmOptions(**node.fields(_SLURM)),
}
# The keys that each table of the file takes.
KEYS: Mapping[type, Readers] = {
    Matrix: _TOP,
    Include: _INCLUDE,
    OwnCheck: _CHECK,
    WorkloadOptions: _WORKLOAD,
    Sources: _SOURCES,
    Limits: _LIMITS,
    SlurmOptions: _SLURM,
}
