"""Works out the arguments of a setup.py's `setup(...)` from its syntax tree. None of its code is run.

Texts, lists, dicts and paths are evaluated as Python would, with only the operations listed here. Anything else is
`Computed`. Code under a computed condition is followed "in doubt": what it changes keeps only what holds either way.
"""

import ast
import io
import operator
import posixpath
import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial, reduce
from pathlib import PurePosixPath
from typing import Any

from compat.envfiles.folders import Folder, why_unread
from compat.errors import InputError

Names = ChainMap[str, Any]
_MOST_STEPS = 200_000  # a value costs a step for each 100 items or characters, which also bounds the memory
_HERE = "/stands/for/the/project"
_REQUIREMENTS_FILE = re.compile(r"\.(txt|in|pip)$|require", re.IGNORECASE)
_KNOWN: dict[str, Any] = {"sys.platform": "linux", "os.name": "posix", "platform.system()": "Linux"}
_KNOWN |= {"sys.argv": (), "str.strip": str.strip}
# The methods that may be called: those that change a list or a dict, and those that only read a value.
_CHANGING = re.compile(r"add|append|extend|insert|remove|discard|pop(item)?|clear|\w*update|setdefault")
_SET_METHODS = {"add": "append", "update": "extend"}  # a set is a list here
_READING = re.compile(
    "[lr]?strip|r?split(lines)?|r?partition|remove(pre|suf)fix|lower|(starts|ends)with|isspace|read(lines)?"
    "|joinpath|with_name|get|keys|values|items|copy|index"
)


class Computed:
    """A value that only running the file would give. In a list it stands for any number of items."""

    def __init__(self, line: int, why: str = "") -> None:
        self.why = why or (
            f"Line {line} of setup.py computes requirements. The file is never run, so they were not read."
        )

    def _refuse(self, *_: Any) -> Any:
        raise LookupError(self)

    __bool__ = __eq__ = __repr__ = __contains__ = __getitem__ = __call__ = _refuse

    def __iter__(self) -> Iterator["Computed"]:
        yield self

    def __add__(self, other: Any) -> Any:
        return [*other, self] if isinstance(other, list) else self

    __radd__ = __add__


def _filled(template: str, blank: str, values: Sequence[str]) -> str:
    """Do the plainest case of `%` and `format`. The others can reach any attribute, or fill the memory."""
    pieces = zip(template.split(blank), [*values, ""], strict=True)
    return "".join(piece + value for piece, value in pieces)


def _replaced(text: str, old: str, new: str) -> str:
    """Do a `replace` that makes the text no longer. Any other could fill the memory."""
    if len(new) > len(old):
        raise LookupError
    return text.replace(old, new)


def _line_and_name(pattern: str, line: str) -> list[tuple[str, str]]:
    """Stand in for the `re.findall` of Hugging Face's table of requirements. A pattern could run for ever."""
    if not pattern.startswith("^(("):
        raise LookupError
    return [(line, re.findall(r"[\w.-]*" if r"\[" in pattern else r"[^!=<>~ ;@]*", line)[0])]


def _requirements_file(path: Any) -> str:
    """Return the path from the project's folder. No other kind of file is looked at."""
    if not _REQUIREMENTS_FILE.search(name := posixpath.relpath(posixpath.join(_HERE, path), _HERE)):
        raise LookupError
    return name


_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Div: operator.truediv,
    ast.BitOr: operator.or_,
    ast.Mod: lambda text, values: _filled(text, "%s", values if isinstance(values, list) else [values]),
    **dict.fromkeys((ast.Eq, ast.Is), operator.eq),
    **dict.fromkeys((ast.NotEq, ast.IsNot), operator.ne),
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
# These go by their last name, however they were imported. Tuples and sets are lists here.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("list", "tuple", "set", "sorted", "parse_requirements"), list),
    **dict.fromkeys(("abspath", "realpath", "resolve", "absolute", "str"), lambda path: path),
    **dict.fromkeys(("exists", "isfile", "is_file"), _requirements_file),  # if not, opening it says so
    "dict": dict,
    "deepcopy": deepcopy,
    "map": lambda function, items: [function(each) for each in items],
    "decode": lambda text, *_, **__: text,
    "replace": _replaced,
    "Path": PurePosixPath,
    "join": posixpath.join,
    "dirname": posixpath.dirname,
    "format": lambda text, *values: _filled(text, "{}", values),
    "findall": _line_and_name,
}


