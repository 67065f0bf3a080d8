"""The requirements of a stack: what it names, what those need unsaid, and what its checks need."""

import tomllib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from packaging.version import Version

from compat import clock
from compat.locking.index import Index, uploaded_by
from compat.locking.request import ResolveRequest
from compat.locking.resolvers import Resolution, Resolver, Unresolvable
from compat.planning.forms import NONE
from compat.planning.stack import Stack

_MOST_DAYS_BEHIND = 365


@cache
def _known() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("companions.toml").read_text())


def companion_names(stack: Stack, for_checks: Iterable[str]) -> list[str]:
    added = [companion for name in stack.named for companion in _known().get(name, {}).get("add", ())]
    return sorted(name for name in {*for_checks, *added} if stack.axes.get(name) != NONE)


def requirements(stack: Stack, for_checks: Iterable[str]) -> tuple[str, ...]:
    pinned = [f"{name}=={version}" for name, version in stack.packages.items()]
    extras = [f"{n}[{extra}]" for n in stack.named for extra in _known().get(n, {}).get("extras", ())]
    return (*pinned, *stack.extra, *extras, *companion_names(stack, for_checks))


def resolve_with_optional(
    resolver: Resolver, index: Index, request: ResolveRequest, oldest_named: str | None
) -> Resolution:
    """Resolve so that the packages which only compat's checks want cannot break the stack.

    A resolver gives up any package to keep another new: it has gone back to datasets 1.2.1 for the newest fsspec.
    So each such package gets the newest release that fits. It is left out if none fits, or only one that is
    a year older than `oldest_named`, the day of the oldest release that the stack names.
    """

    def resolve(left_out: set[str]) -> Resolution:
        wanted = tuple(line for line in request.requirements if line not in left_out)
        return resolver.resolve(replace(request, requirements=wanted)) if wanted else Resolution({})

    left_out: set[str] = set()
    try:
        resolution = resolve(left_out)
    except Unresolvable as refusal:
        if not request.optional or not refusal.is_settled:
            raise
        left_out = set(request.optional)
        resolution = resolve(left_out)
        for name in request.optional:
            with suppress(Unresolvable):
                resolution = resolve(left_out - {name})
                left_out.remove(name)

    for name in sorted(set(request.optional) - left_out):
        releases = index.releases(name, request.until)
        final = (version for version in sorted(releases, reverse=True) if not version.is_prerelease)
        usable = (v for v in final if request.target.usable(uploaded_by(releases[v], request.until)))
        newest = next(usable, Version("0"))
        try:
            while (chosen := Version(resolution.versions[name])) < newest:
                held = request.constraints
                request = replace(request, constraints=(*held, f"{name}>{chosen.public}"))
                resolution = resolve(left_out)
        except Unresolvable:
            request = replace(request, constraints=held)
            released = index.released(name, str(chosen))
            if released and oldest_named and clock.end_of_day(released, _MOST_DAYS_BEHIND) < oldest_named:
                left_out.add(name)
                resolution = resolve(left_out)
    return resolution
