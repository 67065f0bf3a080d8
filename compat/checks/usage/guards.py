"""Decides whether a failing line is reached, by working out its conditions in this stack.

A condition that cannot be worked out excuses the line only if it is about the failing name or about a version.
"""
# mypy: disable-error-code="attr-defined, union-attr"

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import Any

from .faults import Fault
from .project import FUNCTIONS, Node, Project, assigned, bindings, is_installed, last_name, text_of, upwards
from .questions import INSTANCE, Site
from .resolution import Resolver
from .scan import is_outside, node_at

NEVER, MAYBE, SURELY = range(3)
_VERSION = re.compile(r"(?<!con)(?<!in)version|greater|less_(than|or)|at_?least", re.IGNORECASE)
_PROBES = {"hasattr", "getattr", "dir", "vars", "signature", "getfullargspec", "fields", "system", "platform"}
# Besides those about versions, only these are ever called. Their answers depend on the stack alone.
_HARMLESS = {*_PROBES, "int", "float", "str", "bool", "tuple", "list", "set", "len", "any", "all", "callable"}
_HARMLESS |= {"keys", "parse", "split", "partition", "startswith", "endswith", "lower"}
_OF_AN_API = {"ImportError", "ModuleNotFoundError", "AttributeError", "TypeError"}
_ANY = {"Exception", "BaseException"}
_DEEPEST = 6


