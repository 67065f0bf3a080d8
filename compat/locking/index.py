"""What the sources offer: releases, their dates and their files. A page is fetched at most once in a run."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from compat import clock
from compat.digest import digest
from compat.errors import MachineError
from compat.files import write_atomic
from compat.locking.archives import Archives, identity
from compat.locking.client import ADVICE, Client, local_path, pause
from compat.locking.listing import File, Page
from compat.locking.lockfile import Lock, Pin
from compat.locking.settings import IndexSettings
from compat.locking.target import Target
from compat.once import Once
from compat.ordering import version_key
from compat.planning.forms import RUNNING_PYTHON
from compat.redact import without_credentials, without_logins

Releases = dict[Version, list[File]]
BUILD = re.compile(r"cpu|cu\d+")
LONG_AGO = "0"  # as `until`, it accepts a stored page of any age
_DAYS_TO_VANISH = 7  # for so long, a page that the index had and has no more is taken for an outage


def _by_version(files: Iterable[File]) -> Releases:
    releases = defaultdict(list)
    for file in files:
        version, unparsed = version_key(file.version)
        if not unparsed:
            releases[version].append(file)
    return dict(releases)


def _files_of(page: Page | None, name: str) -> list[File]:
    return [file for file in page.files if file.name == name] if page else []


def uploaded_by(files: Iterable[File], until: str | None) -> list[File]:
    """Drop the files that were uploaded later. Those with no date, as in find-links, always stay."""
    return [file for file in files if not until or not file.uploaded or file.uploaded <= until]


def _address(root: str, path: str = "") -> str:
    """Return the address of a page below an index. The client adds the login."""
    folder, mark, query = without_logins(root).partition("?")
    return f"{folder.rstrip('/')}/{path}{mark}{query}"


def by_address(name: str, url: str, hashes: Iterable[str]) -> str:
    return " ".join([f"{name} @ {url}", *(f"--hash=sha256:{value}" for value in hashes)])


class Index:
    def __init__(self, settings: IndexSettings, folder: Path) -> None:
        self.settings = settings
        self._client = Client(settings)
        self.archives = Archives(self._client, folder, self._link)
        self._folder = folder
        self._fetched: Once[Releases] = Once(retries=True)
        self._stored: Once[tuple[str, Releases]] = Once()
        self._linked: Once[dict[str, Releases]] = Once(retries=True)
        self._pages: Once[Page | None] = Once(retries=True)
        self.unanswered: set[tuple[str, str]] = set()  # builds and packages that the torch index refused

    def releases(self, name: str, until: str | None = None) -> Releases:
        """Return at least the releases up to `until`. A page that was stored after that is not fetched again."""
        found = self.listed(name, until)
        if linked := self.linked().get(name):
            return {each: [*linked.get(each, ()), *found.get(each, ())] for each in {*found, *linked}}
        return found

    def listed(self, name: str, until: str | None = None) -> Releases:
        """Return the releases on the indexes alone, without find-links."""
        found: Releases = {}
        for root in self._indexes_of(name):
            releases = self._on(root, name, until)
            if not releases and name in self.settings.indexes_of:
                # A user's lock names a folder or page of wheels just as it names an index.
                page = self._pages(root, partial(self._client.page, without_logins(root)))
                releases = _by_version(_files_of(page, name))
            found = found | releases if found else releases
        return found

    def linked(self) -> dict[str, Releases]:
        """Return what find-links offers, by package."""

        def read() -> dict[str, Releases]:
            files = defaultdict(list)
            for url in self.settings.find_links:
                if not (page := self._client.page(url)):
                    raise MachineError(f"find-links {without_credentials(url)} does not exist. {ADVICE}")
                for file in page.files:
                    files[file.name].append(file._replace(uploaded=None))
            return {name: _by_version(found) for name, found in files.items()}

        return self._linked(None, read)

    def files(self, name: str, version: str) -> list[File]:
        """Return the files of one release. A stored page that has it is enough, since releases keep their files."""
        wanted = Version(version)
        return self.releases(name, LONG_AGO).get(wanted) or self.releases(name).get(wanted, [])

    def available(self, name: str, target: Target, until: str | None = None) -> list[Version]:
        """Return the releases that could be chosen for this target at that moment, oldest first."""
        return sorted(
            version
            for version, files in self.releases(name, until).items()
            if any(map(target.runs_here, target.usable(f for f in uploaded_by(files, until) if not f.yanked)))
        )

    def released(self, name: str, version: str) -> str | None:
        """Return when the first file of a release was uploaded, if the index says."""
        return min((file.uploaded for file in self.files(name, version) if file.uploaded), default=None)

    def locate(self, pin: Pin, lock: Lock) -> File:
        """Return the file to install for a pin of a lock."""
        candidates = None
        if lock.build_folder and lock.is_from_torch_index(pin):
            candidates = self.of_build(lock.build_folder, pin.name).get(Version(pin.version))
        candidates = candidates or self.files(pin.name, pin.version)  # a private wheel may have a label too
        target, locked = Target(lock.python or RUNNING_PYTHON), f"the locked file of {pin.name} {pin.version}"
        for file in target.fitting(candidates):
            if self.archives.sha256(file) in pin.hashes:
                return file
        if any(file.sha256 in pin.hashes for file in candidates):
            machine = f"{target.arch}, glibc 2.{target.glibc}"
            raise MachineError(f"{locked} does not run on this machine ({machine}). Lock the stack here.")
        raise MachineError(f"the sources no longer offer {locked}. {ADVICE}")

    def is_built_here(self, pin: Pin, lock: Lock) -> bool:
        """Tell whether a pin's wheel has to come from the wheelhouse, because no index has one."""
        if pin.source or lock.is_from_torch_index(pin):
            return bool(pin.source)
        fitting = Target(lock.python or RUNNING_PYTHON).fitting(self.files(pin.name, pin.version))
        return bool(fitting) and not any(file.is_wheel for file in fitting)

    def install_line(self, pin: Pin, lock: Lock) -> str:
        """Return uv's line for a pin. What the main index lacks goes by address, so no other supplies more."""
        if lock.is_from_torch_index(pin) or set(self._indexes_of(pin.name)[:1]) - {self.settings.index}:
            link = self._link(self.locate(pin, lock))
            return by_address(pin.name, self.settings.with_login(link), pin.hashes)
        # To an installer ==2.6.0 also means 2.6.0+cu126, which find-links may hold beside it.
        return pin.requirement().replace("==", "===" if pin.name in self.linked() else "==", 1)

    def confirm_reachable(self, names: Iterable[str]) -> None:
        """Call this before "no such package" becomes a verdict, since a wrong address says that of everything."""
        if not self.settings.index or any(map(self.listed, (*names, "pip"))):
            return
        # That the root answers shows nothing: so does a home page, or a proxy's login page.
        root = self._client.page(_address(self.settings.index))
        if not (root and any(self.listed(canonicalize_name(name)) for name in root.names[:5])):
            raise MachineError(f"{without_credentials(self.settings.index)} is not a package index. {ADVICE}")

    def fingerprint(self) -> str:
        """Return a digest of the sources' addresses, and of the files under find-links."""
        settings = self.settings
        files = [file for releases in self.linked().values() for found in releases.values() for file in found]
        addresses = [without_credentials(url or "") for url in (settings.index, settings.torch_index)]
        for root in settings.other_indexes:
            addresses.append(without_credentials(root))
            if folder := local_path(root):
                addresses += sorted(map(str, folder.rglob("*")))
        return digest([addresses, sorted(map(identity, files))])

    def _indexes_of(self, name: str) -> tuple[str, ...]:
        """Return the indexes that a user's lock ties the package to, or else the first that has it, as uv does."""
        if tied := self.settings.indexes_of.get(name):
            return tied
        having = (url for url in self.settings.extra_indexes if self._on(url, name, LONG_AGO))
        first = next(having, self.settings.index)
        return (first,) if first else ()

    def _on(self, root: str, name: str, until: str | None) -> Releases:
        url = _address(root, f"{name}/")
        if until and (stored := self._from_disk(url))[0] > until:
            return stored[1]
        return self._fetched(url, partial(self._fetch, url, name))

    def _fetch(self, url: str, name: str) -> Releases:
        """Fetch a package's page, and store it without its links, which may hold a credential or expire."""
        moment, page = clock.now(), self._client.page(url, name)
        files = page.files if page else []
        if files and not local_path(url):
            unlinked = [file._replace(url="") for file in files]
            write_atomic(self._stored_page(url), json.dumps([moment, unlinked]))
        elif (seen := self._from_disk(url)[0]) and moment < clock.end_of_day(seen, _DAYS_TO_VANISH):
            raise MachineError(
                f"the index has no files at {without_credentials(url)} , and had on {seen[:10]}. "
                "A mirror answers so while its upstream is down. If the package was removed, run `compat clean`."
            )
        return _by_version(files)

    def _stored_page(self, url: str) -> Path:
        return self._folder / f"page-{digest(without_credentials(url))}.json"

    def _from_disk(self, url: str) -> tuple[str, Releases]:
        """Return when a page was stored, and its releases."""

        def read() -> tuple[str, Releases]:
            try:
                moment, files = json.loads(self._stored_page(url).read_bytes())
                return moment, _by_version(File(*fields) for fields in files)
            except (OSError, ValueError, TypeError):
                return "", {}

        return self._stored(url, read)

    def _link(self, file: File, has_expired: bool = False) -> str:
        """Return a file's address. For a file of a stored page, or a link that has expired, ask the index."""
        if file.name and (has_expired or not file.url):
            for root in self._indexes_of(file.name):
                fetch = partial(self._fetch, url := _address(root, f"{file.name}/"), file.name)
                releases = fetch() if has_expired else self._fetched(url, fetch)
                for each in releases.get(Version(file.version), ()):
                    if identity(file) in (identity(each), identity(each._replace(url=""))):
                        return each.url
        if not file.url:
            raise MachineError(f"the index no longer offers {file.filename}. {ADVICE}")
        return file.url

    # The torch index is laid out like PyTorch's (cu126/torch/), or has a folder of wheels for each build.

    def builds(self, channel: str = "") -> list[str]:
        """Return the builds that the torch index or find-links have, of any release."""
        root = f"{channel}/" if channel else ""
        versions = [*_by_version(_files_of(self._torch_page(f"{root}torch/", "torch"), "torch"))]
        if not channel:
            versions += self.linked().get("torch", ())
        folders = page.names if (page := self._torch_page(root)) else []
        return sorted(filter(BUILD.fullmatch, {*folders, *(version.local or "" for version in versions)}))

    def of_build(self, folder: str, name: str) -> Releases:
        """Return a package's files for a build such as "cu126" or "nightly/cu126", with those of find-links."""
        channel, slash, build = folder.rpartition("/")
        page = self._torch_page(f"{folder}/{name}/", name)
        files = _files_of(page, name) or _files_of(self._torch_page(f"{folder}/"), name)
        if not files:
            of_all_builds = _files_of(self._torch_page(f"{channel}{slash}{name}/", name), name)
            files = [file for file in of_all_builds if file.version.endswith(f"+{build}")]
        if not (page or files or local_path(self.settings.torch_index or "file:")):
            # Every build has torch, so a listed build that shows neither torch nor a page of its own is an outage.
            if name == "torch" and not self._torch_page(f"{folder}/") and self._is_listed(folder):
                raise _withheld(folder)
            self.unanswered.add((folder, name))
        linked = {} if channel else self.linked().get(name, {})
        return _by_version([*(f for each in linked if each.local == build for f in linked[each]), *files])

    def _torch_page(self, path: str, project: str | None = None) -> Page | None:
        """PyTorch answers 403 for what it lacks, and a proxy for what it blocks. The page above tells which."""

        def read(url: str) -> Page | None:
            for attempt in range(3):
                if attempt:
                    pause(attempt - 1)
                page = self._client.page(url, project, missing=(403, 404), times=1)
                if page or local_path(url) or self._is_listed(path) is False:
                    return page
            if project and self._is_listed(path):
                raise _withheld(path)
            return None

        root = self.settings.torch_index
        return self._pages(path, partial(read, _address(root, path))) if root else None

    def _is_listed(self, path: str) -> bool | None:
        """Tell whether the page above it lists a path of the torch index. None if that page cannot be read."""
        above, slash, name = path.rstrip("/").rpartition("/")
        with suppress(MachineError):
            if path and (parent := self._torch_page(above + slash)):
                return any(canonicalize_name(each) == name for each in parent.names)
        return None


def _withheld(path: str) -> MachineError:
    return MachineError(f"the torch index lists {path.rstrip('/')}, and refuses its page. {ADVICE}")
