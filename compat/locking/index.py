"""What the sources offer: releases, their dates and their files. A page is fetched at most once in a run."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from compat import clock
from compat.digest import digest
from compat.errors import MachineError
from compat.files import write_atomic
from compat.locking.archives import Archives, stamp
from compat.locking.client import ADVICE, Client, DeadLink, local_path, pause
from compat.locking.listing import File, Page
from compat.locking.lockfile import Lock, Pin
from compat.locking.settings import IndexSettings
from compat.locking.target import Target
from compat.once import Once
from compat.planning.forms import RUNNING_PYTHON
from compat.redact import without_credentials, without_logins

Releases = dict[Version, list[File]]
BUILD = re.compile(r"cpu|cu\d+")
_EMPTY = Page([], [])
_DAYS_TO_VANISH = 7  # for so long, a page that the index had and has no more is taken for an outage


@cache
def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def _by_version(files: Iterable[File]) -> Releases:
    releases = defaultdict(list)
    for file in files:
        if version := _version(file.version):
            releases[version].append(file)
    return dict(releases)


def uploaded_by(files: Iterable[File], until: str | None) -> list[File]:
    """Files with no date, such as those of find-links, are never filtered."""
    return [file for file in files if not until or not file.uploaded or file.uploaded <= until]


def _address(root: str, path: str = "") -> str:
    """Of a page below an index. The client adds the login."""
    folder, mark, query = without_logins(root).partition("?")
    return f"{folder.rstrip('/')}/{path}{mark}{query}"


def _storable(file: File) -> File:
    """Without the signature or token of its link, which is a credential and may expire."""
    return file._replace(url=without_credentials(file.url.partition("?")[0]) + "?")


def by_address(name: str, url: str, hashes: Iterable[str]) -> str:
    return " ".join([f"{name} @ {url}", *(f"--hash=sha256:{value}" for value in hashes)])


def _withheld(path: str) -> MachineError:
    return MachineError(f"the torch index lists {path.rstrip('/')}, and refuses its page. {ADVICE}")


class Index:
    def __init__(self, settings: IndexSettings, folder: Path) -> None:
        self.settings = settings
        self.client = Client(settings)
        self.archives = Archives(self.client, folder, self._renewed)
        self._folder = folder
        self._fetched: Once[Releases] = Once(retries=True)
        self._stored: Once[tuple[str, Releases]] = Once()
        self._linked: Once[dict[str, Releases]] = Once(retries=True)
        self._torch_pages: Once[Page | None] = Once(retries=True)
        self._fetched_again: Once[Releases] = Once(retries=True)
        self.unanswered: set[tuple[str, str]] = set()  # builds and packages that the torch index refused

    def releases(self, name: str, until: str | None = None) -> Releases:
        """Every release, or at least those up to `until`: a page stored after that moment is not fetched again."""
        found = self.listed(name, until)
        if linked := self.linked().get(name):
            return {
                version: [*linked.get(version, ()), *found.get(version, ())] for version in {*found, *linked}
            }
        return found

    def listed(self, name: str, until: str | None = None) -> Releases:
        """Like `releases`, without find-links."""
        if homes := self.settings.indexes_of.get(name):
            found = (self._on(home, name, until) or self._flat(home, name) for home in homes)
            return {version: files for releases in found for version, files in releases.items()}
        home = self._home(name)
        return self._on(home, name, until) if home else {}

    def _home(self, name: str) -> str | None:
        """The first index that has the package, as uv takes it."""
        having = (url for url in self.settings.extra_indexes if self._on(url, name, "0"))
        return next(iter(self.settings.indexes_of.get(name) or having), self.settings.index)

    def _flat(self, root: str, name: str) -> Releases:
        """A lock names a folder or page of wheels as it names an index."""

        def read() -> Releases:
            page = self.client.page(without_logins(root)) or _EMPTY
            return _by_version(file for file in page.files if file.name == name)

        return self._fetched((root, name), read)

    def _on(self, root: str, name: str, until: str | None) -> Releases:
        url = _address(root, f"{name}/")
        if until:
            stored_at, releases = self._from_disk(url)
            if stored_at > until:
                return releases
        return self._fetched(url, lambda: self._fetch(url, name))

    def files(self, name: str, version: str) -> list[File]:
        """The files of one release. A stored page that has it is enough, since releases keep their files."""
        for until in ("0", None):
            if files := self.releases(name, until).get(Version(version)):
                return files
        return []

    def linked(self) -> dict[str, Releases]:
        """What find-links offers, by package."""
        return self._linked(None, self._read_links)

    def of_build(self, folder: str, name: str) -> Releases:
        """A package's files for a build, such as "cu126" or "nightly/cu126".

        From find-links, and from a torch index laid out like PyTorch's or with its wheels in a folder per build.
        """
        channel, slash, build = folder.rpartition("/")
        linked = [
            file
            for version, found in self.linked().get(name, {}).items()
            for file in found
            if version.local == build and not channel
        ]
        page = self._torch_page(f"{folder}/{name}/", name)
        served = (
            (page or _EMPTY).files
            or [file for file in self._listing(f"{folder}/").files if file.name == name]
            or [
                file
                for file in self._listing(f"{channel}{slash}{name}/", name).files
                if file.version.endswith(f"+{build}")
            ]
        )
        if not (page or served or local_path(self.settings.torch_index or "file:")):
            # Every build has torch, so a listed build that shows neither it nor a page of its own is an outage.
            is_dark = name == "torch" and not self._torch_page(f"{folder}/")
            if is_dark and self._is_listed(f"{folder}/"):
                raise _withheld(folder)
            self.unanswered.add((folder, name))
        return _by_version([*linked, *served])

    def builds(self, channel: str = "") -> list[str]:
        """The builds that the torch index or find-links have, of any release."""
        root = channel and f"{channel}/"
        versions = [*_by_version(self._listing(f"{root}torch/", "torch").files)]
        versions += [] if channel else self.linked().get("torch", ())
        names = {*self._listing(root).names, *(version.local or "" for version in versions)}
        return sorted(filter(BUILD.fullmatch, names))

    def _listing(self, path: str, project: str | None = None) -> Page:
        return self._torch_page(path, project) or _EMPTY

    def _torch_page(self, path: str, project: str | None = None) -> Page | None:
        """PyTorch's own answers 403 for what it does not have, and a proxy for what it blocks."""

        def read() -> Page | None:
            if not self.settings.torch_index:
                return None
            url = _address(self.settings.torch_index, path)
            page = self.client.page(url, project, missing=(403, 404), times=1)
            if page or local_path(url) or (is_listed := self._is_listed(path)) is False:
                return page
            if is_listed and project:
                try:
                    return self.client.page(url, project, missing=())
                except DeadLink:
                    raise _withheld(path) from None
            for attempt in range(2):
                pause(attempt)
                if page := self.client.page(url, project, missing=(403, 404), times=1):
                    break
            return page

        return self._torch_pages(path, read)

    def _is_listed(self, path: str) -> bool | None:
        """By the page above it on the torch index. None where no such page can be read."""
        above, slash, name = path.rstrip("/").rpartition("/")
        with suppress(MachineError):
            if path and (parent := self._torch_page(above + slash)):
                return any(canonicalize_name(each) == name for each in parent.names)
        return None

    def available(self, name: str, target: Target, until: str | None = None) -> list[Version]:
        """The releases that could be chosen for this target at that moment, oldest first."""
        return sorted(
            version
            for version, files in self.releases(name, until).items()
            if any(map(target.runs_here, target.usable(f for f in uploaded_by(files, until) if not f.yanked)))
        )

    def released(self, name: str, version: str) -> str | None:
        """When the first file of a release was uploaded, if the index says."""
        return min((file.uploaded for file in self.files(name, version) if file.uploaded), default=None)

    def locate(self, pin: Pin, lock: Lock) -> File:
        """The file to install for a pin of a lock."""
        if lock.build_folder and lock.is_from_torch_index(pin):
            candidates = self.of_build(lock.build_folder, pin.name).get(Version(pin.version), [])
            candidates = candidates or self.files(
                pin.name, pin.version
            )  # a private wheel may have a label too
        else:
            candidates = self.files(pin.name, pin.version)
        target = Target(lock.python or RUNNING_PYTHON)
        for file in target.fitting(candidates):
            if self.sha256(file) in pin.hashes:
                return file
        if any(file.sha256 in pin.hashes for file in candidates):
            raise MachineError(
                f"the locked file of {pin.name} {pin.version} does not run on this machine ({target.arch}, "
                f"glibc 2.{target.glibc}). Lock the stack here."
            )
        raise MachineError(
            f"the sources no longer offer the locked file of {pin.name} {pin.version}. {ADVICE}"
        )

    def is_built_here(self, pin: Pin, lock: Lock) -> bool:
        """Whether its wheel has to come from the wheelhouse: no index has one."""
        if pin.source or lock.is_from_torch_index(pin):
            return bool(pin.source)
        fitting = Target(lock.python or RUNNING_PYTHON).fitting(self.files(pin.name, pin.version))
        return bool(fitting) and not any(file.is_wheel for file in fitting)

    def install_line(self, pin: Pin, lock: Lock) -> str:
        """For uv. What the main index lacks goes by address, so that another index supplies nothing else."""
        if not lock.is_from_torch_index(pin) and self._home(pin.name) == self.settings.index:
            # To an installer ==2.6.0 also means 2.6.0+cu126, which find-links may hold beside it.
            return pin.requirement().replace("==", "===" if pin.name in self.linked() else "==", 1)
        return by_address(
            pin.name, self.client.with_login(self.archives.link(self.locate(pin, lock))), pin.hashes
        )

    def sha256(self, file: File) -> str:
        return self.archives.sha256(file)

    def confirm_reachable(self, names: Iterable[str]) -> None:
        """Before "no such package" becomes a verdict: a wrong address answers that for everything."""
        if not self.settings.index:
            return
        if any(map(self.listed, (*names, "pip"))):
            return
        # That the root answers shows nothing: so does a home page, or a proxy's login page.
        root = self.client.page(_address(self.settings.index))
        if not (root and any(self.listed(canonicalize_name(name)) for name in root.names[:5])):
            raise MachineError(f"{without_credentials(self.settings.index)} is not a package index. {ADVICE}")

    def fingerprint(self) -> str:
        """Changes when the sources do: their addresses, or any file under find-links."""
        files = [file for releases in self.linked().values() for found in releases.values() for file in found]
        addresses = [
            without_credentials(url or "") for url in (self.settings.index, self.settings.torch_index)
        ]
        for root in self.settings.other_indexes:
            folder = local_path(root)
            addresses += [without_credentials(root), *sorted(map(str, folder.rglob("*")) if folder else ())]
        return digest([addresses, sorted(map(stamp, files))])

    def _renewed(self, file: File) -> str:
        """Its link as its index gives it now. The page is fetched once for each link that has failed."""
        if not (file.name and (home := self._home(file.name))):
            return file.url
        url = _address(home, f"{file.name}/")
        if file.url.endswith("?"):
            releases = self.listed(file.name)
        else:
            releases = self._fetched_again(file.url, lambda: self._fetch(url, file.name))
        for each in releases.get(Version(file.version), ()):
            # A build on the torch index may have the same name, and other content.
            is_same = (
                each.sha256 == file.sha256 if file.sha256 else _storable(each).url == _storable(file).url
            )
            if each.filename == file.filename and is_same:
                return each.url
        return file.url

    def _stored_page(self, url: str) -> Path:
        return self._folder / f"{digest(without_credentials(url))}.json"

    def _fetch(self, url: str, name: str) -> Releases:
        moment = clock.now()
        page = self.client.page(url, name)
        if local_path(url):
            return _by_version(page.files if page else [])
        if page and page.files:
            has_token = without_credentials(url) != url
            files = [_storable(file) if has_token or "?" in file.url else file for file in page.files]
            write_atomic(self._stored_page(url), json.dumps([moment, files]))
            return _by_version(page.files)
        if (seen := self._from_disk(url)[0]) and moment < clock.end_of_day(seen, _DAYS_TO_VANISH):
            raise MachineError(
                f"the index has no files at {without_credentials(url)} , and had on {seen[:10]}. "
                "A mirror answers so while its upstream is down. If the package was removed, run `compat clean`."
            )
        return {}

    def _from_disk(self, url: str) -> tuple[str, Releases]:
        def read() -> tuple[str, Releases]:
            try:
                moment, files = json.loads(self._stored_page(url).read_bytes())
                return moment, _by_version(File(*fields) for fields in files)
            except (OSError, ValueError, TypeError):
                return "", {}

        return self._stored(url, read)

    def _read_links(self) -> dict[str, Releases]:
        files = defaultdict(list)
        for url in self.settings.find_links:
            page = self.client.page(url)
            if page is None:
                raise MachineError(f"find-links {without_credentials(url)} does not exist. {ADVICE}")
            for file in page.files:
                files[file.name].append(file._replace(uploaded=None))
        return {name: _by_version(found) for name, found in files.items()}
