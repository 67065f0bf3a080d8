"""Runs the type checker pyrefly against this stack, and turns its errors into questions for the stack itself."""
# mypy: disable-error-code="attr-defined, union-attr"

from __future__ import annotations

import ast
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from ..common import events
from .project import Node, Project, Value, last_name, members, upwards
from .questions import INSTANCE, Asked, Question, Site
from .scan import is_outside, keywords_of, shape_of, site_of

# Only errors about names and arguments are evidence. Those about type hints are noise.
_ERRORS = (
    "missing-attribute,unknown-name,unexpected-keyword,unexpected-positional-argument,"
    "bad-argument-count,bad-keyword-argument,missing-argument"
)
_OPTIONS = (
    *("--preset=off", f"--error={_ERRORS}", "--summary=none"),
    *("--check-unannotated-defs=true", "--infer-return-types=checked", "--enable-fallback-search-path=true"),
    *("--enabled-ignores=pyre", "--use-ignore-files=false", "--disable-project-excludes-heuristics=true"),
    *("--skip-interpreter-query", f"--python-platform={sys.platform}", "--output-format=json", "--threads=2"),
)
_FILES_AT_ONCE = 1000  # its memory grows with their number


def errors_in(sources: Mapping[str, str], program: str, path: list[str]) -> list[dict[str, Any]]:
    """Check a copy of the sources, which has none of the project's own settings for the type checker."""
    folder, files, errors = Path("project").absolute(), list(sources), []
    for file, text in {"pyrefly.toml": 'search-path = [".", "src"]', "src/.keep": "", **sources}.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(text, "utf-8", "replace")
    added = [each for each in path if "-packages" in each or not each.startswith(sys.base_prefix)]
    stack = [f"--site-package-path={each}" for each in added if os.path.isdir(each)]
    command = [program, "check", "--config=pyrefly.toml", *_OPTIONS, *stack]
    command.append(f"--python-version={sys.version_info[0]}.{sys.version_info[1]}")
    for start in range(0, len(files), _FILES_AT_ONCE):
        events.phase(f"type-checking from file {start + 1} of {len(files)}")
        batch = [re.sub(r"[][*?]", r"[\g<0>]", f"./{file}") for file in files[start : start + _FILES_AT_ONCE]]
        try:
            done = subprocess.run([*command, *batch], cwd=folder, stdout=subprocess.PIPE)
            errors += json.loads(done.stdout)["errors"]
        except (OSError, ValueError) as error:
            raise events.CheckFailed("machine", f"the type checker {program} did not run: {error}") from None
    return errors


def questions_about(errors: list[dict[str, Any]], project: Project) -> Asked:
    """Turn errors into questions. The project's imports must be loaded, since messages give no class's module."""
    asked: Asked = {}
    for error in errors:
        if error["path"] in project.sources:
            module = project.visit(error["path"])
            line = project.sources[module.file].split("\n")[error["line"] - 1]
            start = (error["line"], len(line[: error["column"] - 1].encode(errors="replace")))
            placed = (node for node in module.nodes if hasattr(node, "end_col_offset"))
            around = [
                n for n in placed if (n.lineno, n.col_offset) <= start < (n.end_lineno, n.end_col_offset)
            ]
            for site, question in _questions(error, around, project):
                asked.setdefault(question, []).append(site)
    return asked


