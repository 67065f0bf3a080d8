"""Tells the code that is prepared for other releases, such as that under `try` or a test of a version."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath

from compat.running.usage.program import FUNCTIONS, Program
from compat.running.usage.values import Foreign, Values

# Names that ask what the stack is, or what it has.
_PROBES = re.compile(
    r"(?<!con)(?<!in)version|available|installed|supports|greater|less_(than|or)|at_?least|newer|older"
    r"|(^|_)(has|have|v\d+)(_|$)|signature|argspec|co_varnames|(^|_)fields(_|$)|find_spec|import_module"
    r"|^(hasattr|getattr|dir|vars|__dict__|__annotations__)$",
    re.IGNORECASE,
)
_OF_AN_API = {"ImportError", "ModuleNotFoundError", "AttributeError", "TypeError"}
_ANY = {"Exception", "BaseException"}
_PLAIN = {"os", "json", "pathlib", "shutil", "builtins.open", "builtins.print", "builtins.int"}
_REPORTS = re.compile("print|format|exception|error|critical|warn|info|^str$")
_DEEPEST = 30  # callers of callers


class Guards:
    def __init__(self, program: Program, values: Values) -> None:
        self._program, self._values = program, values
        self._answers: dict[tuple[str, ast.AST], bool] = {}
        self._depth = 0
        self._importers: dict[ast.AST, list[ast.AST]] = defaultdict(list)
        for alias in program.aliases:
            statement = program.parent[alias]
            assert isinstance(statement, ast.Import | ast.ImportFrom)
            for module in {values.module(statement, alias.name), values.of(alias)}:
                if isinstance(module, PurePath) and (scope := program.module_scope(module)):
                    self._importers[scope.node].append(alias)

    def cover(self, node: ast.AST) -> bool:
        """Where it stands, or because all that leads to its function, class or module is guarded."""
        return self._stands_guarded(node) or any(
            self._once(self._is_reached_guarded, each)
            for each in self._program.upwards(node)
            if each in self._program.inside
        )

    def never_runs(self, node: ast.AST) -> bool:
        return any(map(self._is_unevaluated, self._program.upwards(node)))

    def _is_unevaluated(self, node: ast.AST) -> bool:
        match parent := self._program.parent.get(node):
            case ast.If(test=test) if node in parent.body:
                return _last_name(test) == "TYPE_CHECKING" or (
                    isinstance(test, ast.Constant) and not test.value
                )
            case ast.FunctionDef() | ast.AsyncFunctionDef() if node is parent.returns:
                return self._has_lazy_annotations(node)
            case ast.arg() | ast.AnnAssign() if node is parent.annotation:
                is_local = isinstance(parent, ast.AnnAssign) and isinstance(
                    self._program.scope[node].node, FUNCTIONS
                )
                return is_local or self._has_lazy_annotations(node)
        return False

    def _once(self, question: Callable[[ast.AST], bool], node: ast.AST) -> bool:
        """A question that leads back to itself is answered with no."""
        key = question.__name__, node
        if key not in self._answers and self._depth < _DEEPEST:
            self._answers[key] = False
            self._depth += 1
            self._answers[key] = question(node)
            self._depth -= 1
        return self._answers.get(key, False)

    def _stands_guarded(self, node: ast.AST) -> bool:
        return any(self._once(self._is_guarded_by_parent, each) for each in self._program.upwards(node))

    def _is_reached_guarded(self, node: ast.AST) -> bool:
        ways: Sequence[ast.AST] = self._importers.get(node, ())
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)) and not node.name.startswith("__"):
            ways = self._program.mentions.get(node.name, ())
            if len(ways) > 1:  # namesakes in other files are no way to it
                ways = [way for way in ways if self._may_mean(way, node)]
        return bool(ways) and all(map(self.cover, ways))

    def _may_mean(self, mention: ast.AST, definition: ast.AST) -> bool:
        value = self._values.of(mention)
        return value is definition or (value is None and isinstance(mention, ast.Attribute))

    def _is_guarded_by_parent(self, node: ast.AST) -> bool:
        parent = self._program.parent.get(node)
        if self._is_unevaluated(node):
            return True
        if isinstance(node, ast.stmt) and parent and self._follows_a_way_out(node, parent):
            return True
        match parent:
            case ast.If() | ast.IfExp() | ast.While():
                return node is not parent.test and self._probes(parent.test)
            case ast.Match():
                return node is not parent.subject and self._probes(parent.subject)
            case ast.BoolOp() if isinstance(node, ast.expr):
                return any(map(self._probes, parent.values[: parent.values.index(node)]))
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return any(self._probes(test) for loop in parent.generators for test in loop.ifs)
            case ast.Try() | ast.TryStar():
                return node not in parent.finalbody and self._has_a_fallback(parent)
            case ast.With():
                return isinstance(node, ast.stmt) and any(
                    _swallows(item.context_expr) for item in parent.items
                )
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                skips = (
                    each for each in parent.decorator_list if re.search("skip|xfail|require", _names(each))
                )
                return isinstance(node, ast.stmt) and any(skips)
        return False

    def _has_lazy_annotations(self, node: ast.AST) -> bool:
        return "annotations" in self._program.inside[self._program.scope[node].source.tree].bindings

    def _follows_a_way_out(self, node: ast.stmt, parent: ast.AST) -> bool:
        """As after `if is_new: return`. After a `raise` the program fails either way, so that guards nothing."""
        blocks = (getattr(parent, name, ()) for name in ("body", "orelse", "finalbody"))
        block = next((each for each in blocks if node in each), [node])
        return any(self._once(self._is_a_way_out, earlier) for earlier in block[: block.index(node)])

    def _is_a_way_out(self, node: ast.AST) -> bool:
        match node:
            case ast.If():
                return (_leaves(node.body) or _leaves(node.orelse)) and self._probes(node.test)
            case ast.Try():
                blocks = (node.body, node.orelse, *(handler.body for handler in node.handlers))
                return any(map(_leaves, blocks)) and self._has_a_fallback(node)
            case ast.Expr(ast.Call(callee)) | ast.Assign(value=ast.Call(callee)):
                return _last_name(callee) == "importorskip"
        return False

    def _has_a_fallback(self, attempt: ast.Try | ast.TryStar) -> bool:
        """For the errors of a changed API. A lazy module turns those of its imports into RuntimeError."""
        inside = [node for statement in attempt.body for node in ast.walk(statement)]
        errors = _OF_AN_API | {"RuntimeError" for node in inside if isinstance(node, ast.alias)}
        is_whole_script = "__name__" in _names(getattr(self._program.parent[attempt], "test", ast.Pass()))
        for handler in filter(_goes_on, attempt.handlers):
            if _caught(handler) & errors:
                return True
            if _caught(handler) & _ANY and not (is_whole_script and _only_reports(handler)):
                return not all(map(self._is_plain, inside))
        return False

    def _is_plain(self, node: ast.AST) -> bool:
        """Whether it can reach nothing of a stack, as `open(path)` cannot."""
        if not isinstance(node, ast.alias | ast.Call | ast.Attribute):
            return True
        value = self._values.of(node.func if isinstance(node, ast.Call) else node)
        return isinstance(value, Foreign) and (value.path[0] in _PLAIN or value.name in _PLAIN)

    def _probes(self, node: ast.AST) -> bool:
        """Whether the expression's value may depend on which releases are installed."""
        return self._once(self._holds_a_probe, node)

    def _holds_a_probe(self, node: ast.AST) -> bool:
        names = [each for each in ast.walk(node) if isinstance(each, ast.Name | ast.Attribute)]
        likely = (name for name in names if _PROBES.search(_last_name(name)) and not _asks_for_a_gpu(name))
        if any(not self._values.is_an_option(self._subject(name)) for name in likely):
            return True
        return any(self._once(self._binds_a_probe, b) for name in names for b in self._values.bindings(name))

    def _subject(self, name: ast.AST) -> ast.AST:
        """`args`, of both `args.version` and `getattr(args, "version")`."""
        call = self._program.parent[name]
        return call.args[0] if isinstance(call, ast.Call) and call.func is name and call.args else name

    def _binds_a_probe(self, binding: ast.AST) -> bool:
        if self._stands_guarded(binding):  # as `HAS_PEFT = True` is
            return True
        if isinstance(binding, ast.alias):
            found = self._values.bindings(binding)
            return bool(_PROBES.search(binding.name)) or any(
                self._once(self._binds_a_probe, b) for b in found
            )
        if isinstance(binding, ast.arg):
            parent = self._program.parent
            mentions = self._program.mentions.get(getattr(parent[parent[binding]], "name", ""), ())
            calls = (call for mention in mentions if isinstance(call := parent[mention], ast.Call))
            return any(self._probes(given) for call in calls for given in _given_for(binding, call, parent))
        if isinstance(binding, FUNCTIONS):
            returns = (node for node in ast.walk(binding) if isinstance(node, ast.Return))
            return any(self._stands_guarded(node) or self._probes(node) for node in returns)
        # Also `major, minor = ...`.
        holders = self._program.upwards(binding) if isinstance(binding, ast.expr) else ()
        assignment = next((each for each in holders if isinstance(each, ast.stmt | ast.NamedExpr)), None)
        value = getattr(assignment, "value", None)
        return value is not None and self._probes(value)