class Guards:
    def __init__(self, project: Project, resolver: Resolver, failing: set[tuple[str, int]]) -> None:
        """`failing` has the files and lines that raise an error in this stack."""
        self._project, self._resolver, self._failing = project, resolver, failing

    def reach_of(self, site: Site | None, fault: Fault) -> int:
        if not site or site.file not in self._project.sources:
            return SURELY
        module = self._project.visit(site.file)
        if fault.is_unused_override and fault.name in module.calls:
            return NEVER  # the project calls the method itself
        return min(self.reach(node_at(site, module), fault), self.reach_of(site.call, fault))

    def reach(self, node: Node, fault: Fault, depth: int = 0) -> int:
        """Tell how surely the node runs with nothing to catch its error."""
        level, is_called = SURELY, False
        for child in upwards(node):
            parent = child.parent
            if _is_lazy_annotation(child):
                return NEVER
            level = min([level, *(self._allows(test, wanted, fault) for test, wanted in self._gates(child))])
            caught = set() if is_called else self._caught(child)
            if caught & fault.errors and not depth:
                level = min(level, self._reach_of_fallback(node, fault))
            elif caught & fault.errors or (caught & _ANY and not depth):  # it may be meant for another error
                level = min(level, max(MAYBE, NEVER if depth else self._reach_of_fallback(node, fault)))
            is_body = isinstance(parent, (*FUNCTIONS, ast.Module)) and isinstance(child, ast.stmt)
            if is_body and level and depth < _DEEPEST and not is_called:
                is_called = True
                level = min(level, self._reach_of_callers(parent, fault, depth))
        return level

    def _reach_of_callers(self, scope: Node, fault: Fault, depth: int) -> int:
        """Go by the mentions of a function, or by the imports of a module that is no script."""
        here, project = scope.root.file, self._project
        stem = PurePosixPath(here.removesuffix("/__init__.py")).stem
        name = getattr(scope, "name", stem)
        if name.startswith("__") or (scope is scope.root and "__main__" in project.sources[here]):
            return SURELY
        others = (file for file in project.files_with(stem) if file != here and name in project.sources[file])
        levels = []
        for node in (node for file in (here, *others) for node in project.module(file).nodes):
            # A package that imports a module for type checkers alone loads it lazily.
            is_import = isinstance(node, ast.alias) and scope in (project.imported(node), project.value(node))
            is_import = is_import and last_name(getattr(node.parent.parent, "test", 0)) != "TYPE_CHECKING"
            if is_import if scope is scope.root else last_name(node) == name and scope not in upwards(node):
                levels.append(self.reach(node, fault, depth + 1))
                if levels[-1] == SURELY:
                    break
        return max(levels, default=SURELY)

    def _reach_of_fallback(self, node: Node, fault: Fault) -> int:
        """Tell how surely a caught import still fails where its name is used, since nothing took its place."""
        aliases = [node] if isinstance(node, ast.alias) else getattr(node, "names", [])
        if not aliases:
            return NEVER
        levels = [NEVER]
        for use in filter(_needs_a_real_value, node.root.nodes):
            found = bindings(use)
            others = [each for each in found if each not in aliases]
            if others != found and all(isinstance(assigned(each), ast.Constant) for each in others):
                levels.append(self.reach(use, fault._replace(errors=frozenset(["NameError"])), 1))
        return max(levels)

    def _gates(self, child: Node) -> Iterator[tuple[Node, bool]]:
        """Yield each test that must have a certain result for the parent to run this child."""
        parent = child.parent
        if isinstance(parent, (ast.If, ast.IfExp, ast.While)) and child is not parent.test:
            yield parent.test, child is parent.body or _block_of(child) is parent.body
        elif isinstance(parent, ast.BoolOp):
            earlier = parent.values[: parent.values.index(child)]
            yield from ((each, isinstance(parent.op, ast.And)) for each in earlier)
        elif isinstance(child, ast.ExceptHandler) and self._names(child.type) & _OF_AN_API:
            yield parent, False
        elif isinstance(parent, ast.Try) and child in parent.orelse:
            yield parent, True
        elif isinstance(child, ast.expr) and hasattr(parent, "generators"):
            yield from ((test, True) for loop in parent.generators for test in loop.ifs)
        for decorator in getattr(child, "decorator_list", ()):
            if (name := last_name(getattr(decorator, "func", None)).lower()) in ("skipif", "skipunless"):
                yield from ((test, name == "skipunless") for test in decorator.args[:1])
        if isinstance(child, ast.stmt):
            yield from self._earlier_exits(child)

    def _earlier_exits(self, statement: Node) -> Iterator[tuple[Node, bool]]:
        """Yield the gates that earlier statements of its block make, by leaving it early."""
        block, is_caught = _block_of(statement), self._caught(statement) & (_OF_AN_API | _ANY)
        for earlier in block[: block.index(statement)]:
            is_try = isinstance(earlier, ast.Try)
            if isinstance(earlier, ast.If) and (_leaves(earlier.body) or _leaves(earlier.orelse)):
                yield earlier.test, not _leaves(earlier.body)
            elif is_try and any(_leaves(each.body) for each in earlier.handlers):
                yield earlier, True
            elif is_try and _leaves(earlier.body) and self._caught(earlier.body[0]) & _OF_AN_API:
                yield earlier, False
            elif is_caught and isinstance(earlier, (ast.Import, ast.ImportFrom)):
                yield earlier, True

    def _caught(self, child: Node) -> set[str]:
        """Return the errors of this statement after which its parent goes on."""
        parent = child.parent
        if isinstance(parent, ast.Try) and child in parent.body:
            return {name for each in parent.handlers if _goes_on(each) for name in self._names(each.type)}
        if isinstance(parent, ast.With) and child in parent.body:
            names = {name for item in parent.items for name in self._names(item.context_expr)}
            return names if names & {"suppress", "raises", "assertRaises", "assertRaisesRegex"} else set()
        return set()

    def _names(self, errors: Node) -> set[str]:
        return {last_name(node) for node in self._project.expanded(errors)} if errors else _ANY

    def _allows(self, test: Node, wanted: bool, fault: Fault) -> int:
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return self._allows(test.operand, not wanted, fault)
        is_hasattr = isinstance(test, ast.Call) and last_name(test.func) == "hasattr"
        if is_hasattr and wanted and fault.name in map(text_of, test.args):
            return NEVER
        if (truth := self._truth(test)) is not None:
            return SURELY if truth == wanted else NEVER
        if isinstance(test, ast.BoolOp):
            levels = [self._allows(each, wanted, fault) for each in test.values]
            return min(levels) if wanted == isinstance(test.op, ast.And) else max(levels)
        if isinstance(test, ast.stmt):
            return SURELY
        return MAYBE if any(self._is_about(node, fault) for node in self._project.expanded(test)) else SURELY

    def _is_about(self, node: Node, fault: Fault) -> bool:
        if isinstance(node, (ast.Constant, ast.alias)):
            return fault.name == (text_of(node) or getattr(node, "name", None))
        path = self._project.value(node) if last_name(node) else None
        if type(path) is not tuple or INSTANCE in path:
            return False
        return bool(_VERSION.search(path[-1]) or path[-1] == f"is_{fault.name}_available")

    def _truth(self, test: Node, depth: int = 0) -> bool | None:
        """Return None unless the stack decides the test. A statement is true if it runs without an error."""
        if isinstance(test, ast.Constant):
            return bool(test.value)
        parts: list[Node] = test.body if isinstance(test, ast.Try) else [test]
        nodes = [node for part in parts for node in self._project.expanded(part)]
        paths = [self._project.value(n) for n in nodes if last_name(n) or isinstance(n, ast.alias)]
        roots = {path[:2] for path in paths if type(path) is tuple and path[0] != "builtins"}
        packages = {root[0].partition(".")[0] for root in roots if is_outside(root)}
        # The user's machine may have a package that is left out here.
        if not all(map(is_installed, packages)) or roots & {("os", "environ"), ("sys", "argv")}:
            return None
        if isinstance(test, ast.stmt):
            lines = range(parts[0].lineno, parts[-1].end_lineno + 1)
            return not any((test.root.file, line) in self._failing for line in lines) if packages else None
        if not (roots and any(map(_is_a_probe, nodes))):
            return None
        try:
            return bool(self._evaluate(test, depth))
        except Exception:
            return None

    def _evaluate(self, node: Node, depth: int, template: str = "value = ({})") -> Any:
        """Run one expression of the project, if it calls nothing that could do harm. Raise if it cannot."""
        names: dict[str, Any] = {}
        inside: list[Node] = list(ast.walk(node))
        local = {n.id for n in inside if isinstance(getattr(n, "ctx", None), ast.Store)}
        for each in inside:
            if isinstance(each, ast.Call):
                name = last_name(each.args[0] if last_name(each.func) == "map" else each.func)
                is_own = isinstance(self._project.value(each.func), FUNCTIONS)
                if depth > _DEEPEST or not (is_own or name in _HARMLESS or _VERSION.search(name)):
                    raise LookupError(name)
            elif isinstance(each, ast.Name) and each.id not in local:
                if "lambda" in template and isinstance(next(iter(bindings(each)), None), ast.arg):
                    continue
                if isinstance(self._project.value(each), ast.Module):
                    holder = names.setdefault(each.id, SimpleNamespace())
                    setattr(holder, each.parent.attr, self._object(each.parent, depth + 1))
                else:
                    names[each.id] = self._object(each, depth + 1)
        exec(template.format(ast.unparse(node)), names)
        return names["value"]

    def _object(self, name: Node, depth: int) -> Any:
        found = self._project.definitions(name)
        if not found:
            return getattr(builtins, name.id)
        runs = [self._runs(each, depth) for each in found] if len(found) > 1 else [True]
        binding, is_sure = [pair for pair in zip(found, runs) if pair[1] is not False][-1]
        if not is_sure or depth > _DEEPEST:
            raise LookupError(name)
        if isinstance(binding, ast.alias):
            self._resolver.get(self._project.imported(binding))
            return self._resolver.get(self._project.value(binding))
        if isinstance(binding, FUNCTIONS):
            (result,) = (each for each in binding.body if not isinstance(each, ast.Expr))
            parameters = ", ".join(each.arg for each in binding.args.args)
            return self._evaluate(result.value, depth, f"value = lambda {parameters}: ({{}})")
        if isinstance(binding.parent, ast.Tuple):
            template = f"{', '.join(map(last_name, binding.parent.elts))} = ({{}}); value = {binding.id}"
            return self._evaluate(binding.parent.parent.value, depth, template)
        return self._evaluate(assigned(binding), depth)

    def _runs(self, binding: Node, depth: int) -> bool | None:
        """Tell whether one of several bindings of a name takes effect."""
        steps = [each for each in upwards(binding) if each.scope is binding.scope]
        gates = [gate for each in steps for gate in self._gates(each)]
        if isinstance(binding, ast.alias):
            gates.append((binding.parent, True))
        results = [(self._truth(test, depth + 1), wanted) for test, wanted in gates if depth <= _DEEPEST]
        if any(truth is (not wanted) for truth, wanted in results):
            return False
        return True if all(truth is wanted for truth, wanted in results) else None