def setup_arguments(module: ast.Module, folder: Folder) -> dict[str, Any] | None:
    """Return None if no call of `setup` is reached. Arguments that `**` hides are under the key "**"."""
    evaluator = _Evaluator(folder)
    with suppress(RecursionError):
        evaluator.follow(module.body, ChainMap({"__name__": "__main__", "__file__": f"{_HERE}/setup.py"}))
    return reduce(partial(_either, Computed(1)), evaluator.setups) if evaluator.setups else None


def _either(doubt: Computed, first: Any, second: Any) -> Any:
    """Return what holds whichever of two values is the real one."""
    with suppress(LookupError):
        if first == second:
            return second
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: _either(doubt, first.get(key), second.get(key)) for key in first | second}
    if isinstance(first, list) and isinstance(second, list):
        texts = {item for item in second if isinstance(item, str)}
        return [*(item for item in first if isinstance(item, str) and item in texts), doubt]
    return doubt


class _Evaluator:
    def __init__(self, folder: Folder) -> None:
        self.setups: list[dict[str, Any]] = []
        self._folder = folder
        self._steps = 0
        self._doubt: Computed | None = None  # the condition on which the present code depends

    def follow(self, statements: Iterable[ast.stmt], names: Names) -> ast.stmt | None:
        """Return the `return`, `raise`, `break` or `continue` that surely ends the statements."""
        return next(filter(None, (self._statement(each, names) for each in statements)), None)

    def _statement(self, node: ast.stmt, names: Names) -> ast.stmt | None:
        match node:
            case ast.FunctionDef(name):
                self._bind(ast.Name(name), partial(self._enter, node, names), names, self._doubt)
            case ast.Global(declared):
                names["global"] = [*names.get("global", ()), *declared]
            case ast.Delete(targets):
                self._assign(targets, Computed(node.lineno), names)
            case ast.Assign(targets, value):
                self._assign(targets, self._value(value, names), names)
            case ast.AnnAssign(target, value=ast.expr() as value):
                self._assign([target], self._value(value, names), names)
            case ast.AugAssign(target, ast.Add(), value) if type(items := self._value(target, names)) is list:
                self._change(items, node.lineno, partial(items.extend, self._items(value, names)))
            case ast.AugAssign(target, sign, value):
                total = ast.copy_location(ast.BinOp(target, sign, value), node)
                self._assign([target], self._value(total, names), names)
            case ast.Expr(value):
                self._value(value, names)
            case ast.With(items, body):
                for item in items:
                    self._assign([item.optional_vars], self._value(item.context_expr, names), names)
                return self.follow(body, names)
            case ast.Try(body) if any(isinstance(each, ast.Import | ast.ImportFrom) for each in body):
                self._in_doubt(node, [body + node.orelse, *(each.body for each in node.handlers)], names)
            case ast.Try(body):
                return self.follow(body + node.orelse + node.finalbody, names)
            case ast.If(test, body, orelse) if (holds := self._holds(test, names)) is not None:
                return self.follow(body if holds else orelse, names)
            case ast.If() | ast.While():
                self._in_doubt(node, [node.body, node.orelse], names)
            case ast.Match():
                self._in_doubt(node, [each.body for each in node.cases], names)
            case ast.For():
                return self._loop(node, names)
            case ast.Return(ast.expr() as value):
                names.get("return", []).append(self._value(value, names))
        return node if isinstance(node, ast.Return | ast.Raise | ast.Continue | ast.Break) else None

    def _in_doubt(self, node: ast.stmt, branches: list[list[ast.stmt]], names: Names) -> None:
        """Follow every branch. If one may jump, the doubt lasts until the loop or the function ends."""
        before, self._doubt = self._doubt, Computed(node.lineno)
        for branch in branches:
            self.follow(branch, names)
        if not _contains(node, ast.Return | ast.Break | ast.Continue):
            self._doubt = before

    def _loop(self, node: ast.For, names: Names) -> ast.stmt | None:
        before, ending = self._doubt, None
        for item in self._items(node.iter, names):
            self._bind(node.target, item, names)
            if isinstance(item, Computed):
                self._doubt = item
            ending = self.follow(node.body, names)
            if isinstance(ending, ast.Break | ast.Return | ast.Raise):
                break
        else:
            ending = self.follow(node.orelse, names)
        if not _contains(node, ast.Return):
            self._doubt = before
        return None if isinstance(ending, ast.Break) else ending

    def _enter(self, function: Any, outer: Names, /, *arguments: Any, **keywords: Any) -> Any:
        """Follow a call of one of the file's own functions or lambdas."""
        parameters = [each.arg for each in function.args.args]
        defaults = [self._value(each, outer) for each in function.args.defaults]
        given = dict(zip(reversed(parameters), reversed(defaults), strict=False))
        given |= dict(zip(parameters, arguments, strict=False)) | keywords | {"return": []}
        if function.args.vararg:
            given[function.args.vararg.arg] = list(arguments[len(parameters) :])
        before = self._doubt
        body = [ast.Return(function.body)] if isinstance(function, ast.Lambda) else function.body
        self.follow(body, outer.new_child(given))
        self._doubt = before
        return reduce(partial(_either, Computed(function.lineno)), given["return"])

    def _assign(self, targets: Iterable[ast.expr | None], value: Any, names: Names) -> None:
        for target in targets:
            if isinstance(target, ast.Subscript):
                owner, key = self._value(target.value, names), self._value(target.slice, names)
                if isinstance(owner, list | dict):
                    self._change(owner, target.lineno, partial(owner.__setitem__, key, value))
            else:
                self._bind(target, value, names, self._doubt)

    def _bind(self, target: ast.expr | None, value: Any, names: Names, doubt: Computed | None = None) -> None:
        if isinstance(target, ast.Name):
            scope = names.maps[-1] if target.id in names.get("global", ()) else names
            scope[target.id] = value if doubt is None else _either(doubt, names.get(target.id, value), value)
        elif isinstance(target, ast.Tuple | ast.List):
            fits = isinstance(value, list | tuple) and len(value) == len(target.elts)
            for index, part in enumerate(target.elts):
                self._bind(part, value[index] if fits else Computed(target.lineno), names, doubt)

    def _change(self, owner: Any, line: int, change: Callable[[], Any]) -> Any:
        """Change a list or a dict in place. If the change cannot be followed, nothing in it stays known."""
        before, add = owner.copy(), owner.update if isinstance(owner, dict) else owner.extend
        try:
            result = change()
            if self._doubt is None:
                return result
            after = _either(self._doubt, before, owner.copy())
        except (LookupError, TypeError, ValueError):
            after = {"**": Computed(line)} if isinstance(owner, dict) else [Computed(line)]
        owner.clear()
        add(after)
        return Computed(line)

    def _holds(self, test: ast.expr, names: Names) -> bool | None:
        value = self._value(test, names)
        return None if isinstance(value, Computed) else bool(value)

    def _items(self, node: ast.expr, names: Names) -> list[Any]:
        value = self._value(node, names)
        return list(value) if isinstance(value, Iterable) else [Computed(node.lineno)]

    def _value(self, node: ast.expr, names: Names) -> Any:
        try:
            value = self._evaluate(node, names)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
            value = next((each for each in error.args if isinstance(each, Computed)), Computed(node.lineno))
        self._steps += 1 + operator.length_hint(value) // 100
        if self._steps > _MOST_STEPS:
            raise InputError("this setup.py computes too much to be read. Give a pip freeze instead.")
        return value

    def _evaluate(self, node: ast.expr, names: Names) -> Any:
        value_of = partial(self._value, names=names)
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return names[name]
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return self._sequence(items, names)
            case ast.Dict(keys, values):
                return self._mapping(zip(keys, values, strict=True), names)
            case ast.JoinedStr(parts):
                return "".join(map(value_of, parts))
            case ast.FormattedValue(part, conversion=-1, format_spec=None):
                return value_of(part)
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                return _OPERATORS[type(sign)](value_of(left), value_of(right))
            case ast.UnaryOp(ast.Not(), operand):
                return not value_of(operand)
            case ast.BoolOp(joiner, parts):
                for value in map(value_of, parts):
                    if bool(value) == isinstance(joiner, ast.Or):
                        break
                return value
            case ast.IfExp(test, body, orelse):
                if (holds := self._holds(test, names)) is None:
                    return _either(Computed(node.lineno), value_of(body), value_of(orelse))
                return value_of(body if holds else orelse)
            case ast.Subscript(owner, key):
                return value_of(owner)[value_of(key)]
            case ast.Attribute(owner, "parent"):
                return value_of(owner).parent
            case ast.Attribute() | ast.Call(ast.Attribute(attr="system")):
                return _KNOWN[ast.unparse(node)]
            case ast.ListComp(item, loops) | ast.SetComp(item, loops) | ast.GeneratorExp(item, loops):
                return list(self._comprehension(item, loops, names.new_child()))
            case ast.DictComp(key, item, loops):
                pair = ast.copy_location(ast.Tuple([key, item]), node)
                return dict(self._comprehension(pair, loops, names.new_child()))
            case ast.Lambda():
                return partial(self._enter, node, names)
            case ast.Call():
                return self._call(node, names)
        raise LookupError

    def _sequence(self, nodes: Iterable[ast.expr], names: Names) -> list[Any]:
        found = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                found += self._items(node.value, names)
            else:
                found.append(self._value(node, names))
        return found

    def _mapping(
        self, pairs: Iterable[tuple[ast.expr | str | None, ast.expr]], names: Names
    ) -> dict[Any, Any]:
        found: dict[Any, Any] = {}
        for key, node in pairs:
            value = self._value(node, names)
            if key is None:
                found |= value if isinstance(value, dict) else {"**": Computed(node.lineno)}
            else:
                found[key if isinstance(key, str) else self._value(key, names)] = value
        return found

    def _comprehension(self, item: ast.expr, loops: list[ast.comprehension], names: Names) -> Iterator[Any]:
        if not loops:
            yield self._value(item, names)
            return
        for each in self._items(loops[0].iter, names):
            self._bind(loops[0].target, each, names)
            tests = [self._holds(test, names) for test in loops[0].ifs]
            if isinstance(each, Computed) or None in tests:
                yield each if isinstance(each, Computed) else Computed(item.lineno)
            elif all(tests):
                yield from self._comprehension(item, loops[1:], names)

    def _call(self, call: ast.Call, names: Names) -> Any:
        arguments = self._sequence(call.args, names)
        keywords = self._mapping(((each.arg, each.value) for each in call.keywords), names)
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        if isinstance(call.func, ast.Attribute):
            owner = self._value(call.func.value, names)
            if _CHANGING.fullmatch(name) and isinstance(owner, list | dict):
                name = _SET_METHODS.get(name, name) if isinstance(owner, list) else name
                method = getattr(owner, name, Computed(call.lineno))
                return self._change(owner, call.lineno, partial(method, *arguments, **keywords))
            if _READING.fullmatch(name):
                arguments = [tuple(each) if isinstance(each, list) else each for each in arguments]
                return owner if isinstance(owner, Computed) else getattr(owner, name)(*arguments, **keywords)
            if not isinstance(owner, Computed):  # or else it may be a module
                arguments.insert(0, owner)
        elif name in names:
            return names[name](*arguments, **keywords)
        if name == "setup":
            return self.setups.append(keywords)
        if name in ("open", "read_text") or (name == "parse_requirements" and isinstance(arguments[0], str)):
            try:
                text = self._folder.open(path := _requirements_file(arguments[0]))[0]
            except InputError as error:
                return Computed(call.lineno, why_unread(path, error))
            return text if name == "read_text" else io.StringIO(text)
        return _FUNCTIONS[name](*arguments, **keywords)


def _contains(node: ast.AST, kinds: Any) -> bool:
    return any(isinstance(each, kinds) for each in ast.walk(node))
