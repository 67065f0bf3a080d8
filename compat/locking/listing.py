"""The files that an index page lists, in either form of the simple API (PEP 503 and PEP 691)."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging.utils import canonicalize_name

_ARCHIVE = re.compile(r"(.+)-(\d[^-]*)\.(?:tar\.gz|zip)")
_WHEEL = re.compile(r"([^-]+)-([^-]+)-.+\.whl")
_OTHER_SYSTEM = re.compile(r"-(win|macosx|musllinux|ios|android|pyodide|pyemscripten)[^-]*\.whl$")
# How indexes and web servers head a listing. It tells an empty one from a proxy's login page.
_HEADING = re.compile(
    r"<(?:title|h[12])\b[^>]*>[^<]*(?:links for|simple index|index of /|directory listing)"
    r"|<meta\b[^>]*\bname=[\"']?(?:api|pypi:repository)-version",
    re.I,
)
_DISTRIBUTIONS = (".whl", ".egg", ".tar.gz", ".tar.bz2")  # a portal may well link to a zip


class File(NamedTuple):
    filename: str
    project: str  # as the file name spells it
    version: str
    url: str  # without a login. A bare "?" at its end stands for a signature or token that was not stored
    sha256: str | None = None
    uploaded: str | None = None  # UTC, to the second: 2025-04-15T08:30:00
    size: int | None = None
    requires_python: str | None = None
    yanked: bool = False
    has_metadata: bool = False  # at its address plus ".metadata" (PEP 658), which spares the download
    metadata_sha256: str | None = None

    @property
    def name(self) -> str:
        return canonicalize_name(self.project)

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")


class Page(NamedTuple):
    files: list[File]
    names: list[str]  # of the packages or folders below it


def name_and_version(filename: str) -> tuple[str, str] | None:
    """None for what is not a distribution that Linux could install."""
    found = _WHEEL.fullmatch(filename) or _ARCHIVE.fullmatch(filename)
    return (
        (found[1], found[2]) if found and "/" not in filename and not _OTHER_SYSTEM.search(filename) else None
    )


def parse_page(text: str, url: str, project: str | None = None) -> Page:
    """Raises ValueError for what no index would send, such as a login page or half a page.

    The page of a `project` lists a file of that project, or else says that it is a listing and counts as empty.
    """
    if text.lstrip().startswith("{"):
        try:
            page = _from_json(json.loads(text), url, project)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(error) from None
    else:
        page = _from_html(text, url, project)
    if project and not any(file.name == project for file in page.files):
        return Page([], page.names)
    return page


def folder_page(folder: Path) -> Page:
    entries = sorted(folder.iterdir())
    files = [File(e.name, *parsed, e.as_uri()) for e in entries if (parsed := name_and_version(e.name))]
    return Page(files, [entry.name for entry in entries if entry.is_dir()])


def _from_json(page: dict[str, Any], base: str, project: str | None) -> Page:
    if "files" not in page and not project:
        return Page([], [each["name"] for each in page["projects"]])
    files = []
    for entry in page["files"]:
        if parsed := name_and_version(entry["filename"]):
            url = entry["url"] if "://" in entry["url"] else urljoin(base, entry["url"])
            metadata = entry.get("core-metadata")
            files.append(
                File(
                    entry["filename"],
                    *parsed,
                    url.partition("#")[0],
                    entry.get("hashes", {}).get("sha256"),
                    (entry.get("upload-time") or "")[:19] or None,
                    entry.get("size"),
                    entry.get("requires-python"),
                    bool(entry.get("yanked")),
                    bool(metadata),
                    metadata.get("sha256") if isinstance(metadata, dict) else None,
                )
            )
    return Page(files, [])


def _from_html(text: str, base: str, project: str | None) -> Page:
    from pypi_simple import RepositoryPage, UnsupportedRepoVersionError  # slow to import, and PyPI sends JSON

    if text.rfind("<") >= text.rfind(">"):
        raise ValueError("it ends inside a tag, or has none")
    is_open = re.search(r"(?i)<(html|body)\b", text) and not re.search(r"(?i)</(html|body)\s*>", text)
    if is_open and not base.startswith("file:"):
        raise ValueError("it ends before </body> or </html>")
    try:
        links = RepositoryPage.from_html(text, base).links
    except UnsupportedRepoVersionError as error:
        raise ValueError(error) from None
    page, is_listing = Page([], []), bool(_HEADING.search(text))
    folder, has_form = base.partition("?")[0], "<form" in text.lower()
    for link in links:
        url, fragment = urldefrag(link.url)
        name = unquote(urlsplit(url).path.rstrip("/").rpartition("/")[2])
        is_listing = is_listing or _shows_a_listing(name, link.text, project)
        if parsed := name_and_version(name):
            given = {key: str(value) for key, value in link.attrs.items()}
            metadata = given.get("data-core-metadata") or given.get("data-dist-info-metadata", "false")
            page.files.append(
                File(
                    name,
                    *parsed,
                    url,
                    _sha256(fragment),
                    given.get("data-upload-time", "")[:19] or None,
                    None,
                    given.get("data-requires-python"),
                    "data-yanked" in given,
                    metadata != "false",
                    _sha256(metadata),
                )
            )
        elif url.startswith(folder) and canonicalize_name(link.text.rstrip("/")) == canonicalize_name(name):
            page.names.append(name)
            # PyTorch's lists of builds and packages have no heading.
            is_listing |= not project and url.endswith("/") and link.text.rstrip("/") == name and not has_form
    if not is_listing:
        raise ValueError("it lists nothing")
    return page


def _shows_a_listing(filename: str, label: str, project: str | None) -> bool:
    """Whether only an index would have this link."""
    if project:
        is_own = re.match(rf"{re.escape(project)}-v?\d", canonicalize_name(filename))
        return bool(is_own) and filename.endswith((*_DISTRIBUTIONS, ".zip"))
    return filename.endswith(_DISTRIBUTIONS) or (label == filename and bool(name_and_version(filename)))


def _sha256(stated: str) -> str | None:
    return stated.removeprefix("sha256=") if stated.startswith("sha256=") else None
