"""The kinds of place that a table lies in: a folder, a compact folder and a web address."""

import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Protocol
from urllib.parse import quote, unquote, urlsplit

from compat.errors import CompatError, InputError, MachineError
from compat.files import cache_root, decode, read_text, write_atomic
from compat.rows import compact

LIMIT = 500_000_000  # bytes
_MOST_DOWNLOADS = 300


class TableSource(Protocol):
    table: str  # the name of the table's file

    def read(self, path: str) -> str:
        """Raises `CompatError` if there is no such file, or it cannot be reached."""

    def name(self, path: str) -> str:
        """For messages. It holds no credential."""

    def locate(self, path: str) -> str | None:
        """What to give to pip or a browser. None if there is no such thing."""


class Folder:
    def __init__(self, path: Path) -> None:
        self.folder, self.table = (path, "table.json") if path.is_dir() else (path.parent, path.name)

    def read(self, path: str) -> str:
        return read_text(self.folder / path, limit=LIMIT)

    def name(self, path: str) -> str:
        return str((self.folder / path).absolute())

    locate = name


class CompactFolder:
    """Such as the table that ships. A lock is written to the cache when an answer points to it."""

    table = compact.TABLE

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def _locks(self) -> compact.Locks:
        return compact.Locks(self._folder)

    def read(self, path: str) -> str:
        return compact.read(self._folder / path) if path == self.table else self._locks.text(path)

    def name(self, path: str) -> str:
        return str(self._folder.absolute() / (path if path == self.table else f"{compact.LOCKS}: {path}"))

    def locate(self, path: str) -> str | None:
        with suppress(CompatError, OSError):
            file = cache_root() / "compat-locks" / Path(path).name
            write_atomic(file, self.read(path))
            return str(file)
        return None


class WebSource:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            _ = parts.port  # raises for one that is no number
        except ValueError:
            raise InputError("--table: not a valid URL. Percent-encode any password in it.") from None
        self._login, _, host = parts.netloc.rpartition("@")
        self._query = f"?{parts.query}" if parts.query else ""
        folder, _, name = parts.path.rpartition("/")
        if not name.endswith((".json", ".html")):
            folder = parts.path.rstrip("/")
        self.table = unquote(name) if name.endswith(".json") else "table.json"
        self._base = f"{parts.scheme}://{host}{quote(folder, safe='/%~:@+=,')}"
        self._downloads_left = _MOST_DOWNLOADS

    def read(self, path: str) -> str:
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
                data = response.read(LIMIT + 1)
        except urllib.error.HTTPError as error:
            error.close()
            if error.code >= 500:
                raise MachineError(f"{url}: HTTP {error.code}. Try again later.") from None
            raise InputError(f"{url}: HTTP {error.code}. Give the address of a published table.") from None
        except (OSError, http.client.HTTPException, ValueError) as error:
            self._downloads_left = 0  # or each lock would wait out the time limit in turn
            reason = getattr(error, "reason", type(error).__name__)
            raise MachineError(f"{url}: {reason}. Check the address and the network.") from None
        if len(data) > LIMIT:
            raise InputError(f"{url}: larger than the limit of {LIMIT / 1e6:.0f} MB. Split the table.")
        return decode(data)

    def name(self, path: str) -> str:
        return f"{self._base}/{quote(path)}"

    locate = name


def table_in(folder: Path) -> TableSource | None:
    if (folder / "table.json").is_file():
        return Folder(folder)
    return CompactFolder(folder) if (folder / compact.TABLE).is_file() else None


def place_of(location: str) -> TableSource:
    if re.match(r"https?://", location, re.IGNORECASE):
        return WebSource(location)
    if location.startswith("file://"):
        from urllib.request import url2pathname

        location = url2pathname(urlsplit(location).path)
    elif "://" in location:
        raise InputError("--table: give a folder, or a URL that starts with http:// or https://.")
    if not Path(location).exists():
        raise InputError(f"{location}: no such folder. Give --table the output folder of `compat run`.")
    return table_in(Path(location)) or Folder(Path(location))
