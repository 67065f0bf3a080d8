"""Follows importlib.metadata. Its listings open every package, and count only for the answers that are used."""

from __future__ import annotations

from _thread import get_ident

from .. import probes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .notes import Notes

MODULES = ("importlib.metadata", "importlib_metadata")
_BY_KEY = ("get", "__getitem__", "__contains__")
_AS_A_WHOLE = (
    *("__iter__", "__reversed__", "__len__", "__eq__", "__ne__", "__repr__", "__reduce_ex__"),
    *("__or__", "__ror__", "__add__", "keys", "values", "items", "copy", "pop", "popitem", "setdefault"),
    *("count", "index", "update", "clear", "__setitem__", "__delitem__"),
)


def install(notes: Notes, module: Any) -> bool:
    """Watch the module. Return False if it is not as expected: its listings then count as touching everything."""
    if not hasattr(module, "Distribution") or not hasattr(module, "entry_points"):
        return False
    finder = getattr(module, "MetadataPathFinder", None)
    search = getattr(finder, "_search_paths", None)  # every search passes here, from 3.9 on
    if finder is None or search is None:
        return False

    def search_paths(name: str | None, paths: Any) -> Any:
        if get_ident() not in notes.quiet:
            notes.note(probes.dist(name) if name else probes.ALL)
        return search(name, paths)

    def quietly(function: Callable[..., Any], **options: Any) -> Any:
        notes.quiet.add(get_ident())
        try:
            return function(**options)
        finally:
            notes.quiet.discard(get_ident())

    def entry_points(**options: Any) -> Any:
        found = quietly(list_entry_points, **options)
        if options:
            notes.note(_group(options))
            return found
        by_key = (lambda key: f"group:{key}") if isinstance(found, dict) else (lambda key: probes.ALL_GROUPS)
        return _watched(notes, found, by_key, probes.ALL_GROUPS)

    def packages_distributions() -> Any:
        return _watched(notes, quietly(list_packages), lambda key: probes.of_entry(str(key)), probes.ALL)

    finder._search_paths = staticmethod(search_paths)
    list_entry_points, module.entry_points = module.entry_points, entry_points
    if hasattr(module, "packages_distributions"):
        list_packages, module.packages_distributions = module.packages_distributions, packages_distributions
    return True


def _group(options: dict[str, Any]) -> str:
    return f"group:{options['group']}" if "group" in options else probes.ALL_GROUPS


def _watched(notes: Notes, listing: Any, by_key: Callable[[Any], str], whole: str) -> Any:
    """Return a copy of a listing that notes how it is used."""

    def noting(name: str, question: Callable[[tuple[Any, ...], dict[str, Any]], str]) -> Any:
        def method(_: Any, *arguments: Any, **options: Any) -> Any:
            notes.note(question(arguments, options))
            return getattr(listing, name)(*arguments, **options)

        return method

    methods = {name: noting(name, lambda arguments, _: by_key(arguments[0])) for name in _BY_KEY}
    methods |= {name: noting(name, lambda *_: whole) for name in _AS_A_WHOLE}
    methods["select"] = noting("select", lambda _, options: _group(options))
    present = {name: method for name, method in methods.items() if hasattr(listing, name)}
    plain = dict.items(listing) if isinstance(listing, dict) else listing
    return type(type(listing).__name__, (type(listing),), present)(plain)
