"""Works out the arguments of a setup.py's `setup(...)` from its syntax tree. None of its code is run."""

import ast
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from compat.errors import InputError

_MOST_STEPS = 200_000
_LONGEST = 20_000
_FILE_NAME = re.compile(r"[^\s]*\.(txt|in|pip)")
_ON_LINUX = {"sys.platform": "linux", "os.name": "posix", "platform.system()": "Linux", "sys.argv": ()}
_KEEP_THEIR_ARGUMENT = frozenset(
    {"Path", "str", "abspath", "realpath", "list", "tuple", "set", "sorted", "deepcopy"}
)
_KEEP_THEIR_OWNER = frozenset({"resolve", "absolute", "copy"})


@dataclass(frozen=True)
class Computed:
    """A value that only running the file would give."""

    line: int


@dataclass(frozen=True)
class FileText:
    """A file's text, or its lines."""

    path: str


# Lists are held as tuples, and no value is changed in place, so a scope is copied cheaply for each branch.
Scope = dict[str, Any]


@dataclass
class _Frame:
    names: Scope
    returned: list[Any] = field(default_factory=list)
    skipped: list[Scope] = field(default_factory=list)  # where `continue` may have ended a loop's turn
    left: list[Scope] = field(default_factory=list)  # where `break` may have ended the loop


def setup_arguments(module: ast.Module) -> dict[str, Any] | None:
    """None if no call of `setup` is reached. Arguments that `**` hides are under the key "**"."""
    evaluator = _Evaluator()
    try:
        evaluator.follow(module.body, _Frame({"__name__": "__main__", "__file__": "./setup.py"}))
    except RecursionError:
        raise InputError("this setup.py is nested too deeply to read. Give a pip freeze instead.") from None
    calls = evaluator.setups
    return reduce(lambda a, b: _either(a, b, 1), calls) if calls else None


def _either(first: Any, second: Any, line: int) -> Any:
    """What holds whichever of two branches is taken."""
    if first == second:
        return first
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: _either(first.get(key), second.get(key), line) for key in first | second}
    if isinstance(first, tuple) and isinstance(second, tuple):
        return (*(item for item in first if item in second), Computed(line))
    return Computed(line)


def _items(value: Any, line: int) -> tuple[Any, ...]:
    if isinstance(value, tuple | dict):
        return tuple(value)
    return (value if isinstance(value, FileText | Computed) else Computed(line),)


def _known(*values: Any) -> bool:
    return all(_known(*v) if isinstance(v, tuple) else isinstance(v, str | int | None) for v in values)


def _plus(left: Any, right: Any, line: int) -> Any:
    if isinstance(left, str) and isinstance(right, str):
        return left + right if len(left) + len(right) < _LONGEST else Computed(line)
    if isinstance(left, dict) and isinstance(right, dict):
        return left | right
    if any(isinstance(side, tuple | FileText) for side in (left, right)):
        both = _items(left, line) + _items(right, line)
        return both if len(both) < _LONGEST else Computed(line)
    return Computed(line)


