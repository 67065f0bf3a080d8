"""The hash, metadata and content of a wheel or source archive. Each is checked before it is kept."""

import gzip
import hashlib
import io
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from compat.digest import digest, file_sha256
from compat.files import write_atomic
from compat.locking.client import BadAnswer, Client, local_path
from compat.locking.listing import File
from compat.locking.metadata import of_source
from compat.once import Once
from compat.redact import without_credentials

if TYPE_CHECKING:
    from requests import Response

_AS_STORED = {"Accept-Encoding": "identity"}
_REFUSED = (400, 403, 404, 405, 416, 501)  # by a server that takes only a plain GET, as for many signed links
_BLOCK = 1 << 17  # a file no larger than this is read whole
_END_OF_HEADERS = re.compile(rb"\r?\n\r?\n")
_DAMAGED = (zipfile.BadZipFile, gzip.BadGzipFile, tarfile.TarError, zlib.error, EOFError, ValueError)


def identity(file: File) -> str:
    """Return a text that changes with the file, as far as can be told offline, and not with a link's signature."""
    if path := local_path(file.url):
        status = path.stat()
        return f"{file.url} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return f"{file.filename} {file.sha256 or file.url.partition('?')[0]}"


class Archives:
    def __init__(self, client: Client, folder: Path, link: Callable[[File, bool], str]) -> None:
        """`link` gives a file's address. With True, it asks the index again, since the last one has expired."""
        self._client = client
        self._link = link
        self._folder = folder
        self._heads: Once[tuple[str, ...] | None] = Once(retries=True)
        self._facts: Once[bytes] = Once(retries=True)
        self._whole: Once[tuple[bytes, bytes]] = Once(retries=True)

    def sha256(self, file: File) -> str:
        """Return the hash that the index states. If it states none, read the file."""
        return file.sha256 or self._cached(file, "sha256", lambda: self._read_whole(file)[0]).decode()

    def metadata(self, file: File) -> bytes:
        """Return the headers of a wheel's METADATA, or what a source archive states without being run."""

        def find() -> bytes:
            if file.is_wheel:
                return self._served_apart(file) or self._by_ranges(file) or self._read_whole(file)[1]
            with self.local_copy(file) as path:
                files = source_files(path)
            return of_source(file, files.get("PKG-INFO", ""), files.get("requires.txt", ""))

        return self._cached(file, "metadata", find)

    @contextmanager
    def local_copy(self, file: File) -> Iterator[Path]:
        if path := local_path(file.url):
            yield path
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._folder) as copy:
            self.download(file, Path(copy.name))
            yield Path(copy.name)

    def download(self, file: File, target: Path, between_chunks: Callable[[], None] = lambda: None) -> str:
        """Write a file to `target`, and return its hash."""

        def read(response: "Response") -> str:
            with target.open("wb") as copy:
                while chunk := response.raw.read(1 << 20):
                    between_chunks()
                    copy.write(chunk)
            found = file_sha256(target)
            if found == file.sha256 or (not file.sha256 and _is_whole(file, target)):
                return found
            raise BadAnswer(
                f"{file.filename} does not have the hash or form that the index promises. "
                "A proxy may have sent a page of its own."
            )

        if path := local_path(file.url):
            return file_sha256(shutil.copyfile(path, target))
        link = self._link(file, False)
        try:
            return self._client.fetch(link, read, _AS_STORED) or ""
        except BadAnswer as failure:
            if failure.status not in (403, 404) or (renewed := self._link(file, True)) == link:
                raise
        return self._client.fetch(renewed, read, _AS_STORED) or ""

    def _cached(self, file: File, kind: str, find: Callable[[], bytes]) -> bytes:
        """Find a fact about a file once. It stays on disk only if something would show that the file has changed."""

        def recall() -> bytes:
            key: object = file.sha256 or identity(file)
            if not (file.sha256 or local_path(file.url)):
                if not (head := self._head(file)):
                    return find()
                key = [self._link(file, False).partition("?")[0], file.filename, file.uploaded, head]
            stored = self._folder / f"{digest(key)}.{kind}"
            with suppress(OSError):
                if found := stored.read_bytes():
                    return found
            write_atomic(stored, found := find())
            return found

        return self._facts((identity(file), kind), recall)

    def _read_whole(self, file: File) -> tuple[bytes, bytes]:
        """Return the hash and the metadata, so that one download gives both."""

        def read() -> tuple[bytes, bytes]:
            with self.local_copy(file) as path:
                return file_sha256(path).encode(), _metadata_in(path)

        return self._whole(identity(file), read)

    def _head(self, file: File) -> tuple[str, ...] | None:
        """Return the file's size, and the headers that change when it does."""

        def read(response: "Response") -> tuple[str, ...] | None:
            head = tuple(response.headers.get(key, "") for key in ("Content-Length", "ETag", "Last-Modified"))
            return head if head[0].isdecimal() and not _is_html(response) else None

        link = self._link(file, False)
        return self._heads(link, lambda: self._client.fetch(link, read, _AS_STORED, _REFUSED, method="HEAD"))

    def _served_apart(self, wheel: File) -> bytes | None:
        def read(response: "Response") -> bytes | None:
            stated, text = wheel.metadata_sha256, response.content
            if stated and hashlib.sha256(text).hexdigest() != stated:
                raise BadAnswer(f"the metadata of {wheel.filename} is not what the index promises.")
            # With no hash, only the blank line after the headers shows that none was cut off.
            is_whole = stated or (text.startswith(b"Metadata-Version:") and _END_OF_HEADERS.search(text))
            return _headers(text) if is_whole else None

        if not wheel.has_metadata or local_path(wheel.url):
            return None
        address, mark, query = self._link(wheel, False).partition("?")
        return self._client.fetch(f"{address}.metadata{mark}{query}", read, {}, _REFUSED)

    def _by_ranges(self, wheel: File) -> bytes | None:
        """Read only the zip's directory and one member, where the server allows. The zip's CRC checks them."""
        if path := local_path(wheel.url):
            return _metadata_in(path)
        size = wheel.size or int((self._head(wheel) or "0")[0])
        if size <= _BLOCK:
            return None
        return _metadata_in(_RemoteFile(self._client, self._link(wheel, False), size))


