"""Reads a matrix file, and refuses a wrong one with its place and the fix."""

import difflib
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from typing import Any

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
    Matrix,
    OwnCheck,
    keys_of,
    split_extras,
)
from compat.redact import is_address
from compat.versions import PSEUDO

Reader = Callable[[TomlValue], object]
SIZE_LIMIT = 1_000_000
MOST_RANKS = 8
PACKAGE_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,98}[a-z0-9])?")
_TOP, _INCLUDE = keys_of(Matrix), keys_of(Include)


def read_matrix(path: Path, encoding: str | None = None) -> Matrix:
    root = load(path, limit=SIZE_LIMIT, keys=_TOP, encoding=encoding)
    if not root.value:
        raise InputError(f'{path}: holds no matrix. Start with [axes] and a line such as torch = ["2.6.0"].')
    matrix, nodes = Matrix(path, **_fields(Matrix, root)), dict(root.entries())
    _check_across_keys(matrix, nodes)
    return replace(
        matrix,
        axis_extras=_axis_extras(nodes["axes"]) if "axes" in nodes else (),
        python=python_of(matrix.base_path, encoding) if matrix.base_path else None,
        sources=replace(matrix.sources, logins=logins_in(root.source)),
    )


def _fields(table: type, node: TomlValue) -> dict[str, Any]:
    """Read a table of the file into keyword arguments for its dataclass."""
    keys, found = keys_of(table), {}
    for key, value in node.entries():
        if key not in keys:
            value.refuse(f"unknown key. {suggestion(key, keys)}")
        kind = keys[key].type
        read = _BY_KEY.get(key) or _BY_TYPE.get(kind)
        found[key.replace("-", "_")] = read(value) if read else kind(**_fields(kind, value))
    return found


def _check_across_keys(matrix: Matrix, nodes: Mapping[str, TomlValue]) -> None:
    def items(key: str) -> list[TomlValue]:
        return nodes[key].items() if key in nodes else []

    for item, include in zip(items("include"), matrix.include, strict=True):
        if not (include.axes or matrix.base_label):
            item.refuse('names no package. Add a line such as torch = "2.6.0"')
    for rule in items("exclude"):
        for axis, node in rule.entries():
            if split_extras(axis)[0] not in (*matrix.axes, "python"):
                node.refuse(f"is not an axis. {suggestion(axis, [*matrix.axes, 'python'])}")
    for item in items("checks"):
        if (name := item.word(selectors()).partition("/")[0]) in (check.name for check in matrix.check):
            item.refuse(f'"{name}" is also the name of one of your own checks. Rename that one')
    if matrix.strategy != "frontier":
        for key in sorted(nodes.keys() & {"pairs", "metadata-only"}):
            nodes[key].refuse('has a meaning only with strategy = "frontier". Set that, or remove the line')
        return

    packages = [axis for axis in matrix.axes if axis not in PSEUDO and matrix.axes[axis] != (forms.NONE,)]
    if len(packages) < 2:
        nodes["strategy"].refuse('"frontier" maps pairs of packages. Put at least two under [axes]')
    for axis, node in nodes["axes"].entries():
        if any(value == forms.COMPATIBLE or is_git(value) for value in matrix.axes[split_extras(axis)[0]]):
            node.refuse("a frontier is mapped over releases. Put this value in an [[include]]")
        if axis in ("cuda", "nccl") and len(matrix.axes[axis]) > 1:
            node.refuse("a frontier is mapped on one build of torch. List one value, and [[include]] others")
    for item in items("pairs"):
        for name in _pair(item):
            if name not in packages:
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


def _counts(node: TomlValue, most: int = MOST_RANKS) -> tuple[int, ...]:
    if not node.items():
        node.refuse("is empty. List at least one count, as in [1]")
    return tuple(sorted({item.count(most) for item in node.items()}))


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
            node.refuse(
                "its address has a query, which may be a credential. Save the file, and give its path"
            )
        requirement.url = url and (str(Git.parse(url)) if is_git(url) else shareable(url))
    except ValueError as error:
        node.refuse(str(error))
    requirement.name = canonicalize_name(requirement.name)
    return str(requirement)


def _axes(node: TomlValue) -> Axes:
    for axis, values in node.entries():
        if axis in _TOP:
            values.refuse("is a setting, not an axis. Move it above the first [heading]")
    return _versions(dict(node.entries()))


def _versions(entries: Mapping[str, TomlValue], spell: Callable[[str, str], str] = forms.normalise) -> Axes:
    """Read the lines that give the versions of packages, in [axes], an include or an exclude."""
    axes: dict[str, tuple[str, ...]] = {}
    for written, node in entries.items():
        axis, extras = split_extras(written)
        if axis in axes:
            node.refuse(f"{axis} is given twice. Keep one line, with all its extras")
        if not PACKAGE_NAME.fullmatch(axis) or (extras and axis in PSEUDO):
            node.refuse('is not a package name. Write one with extras in quotes, as in "lm-eval[ifeval]"')
        if not node.items():
            node.refuse("is empty. List at least one version, or remove the line")
        try:
            axes[axis] = tuple(dict.fromkeys(spell(axis, text) for text in node.texts()))
        except ValueError as error:
            close = difflib.get_close_matches(axis, [*_INCLUDE, *PSEUDO], n=1, cutoff=0.7)
            node.refuse(f'{error}. Did you mean "{close[0]}"?' if close and close != [axis] else str(error))
    return axes


