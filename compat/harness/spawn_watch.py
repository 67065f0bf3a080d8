"""Decides whether a child process can be followed: the environment's Python traces itself, and little else does."""

from __future__ import annotations

import _posixsubprocess
import os
import sys
from itertools import product

from . import probes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from .tracer import Tracer

# Programs that libraries run to learn about the machine, or to compile files that their arguments name.
_MACHINE_PROBES = {
    *("uname", "lscpu", "nproc", "hostname", "getconf", "ldconfig", "file", "objdump", "lsb_release"),
    *("nvidia-smi", "rocminfo", "git", "cc", "gcc", "g++", "c++", "clang", "ld"),
    *("ptxas", "ptxas-blackwell", "torch_shm_manager"),
}
_HERE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_SHELL_SYNTAX = set("|&;<>()$`*?[\\\"'\n~{!")
# On no path, and yet they run programs or look for them.
_SHELL_BUILTINS = {".", "source", "exec", "eval", "command", "builtin", "type", "hash", "time", "trap", "cd"}


def install(tracer: Tracer) -> None:
    """multiprocessing and its copies start children below `subprocess`, where there is no audit event."""
    fork_exec: Any = _posixsubprocess.fork_exec

    def watched(*arguments: Any) -> Any:
        if sys._getframe(1).f_globals.get("__name__") != "subprocess":
            words, programs, listed = arguments[0], arguments[1], arguments[5]
            variables = None if listed is None else dict(entry.partition(b"=")[::2] for entry in listed)
            observe(tracer, "fork_exec", (programs[0], words, variables))
        return fork_exec(*arguments)

    _posixsubprocess.fork_exec = watched


def observe(tracer: Tracer, event: str, arguments: tuple[Any, ...]) -> None:
    if event == "os.system":
        program, words, variables = "sh", ["sh", "-c", arguments[0]], None
    else:
        program, words, variables = arguments[0], arguments[1], arguments[-1]
    words = [os.fsdecode(word) for word in words]
    variables = {
        os.fsdecode(k): os.fsdecode(v) for k, v in (os.environ if variables is None else variables).items()
    }
    program = os.fsdecode(program)
    if event == "subprocess.Popen" and arguments[2] and "/" in program:
        program = os.path.join(os.fsdecode(arguments[2]), program)
    if not _can_follow(tracer, program, words[1:], variables):
        tracer.note(f"{probes.BLIND} started {' '.join(words)[:200]}")


def starts_traced(program: str, words: list[str], variables: Mapping[str, str], scripts: str) -> bool:
    """Whether this is the Python whose scripts lie in that folder, or a script for it, with site hooks on."""
    path = _find(program, variables)
    if path is None or _is_python(path, scripts):
        return path is not None and not _is_isolated(words)
    try:
        with open(path, "rb") as script:
            lines = os.fsdecode(script.read(4096)).splitlines()
    except OSError:
        return False
    if lines[:1] == ["#!/bin/sh"] and "".join(lines[1:2]).startswith("'''exec' "):
        return f"{scripts}/python" in lines[1]  # how installers write a path that is long or has spaces
    named = lines[0][2:].split() if lines and lines[0].startswith("#!") else []
    named = named[1:] if named[:1] == ["/usr/bin/env"] else named
    return (
        bool(named) and _is_python(_find(named[0], variables) or "", scripts) and not _is_isolated(named[1:])
    )


def _find(program: str, variables: Mapping[str, str]) -> str | None:
    places = [program] if "/" in program else [os.path.join(d, program) for d in os.get_exec_path(variables)]
    return next(filter(os.path.isfile, places), None)  # each look is noted: another stack may have it


def _is_python(path: str, scripts: str) -> bool:
    folder, name = os.path.split(path)
    return name.rstrip("0123456789.") == "python" and os.path.realpath(folder) == os.path.realpath(scripts)


def _traces(tracer: Tracer, variables: Mapping[str, str]) -> bool:
    paths = variables.get("PYTHONPATH", "").split(":")
    if _HERE not in paths or variables.get("COMPAT_TRACE") != tracer.folder:
        return False
    # Profilers and coverage tools put a start-up hook of their own in front of ours.
    hooks = (os.path.join(path, "sitecustomize") for path in paths[: paths.index(_HERE)])
    return not any(os.path.exists(hook) or os.path.exists(hook + ".py") for hook in hooks)


def _can_follow(tracer: Tracer, program: str, words: list[str], variables: Mapping[str, str]) -> bool:
    name = os.path.basename(program)
    if name == "sh" and words[:1] == ["-c"] and words[1].split() and _SHELL_SYNTAX.isdisjoint(words[1]):
        program, *words = words[1].split()
        is_plain = "=" not in program and program not in _SHELL_BUILTINS
        return is_plain and _can_follow(tracer, program, words, variables)
    path = _find(program, variables)
    if path is None:  # nothing will start, unless the name is relative to a folder that is not known here
        return "/" not in program or os.path.isabs(program)
    if name in _MACHINE_PROBES and os.path.dirname(tracer.inside(path) or "") != "bin":
        for word, prefix in product(words, tracer.prefixes):
            for tail in word.split(prefix)[1:]:
                tracer.touch(prefix + tail.rstrip(":,"))
        return True
    return _traces(tracer, variables) and starts_traced(
        path, words, variables, os.path.join(sys.prefix, "bin")
    )


def _is_isolated(words: list[str]) -> bool:
    """Whether these options keep Python from loading the tracer."""
    takes_value = False
    for word in words:
        if takes_value or word.startswith(("-X", "-W", "--")):
            takes_value = word in ("-X", "-W", "--check-hash-based-pycs")
        elif not word.startswith("-"):
            return False
        elif set(word.partition("c")[0].partition("m")[0]) & set("IES"):
            return True
        elif "c" in word or "m" in word:
            return False
        else:
            takes_value = word.endswith(("X", "W"))
    return False
