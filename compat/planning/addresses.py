"""Addresses of packages that come from no index: `git+https://host/repo.git@main#subdirectory=lib`, or a file's URL."""

import re
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from compat.redact import without_logins

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_WITH_LOGIN = re.compile(r"""https?://[^/\s"']+@[^\s"'?#]+""")


class Git(NamedTuple):
    repository: str  # what `git clone` takes, without a credential
    ref: str = ""  # a branch, tag or commit. Empty for the default branch
    subdirectory: str = ""

    @classmethod
    def parse(cls, address: str) -> "Git":
        """Read an address, or raise ValueError. uv's locks write `git+URL?rev=main#COMMIT`."""
        parts = urlsplit(shareable(address, keep_query=True).removeprefix("git+"))
        if parts.scheme not in ("https", "http", "ssh", "file", "git") or parts.netloc.startswith("-"):
            raise ValueError("a git address starts with git+https://, git+ssh:// or git+file://")
        path, _, ref = parts.path.partition("@")
        options = parse_qs(f"{parts.query}&{parts.fragment}")
        ref = parts.fragment if _COMMIT.fullmatch(parts.fragment) else ref
        folder = options.get("subdirectory", [""])[0].strip("/")
        is_path = ".." not in folder.split("/") and not re.search(r"\s", path + folder)
        if not (is_path and re.fullmatch(r"(\w[\w./+-]*)?", ref)):
            raise ValueError("a git address ends in @BRANCH, @TAG or @COMMIT, and may add #subdirectory=DIR")
        return cls(f"{parts.scheme}://{parts.netloc}{path}", ref, folder)

    @property
    def is_locked(self) -> bool:
        return bool(_COMMIT.fullmatch(self.ref))

    def __str__(self) -> str:
        folder = self.subdirectory and f"#subdirectory={self.subdirectory}"
        return f"git+{self.repository}{self.ref and '@'}{self.ref}{folder}"


def is_git(text: str) -> bool:
    return text.startswith("git+")


def shareable(address: str, *, keep_query: bool = False) -> str:
    """Remove the login, and the query that may sign the address. An ssh address keeps its user's name."""
    if found := re.match(r"((?:git\+)?ssh://[^/:@]+)(?::[^/]*)?(@.*)", address):
        address = found[1] + found[2]
    else:
        address = without_logins(address)
    return address if keep_query else re.sub(r"\?[^#]*", "", address)


def logins_in(text: str) -> tuple[str, ...]:
    """Find the addresses that hold a login. They are kept in memory, and never stored."""
    return tuple(dict.fromkeys(_WITH_LOGIN.findall(text)))