class _Evaluator:
    def __init__(self) -> None:
        self.setups: list[dict[str, Any]] = []
        self._steps = 0
        self._calling: list[ast.FunctionDef] = []

    def follow(self, statements: Iterable[ast.stmt], frame: _Frame) -> bool:
        """Whether the statements end by returning, raising or leaving a loop."""
        return any(self._statement(statement, frame) for statement in statements)

    def _statement(self, node: ast.stmt, frame: _Frame) -> bool:
        names = frame.names
        match node:
            case ast.FunctionDef():
                names[node.name] = node
            case ast.Assign():
                value = self._value(node.value, names)
                for target in node.targets:
                    self._bind(target, value, names)
            case ast.AnnAssign(value=ast.expr() as value):
                self._bind(node.target, self._value(value, names), names)
            case ast.AugAssign():
                result = ast.copy_location(ast.BinOp(node.target, node.op, node.value), node)
                self._bind(node.target, self._value(result, names), names)
            case ast.Expr(ast.Call(ast.Attribute(owner, method)) as call) if method != "setup":
                self._change(owner, method, call, names)
            case ast.Expr():
                self._value(node.value, names)
            case ast.With():
                for item in node.items:
                    if item.optional_vars:
                        self._bind(item.optional_vars, self._value(item.context_expr, names), names)
                return self.follow(node.body, frame)
            case ast.Try() if any(isinstance(first, ast.Import | ast.ImportFrom) for first in node.body):
                handled = [statement for handler in node.handlers for statement in handler.body]
                return self._branch(node.body + node.orelse, handled, frame, node.lineno)
            case ast.Try():
                return self.follow(node.body + node.orelse + node.finalbody, frame)
            case ast.If():
                holds = self._holds(node.test, names)
                if holds is None:
                    return self._branch(node.body, node.orelse, frame, node.lineno)
                return self.follow(node.body if holds else node.orelse, frame)
            case ast.For():
                return self._loop(node, frame)
            case ast.Continue():
                frame.skipped.append(dict(names))
            case ast.Break():
                frame.left.append(dict(names))
            case ast.While():
                self._branch(node.body, [], _Frame(names, frame.returned), node.lineno)
            case ast.Return():
                frame.returned.append(self._value(node.value, names) if node.value else None)
        return isinstance(node, ast.Return | ast.Raise | ast.Continue | ast.Break)

    def _loop(self, node: ast.For, frame: _Frame) -> bool:
        names, left = frame.names, list[Scope]()
        for element in _items(self._value(node.iter, names), node.lineno):
            self._bind(node.target, element, names)
            turn = _Frame(names, frame.returned, left=left)
            ended = self.follow(node.body, turn)
            for skipped in turn.skipped:
                names.update(_either(names, skipped, node.lineno))
            # A file or a computed list stands for any number of turns, of which a later one may go on.
            if ended and not turn.skipped and not isinstance(element, FileText | Computed):
                break
        else:
            ended = self.follow(node.orelse, frame)
        for scope in left:
            names.update(_either(names, scope, node.lineno))
        return ended and not left

    def _branch(self, first: list[ast.stmt], second: list[ast.stmt], frame: _Frame, line: int) -> bool:
        going_on = []
        for statements in (first, second):
            branch = _Frame(dict(frame.names), frame.returned, frame.skipped, frame.left)
            if not self.follow(statements, branch):
                going_on.append(branch.names)
        if going_on:
            frame.names.update(_either(going_on[0], going_on[-1], line))
        return not going_on

    def _bind(self, target: ast.expr, value: Any, names: Scope) -> None:
        match target:
            case ast.Name():
                names[target.id] = value
            case ast.Tuple() | ast.List():
                fits = isinstance(value, tuple) and len(value) == len(target.elts)
                for index, part in enumerate(target.elts):
                    self._bind(part, value[index] if fits else Computed(target.lineno), names)
            case ast.Subscript():
                owner, key = self._value(target.value, names), self._value(target.slice, names)
                fits = isinstance(owner, dict) and _known(key)
                self._bind(target.value, owner | {key: value} if fits else Computed(target.lineno), names)

    def _change(self, owner: ast.expr, method: str, call: ast.Call, names: Scope) -> None:
        """A statement such as `requirements.append(...)`."""
        old = self._value(owner, names)
        if not isinstance(old, tuple | dict | FileText) or method in ("sort", "close"):
            return
        arguments, keywords = self._arguments(call, names)
        if method in ("append", "add", "insert"):
            new = _plus(old, arguments[-1:], call.lineno)
        elif method in ("extend", "update"):
            new = _plus(old, arguments[0] if arguments else keywords, call.lineno)
        elif method == "remove" and _is_no_requirement(arguments):
            new = old
        elif method == "remove" and isinstance(old, tuple) and _known(old, arguments):
            new = tuple(item for item in old if item not in arguments)
        else:
            new = Computed(call.lineno)
        self._bind(owner, new, names)

    def _holds(self, test: ast.expr, names: Scope) -> bool | None:
        match test:
            case ast.UnaryOp(ast.Not()):
                holds = self._holds(test.operand, names)
                return None if holds is None else not holds
            case ast.BoolOp():
                decisive = isinstance(test.op, ast.Or)
                parts = [self._holds(part, names) for part in test.values]
                return decisive if decisive in parts else None if None in parts else not decisive
            case ast.Compare(left, [operator], [right]):
                a, b = self._value(left, names), self._value(right, names)
                for lines, other in ((a, b), (b, a)):
                    if isinstance(lines, FileText) and _is_no_requirement(other):
                        return isinstance(operator, ast.NotEq | ast.NotIn)
                if _known(a, b) and isinstance(operator, ast.Eq | ast.NotEq | ast.Is | ast.IsNot):
                    return bool(a == b) == isinstance(operator, ast.Eq | ast.Is)
                if _known(a, b) and isinstance(operator, ast.In | ast.NotIn):
                    searchable = isinstance(b, tuple) or (isinstance(a, str) and isinstance(b, str))
                    return (a in b) == isinstance(operator, ast.In) if searchable else None
                return None
        value = self._value(test, names)
        return bool(value) if _known(value) or isinstance(value, FileText) else None

    def _value(self, node: ast.expr, names: Scope) -> Any:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise InputError("this setup.py computes too much to be read. Give a pip freeze instead.")
        computed = Computed(node.lineno)
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return names.get(node.id, computed)
            case ast.List() | ast.Tuple() | ast.Set():
                return self._sequence(node.elts, names)
            case ast.Dict():
                return self._mapping(zip(node.keys, node.values, strict=True), names)
            case ast.JoinedStr():
                parts = (self._value(part, names) for part in node.values)
                return reduce(lambda a, b: _plus(a, b, node.lineno), parts, "")
            case ast.FormattedValue(format_spec=None, conversion=-1):
                return self._value(node.value, names)
            case ast.BinOp():
                left, right = self._value(node.left, names), self._value(node.right, names)
                if isinstance(node.op, ast.Div):
                    return _joined((left, right)) or computed
                if isinstance(node.op, ast.Mod):
                    return _filled(left, "%s", right if isinstance(right, tuple) else (right,)) or computed
                if isinstance(node.op, ast.Add | ast.BitOr):
                    return _plus(left, right, node.lineno)
            case ast.IfExp():
                holds = self._holds(node.test, names)
                if holds is None:
                    return _either(
                        self._value(node.body, names), self._value(node.orelse, names), node.lineno
                    )
                return self._value(node.body if holds else node.orelse, names)
            case ast.Compare() | ast.UnaryOp(ast.Not()):
                holds = self._holds(node, names)
                return computed if holds is None else holds
            case ast.Subscript():
                owner, key = self._value(node.value, names), self._value(node.slice, names)
                if isinstance(owner, dict) and _known(key):
                    return owner.get(key, computed)
                if isinstance(owner, FileText) and key == 0:  # line.split("#")[0]
                    return owner
            case ast.Attribute(ast.Name(module), name) if f"{module}.{name}" in _ON_LINUX:
                return _ON_LINUX[f"{module}.{name}"]
            case ast.Attribute(owner, "parent"):
                return _joined((self._value(owner, names), "..")) or computed
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                return self._comprehension(node.elt, node.generators, dict(names))
            case ast.DictComp():
                return self._table(node, names) or computed
            case ast.Call():
                return self._call(node, names)
        return computed

    def _sequence(self, nodes: Sequence[ast.expr], names: Scope) -> tuple[Any, ...]:
        found: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                found += _items(self._value(node.value, names), node.lineno)
            else:
                found.append(self._value(node, names))
        return tuple(found) if len(found) < _LONGEST else (Computed(nodes[0].lineno),)

    def _mapping(self, pairs: Iterable[tuple[ast.expr | str | None, ast.expr]], names: Scope) -> Scope:
        found: Scope = {}
        for name, node in pairs:
            key = self._value(name, names) if isinstance(name, ast.expr) else name
            value = self._value(node, names)
            if name is None and isinstance(value, dict):
                found |= value
            else:
                found |= {key: value} if isinstance(key, str) else {"**": Computed(node.lineno)}
        return found

    def _arguments(self, call: ast.Call, names: Scope) -> tuple[tuple[Any, ...], Scope]:
        keywords = ((keyword.arg, keyword.value) for keyword in call.keywords)
        return self._sequence(call.args, names), self._mapping(keywords, names)

    def _comprehension(
        self, element: ast.expr, loops: Sequence[ast.comprehension], names: Scope
    ) -> tuple[Any, ...]:
        if not loops:
            return (self._value(element, names),)
        found: list[Any] = []
        for item in _items(self._value(loops[0].iter, names), element.lineno):
            self._bind(loops[0].target, item, names)
            tests = [self._holds(test, names) for test in loops[0].ifs]
            if None in tests:
                found.append(Computed(element.lineno))
            elif all(tests):
                found += self._comprehension(element, loops[1:], names)
        return tuple(found)

    def _table(self, node: ast.DictComp, names: Scope) -> Scope:
        source = node.generators[0].iter
        if isinstance(source, ast.GeneratorExp) and "findall" in ast.unparse(source.elt):
            # Hugging Face's table of requirements by name. The file's own pattern is not run.
            lines = _items(self._value(source.generators[0].iter, names), node.lineno)
            keys = (r"[^!=<>~ ;@]*", r"[\w.-]*")  # with and without its extras
            return {re.findall(key, line)[0]: line for line in lines if isinstance(line, str) for key in keys}
        pair = ast.copy_location(ast.Tuple([node.key, node.value]), node)
        pairs = self._comprehension(pair, node.generators, dict(names))
        return dict(pairs) if all(isinstance(p, tuple) and isinstance(p[0], str) for p in pairs) else {}

    def _call(self, call: ast.Call, names: Scope) -> Any:
        arguments, keywords = self._arguments(call, names)
        first = arguments[0] if arguments else None
        owner, name = None, ""
        match call.func:
            case ast.Attribute(ast.Name(module), name) if f"{module}.{name}()" in _ON_LINUX:
                return _ON_LINUX[f"{module}.{name}()"]
            case ast.Attribute(value, name):
                owner = self._value(value, names)
            case ast.Name(name) if isinstance(function := names.get(name), ast.FunctionDef):
                return self._enter(function, call, arguments, keywords, names)

        result: Any = None
        if name == "setup":
            self.setups.append(keywords)
        elif isinstance(owner, FileText):
            if name in ("decode", "read_text") or _is_no_requirement(arguments):
                return False if name in ("startswith", "endswith", "isspace") else owner
        elif isinstance(owner, str):
            result = _string_method(owner, name, arguments)
        elif isinstance(owner, dict) and name in ("values", "items", "keys"):
            return tuple(getattr(owner, name)())
        elif name in _KEEP_THEIR_OWNER and owner is not None:
            return owner
        elif name == "dict" and isinstance(first or {}, dict):
            return (first or {}) | keywords
        elif name in _KEEP_THEIR_ARGUMENT and len(arguments) == 1:
            return tuple(first) if isinstance(first, dict) else first
        elif name in ("join", "dirname", "Path"):
            result = _joined((*arguments, "..") if name == "dirname" else arguments)
        elif name in ("open", "parse_requirements") and isinstance(first, str):
            result = FileText(first)
        elif name in ("parse_requirements", "map") and arguments and isinstance(arguments[-1], FileText):
            result = arguments[-1]
        elif name in ("exists", "isfile") and isinstance(first, str) and _FILE_NAME.fullmatch(first):
            return True  # if it is missing, a note says so
        return Computed(call.lineno) if result is None else result

    def _enter(
        self,
        function: ast.FunctionDef,
        call: ast.Call,
        arguments: tuple[Any, ...],
        keywords: Scope,
        outer: Scope,
    ) -> Any:
        if function in self._calling:
            return Computed(function.lineno)
        parameters = [parameter.arg for parameter in function.args.args]
        defaults = self._sequence(function.args.defaults, outer)
        given = dict(zip(reversed(parameters), reversed(defaults), strict=False))
        given |= dict(zip(parameters, arguments, strict=False)) | keywords
        if function.args.vararg:
            given[function.args.vararg.arg] = arguments[len(parameters) :]
        frame = _Frame(outer | given)
        self._calling.append(function)
        self.follow(function.body, frame)
        self._calling.pop()
        assigned = {
            n.id for n in ast.walk(function) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        }
        outer.update({name: frame.names[name] for name in outer.keys() - assigned - given.keys()})
        for parameter, passed in zip(parameters, call.args, strict=False):  # a list that it appended to
            if parameter not in assigned and isinstance(passed, ast.Name) and parameter in frame.names:
                outer[passed.id] = frame.names[parameter]
        return reduce(lambda a, b: _either(a, b, function.lineno), frame.returned or [None])


