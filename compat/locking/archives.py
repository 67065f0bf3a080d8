"""The hash, metadata and content of a wheel or source archive. Each is checked before it is kept."""

import gzip
import hashlib
import io
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from compat.digest import digest, file_sha256
from compat.files import write_atomic
from compat.locking.client import ADVICE, BadAnswer, Client, DeadLink, local_path
from compat.locking.listing import File
from compat.locking.metadata import of_source
from compat.once import Once
from compat.redact import without_credentials

if TYPE_CHECKING:
    from requests import Response

_AS_STORED = {"Accept-Encoding": "identity"}
_BLOCK = 1 << 17  # a file no larger than this is read whole
_END_OF_HEADERS = re.compile(rb"\r?\n\r?\n")
_DAMAGED = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)


class _Head(NamedTuple):
    size: int
    has_ranges: bool
    validators: tuple[str, ...]  # they change when the file does


def stamp(file: File) -> str:
    """Changes with the file, as far as can be told without the network."""
    if path := local_path(file.url):
        status = path.stat()
        return f"{file.url} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return f"{_unsigned(file)} {file.sha256}"


def _unsigned(file: File) -> str:
    """Its address, the same under each day's signature."""
    address, mark, _ = file.url.partition("?")
    return f"{address}?{file.filename}" if mark else address


class Archives:
    def __init__(self, client: Client, folder: Path, renew: Callable[[File], str]) -> None:
        """`renew` asks the index for a file's link again."""
        self._client = client
        self._renew = renew
        self._folder = folder
        self._heads: Once[_Head | None] = Once(retries=True)
        self._hashes: Once[str] = Once(retries=True)
        self._metadata: Once[bytes] = Once(retries=True)
        self._whole: Once[tuple[str, bytes]] = Once(retries=True)

    def link(self, file: File) -> str:
        """Where to ask for it."""
        return self._renew(file) if file.url.endswith("?") else file.url

    def sha256(self, file: File) -> str:
        """As the index states it; where it does not, the file is read, once."""

        def find() -> bytes:
            return self._read_whole(file)[0].encode()

        return file.sha256 or self._hashes(file.url, lambda: self._noted(file, "sha256", find).decode())

    def metadata(self, wheel: File) -> bytes:
        """The headers of its METADATA. Empty for a wheel that was published without any."""

        def find() -> bytes:
            return self._served_apart(wheel) or self._by_ranges(wheel) or self._read_whole(wheel)[1]

        return self._metadata(wheel.url, lambda: self._noted(wheel, "metadata", find))

    def stated_metadata(self, archive: File) -> bytes:
        """What a source archive says of itself, read without running it."""

        def find() -> bytes:
            with tempfile.NamedTemporaryFile() as copy:
                self.download(archive, copy)
                copy.flush()
                files = source_files(Path(copy.name))
            return of_source(archive, files.get("PKG-INFO", ""), files.get("requires.txt", ""))

        return self._metadata(archive.url, lambda: self._noted(archive, "stated", find))

    def members(self, wheel: File, names: re.Pattern[str]) -> list[bytes]:
        """Return the files of a wheel that have such names, read by byte ranges where the server allows."""
        with tempfile.TemporaryFile() as copy:
            remote = self._remote(wheel)
            if not (remote and zipfile.is_zipfile(remote)):
                remote = None
                self.download(wheel, copy)
            with zipfile.ZipFile(remote or copy) as archive:
                return [archive.read(name) for name in archive.namelist() if names.fullmatch(name)]

    def download(
        self, file: File, target: IO[bytes], between_chunks: Callable[[], None] = lambda: None
    ) -> str:
        """Returns the sha256 of what was written. `target` must also be open for reading."""

        def write(chunks: Callable[[], bytes]) -> str:
            hasher = hashlib.sha256()
            target.seek(0)
            target.truncate()
            while chunk := chunks():
                between_chunks()
                hasher.update(chunk)
                target.write(chunk)
            return hasher.hexdigest()

        def read(response: "Response") -> str:
            found = write(lambda: response.raw.read(1 << 20))
            if found != file.sha256 if file.sha256 else not _is_archive(file, target):
                raise BadAnswer(
                    f"{file.filename} does not have the hash or form that the index promises. A proxy may "
                    f"have sent a page of its own. {ADVICE}"
                )
            return found

        if path := local_path(file.url):
            with path.open("rb") as source:
                return write(lambda: source.read(1 << 20))
        link = self.link(file)
        try:
            return self._client.fetch(link, read, headers=_AS_STORED) or ""
        except DeadLink:
            if (renewed := self._renew(file._replace(url=link))) == link:
                raise
        return self._client.fetch(renewed, read, headers=_AS_STORED) or ""

    def _note(self, file: File, kind: str) -> Path | None:
        """None where nothing would show that the file has been replaced."""
        if file.sha256 or local_path(file.url):
            return self._folder / f"{digest(file.sha256 or stamp(file))}.{kind}"
        head = self._head(file)
        return (
            head
            and self._folder
            / f"{digest([_unsigned(file), file.uploaded, head.size, head.validators])}.{kind}"
        )

    def _noted(self, file: File, kind: str, find: Callable[[], bytes]) -> bytes:
        note = self._note(file, kind)
        with suppress(OSError):
            if note and (found := note.read_bytes()):
                return found
        found = find()
        if note:
            write_atomic(note, found)
        return found

    def _read_whole(self, file: File) -> tuple[str, bytes]:
        def read() -> tuple[str, bytes]:
            if path := local_path(file.url):
                with path.open("rb") as source:
                    return file_sha256(path), _metadata_in(source)
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self._folder) as copy:
                sha256 = self.download(file, copy)
                if not file.sha256 and (note := self._note(file, "sha256")):
                    write_atomic(note, sha256)
                return sha256, _metadata_in(copy)

        return self._whole(file.url, read)

    def _head(self, file: File) -> _Head | None:
        def read(response: "Response") -> _Head | None:
            given = response.headers
            if "html" in given.get("Content-Type", "") or not given.get("Content-Length", "").isdecimal():
                return None
            validators = (given.get("ETag", ""), given.get("Last-Modified", ""))
            return _Head(int(given["Content-Length"]), given.get("Accept-Ranges") == "bytes", validators)

        refused = (400, 403, 404, 405, 501)  # many an address that is signed for GET
        return self._heads(
            file.url,
            lambda: self._client.fetch(
                self.link(file), read, missing=refused, headers=_AS_STORED, method="HEAD"
            ),
        )

    def _served_apart(self, wheel: File) -> bytes | None:
        def read(response: "Response") -> bytes | None:
            stated, text = wheel.metadata_sha256, response.content
            if not stated:  # then only the blank line after the headers shows that none was cut off
                is_whole = text.startswith(b"Metadata-Version:") and _END_OF_HEADERS.search(text)
                return _headers(text) if is_whole else None
            if hashlib.sha256(text).hexdigest() != stated:
                raise BadAnswer(f"the metadata of {wheel.filename} is not what the index promises. {ADVICE}")
            return _headers(text)

        if not wheel.has_metadata or local_path(wheel.url):
            return None
        address, mark, query = self.link(wheel).partition("?")
        return self._client.fetch(f"{address}.metadata{mark}{query}", read, missing=(403, 404))

    def _by_ranges(self, wheel: File) -> bytes | None:
        """Reads the zip's directory and one member, where the server allows. The zip's own CRC checks them."""
        remote = self._remote(wheel)
        return _metadata_in(remote) if remote else None

    def _remote(self, wheel: File) -> "_RemoteFile | None":
        if local_path(wheel.url) or (wheel.size and wheel.size <= _BLOCK):
            return None
        head = self._head(wheel)
        if not (head and head.has_ranges and head.size > _BLOCK):
            return None
        return _RemoteFile(self._client, self.link(wheel), head.size)