def _asks_for_a_gpu(name: ast.AST) -> bool:
    """`torch.cuda.is_available()` is about the machine, and gives the same answer in every release."""
    return isinstance(name, ast.Attribute) and (_last_name(name.value), name.attr) == ("cuda", "is_available")


def _given_for(parameter: ast.arg, call: ast.Call, parent: Mapping[ast.AST, ast.AST]) -> list[ast.expr]:
    signature = parent[parameter]
    assert isinstance(signature, ast.arguments)
    positional = [
        each for each in (*signature.posonlyargs, *signature.args) if each.arg not in ("self", "cls")
    ]
    given = [value for each, value in zip(positional, call.args, strict=False) if each is parameter]
    return given + [keyword.value for keyword in call.keywords if keyword.arg == parameter.arg]


def _caught(handler: ast.ExceptHandler) -> set[str]:
    return set(_names(handler.type).split()) if handler.type else _ANY


def _only_reports(handler: ast.ExceptHandler) -> bool:
    calls = (node for node in ast.walk(handler) if isinstance(node, ast.Call))
    return all(_REPORTS.search(_last_name(call.func)) for call in calls)


def _goes_on(handler: ast.ExceptHandler) -> bool:
    """Not one that only reports the error and stops, as with `raise ImportError("pip install trl")` or `return 1`."""
    match handler.body[-1]:
        case ast.Return(ast.Constant(code)) if type(code) is int and code and _caught(handler) <= _ANY:
            return False
        case ast.Raise():
            stops = True
        case ast.Expr(ast.Call(callee)):
            stops = _last_name(callee) in ("exit", "_exit", "abort")
        case _:
            stops = False
    may_go_on = any(isinstance(each, ast.Return | ast.Continue | ast.Break) for each in ast.walk(handler))
    return may_go_on or _leaves(handler.body) or not stops


def _swallows(manager: ast.expr) -> bool:
    names = set(_names(manager).split())
    errors = {*_OF_AN_API, *_ANY, "RuntimeError"}
    return bool(names & {"suppress", "raises", "assertRaises", "assertRaisesRegex"} and names & errors)


def _leaves(block: Sequence[ast.stmt]) -> bool:
    match block[-1:]:
        case [ast.Return() | ast.Continue() | ast.Break()]:
            return True
        case [ast.Expr(ast.Call(callee, arguments)) | ast.Raise(ast.Call(callee, arguments))]:
            is_success = all(isinstance(each, ast.Constant) and not each.value for each in arguments)
            name = _last_name(callee)
            return name.lower().startswith("skip") or (name in ("exit", "SystemExit") and is_success)
    return False


def _last_name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _names(node: ast.AST) -> str:
    return " ".join(map(_last_name, ast.walk(node)))
