"""From a stack to its lock."""

import re
import shutil
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from compat import clock
from compat.digest import digest
from compat.errors import MachineError
from compat.files import write_atomic
from compat.locking import builds
from compat.locking.companions import companion_names, requirements, resolve_with_optional
from compat.locking.index import Index, uploaded_by
from compat.locking.listing import File
from compat.locking.lockfile import Lock, Pin
from compat.locking.request import Given, ResolveRequest
from compat.locking.resolvers import Resolver, Unresolvable
from compat.locking.target import GLIBC_MINOR, Target
from compat.once import Once
from compat.planning.forms import NONE
from compat.planning.stack import Stack
from compat.versions import derived

DAYS_AFTER_RELEASE = 14
# How long to keep what may still change: a lock whose day has not ended, and a refusal, since mirrors catch up.
_RECHECK_SECONDS = 3600
_DAYS_FROZEN = 7  # to keep the locks of a frozen plan. A nightly makes a new plan every night
_REFUSED = "# Unresolvable: "


class Locker:
    """Safe to call from several threads. `frozen_at` is the moment of a frozen plan: nothing later is seen."""

    def __init__(self, index: Index, resolver: Resolver, folder: Path, frozen_at: str | None = None) -> None:
        self.index = index
        self._resolver = resolver
        self._folder = folder
        self._frozen_at = frozen_at
        for plan in folder.glob("frozen-*") if frozen_at else ():
            if clock.end_of_day(plan.name.removeprefix("frozen-"), _DAYS_FROZEN) < (frozen_at or ""):
                shutil.rmtree(plan, ignore_errors=True)
        self._fingerprint: Once[str] = Once(retries=True)
        self._files: Once[list[File]] = Once(retries=True)
        self._defaults: Once[str | None] = Once(retries=True)

    def lock(
        self,
        stack: Stack,
        required: Iterable[str] = (),
        constraints: Iterable[str] = (),
        given: Given | None = None,
        *,
        for_checks: Iterable[str] = (),
    ) -> Lock:
        """Raises Unresolvable for the stack's fault and MachineError for the machine's.

        `required` are further requirements, and `constraints` bind packages without adding them. `for_checks`
        are the packages that its checks would like, which are left out where they do not fit.
        """
        own = requirements(stack, required)
        optional = [name for name in companion_names(stack, for_checks) if name not in (*own, *stack.named)]
        request = ResolveRequest(
            (*own, *optional),
            Target(stack.python),
            None,
            tuple(constraints),
            optional=tuple(optional),
            given=given or Given(),
        )
        until = self.cutoff(stack)
        is_past = until is not None and until < clock.now()
        sources = self._fingerprint(None, self.index.fingerprint)
        resolver = self._resolver.identity(stack.python)
        asked = digest([request, stack.choices, until, is_past, sources, resolver, *filter(None, [given])])
        is_frozen = until and self._frozen_at and self._frozen_at.startswith(until)
        stored = self._folder / (f"frozen-{str(until)[:10]}" if is_frozen else "") / f"{asked}.txt"
        if self._is_current(stored, stack, until, is_past):
            text = stored.read_text()
        else:
            try:
                text, is_settled = self._make(stack, replace(request, until=until if is_past else None))
            except Unresolvable as refusal:
                self.index.confirm_reachable(stack.named)
                if not refusal.is_settled:
                    raise
                text, is_settled = f"{_REFUSED}{refusal}", True
            if is_settled:
                write_atomic(stored, text)
        if text.startswith(_REFUSED):
            raise Unresolvable(text.removeprefix(_REFUSED))
        return Lock(text)

    def _is_current(self, stored: Path, stack: Stack, until: str | None, is_past: bool) -> bool:
        if not stored.exists():
            return False
        if not self.index.settings.has_index and "cuda" not in stack.axes and not _channel(stack):
            return True  # find-links alone, and their fingerprint is part of the name
        if is_past and not stored.read_text().startswith(_REFUSED):
            return True
        return until is not None and time.time() - stored.stat().st_mtime < _RECHECK_SECONDS

    def cutoff(self, stack: Stack) -> str | None:
        """The last moment whose uploads count for a stack; None for all of them."""
        until = None
        if stack.as_of == "release" and not _channel(stack):  # a channel's torch is newer than any release
            newest = max(filter(None, self._release_dates(stack)), default=None)
            until = newest and clock.end_of_day(newest, DAYS_AFTER_RELEASE)
        elif stack.as_of not in ("latest", "release"):
            until = clock.end_of_day(stack.as_of)
        if self._frozen_at and (until or self._is_dated(stack)):
            return min(until or self._frozen_at, self._frozen_at)[:19]
        return until

    def _release_dates(self, stack: Stack) -> list[str | None]:
        named = list(stack.packages.items())
        for requirement in stack.extra_requirements:
            exact = [s.version for s in requirement.specifier if s.operator == "==" and "*" not in s.version]
            named += [(requirement.name, version) for version in exact]
        if nccl := stack.axes.get("nccl"):
            named += [(name, nccl) for name in builds.nccl_packages(self.index, None)]
        return [self.index.released(name, version) for name, version in named]

    def _is_dated(self, stack: Stack) -> bool:
        files = [
            file for name in stack.named for found in self.index.listed(name, "0").values() for file in found
        ]
        return not files or any(file.uploaded for file in files)

    def _make(self, stack: Stack, request: ResolveRequest) -> tuple[str, bool]:
        """The lock's text, and whether it may be cached."""
        if request.until and not self._is_dated(stack):
            raise MachineError(
                f'the index gives no upload times, so as-of {stack.as_of} cannot be kept. Set as-of = "latest", '
                "or use an index that gives them (PEP 700)."
            )
        request = replace(request, hidden=builds.rival_files(self.index, None, request.until))
        if "cuda" in stack.axes or _channel(stack):
            request = self._for_build(stack, request)
        try:
            oldest = min(filter(None, self._release_dates(stack)), default=None) if request.optional else None
            resolution = resolve_with_optional(self._resolver, self.index, request, oldest)
        except Unresolvable as refusal:
            refusal.is_settled &= not self._is_in_doubt(request, re.findall(r"[\w-]+", str(refusal)))
            raise
        pins = resolution.versions
        for name in pins:
            if stack.axes.get(name) == NONE:
                raise Unresolvable(
                    f'{name} is "none" in this stack, but another of its packages requires it.'
                )
        if nccl := stack.axes.get("nccl"):
            pins = builds.with_nccl(self.index, pins, nccl, request.target, request.until)
        return self._written(pins, request).text, resolution.is_settled and not self._is_in_doubt(
            request, pins
        )

    def _is_in_doubt(self, request: ResolveRequest, names: Iterable[str]) -> bool:
        """Whether the torch index refused the page of one of them. It may have that build all the same."""
        return any((request.build, name) in self.index.unanswered for name in names)

    def _for_build(self, stack: Stack, request: ResolveRequest) -> ResolveRequest:
        """The main index serves the build that it has; the torch index serves the others."""
        cuda, target = stack.axes.get("cuda"), request.target
        torch = stack.packages.get("torch") or self._resolver.resolve(request).versions.get("torch")
        if torch is None:
            raise Unresolvable(f'cuda = "{cuda}" chooses a build of torch, and this stack has no torch.')
        torch = Version(torch).public
        if channel := builds.channel_of(torch):
            default = None
            cuda = cuda or builds.usual_cuda(self.index, torch, target, self._default_cuda("torch", request))
        else:
            default = self._default_cuda(f"torch=={torch}", request)
            if not cuda or (default == cuda and not builds.is_linked(self.index, cuda, torch)):
                return request
        folder, files = builds.build_files(self.index, cuda, torch, target, request.until, default)
        others = [line for line in request.requirements if line != f"torch=={torch}"]
        # What was compiled against a released torch would not load, unless the stack asks for it by version.
        of_channel = {file.name for file in files if channel} & set(builds.FAMILY) - set(stack.packages)
        return replace(
            request,
            requirements=(*others, f"torch=={files[0].version}"),
            build=folder,
            build_files=files,
            build_only=tuple(sorted(of_channel)),
            hidden=builds.rival_files(self.index, builds.build_name(cuda), request.until),
        )

    def _default_cuda(self, torch: str, request: ResolveRequest) -> str | None:
        """Of the main index's torch that meets this requirement."""
        alone = replace(request, requirements=(torch,), constraints=(), given=Given())

        def find() -> str | None:
            try:
                return derived(self._resolver.resolve(alone).versions).get("cuda")
            except Unresolvable:
                return None

        return self._defaults(alone, find)

    def _written(self, versions: Mapping[str, str], request: ResolveRequest) -> Lock:
        target = request.target
        direct = [pin for pin in request.given.direct if pin.name in versions]
        versions = {name: v for name, v in versions.items() if all(name != pin.name for pin in direct)}

        def hashed(name: str, version: str) -> list[File]:
            files = [
                f for f in request.build_files if f.name == name and Version(f.version) == Version(version)
            ]
            files = files or self.index.releases(name, request.until).get(Version(version), [])
            if usable := target.usable(uploaded_by(files, request.until)):
                return [file._replace(sha256=self.index.sha256(file)) for file in usable]
            raise MachineError(f"the resolver chose {name} {version}, but the index lists no file for it.")

        def remembered(name: str, version: str) -> list[File]:
            key = (name, version, target, request.until, request.build_files[:1])
            return self._files(key, lambda: hashed(name, version))

        with ThreadPoolExecutor(8) as threads:
            spread = threads.map if self.index.settings.addresses else map
            files = dict(zip(versions, spread(remembered, versions, versions.values()), strict=True))
        pins = [
            Pin(n, versions[n], tuple(sorted({f.sha256 or "" for f in found}))) for n, found in files.items()
        ]
        glibc = max((target.glibc_of(found[0]) for found in files.values()), default=GLIBC_MINOR)
        of_build = {file.url for file in request.build_files}
        return Lock.of(
            [*pins, *direct],
            python=target.python,
            platform=f"Linux {target.arch}, glibc 2.{glibc} or later",
            build=request.build,
            unlabelled=[
                name
                for name, found in files.items()
                if found[0].url in of_build and name != "torch" and "+" not in versions[name]
            ],
        )


def _channel(stack: Stack) -> str:
    torch = stack.packages.get("torch")
    return builds.channel_of(torch) if torch else ""
