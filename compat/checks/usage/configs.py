"""Works out which classes read each section of the project's YAML and JSON, by the keys that they take."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from .faults import keys_of
from .project import Node, Project, is_installed, last_name
from .questions import NAMES_A_CALLABLE, TRL_PARSER, TRL_STRICTNESS, Asked, Path, Question, Section, Site
from .resolution import Resolver
from .scan import callee_of

# Command-line tools read configs into these, so the project's code need not name them.
_READ_BY_TOOLS = {
    "transformers": ("TrainingArguments", "Seq2SeqTrainingArguments"),
    "trl": (
        "ScriptArguments",
        "ModelConfig",
        "SFTConfig",
        "DPOConfig",
        "GRPOConfig",
        "KTOConfig",
        "RewardConfig",
    ),
    "accelerate.commands.config.config_args": ("ClusterConfig",),
}
_DEEPSPEED_SECTIONS = {
    "zero_optimization": ("deepspeed.runtime.zero.config", "DeepSpeedZeroConfig"),
    "offload_param": ("deepspeed.runtime.zero.offload_config", "DeepSpeedZeroOffloadParamConfig"),
    "offload_optimizer": ("deepspeed.runtime.zero.offload_config", "DeepSpeedZeroOffloadOptimizerConfig"),
    "fp16": ("deepspeed.runtime.precision_config", "DeepSpeedFP16Config"),
    "bf16": ("deepspeed.runtime.precision_config", "DeepSpeedBF16Config"),
}
# These classes refuse unknown keys, so a section with many is read by something else.
_LEAST_SHARE_KNOWN = 0.75
_MOST_SHARED = 3


class _Reader(NamedTuple):
    """A class or a function that takes a whole section."""

    name: str
    own_keys: frozenset[str]  # that the project's code takes
    path: Path  # of what takes the others; empty if nothing does
    is_fed: bool = False  # the project hands it parsed arguments


class Configs:
    def __init__(self, sections: list[Section], project: Project) -> None:
        self._sections, self._project = sections, project
        self._readers: dict[_Reader, None] = {}
        self._named: dict[int, list[Path]] = {}  # by a section's number, where the code names its file
        self._by_file: dict[str, list[int]] = {}
        for number, section in enumerate(sections):
            self._by_file.setdefault(os.path.basename(section.file), []).append(number)

    def read(self, module: Node) -> None:
        """Note the module's dataclasses, what it gives to argument parsers, and where it unpacks a dict."""
        if not self._sections:
            return
        for node in module.nodes:
            if type(node) is ast.ClassDef and "dataclass" in " ".join(map(ast.unparse, node.decorator_list)):
                self._add(node, is_fed=False)
            elif type(node) is ast.Call and last_name(node.func).endswith("Parser"):
                for each in filter(last_name, self._project.expanded(node)):
                    self._add(self._project.value(each))
            elif type(node) is ast.keyword and node.arg is None:
                self._unpacked(node)

    def _add(self, value: Any, *, is_fed: bool = True) -> None:
        if isinstance(value, ast.ClassDef):
            own, outside = self._project.lineage(value)
            keys = [last_name(n.target) for kind in own for n in kind.body if isinstance(n, ast.AnnAssign)]
            self._readers[_Reader(value.name, frozenset(keys), [*outside, ()][0], is_fed)] = None
        elif type(value) is tuple and value[1:] and not value[-1].endswith("Parser"):
            self._readers[_Reader(value[-1], frozenset(), value, is_fed)] = None

    def _unpacked(self, keyword: Node) -> None:
        if any(each is getattr(each.parent, "kwarg", 0) for each in self._project.definitions(keyword.value)):
            return  # it only hands on the `**kwargs` of the function around it
        callee = callee_of(keyword.parent, self._project)
        self._add(callee)
        nodes = self._project.expanded(keyword.value) if type(callee) is tuple else []
        texts = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
        for number in (number for text in texts for number in self._by_file.get(os.path.basename(text), ())):
            section = self._sections[number]
            # The code names the keys that lead to it, as in `**config["model"]`, and none of its own.
            if texts.issuperset(section.names) and not texts & section.lines.keys():
                self._named.setdefault(number, []).append(callee)

    def questions(self, resolver: Resolver) -> Asked:
        asked: Asked = {}
        readers: dict[_Reader, set[str]] = {}
        for number, section in enumerate(self._sections):
            if section.callable:
                found = self._of_component(section)
            elif (path := _DEEPSPEED_SECTIONS.get([None, *section.names][-1] or "")) or number in self._named:
                paths = [path] if path else self._named[number]
                taken = ((key, each) for each in paths for key in keys_of(resolver.find(each).value))
                found = (
                    (key, Question("sets", each, (key, ()))) for key, each in taken if key in section.lines
                )
            elif len(section.lines) > 1:
                readers = readers or self._keys_by_reader(resolver)
                found = self._of_arguments(section, readers)
            else:
                continue
            for key, question in found:
                asked.setdefault(question, []).append(Site(section.file, section.lines[key]))
        return asked

    def _of_component(self, section: Section) -> Iterator[tuple[str, Question]]:
        marker = next(key for key in NAMES_A_CALLABLE if key in section.lines)
        top, *steps = section.callable.split(".")
        if top.isidentifier() and self._project.module_named(top, section.file) == (top,):
            yield from ((marker, Question("uses", (top, *steps[:end]))) for end in range(len(steps) + 1))
            for key in (key for key in section.lines if not key.startswith("_")):
                yield key, Question("sets", (top, *steps), (key, ()))

    def _keys_by_reader(self, resolver: Resolver) -> dict[_Reader, set[str]]:
        tools = [
            _Reader(name, frozenset(), (module, name))
            for module, names in _READ_BY_TOOLS.items()
            for name in names
            if is_installed(module.partition(".")[0])
        ]
        return {
            reader: {*reader.own_keys, *(keys_of(resolver.find(reader.path).value) if reader.path else ())}
            for reader in (*self._readers, *tools)
        }

    def _of_arguments(
        self, section: Section, readers: dict[_Reader, set[str]]
    ) -> Iterator[tuple[str, Question]]:
        """Cover the keys with as few readers as can be. A file's name decides between equals."""
        left, owners = set(section.lines) - {"env"}, dict[str, _Reader]()
        count, place = len(left), "/".join([section.file, *section.names]).lower()

        def fit(reader: _Reader) -> tuple[int, bool, bool, int]:
            is_named = reader.name.lower().removesuffix("config") in place
            return len(left & readers[reader]), is_named, reader.is_fed, len(left & reader.own_keys)

        while readers and fit(best := max(readers, key=fit))[0]:
            owners |= dict.fromkeys(sorted(left & readers[best]), best)
            left -= readers[best]
            # A parser cannot have two classes with the same keys, such as those of two trainers.
            readers = {r: keys for r, keys in readers.items() if len(keys & readers[best]) <= _MOST_SHARED}
        chosen = list(dict.fromkeys(owners.values()))
        is_fed = any(reader.is_fed and reader.path for reader in chosen)
        if len(owners) < _LEAST_SHARE_KNOWN * count or len(chosen) > max(1, len(owners) / 2 + is_fed):
            return
        paths, mentions = tuple(each.path for each in chosen if each.path), self._project.files_with
        if is_fed and not section.names and mentions("TrlParser") and not mentions(TRL_STRICTNESS):
            yield from ((key, Question("sets", TRL_PARSER, (key, paths))) for key in sorted(left))
        for key, reader in owners.items():
            is_own = any(key in each.own_keys for each in chosen)
            # Unless the project feeds the class, code that names the key reads the file by itself.
            if not is_own and (is_fed or not mentions(key)):
                yield key, Question("sets", reader.path, (key, paths))
