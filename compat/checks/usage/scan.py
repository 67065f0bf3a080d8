"""Lists what a type checker cannot judge: whether imports load, and what decorators and `**kwargs` accept."""
# mypy: disable-error-code="attr-defined, union-attr"

from __future__ import annotations

import ast
import re
import sys
import sysconfig
from collections.abc import Iterator
from pkgutil import iter_modules

from .keywords import KEEP_EVERY_KEY
from .project import FUNCTIONS, Node, Project, Value, assigned, last_name, members, text_of
from .questions import INSTANCE, Path, Question, Site

_STANDARD = {"__main__", *sys.builtin_module_names, *getattr(sys, "stdlib_module_names", ())}  # since 3.10
_STANDARD |= {module.name for module in iter_modules([sysconfig.get_path("stdlib")])}
_TRANSPARENT = ("classmethod", "staticmethod", "dataclass")  # other decorators may do anything with arguments
_ONLY_READ = ("print", "pprint", "len", "str", "dump", "dumps", "debug", "info", "warning", "log", "dict")
_DEEPEST = 8
Keys = dict[str, Node]  # each keyword, and where it is written


def questions_in(module: Node, project: Project) -> Iterator[tuple[Question, Site]]:
    for node in module.nodes:
        if (kind := type(node)) is ast.alias and is_outside(path := project.imported(node)):
            yield Question("imports", path), site_of(node.parent)
            if isinstance(node.parent, ast.ImportFrom) and node.name != "*":
                yield Question("imports", (*path, node.name)), site_of(node)
        elif kind is ast.Attribute and is_outside(path := project.value(node.value)):
            if INSTANCE not in path[:-1]:
                is_set = type(node.ctx) is ast.Store
                yield Question("patches" if is_set else "uses", (*path, node.attr)), site_of(node)
        elif kind is ast.Call:
            yield from _of_call(node, project)
        elif kind in FUNCTIONS and _is_a_plain_method(node):
            for base in filter(is_outside, project.lineage(node.parent)[1]):
                yield Question("overrides", (*base, INSTANCE, node.name), _parameters(node)), site_of(node)


def _of_call(call: Node, project: Project) -> Iterator[tuple[Question, Site]]:
    callee = callee_of(call, project)
    if callee == ("builtins", "getattr") and len(call.args) == 2 and is_outside(path := project.value(call)):
        yield Question("uses", path), site_of(call)
    elif callee == ("importlib", "import_module") and is_outside(path := project.value(call)):
        yield Question("imports", path), site_of(call)
    if callee is None or (type(callee) is tuple and not is_outside(callee)):
        return
    for key, node in keywords_of(call, project).items():
        if is_outside(path := _receiver(callee, key, project)):
            yield Question("passes", path, key), site_of(node, call)
    if isinstance(callee, ast.ClassDef):
        own, outside = project.lineage(callee)
        if len(outside) == 1 and is_outside(outside[0]):
            names = {getattr(each, "name", "") for kind in own for each in kind.body}
            yield Question("subclasses", outside[0], frozenset(names)), site_of(call)
    elif is_outside(callee) and last_name(call.func) != "partial":
        yield Question("calls", callee, shape_of(call)), site_of(call)


def callee_of(call: Node, project: Project) -> Value:
    callee = project.value(call.func)
    return project.value(call.args[0]) if callee == ("functools", "partial") and call.args else callee


def _receiver(callee: Value, key: str, project: Project, depth: int = 0) -> Path:
    """Follow a keyword through the project's own classes and `**kwargs` to whatever gets it in the end."""
    if not isinstance(callee, (*FUNCTIONS, ast.ClassDef)) or depth > _DEEPEST:
        return callee if type(callee) is tuple else ()
    if any(last_name(getattr(each, "func", each)) not in _TRANSPARENT for each in callee.decorator_list):
        return ()
    if isinstance(callee, ast.ClassDef):
        own, outside = project.lineage(callee)
        if any(members(kind, name) for kind in own for name in (key, "__new__")):
            return ()
        constructor = project.member(callee, "__init__")
        return outside[0] if type(constructor) is tuple else _receiver(constructor, key, project, depth + 1)
    rest = callee.args.kwarg
    if not rest or any(each.arg == key for each in callee.args.args + callee.args.kwonlyargs):
        return ()
    mentions = _mentions(rest, rest, project)
    calls = [each.parent.parent for each in mentions if isinstance(each.parent, ast.keyword)]
    if len(calls) != 1 or key not in _edited({key: rest}, mentions, calls[0], project, depth):
        return ()  # which of several calls gets it depends on the other arguments
    return _receiver(callee_of(calls[0], project), key, project, depth + 1)


