"""Compares how two releases of lm-eval define a task. It reads their wheels, and so needs no data and no model."""

import ast
import difflib
import posixpath
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from compat.errors import InputError
from compat.trying.answer import TryAnswer

Definition = dict[str, Any]
# The keys that decide a score, by the words for them. Names, tags and the address of a data set do not.
_KEYS = {
    "the questions": ("dataset_name", "test_split", "validation_split", "process_docs", "custom_dataset"),
    "the prompt": ("description", "doc_to_text", "doc_to_choice", "gen_prefix", "use_prompt"),
    "the targets": ("doc_to_target",),
    "the delimiters": ("target_delimiter", "fewshot_delimiter"),
    "the number of shots": ("num_fewshot",),
    "the few-shot examples": ("fewshot_config", "fewshot_split", "training_split"),
    "the generation settings": ("generation_kwargs", "repeats"),
    "the filters": ("filter_list",),
    "the scoring function": ("process_results", "output_type", "class"),
    "the metrics": ("metric_list",),
}
_DEFAULTS = {"description": "", "target_delimiter": " ", "fewshot_delimiter": "\n\n", "repeats": 1}
_DEFAULTS |= {"num_fewshot": 0, "output_type": "generate_until"}


def compare(tasks: Sequence[str], old_wheel: Path, new_wheel: Path, answer: TryAnswer) -> None:
    before = _Tasks(old_wheel)
    after = before if new_wheel == old_wheel else _Tasks(new_wheel)
    for name in tasks:
        old, new = before.definitions(name), after.definitions(name)
        if not (old or new):
            close = difflib.get_close_matches(name, after.names, n=1)
            fix = f'Did you mean "{close[0]}"?' if close else "`lm_eval --tasks list` shows their names."
            raise InputError(f'--tasks: lm-eval has no task "{name}" on either side. {fix}')
        if not new:
            answer.task_changes[name] = ["it is gone"]
            answer.ruled_out.append(f"The new lm-eval no longer has the task {name}.")
        elif not old:
            answer.task_changes[name] = ["it is new"]
        elif found := answer.task_changes.setdefault(name, _differences(old, new)):
            answer.doubts.append(
                f"Scores of {name} will not be comparable with earlier ones: lm-eval changes {', '.join(found)}."
            )


def _differences(old: dict[str, Definition], new: dict[str, Definition]) -> list[str]:
    found = ["its subtasks"] if old.keys() != new.keys() else []
    pairs = [(_DEFAULTS | old[name], _DEFAULTS | new[name]) for name in old.keys() & new.keys()]
    for words, keys in _KEYS.items():
        if any(was.get(key) != now.get(key) for was, now in pairs for key in keys):
            found.append(words)
    return found


class _Function(NamedTuple):
    """What `!function utils.process_docs` names."""

    file: str
    name: str


class _Loader(yaml.CSafeLoader):
    folder: str


def _function(loader: _Loader, node: yaml.Node) -> _Function:
    module, _, name = str(node.value).rpartition(".")
    if module.startswith("lm_eval."):
        return _Function(f"{module.replace('.', '/')}.py", name)
    return _Function(posixpath.normpath(f"{loader.folder}/{module}.py"), name)


_Loader.add_constructor("!function", _function)


class _Tasks:
    """The tasks, groups and tags of one wheel."""

    def __init__(self, wheel: Path) -> None:
        with zipfile.ZipFile(wheel) as archive:
            paths = (path for path in archive.namelist() if path.startswith("lm_eval/"))
            self._files = {path: archive.read(path) for path in paths}
        self._configs: dict[str, Definition] = {}
        self._members: dict[str, list[Any]] = defaultdict(list)  # of each group and tag
        self._tasks: dict[str, Definition] = {}
        self._code: dict[_Function, str] = {}
        for path in (path for path in self._files if path.endswith(".yaml")):
            self._add(self._config(path))

    @property
    def names(self) -> list[str]:
        return [*self._tasks, *self._members]

    def definitions(self, name: str) -> dict[str, Definition]:
        """Give the definition of each task that the name stands for, with the code of its functions."""
        return {task: self._with_code(config) for task, config in self._below(name, {}, ())}

    def _config(self, path: str) -> Definition:
        if path not in self._configs:
            self._configs[path] = {}  # so that a file that includes itself ends
            loader = _Loader(self._files.get(path, b""))
            loader.folder = posixpath.dirname(path)
            with suppress(yaml.YAMLError):  # lm-eval cannot run such a task either
                if isinstance(config := loader.get_single_data(), dict):
                    for name in _listed(config.get("include"))[::-1]:
                        self._configs[path] |= self._config(posixpath.normpath(f"{loader.folder}/{name}"))
                    self._configs[path] |= config
        return self._configs[path]

    def _add(self, config: Definition) -> None:
        task = config.get("task")
        if isinstance(task, str):
            self._tasks[task] = config
            for tag in (*_listed(config.get("tag")), *_listed(config.get("group"))):
                self._members[tag].append(task)
        elif isinstance(task, list) and isinstance(config.get("group"), str):
            self._members[config["group"]].append(config)

    def _below(
        self, entry: Any, given: Definition, path: tuple[str, ...]
    ) -> Iterator[tuple[str, Definition]]:
        """Walk a name or an entry of a group. `given` are the settings that the groups above it override."""
        if isinstance(entry, dict):
            settings = {key: value for key, value in entry.items() if key not in ("task", "group")}
            for member in _listed(entry.get("task") or entry.get("group")):
                yield from self._below(member, settings | given, path)
        elif entry in self._members and entry not in path:
            for member in self._members[entry]:
                yield from self._below(member, given, (*path, entry))
        elif entry in self._tasks or path:  # a group may define a task in place
            yield entry, self._tasks.get(entry, {}) | given

    def _with_code(self, value: Any) -> Any:
        if isinstance(value, _Function):
            if value not in self._code:
                self._code[value] = _code_of(value.name, self._files.get(value.file, b"")) or value.name
            return self._code[value]
        if isinstance(value, dict):
            return {key: self._with_code(each) for key, each in value.items() if each is not None}
        return list(map(self._with_code, value)) if isinstance(value, list) else value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _code_of(name: str, source: bytes) -> str:
    """Give a function, and all of its module that it uses, without layout, comments, docstrings or type hints."""
    defining: dict[str, list[ast.stmt]] = defaultdict(list)
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            defining[statement.name].append(statement)
        else:
            for each in _names(statement, ast.Store):
                defining[each].append(statement)
    wanted = [name]
    for each in wanted:  # it grows
        used = {used for statement in defining[each] for used in _names(statement, ast.Load)}
        wanted += sorted(used.intersection(defining).difference(wanted))
    return "\n".join(ast.dump(_Bare().visit(node)) for each in wanted for node in defining[each])


def _names(node: ast.AST, context: type) -> set[str]:
    return {
        each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context)
    }


class _Bare(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return None
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
        return self.generic_visit(node)