class _RemoteFile(io.BytesIO):
    """Enough of a file for zipfile. It reads as empty where the server does not serve ranges."""

    def __init__(self, client: Client, url: str, size: int) -> None:
        self._client = client
        self._url = url
        self._size = size
        self._start, self._block = 0, b""

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return super().seek(self._size + offset) if whence == io.SEEK_END else super().seek(offset, whence)

    def read(self, size: int | None = -1, /) -> bytes:
        start = self.tell()
        end = self._size if size is None or size < 0 else min(start + size, self._size)
        if not self._start <= start <= end <= self._start + len(self._block):
            self._start = min(start, self._size - _BLOCK)
            self._block = self._fetch(self._start, max(end, self._start + _BLOCK))
        data = self._block[start - self._start : end - self._start]
        self.seek(start + len(data))
        return data

    def _fetch(self, start: int, end: int) -> bytes:
        def read(response: "Response") -> bytes:
            if response.status_code != 206 and not _is_html(response):
                return b""
            if response.status_code != 206 or len(response.content) != end - start:
                raise BadAnswer(f"a part of {without_credentials(self._url)} did not arrive.")
            return response.content

        headers = {**_AS_STORED, "Range": f"bytes={start}-{end - 1}"}
        return self._client.fetch(self._url, read, headers, _REFUSED) or b""


def source_files(source: Path) -> dict[str, str]:
    """Return the files that say how a source archive or folder is built and what it needs, by their base names."""
    wanted = re.compile(
        r"(?:\./)?[^/]+/(pyproject\.toml|setup\.py|PKG-INFO|(?:src/)?[^/]+\.egg-info/requires\.txt)"
    )
    found: dict[str, bytes] = {}
    with suppress(*_DAMAGED):
        if source.is_dir():
            found = {f.name: f.read_bytes() for f in source.iterdir() if wanted.fullmatch(f"top/{f.name}")}
        elif zipfile.is_zipfile(source):
            with zipfile.ZipFile(source) as zipped:
                found = {name: zipped.read(name) for name in zipped.namelist() if wanted.fullmatch(name)}
        else:
            with tarfile.open(source) as archive:
                members = (each for each in archive if each.isfile() and wanted.fullmatch(each.name))
                found = {each.name: file.read() for each in members if (file := archive.extractfile(each))}
    return {name.rpartition("/")[2]: content.decode(errors="replace") for name, content in found.items()}


def _metadata_in(wheel: Path | IO[bytes]) -> bytes:
    with suppress(*_DAMAGED), zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
                return _headers(archive.read(name))
    return b""


def _headers(metadata: bytes) -> bytes:
    """Cut off the description, which is most of the metadata."""
    return _END_OF_HEADERS.split(metadata, maxsplit=1)[0] + b"\n"


def _is_html(response: "Response") -> bool:
    return "html" in response.headers.get("Content-Type", "")


def _is_whole(file: File, path: Path) -> bool:
    """Check a download whose hash the index does not state."""
    with suppress(*_DAMAGED):
        if not file.filename.endswith(".gz"):
            with zipfile.ZipFile(path):
                return True
        with gzip.open(path) as unpacked:
            return unpacked.seek(0, io.SEEK_END) > 0
    return False
