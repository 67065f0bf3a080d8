"""Reads a table's files from where they lie: in a folder or on the web, as plain files or as a compact folder."""

import gzip
import io
import json
import re
import zlib
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from compat.errors import CompatError, InputError, MachineError
from compat.files import cache_root, decode, write_atomic
from compat.rows import compact

LIMIT = 500_000_000  # bytes
_MOST_DOWNLOADS = 300


class TableSource(ABC):
    table: str  # the name of the table's file

    @abstractmethod
    def name(self, path: str) -> str:
        """Return the file's full path or address, without any credential."""

    @abstractmethod
    def _start_of(self, path: str, size: int) -> bytes:
        """Read at most this much of a file. Raise `CompatError` if there is none, or it cannot be reached."""

    def _text(self, path: str) -> str:
        data = self._start_of(path, LIMIT + 1)
        if is_zipped := path.endswith(".gz"):
            try:
                data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(LIMIT + 1)
            except (OSError, EOFError, zlib.error) as error:
                advice = "Restore it, or install compat again."
                raise InputError(f"{self.name(path)}: cannot be read ({error}). {advice}") from None
        if len(data) > LIMIT:
            raise InputError(
                f"{self.name(path)}: larger than the limit of {LIMIT / 1e6:.0f} MB. Split the table."
            )
        return data.decode(errors="replace") if is_zipped else decode(data)

    def read_table(self) -> str:
        return self._text(self.table)

    @cached_property
    def _locks(self) -> Any:
        return json.loads(self._text(compact.LOCKS))

    def read_lock(self, path: str) -> str:
        return compact.lock_in(self._locks, path) if self.table == compact.TABLE else self._text(path)

    def locate(self, path: str) -> str | None:
        """Return what to give to pip or a browser, if anything. A compact folder's lock is written to the cache."""
        if self.table != compact.TABLE:
            return self.name(path)
        with suppress(CompatError, OSError):
            file = cache_root() / "compat-locks" / Path(path).name
            write_atomic(file, self.read_lock(path))
            return str(file)
        return None


class Folder(TableSource):
    def __init__(self, table: Path) -> None:
        self._folder, self.table = table.absolute().parent, table.name

    def name(self, path: str) -> str:
        return str(self._folder / path)

    def _start_of(self, path: str, size: int) -> bytes:
        try:
            with (self._folder / path).open("rb") as file:
                return file.read(size)
        except OSError as error:
            raise InputError(
                f"{self.name(path)}: {error.strerror}. Give the folder of a published table."
            ) from None


class WebSource(TableSource):
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            _ = parts.port  # raises for one that is no number
        except ValueError:
            raise InputError("--table: not a valid URL. Percent-encode any password in it.") from None
        self._login, _, host = parts.netloc.rpartition("@")
        self._query = f"?{parts.query}" if parts.query else ""
        folder, _, name = parts.path.rpartition("/")
        if not name.endswith((".json", ".json.gz", ".html")):
            folder = parts.path.rstrip("/")
        self.table = unquote(name) if name.endswith((".json", ".json.gz")) else "table.json"
        self._base = f"{parts.scheme}://{host}{quote(folder, safe='/%~:@+=,')}"
        self._downloads_left = _MOST_DOWNLOADS

    def name(self, path: str) -> str:
        return f"{self._base}/{quote(path)}"

    def read_table(self) -> str:
        try:
            return self._text(self.table)
        except InputError:
            if self.table == "table.json":  # a compact folder has none
                with suppress(CompatError):
                    text, self.table = self._text(compact.TABLE), compact.TABLE
                    return text
            raise

    def _start_of(self, path: str, size: int) -> bytes:
        # Imported here: they take longer than a whole answer from a folder.
        import base64
        import http.client
        import urllib.error
        import urllib.request

        url = self.name(path)
        if self._downloads_left <= 0:
            raise MachineError(f"{url}: not fetched. Copy the table's folder and give that to --table.")
        self._downloads_left -= 1
        request = urllib.request.Request(url + self._query)
        if self._login:
            secret = base64.b64encode(":".join(map(unquote, self._login.partition(":")[::2])).encode())
            request.add_unredirected_header("Authorization", f"Basic {secret.decode()}")
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                return bytes(response.read(size))
        except urllib.error.HTTPError as error:
            error.close()
            if error.code >= 500:
                raise MachineError(f"{url}: HTTP {error.code}. Try again later.") from None
            raise InputError(f"{url}: HTTP {error.code}. Give the address of a published table.") from None
        except (OSError, http.client.HTTPException, ValueError) as error:
            self._downloads_left = 0  # or each lock would wait out the time limit in turn
            reason = getattr(error, "reason", type(error).__name__)
            raise MachineError(f"{url}: {reason}. Check the address and the network.") from None


def table_in(folder: Path) -> TableSource | None:
    files = (folder / "table.json", folder / compact.TABLE)
    return next((Folder(file) for file in files if file.is_file()), None)


def place_of(location: str) -> TableSource:
    if re.match(r"https?://", location, re.IGNORECASE):
        return WebSource(location)
    if location.startswith("file://"):
        from urllib.request import url2pathname

        location = url2pathname(urlsplit(location).path)
    elif "://" in location:
        raise InputError("--table: give a folder, or a URL that starts with http:// or https://.")
    path = Path(location)
    if not path.exists():
        raise InputError(f"{location}: no such folder. Give --table the output folder of `compat run`.")
    return table_in(path) or Folder(path / "table.json" if path.is_dir() else path)