def is_read_before(read: Node, patch: Node) -> bool:
    """Tell whether a name is always read before it is set, as by a patch that wraps a function."""
    if any(isinstance(each, (ast.IfExp, ast.BoolOp, ast.Lambda)) for each in upwards(read)):
        return False
    statement = next(each for each in upwards(read) if isinstance(each, ast.stmt))
    block = _block_of(statement)
    return not set(block[block.index(statement) :]).isdisjoint(upwards(patch))


def _is_a_probe(node: Node) -> bool:
    """Tell what asks about the stack from a setting, which the program may change as it runs."""
    name = last_name(node)
    is_about_the_system = name == "TYPE_CHECKING" or (name == "name" and ast.unparse(node) == "os.name")
    is_tried = type(getattr(node, "parent", None)) is ast.Try
    return name in _PROBES or bool(_VERSION.search(name)) or is_about_the_system or is_tried


def _needs_a_real_value(node: Node) -> bool:
    """Recognise a name that is called, inherited from or asked for an attribute, all of which fail on None."""
    is_used = type(node.parent) in (ast.Attribute, ast.ClassDef) or node is getattr(node.parent, "func", None)
    return is_used and isinstance(node, ast.Name)


def _block_of(node: Node) -> list[Node]:
    """Return the list of statements that holds a node."""
    blocks = (value for _, value in ast.iter_fields(node.parent) if isinstance(value, list))
    return next((block for block in blocks if node in block), [])


