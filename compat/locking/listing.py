"""The files that an index page lists, in either form of the simple API (PEP 503 and PEP 691)."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urldefrag, urljoin, urlsplit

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
    url: str  # without a login. Empty for a file of a stored page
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


def _name_parts(filename: str) -> tuple[str, str] | None:
    """Return the project and version, or None for what is not a distribution that Linux could install."""
    found = _WHEEL.fullmatch(filename) or _ARCHIVE.fullmatch(filename)
    if not found or "/" in filename or _OTHER_SYSTEM.search(filename):
        return None
    return found[1], found[2]


def parse_page(text: str, url: str, project: str | None = None) -> Page:
    """Raise ValueError for what no index would send, such as a login page or half a page.

    The page of a `project` lists a file of that project, or else says that it is a listing and counts as empty.
    """
    try:
        is_json = text.lstrip().startswith("{")
        page = _from_json(json.loads(text), url, project) if is_json else _from_html(text, url, project)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(error) from None
    if project and not any(file.name == project for file in page.files):
        return Page([], page.names)
    return page


def folder_page(folder: Path) -> Page:
    entries = sorted(folder.iterdir())
    files = [File(e.name, *parsed, e.as_uri()) for e in entries if (parsed := _name_parts(e.name))]
    return Page(files, [entry.name for entry in entries if entry.is_dir()])


def _from_json(page: dict[str, Any], base: str, project: str | None) -> Page:
    if "files" not in page and not project:
        return Page([], [each["name"] for each in page["projects"]])
    files = []
    for entry in page["files"]:
        if parsed := _name_parts(entry["filename"]):
            url = entry["url"] if "://" in entry["url"] else urljoin(base, entry["url"])
            metadata = entry.get("core-metadata")
            file = File(
                entry["filename"],
                *parsed,
                url=url.partition("#")[0],
                sha256=entry.get("hashes", {}).get("sha256"),
                uploaded=(entry.get("upload-time") or "")[:19] or None,
                size=entry.get("size"),
                requires_python=entry.get("requires-python"),
                yanked=bool(entry.get("yanked")),
                has_metadata=bool(metadata),
                metadata_sha256=metadata.get("sha256") if isinstance(metadata, dict) else None,
            )
            files.append(file)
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
        if parsed := _name_parts(name):
            given = {key: str(value) for key, value in link.attrs.items()}
            metadata = given.get("data-core-metadata") or given.get("data-dist-info-metadata", "false")
            file = File(
                name,
                *parsed,
                url=url,
                sha256=dict(parse_qsl(fragment)).get("sha256"),
                uploaded=given.get("data-upload-time", "")[:19] or None,
                requires_python=given.get("data-requires-python"),
                yanked="data-yanked" in given,
                has_metadata=metadata != "false",
                metadata_sha256=dict(parse_qsl(metadata)).get("sha256"),
            )
            page.files.append(file)
        elif url.startswith(folder) and canonicalize_name(link.text.rstrip("/")) == canonicalize_name(name):
            page.names.append(name)
            # PyTorch's lists of builds and packages have no heading.
            is_listing |= not project and url.endswith("/") and link.text.rstrip("/") == name and not has_form
    if not is_listing:
        raise ValueError("it lists nothing")
    return page


def _shows_a_listing(filename: str, label: str, project: str | None) -> bool:
    """Tell whether only an index would have this link."""
    if project:
        is_own = re.match(rf"{re.escape(project)}-v?\d", canonicalize_name(filename))
        return bool(is_own) and filename.endswith((*_DISTRIBUTIONS, ".zip"))
    return filename.endswith(_DISTRIBUTIONS) or (label == filename and bool(_name_parts(filename)))