def _axis_extras(node: TomlValue) -> tuple[str, ...]:
    axes = (split_extras(written) for written, _ in node.entries())
    return tuple(f"{axis}[{','.join(sorted(extras))}]" for axis, extras in axes if extras)


def _exclude(node: TomlValue) -> Axes:
    if not node.value:
        node.refuse("is empty, so it would exclude every stack. Name an axis in it, or remove it")
    return _versions(dict(node.entries()), forms.condition)


def _include(node: TomlValue) -> Include:
    entries = dict(node.entries())
    for key, value in entries.items():
        if key in _TOP and key not in _INCLUDE:
            value.refuse("holds for the whole matrix. Move it above the first [heading]")
        if key not in _INCLUDE and not isinstance(value.value, str | list) and type(value.value) is not int:
            value.refuse(f"unknown key, or not a version. {suggestion(key, _INCLUDE)}")
    settings = replace(node, value={key: entries.pop(key).value for key in _INCLUDE if key in entries})
    return Include(_versions(entries), axis_extras=_axis_extras(node), **_fields(Include, settings))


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
    for item in node.items():
        pattern, folder = item.text(), node.path.parent
        if not pattern or Path(pattern).is_absolute():
            item.refuse(f'"{pattern}" must be a path relative to this file')
        if os.path.exists(folder / pattern):
            continue
        if any("**" in part and part != "**" for part in Path(pattern).parts):
            item.refuse(f'"{pattern}" is not a pattern. Put ** alone between slashes, as in "src/**/*.py"')
        if len(pattern) > 255 or not any(folder.glob(pattern)):
            item.refuse(f'"{pattern}" does not exist. Paths are relative to this file')
    return node.texts()


def _env(node: TomlValue) -> tuple[tuple[str, str], ...]:
    """Read variables, whose names keep their spelling, unlike other keys."""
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


def _variable_pattern(node: TomlValue) -> str:
    problem = 'must list names of variables, or patterns such as "OUR_*". To set one, use env'
    return node.matching(r"(?a)[\w*?]+", problem)


def _own_checks(node: TomlValue) -> tuple[OwnCheck, ...]:
    checks: dict[str, OwnCheck] = {}
    for item in node.items():
        if isinstance(item.value, str):
            item.refuse('is for your own checks, under [[check]]. Did you mean "checks"?')
        fields = _fields(OwnCheck, item)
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
    """Read a name that goes into a line of a batch script."""
    return node.matching(r"""[^'"\\]*""", "must be one line, with no quote or backslash in it")


def _gpu_type(node: TomlValue) -> str:
    return node.matching(r"[\w.+-]+", 'must be a type alone, such as "a100". `sinfo -o %G` lists them')


def _location(node: TomlValue) -> str:
    """Read an address as it is, and a path as a file address."""
    text = node.text().strip()
    if is_address(text):
        return text
    path = (node.path.absolute().parent / os.path.expanduser(text)).resolve()
    if not os.path.exists(path):
        if "://" in text or "@" in text:  # not shown, since it may hold a password
            node.refuse("cannot be read as an address. Use http, https or a path, and escape any password")
        node.refuse(f'"{text}" does not exist. Paths are relative to this file')
    return path.as_uri()


def _each(read: Reader) -> Reader:
    return lambda node: tuple(map(read, node.items()))


_BY_TYPE: dict[object, Reader] = {
    str: TomlValue.text,
    tuple[str, ...]: TomlValue.texts,
    bool: TomlValue.flag,
    int: TomlValue.count,
    float: TomlValue.seconds,
    tuple[int, ...]: _counts,
}
_BY_KEY: dict[str, Reader] = {
    "as-of": _as_of,
    "nodes": lambda node: _counts(node, 64),
    "checks": lambda node: tuple(dict.fromkeys(item.word(selectors()) for item in node.items())),
    "strategy": lambda node: node.word(STRATEGIES),
    "pairs": _pairs,
    "base": _base,
    "project": _project,
    **dict.fromkeys(("extra", "metadata-only"), _each(_requirement)),
    "axes": _axes,
    "exclude": _each(_exclude),
    "include": _each(_include),
    "check": _own_checks,
    "command": _command,
    "needs": _each(lambda node: canonicalize_name(node.text())),
    "inputs": _inputs,
    "env": _env,
    "pass-env": _each(_variable_pattern),
    **dict.fromkeys(("index", "torch-index"), _location),
    "find-links": _each(_location),
    **dict.fromkeys(("partition", "account", "constraint", "qos"), _slurm_name),
    "gpu-type": _gpu_type,
}