def _is_lazy_annotation(node: Node) -> bool:
    parent = node.parent
    if node is not getattr(parent, "annotation", None) and node is not getattr(parent, "returns", None):
        return False
    is_local = isinstance(parent, ast.AnnAssign) and isinstance(node.scope, FUNCTIONS)
    return is_local or (node.root, "annotations") in node.root.bindings


def _leaves(block: list[Node]) -> bool:
    """Tell whether the block ends early and well. After an error the program fails either way."""
    last = block[-1] if block else None
    call = getattr(last, "exc", None) or getattr(last, "value", None)
    if isinstance(last, (ast.Expr, ast.Raise)) and isinstance(call, ast.Call):
        name, code = last_name(call.func), ast.unparse(call.args[0]) if call.args else "0"
        return name.lower().startswith("skip") or (name in ("exit", "SystemExit") and code == "0")
    return isinstance(last, (ast.Return, ast.Continue, ast.Break))


def _goes_on(handler: Node) -> bool:
    """Tell a fallback from a handler that only reports the error, and ends with `raise`, `exit(1)` or `return 1`."""
    if re.fullmatch(r"return [1-9]", ast.unparse(handler.body[-1])):
        return False
    stops = re.match(r"raise|(\w+\.)?_?(exit|abort)\(", ast.unparse(handler.body[-1]))
    return not stops or any(_leaves([each]) for each in ast.walk(handler))
