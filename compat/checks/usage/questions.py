"""What a project asks of a stack, and where it does so."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .finding import Finding

# A module's dotted name, and then attributes: ("transformers", "Trainer", "()", "train").
Path = tuple[str, ...]
INSTANCE = "()"  # in a path: what calling the class before it makes
# Releases of trl that have this parameter refuse a config with a key that no class takes.
TRL_PARSER, TRL_STRICTNESS = ("trl", "TrlParser", INSTANCE, "parse_args_and_config"), "fail_with_unknown_args"
NAMES_A_CALLABLE = ("_component_", "_target_")  # torchtune's key, and Hydra's


class Question(NamedTuple):
    """A question is about the last step of its path. The detail depends on the verb.

    imports, uses   none
    patches         none: the project sets the attribute
    passes          the keyword
    calls           the number of positional arguments, and the keywords; None if some are not known
    overrides       the parameters of the project's method
    subclasses      the names that the project's class defines
    sets            a config's key, and the other classes that read the same file
    """

    verb: Literal["imports", "uses", "patches", "passes", "calls", "overrides", "subclasses", "sets"]
    path: Path
    detail: Any = None


class Site(NamedTuple):
    file: str
    line: int
    column: int = 0
    call: Site | None = None  # of a dict's key: the call that unpacks the dict


class Section(NamedTuple):
    """One mapping of a YAML or JSON file."""

    file: str
    names: list[str]  # the keys that lead to it
    lines: dict[str, int]  # of each key
    callable: str  # the dotted name that it gives of what takes its keys, or ""


Asked = dict[Question, list[Site]]


@dataclass
class Base:
    """What the base leaves for candidates, which then need not scan the project again."""

    asked: Asked = field(default_factory=dict)
    unread: list[Finding] = field(default_factory=list)
    failing: set[tuple[str, int, str]] = field(default_factory=set)  # the file, line and name of each fault
    parameters: dict[Path, list[str]] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)  # of the libraries, where they deprecate something
