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
from compat.locking.index import LONG_AGO, Index, uploaded_by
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
        for plan in folder.glob("frozen-*"):
            if frozen_at and clock.end_of_day(plan.name.removeprefix("frozen-"), _DAYS_FROZEN) < frozen_at:
                shutil.rmtree(plan, ignore_errors=True)
        self._fingerprint: Once[str] = Once(retries=True)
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
        """Lock a stack. Raise Unresolvable for the stack's fault, and MachineError for the machine's.

        `required` are further requirements, and `constraints` bind packages without adding them. `for_checks`
        are the packages that its checks would like, which are left out where they do not fit.
        """
        own = requirements(stack, required)
        optional = [name for name in companion_names(stack, for_checks) if name not in (*own, *stack.named)]
        request = ResolveRequest((*own, *optional), Target(stack.python), constraints=tuple(constraints))
        request = replace(request, optional=tuple(optional), given=given or Given())
        until = self.cutoff(stack)
        is_past = until is not None and until < clock.now()
        sources = self._fingerprint(None, self.index.fingerprint)
        resolver = self._resolver.identity(stack.python)
        # The repr of a request leaves out what the user's lock brings.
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
        """Tell whether a cached lock or refusal may be used."""
        if not stored.exists():
            return False
        if not (self.index.settings.index or self.index.settings.other_indexes or _chooses_build(stack)):
            return True  # find-links alone, and their fingerprint is part of the name
        if is_past and not stored.read_text().startswith(_REFUSED):
            return True
        return until is not None and time.time() - stored.stat().st_mtime < _RECHECK_SECONDS

    def cutoff(self, stack: Stack) -> str | None:
        """Return the last moment whose uploads count for a stack, or None if all do."""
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
        """Return False if the index lists the stack's packages, and gives no upload time for any."""
        releases = (self.index.listed(name, LONG_AGO) for name in stack.named)
        files = [file for each in releases for found in each.values() for file in found]
        return not files or any(file.uploaded for file in files)

    def _make(self, stack: Stack, request: ResolveRequest) -> tuple[str, bool]:
        """Return the lock's text, and whether it may be cached."""
        if request.until and not self._is_dated(stack):
            raise MachineError(
                f'the index gives no upload times, so as-of {stack.as_of} cannot be kept. Set as-of = "latest", '
                "or use an index that gives them (PEP 700)."
            )
        request = replace(request, hidden=builds.files_of_other_builds(self.index, None, request.until))
        if _chooses_build(stack):
            request = self._for_build(stack, request)
        try:
            oldest = min(filter(None, self._release_dates(stack)), default=None) if request.optional else None
            resolution = resolve_with_optional(self._resolver, self.index, request, oldest)
        except Unresolvable as refusal:
            refusal.is_settled &= not self._is_in_doubt(request, re.findall(r"[\w-]+", str(refusal)))
            raise
        pins = resolution.versions
        if name := next((name for name in pins if stack.axes.get(name) == NONE), None):
            raise Unresolvable(f'{name} is "none" in this stack, but another of its packages requires it.')
        if nccl := stack.axes.get("nccl"):
            pins = builds.with_nccl(self.index, pins, nccl, request.target, request.until)
        is_settled = resolution.is_settled and not self._is_in_doubt(request, pins)
        return self._with_hashes(pins, request).text, is_settled

    def _is_in_doubt(self, request: ResolveRequest, names: Iterable[str]) -> bool:
        """Tell whether the torch index refused the page of one of them, which it may have all the same."""
        return any((request.build, name) in self.index.unanswered for name in names)

    def _for_build(self, stack: Stack, request: ResolveRequest) -> ResolveRequest:
        """Add the files of the stack's torch build to the request, unless the main index has that build."""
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
            hidden=builds.files_of_other_builds(self.index, builds.build_name(cuda), request.until),
        )

    def _default_cuda(self, torch: str, request: ResolveRequest) -> str | None:
        """Return the CUDA of the main index's newest torch that meets this requirement."""
        alone = replace(request, requirements=(torch,), constraints=(), given=Given())

        def find() -> str | None:
            try:
                return derived(self._resolver.resolve(alone).versions).get("cuda")
            except Unresolvable:
                return None

        return self._defaults(alone, find)

    def _with_hashes(self, versions: Mapping[str, str], request: ResolveRequest) -> Lock:
        target, until = request.target, request.until
        pins = {pin.name: pin for pin in request.given.direct if pin.name in versions}
        glibc, unlabelled = GLIBC_MINOR, []
        files: dict[str, list[File]] = {}
        for name in versions.keys() - pins.keys():
            version = Version(versions[name])
            of_build = [f for f in request.build_files if f.name == name and Version(f.version) == version]
            found = of_build or self.index.releases(name, until).get(version, [])
            files[name] = target.usable(uploaded_by(found, until))
            if not files[name]:
                raise MachineError(f"the resolver chose {name} {version}, of which the index has no file.")
            glibc = max(glibc, target.glibc_of(files[name][0]))
            if of_build and name != "torch" and not version.local:
                unlabelled.append(name)
        sha256 = self.index.archives.sha256
        with ThreadPoolExecutor(8) as threads:  # a file whose hash the index leaves out is downloaded
            list(threads.map(sha256, (file for found in files.values() for file in found if not file.sha256)))
        for name, found in files.items():
            pins[name] = Pin(name, versions[name], tuple(sorted(set(map(sha256, found)))))
        platform = f"Linux {target.arch}, glibc 2.{glibc} or later"
        return Lock.of(
            pins.values(), python=target.python, platform=platform, build=request.build, unlabelled=unlabelled
        )


def _channel(stack: Stack) -> str:
    torch = stack.packages.get("torch")
    return builds.channel_of(torch) if torch else ""


def _chooses_build(stack: Stack) -> bool:
    return "cuda" in stack.axes or bool(_channel(stack))