def _questions(
    error: dict[str, Any], around: list[Node], project: Project
) -> Iterator[tuple[Site, Question]]:
    """Yield the question behind an error. `around` are the nodes that hold the error's start, from the outermost."""
    text = error["concise_description"]
    quoted = re.findall("`([^`]*)`", text)
    if not (around and quoted):
        return
    if error["name"] == "unknown-name":
        stars = (node for node in around[0].root.nodes if isinstance(node, ast.alias) and node.name == "*")
        modules = [module for star in stars if type(module := project.imported(star)) is tuple]
        yield from ((site_of(around[-1]), Question("uses", (*module, quoted[0]))) for module in modules[:1])
    elif error["name"] == "missing-attribute":
        is_module = text.startswith("No attribute")
        holder, name = (quoted[-1], quoted[0]) if is_module else (quoted[0], quoted[-1])
        node = next((each for each in reversed(around) if getattr(each, "attr", None) == name), None)
        if not node or _is_set_by_project(node, holder, project):
            return
        if is_module:
            path = project.module_named(holder, node.root.file)
        elif path := _class_of(holder, error["description"], node, project):
            path += () if text.startswith("Class") else (INSTANCE,)
        if type(path) is tuple:
            yield site_of(node), Question("uses", (*path, name))
    elif "in function" in text:
        top, *steps = quoted[-1].split(".")
        keyword = quoted[0] if error["name"] == "unexpected-keyword" else None
        # The error starts in the call's own brackets, or at one of its arguments.
        calls = [n for n in around if isinstance(n, ast.Call) and n.func not in around]
        if calls and steps and type(project.module_named(top, error["path"])) is tuple:
            is_method = len(steps) > 1 and steps[-2].lstrip("_")[:1].isupper()
            path = (top, *steps[:-1], *([INSTANCE] if is_method else []), steps[-1])
            if not keyword:
                yield site_of(calls[-1]), Question("calls", path, shape_of(calls[-1]))
            elif key := keywords_of(calls[-1], project).get(keyword):
                yield site_of(key, calls[-1]), Question("passes", path, keyword)


def _class_of(kind: str, message: str, node: Node, project: Project) -> Value:
    """Return the path of a type's class, or None if one member of a union has the attribute."""
    names = [part.partition("[")[0].rpartition(".")[2] for part in kind.split(" | ") if part != "None"]
    if len(names) > 1 and not all(f"class `{name}`" in message for name in names):
        return None
    paths: list[tuple[str, ...]] = []
    text = project.sources[node.root.file]
    for name in names:
        files = [node.root.file, *project.files_with(f"class {name}")[:1]]
        own = [each for file in files for each in members(project.module(file), name)]
        value = project.value(own[0]) if own else None
        if isinstance(value, ast.ClassDef):
            paths += project.lineage(value)[1]
        elif type(value) is tuple:
            paths.append(value)
        else:  # of namesakes, take the one from a package that the file names
            paths += sorted(_loaded_classes().get(name, []), key=lambda p: p[0].partition(".")[0] not in text)
    return next(filter(None, paths), None)


def same_call_nearby(question: Question) -> Iterator[Question]:
    """Yield the same call on each class nearby that has such a method.

    An error about a call names one class, though the object's type may be a union of several.
    """
    *module, _, step, name = "", *question.path
    package = ".".join(module[1:-1] or module[1:])
    if step == INSTANCE and name != "__init__":
        for home, kind in chain(*_loaded_classes().values()):
            if home.startswith(package) and name in vars(getattr(sys.modules[home], kind)):
                yield question._replace(path=(home, kind, INSTANCE, name))


@cache
def _loaded_classes() -> dict[str, list[tuple[str, ...]]]:
    found: dict[str, list[tuple[str, ...]]] = {}
    for name, module in list(sys.modules.items()):
        for key, value in list(getattr(module, "__dict__", {}).items()):
            is_defined_here = issubclass(type(value), type) and vars(value).get("__module__") == name
            if is_defined_here and is_outside((name,)):
                found.setdefault(key, []).append((name, key))
    return found


def _is_set_by_project(attribute: Node, holder: str, project: Project) -> bool:
    """Tell whether the file assigns the attribute, or has a subclass that defines it."""
    here = [each for each in upwards(attribute) if isinstance(each, ast.ClassDef)][:1] or [attribute.root]
    stores = (n for n in ast.walk(here[0]) if last_name(n) == attribute.attr and type(n.ctx) is ast.Store)
    kinds = (n for n in attribute.root.nodes if isinstance(n, ast.ClassDef) and members(n, attribute.attr))
    is_inherited = any(each.name == holder for kind in kinds for each in project.lineage(kind)[0])
    return is_inherited or ast.unparse(attribute) in map(ast.unparse, stores)