def keywords_of(call: Node, project: Project, depth: int = 0) -> Keys:
    found: Keys = {}
    for keyword in call.keywords:
        found |= {keyword.arg: keyword} if keyword.arg else _keys(keyword.value, project, depth + 1)
    return found


def _keys(node: Node, project: Project, depth: int) -> Keys:
    """Return the keys that a dict is known to hold."""
    if depth > _DEEPEST:
        return {}
    found: Keys = {}
    parts: list[Node] = []  # other dicts that it is made of
    if isinstance(node, ast.Dict):
        found = {text_of(key): key for key in node.keys if text_of(key)}
        parts = [value for key, value in zip(node.keys, node.values) if key is None]
    elif isinstance(node, (ast.BinOp, ast.IfExp)):
        parts = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.body, node.orelse]
    elif isinstance(node, ast.Call) and last_name(node.func) == "dict":
        found, parts = keywords_of(node, project, depth), node.args
    elif isinstance(node, ast.Call) and isinstance(function := project.value(node.func), FUNCTIONS):
        parts = [n.value for n in ast.walk(function) if isinstance(n, ast.Return) and n.scope is function]
    elif len(sources := project.definitions(node)) == 1:
        keys = _keys(assigned(sources[0]), project, depth + 1)
        return _edited(keys, _mentions(sources[0], node, project), node, project, depth)
    for part in parts:
        found = _keys(part, project, depth + 1) | found
    return found


def _mentions(binding: Node, use: Node, project: Project) -> list[Node]:
    name = last_name(binding) or getattr(binding, "arg", None)
    nodes = {node for scope in {binding.scope, use.scope} for node in ast.walk(scope)} - {binding}
    found = (node for node in nodes if last_name(node) == name and project.definitions(node) == [binding])
    return sorted(found, key=site_of)


def _edited(keys: Keys, mentions: list[Node], use: Node, project: Project, depth: int) -> Keys:
    """Add and remove keys as the code does before the use. Return none if it may remove any key."""
    keys, removed = dict(keys), set()
    for mention in (each for each in mentions if each.scope is not use.scope or each.lineno < use.lineno):
        parent, call = mention.parent, mention.parent.parent
        method = last_name(parent) if getattr(call, "func", None) is parent else ""
        key = call.args[0] if method and call.args else getattr(parent, "slice", None)
        context = type(getattr(parent, "ctx", None))
        if method == "pop" or context is ast.Del:
            removed.add(text_of(key))
        elif (method == "setdefault" or context is ast.Store) and text_of(key):
            keys[text_of(key)] = key
        elif method == "update":
            keys |= keywords_of(call, project, depth + 1) | _keys(key, project, depth + 1)
        elif isinstance(parent, (ast.Call, ast.Attribute, ast.Assign)) or getattr(parent, "arg", None):
            reader = last_name(getattr(parent, "func", None) or getattr(call, "func", None))
            if reader not in (*_ONLY_READ, *KEEP_EVERY_KEY):
                return {}
    return {} if "" in removed else {key: node for key, node in keys.items() if key not in removed}


def site_of(node: Node, call: Node = None) -> Site:
    node = node if hasattr(node, "lineno") else node.parent  # before Python 3.10 an alias has no line
    return Site(node.root.file, node.lineno, node.col_offset, call and site_of(call))


def node_at(site: Site, module: Node) -> Node:
    """Return the innermost node that starts at a site."""
    on_line = (node for node in reversed(module.nodes) if getattr(node, "lineno", 0) == site.line)
    return next((node for node in on_line if node.col_offset == site.column), module)


def shape_of(call: Node) -> tuple[int, tuple[str, ...] | None]:
    """Return the number of positional arguments, and the keywords unless a star hides some."""
    plain = [each for each in call.args if not isinstance(each, ast.Starred)]
    is_whole = len(plain) == len(call.args) and all(each.arg for each in call.keywords)
    return len(plain), tuple(each.arg for each in call.keywords) if is_whole else None


def _is_a_plain_method(function: Node) -> bool:
    decorators = " ".join(map(last_name, function.decorator_list))
    is_special = function.name.startswith("__") or re.search(r"property|setter|method\b", decorators)
    return isinstance(function.parent, ast.ClassDef) and not is_special


def _parameters(method: Node) -> str:
    """Return the parameters as a lambda would have them, with nothing in them that could run."""
    given = ast.parse(f"def copy({ast.unparse(method.args)}): ...").body[0].args
    for node in ast.iter_child_nodes(given):
        node.annotation = None
    given.defaults = [ast.Constant(0) for _ in given.defaults]
    given.kw_defaults = [each and ast.Constant(0) for each in given.kw_defaults]
    return ast.unparse(given)


def is_outside(value: Value) -> bool:
    return type(value) is tuple and bool(value) and value[0].partition(".")[0] not in _STANDARD
