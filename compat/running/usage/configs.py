"""Reads the keys of a YAML or JSON file, with their lines. The check decides which classes they belong to."""

import re

import yaml

from compat.checks.usage.questions import NAMES_A_CALLABLE, Section

CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
_DEEPEST = 6


class InvalidConfig(Exception):
    """The text is no valid YAML or JSON."""


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """Parses in C, and composes in Python, where deep nesting raises an error and does not crash."""

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)


def sections_of(file: str, text: str) -> list[Section]:
    """Return each mapping whose keys could be arguments."""
    if file.lower().endswith(".json"):
        if text.lstrip().startswith("["):  # rows of data
            return []
        # JSON is YAML, but for its tabs and for the comments that DeepSpeed allows.
        text = re.sub(r"(?m)^ *//.*", "", text.replace("\t", " "))
    loader = _Loader(text)
    sections, seen = [], set()
    try:
        waiting = [(list[str](), node) for node in yaml.compose_all(text, _Loader)]
        for names, node in waiting:
            if id(node) in seen or len(names) > _DEEPEST:  # an alias is read where it is defined
                continue
            seen.add(id(node))
            if isinstance(node, yaml.SequenceNode):
                waiting += [(names, each) for each in node.value]
            elif isinstance(node, yaml.MappingNode):
                loader.flatten_mapping(node)
                pairs = [(key, value) for key, value in node.value if str(key.value).isidentifier()]
                waiting += [([*names, key.value], value) for key, value in pairs]
                lines = {key.value: key.start_mark.line + 1 for key, _ in pairs}
                named = "".join(str(value.value) for key, value in pairs if key.value in NAMES_A_CALLABLE)
                sections.append(Section(file, names, lines, named))
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or type(error).__name__
        raise InvalidConfig(f"{problem} in line {mark.line + 1}" if mark else problem) from None
    return [section for section in sections if section.lines]
