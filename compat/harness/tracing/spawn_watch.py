"""Decides whether a child process can be followed: the environment's Python traces itself, and little else does."""

from __future__ import annotations

import _posixsubprocess
import os
import sys

from .. import probes
from .notes import PROGRAMS, Notes, absolute

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

# Programs that libraries run to learn about the machine. They read no more than the files that their arguments name.
_MACHINE_PROBES = {
    *("uname", "lscpu", "nproc", "hostname", "getconf", "ldconfig", "file", "objdump", "lsb_release"),
    *("nvidia-smi", "rocminfo", "ptxas", "ptxas-blackwell", "torch_shm_manager"),
}
# Given a file, these read whatever it includes, from folders that arguments, variables and other files name.
_COMPILERS = {"cc", "gcc", "g++", "c++", "clang", "ld"}
_GIT_QUESTIONS = {"version", "--version", "rev-parse"}  # which read no file of the working tree
_SHELL_SYNTAX = set("|&;<>()$`*?[\\\"'\n~{!")
# On no path, and yet they run programs or look for them.
_SHELL_BUILTINS = {".", "source", "exec", "eval", "command", "builtin", "type", "hash", "time", "trap", "cd"}


class SpawnWatch:
    def __init__(self, notes: Notes, link: Callable[[str, list[str]], None]) -> None:
        """`link` notes where the loader would look for what a library needs, given further folders to search."""
        self._link = link
        self._notes = notes
        self._home = os.getcwd().rstrip("/") + "/"  # a project's own script may be named like a tool
        self._variables = dict(os.environ)  # what a child inherits: `os.putenv` bypasses `os.environ`

    def handlers(self) -> dict[str, Callable[..., None]]:
        """Return the handler of each audit event."""
        return {
            "subprocess.Popen": self._observe,
            "os.exec": lambda program, words, variables: self._observe(program, words, None, variables),
            "os.posix_spawn": lambda program, words, variables: self._observe(
                program, words, None, variables
            ),
            "os.system": lambda command: self._observe("sh", ["sh", "-c", command], None, None),
            "os.putenv": lambda name, value: self._variables.update({os.fsdecode(name): os.fsdecode(value)}),
            "os.unsetenv": self._unset,
            "os._clearenv": self._variables.clear,  # what `os.environ.clear()` does from Python 3.15
        }

    def watch_fork_exec(self, audit: Callable[[str, tuple[Any, ...]], None]) -> None:
        """Watch the children that multiprocessing starts below `subprocess`, where there is no audit event."""
        fork_exec: Any = _posixsubprocess.fork_exec

        def watched(*arguments: Any) -> Any:
            if sys._getframe(1).f_globals.get("__name__") != "subprocess":
                words, programs, _, _, cwd, listed = arguments[:6]
                variables = None if listed is None else dict(entry.partition(b"=")[::2] for entry in listed)
                audit("subprocess.Popen", (programs[0], words, cwd, variables))
            return fork_exec(*arguments)

        _posixsubprocess.fork_exec = watched

    def _unset(self, name: Any) -> None:
        self._variables.pop(os.fsdecode(name), None)

    def _observe(self, program: Any, words: Any, cwd: Any, variables: Any) -> None:
        words = [os.fsdecode(word) for word in words]
        given = self._variables if variables is None else variables
        variables = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        if not self._can_follow(os.fsdecode(program), words[1:], os.fsdecode(cwd or ""), variables):
            self._notes.blind(f"started {os.path.basename(os.fsdecode(program))}")

    def _can_follow(self, program: str, words: list[str], cwd: str, variables: Mapping[str, str]) -> bool:
        name = os.path.basename(program)
        if name == "sh" and words[:1] == ["-c"] and words[1].split() and _SHELL_SYNTAX.isdisjoint(words[1]):
            program, *words = words[1].split()
            is_plain = "=" not in program and program not in _SHELL_BUILTINS
            return is_plain and self._can_follow(program, words, cwd, variables)
        path = None
        for place in _places(program, variables):  # each look is noted: another stack may have it
            self._notes.touch(place := os.path.join(cwd, place))
            if os.path.isfile(place):
                path = place
                break
        if path is None:  # nothing will start
            return True
        is_in_environment = os.path.dirname(self._notes.inside(path) or "") == "bin"
        is_own = is_in_environment or absolute(path).startswith(self._home)
        if name == "ldd" and not is_own:
            files = [os.path.join(cwd, word) for word in words if not word.startswith("-")]
            folders = [os.path.join(cwd, each) for each in variables.get("LD_LIBRARY_PATH", "").split(":")]
            for file in files:
                self._link(file, folders)
            return all(".so" in os.path.basename(file) for file in files) and "LD_PRELOAD" not in variables
        if name in (*_MACHINE_PROBES, *_COMPILERS, "git") and not is_own:
            self._follow_tool(name, words, cwd, variables)
            return True
        scripts = os.path.join(sys.prefix, "bin")
        return self._traces(cwd, variables) and starts_traced(path, words, variables, scripts)

    def _follow_tool(self, name: str, words: list[str], cwd: str, variables: Mapping[str, str]) -> None:
        notes = self._notes
        paths = [os.path.join(cwd, word.lstrip("@").rpartition("=")[2]) for word in words]
        settings = [value for key, value in variables.items() if key.startswith("GIT_") and name == "git"]
        for text in (*words, *settings):
            paths += [
                prefix + tail.rstrip(":,")
                for prefix in notes.prefixes
                for tail in f"{text}/".split(prefix)[1:]
            ]
        for path in paths:
            notes.hand_over(path)
        if name in _COMPILERS and ("-" in words or "/dev/stdin" in words or any(map(os.path.isfile, paths))):
            notes.note(probes.ALL)
        elif name == "git" and _GIT_QUESTIONS.isdisjoint(words):
            notes.hand_over(cwd or ".")

    def _traces(self, cwd: str, variables: Mapping[str, str]) -> bool:
        paths = variables.get("PYTHONPATH", "").split(":")
        if PROGRAMS not in paths or variables.get("COMPAT_TRACE") != self._notes.folder:
            return False
        # Profilers and coverage tools put a start-up hook of their own in front of ours.
        hooks = (os.path.join(cwd, path, "sitecustomize") for path in paths[: paths.index(PROGRAMS)])
        return not any(os.path.exists(hook) or os.path.exists(hook + ".py") for hook in hooks)


def starts_traced(program: str, words: list[str], variables: Mapping[str, str], scripts: str) -> bool:
    """Tell whether this is the Python whose scripts lie in that folder, or a script for it, with site hooks on."""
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


def _places(program: str, variables: Mapping[str, str]) -> list[str]:
    return [program] if "/" in program else [os.path.join(d, program) for d in os.get_exec_path(variables)]


def _find(program: str, variables: Mapping[str, str]) -> str | None:
    return next(filter(os.path.isfile, _places(program, variables)), None)


def _is_python(path: str, scripts: str) -> bool:
    folder, name = os.path.split(path)
    return name.rstrip("0123456789.") == "python" and os.path.realpath(folder) == os.path.realpath(scripts)


def _is_isolated(words: list[str]) -> bool:
    """Tell whether these options keep Python from loading the tracer."""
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