class _RemoteFile(io.BytesIO):
    """Enough of a file for zipfile. It reads as empty where the server does not keep to the range."""

    def __init__(self, client: Client, url: str, size: int) -> None:
        self._client = client
        self._url = url
        self._size = size
        self._position = 0
        self._start, self._held = 0, b""

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int | None = -1, /) -> bytes:
        end = self._size if size is None or size < 0 else min(self._position + size, self._size)
        if not self._start <= self._position <= end <= self._start + len(self._held):
            self._load(max(0, min(self._position, self._size - _BLOCK)), max(end, self._position + _BLOCK))
        data = self._held[self._position - self._start : end - self._start]
        self._position += len(data)
        return data

    def _load(self, start: int, end: int) -> None:
        end = min(end, self._size)

        def read(response: "Response") -> bytes:
            is_part = response.status_code == 206
            if not is_part and "html" not in response.headers.get("Content-Type", ""):
                return b""
            if not is_part or len(response.content) != end - start:
                raise BadAnswer(f"a part of {without_credentials(self._url)} did not arrive. {ADVICE}")
            return response.content

        wanted = {**_AS_STORED, "Range": f"bytes={start}-{end - 1}"}
        self._start, self._held = (
            start,
            self._client.fetch(self._url, read, headers=wanted, missing=(416,)) or b"",
        )


def source_files(source: Path) -> dict[str, str]:
    """Of a source archive or folder, the files that say how it is built and what it needs, by their base names."""
    wanted = re.compile(
        r"(?:\./)?[^/]+/(pyproject\.toml|setup\.py|PKG-INFO|(?:src/)?[^/]+\.egg-info/requires\.txt)"
    )
    found: dict[str, bytes] = {}
    with suppress(*_DAMAGED, tarfile.TarError):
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


def _metadata_in(wheel: IO[bytes]) -> bytes:
    with suppress(*_DAMAGED), zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
                return _headers(archive.read(name))
    return b""


def _headers(metadata: bytes) -> bytes:
    """Without the description, which is most of it."""
    return _END_OF_HEADERS.split(metadata, maxsplit=1)[0] + b"\n"


def _is_archive(file: File, content: IO[bytes]) -> bool:
    """Whether it is whole, for a file whose hash the index does not state."""
    content.seek(0)
    with suppress(*_DAMAGED):
        if not file.filename.endswith(".gz"):
            with zipfile.ZipFile(content):
                return True
        with gzip.open(content) as unpacked:
            return unpacked.seek(0, io.SEEK_END) > 0
    return False