def _is_no_requirement(value: Any) -> bool:
    """Blanks, comments, options and URLs: code that only strips these from a file leaves its pins as they are."""
    if isinstance(value, tuple):
        return all(map(_is_no_requirement, value))
    return isinstance(value, int) or (
        isinstance(value, str) and bool(re.match(r"\s*([#-]|git|http|$)", value))
    )


def _string_method(text: str, method: str, arguments: tuple[Any, ...]) -> Any:
    if method in ("read_text", "open"):
        return FileText(text)
    if method in _KEEP_THEIR_OWNER:
        return text
    if method in ("joinpath", "with_name"):
        return _joined((text, ".." if method == "with_name" else ".", *arguments))
    if method == "format":
        return _filled(text, "{}", arguments)
    if method in ("exists", "is_file"):
        return True if _FILE_NAME.fullmatch(text) else None
    if method in ("strip", "rstrip", "split", "splitlines", "lower", "startswith") and _known(arguments):
        try:
            result = getattr(text, method)(*arguments)
        except (TypeError, ValueError):
            return None
        return tuple(result) if isinstance(result, list) else result
    return None


def _joined(parts: tuple[Any, ...]) -> str | None:
    if parts and all(isinstance(part, str) and len(part) < _LONGEST for part in parts):
        return str(posixpath.normpath(posixpath.join(*parts)))
    return None


def _filled(template: Any, blank: str, values: tuple[Any, ...]) -> str | None:
    if not all(isinstance(text, str) and len(text) < _LONGEST for text in (template, *values)):
        return None
    pieces = template.split(blank)
    if len(pieces) != len(values) + 1:
        return None
    return "".join(piece + value for piece, value in zip(pieces, (*values, ""), strict=True))
