"""Confirms inside the stack whether a question fails, and says how."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from inspect import Parameter, Signature
from types import MethodType
from typing import Any, NamedTuple

from .keywords import definition_of, is_plain_class, takes
from .questions import INSTANCE, TRL_PARSER, TRL_STRICTNESS, Base, Path, Question
from .replacements import advice, renamed
from .resolution import UNSEEN, Resolver
from .scan import shape_of

_OF_AN_IMPORT = frozenset(["ImportError", "ModuleNotFoundError", "RuntimeError"])  # the last, if it is lazy


class Fault(NamedTuple):
    name: str  # of what is missing or refused
    text: str
    errors: frozenset[str] = frozenset(["TypeError"])  # by which a handler catches it
    is_sure: bool = True
    is_unused_override: bool = False  # the library no longer calls this method of the project's


def fault_of(
    question: Question, resolver: Resolver, before: Sequence[str] | None, is_suspect: bool
) -> Fault | None:
    """Return how a question fails in this stack, if it does. `before` are the target's parameters in the base."""
    verb, path, detail = question
    found, name, holder = resolver.find(path), path[-1], name_of(path[:-1]) or "the stack"
    if verb in ("imports", "uses") and found.error:
        return Fault(name, f"{verb} {name}, which no longer loads ({found.error})", _OF_AN_IMPORT)
    lacks = f"{name}, which {holder} no longer has"
    # The type checker may know of a missing attribute where the class itself does not show it.
    is_in_doubt = found.exists is None and is_suspect and resolver.holder(path) is not UNSEEN
    if verb in ("imports", "uses") and (found.exists is False or is_in_doubt):
        errors = frozenset(["ImportError" if verb == "imports" else "AttributeError"])
        return Fault(name, f"{verb} {lacks}", errors if path[1:] else _OF_AN_IMPORT, not is_in_doubt)
    is_gone = found.exists is False and before is not None
    if verb == "overrides" and is_gone:
        return Fault(name, f"overrides {lacks}, so the library never calls it", frozenset(), False, True)
    if verb == "patches" and is_gone and (INSTANCE in path or isinstance(resolver.holder(path), type)):
        return Fault(name, f"sets {lacks}, so it has no effect", frozenset(), is_sure=False)
    target, callee = found.value, name_of(path)
    if verb == "passes" and takes(target, detail) is False:
        return Fault(detail, f"passes {detail}, which {callee} no longer takes")
    if verb == "sets" and not any(detail[0] in keys_of(resolver.find(p).value) for p in (path, *detail[1])):
        key = detail[0]
        if path == TRL_PARSER and takes(target, TRL_STRICTNESS):
            return Fault(key, f"sets {key}, which no class takes, and TrlParser no longer ignores")
        if path != TRL_PARSER and (hasattr(target, "__fields_set__") or takes(target, key) is False):
            return Fault(key, f"sets {key}, which {callee} no longer takes")
    if verb == "calls":
        return _of_call(target, callee, detail[0], detail[1], before or ())
    if verb == "overrides" and isinstance(target, MethodType):
        return _of_override(target, path, detail)
    abstract = target.__abstractmethods__ if verb == "subclasses" and inspect.isabstract(target) else None
    if abstract and (lacking := sorted(abstract - detail)):
        return Fault(lacking[0], f"makes a subclass of {callee}, which must define {', '.join(lacking)}")
    return None


def replacement_for(question: Question, fault: Fault, resolver: Resolver, base: Base) -> str | None:
    verb, path, _ = question
    found, is_key = resolver.find(path), verb in ("passes", "sets")
    if not is_key and (found.exists or found.moved_to or found.error):
        return found.moved_to if verb in ("imports", "uses") else None
    owner = found.value if is_key and path[-1] != "__init__" else resolver.holder(path)
    owners = [each.__name__ for each in owner.__mro__] if isinstance(owner, type) else []
    said = advice(fault.name, owners or (path[-1:] if is_key else ()), base.sources)
    return said or renamed(fault.name, base.parameters.get(path, []), keys_of(found.value))


def name_of(path: Path) -> str:
    """Return the name as people say it: "TrainingArguments", "Trainer.train", "torch.load"."""
    steps = [step for step in path if step not in (INSTANCE, "__init__")]
    start = next((number for number, step in enumerate(steps) if number and step[0].isupper()), 0)
    return ".".join(steps[start:])


def signature_of(target: Any, *, follow_wrapped: bool = True) -> Signature | None:
    if isinstance(target, type):
        target = MethodType(target.__init__, target) if is_plain_class(target) else None  # type: ignore[misc]
    with suppress(Exception):  # a placeholder may raise anything
        if inspect.isfunction(getattr(target, "__func__", target)):
            return inspect.signature(target, follow_wrapped=follow_wrapped)
    return None


def keys_of(target: Any) -> list[str]:
    """Return the keys that a config may give a class: its parameters, or the fields of a pydantic model."""
    names = ("__pydantic_fields__", "model_fields", "__fields__") if isinstance(target, type) else ()
    for fields in (vars(target)[name] for name in names if type(vars(target).get(name)) is dict):
        return [key for name, field in fields.items() for key in (name, field.alias) if key]
    signature = signature_of(target)
    return list(signature.parameters) if signature else []


def _refusal(signature: Signature, count: int, keywords: Sequence[str] | None) -> str | None:
    """Return why Python would refuse such a call. With `keywords` None, more arguments may be given."""
    try:
        bind = signature.bind_partial if keywords is None else signature.bind
        bind(*[None] * count, **dict.fromkeys(keywords or ()))
    except TypeError as error:
        return str(error)
    return None


def _of_call(target: Any, name: str, count: int, keywords: Any, before: Sequence[str]) -> Fault | None:
    outer, inner = signature_of(target, follow_wrapped=False), signature_of(target)
    if not (outer and inner):
        return None
    # An unknown keyword is a question of its own.
    if why := _refusal(outer, count, keywords and [key for key in keywords if key in outer.parameters]):
        return Fault(name.rpartition(".")[2], f"calls {name} with arguments that it no longer takes: {why}")
    if why := _refusal(inner, count, None):  # a decorator may still accept them
        return Fault(name, f"calls {name} with arguments that it no longer takes: {why}", is_sure=False)
    named = {name for name, each in inner.parameters.items() if "VAR" not in each.kind.name}
    for old, new in list(zip(before, inner.parameters))[:count]:
        if old != new and {old, new} <= named:
            return Fault(old, f"gives {name} its {old} by position, where it now takes {new}", is_sure=False)
    return None


def _of_override(method: MethodType, path: Path, parameters: str) -> Fault | None:
    """Try the project's method on each call that the class makes of it, or else on the class's own signature."""
    ours = inspect.signature(eval(f"lambda {parameters}: None"))
    calls = list(_calls_on_self(method.__self__, path[-1]))
    theirs = (signature_of(method) or inspect.signature(lambda *_: 0)).parameters.values()
    kinds = {each.name: each.kind for each in theirs}
    is_whole = not {Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD} & set(kinds.values())
    by_keyword = [name for name, kind in kinds.items() if kind == Parameter.KEYWORD_ONLY]
    guess = (list(kinds.values()).count(Parameter.POSITIONAL_OR_KEYWORD), by_keyword if is_whole else None)
    for count, keywords in calls or [guess]:
        if why := _refusal(ours, count + 1, keywords):
            text = f"overrides {name_of(path)}, and cannot take what the library gives it: {why}"
            return Fault(f"{path[-1]}: {why}", text, frozenset(), is_sure=bool(calls))
    return None


def _calls_on_self(kind: Any, name: str) -> Iterator[tuple[int, Sequence[str] | None]]:
    members = {key: member for each in reversed(kind.__mro__) for key, member in vars(each).items()}
    for member in members.values():
        code = inspect.unwrap(member).__code__ if inspect.isfunction(member) else None
        for node in ast.walk((code and name in code.co_names and definition_of(code)) or ast.Pass()):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == f"self.{name}":
                yield shape_of(node)
