"""The nightly and the pull-request workflow, and the address that they install compat from."""

import json
import re
import textwrap
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, distribution
from importlib.resources import files
from urllib.parse import urlsplit

# Which runs write the history that every night builds on. A schedule runs on the default branch.
_MAY_SHARE = (
    "(github.event_name == 'schedule' || "
    "github.ref == format('refs/heads/{0}', github.event.repository.default_branch))"
)


def workflow(matrix: str, source: str | None, *, shards: int, python: str | None = None) -> str:
    """Write the nightly workflow. `source` and `shards` hold where the repository sets no variable."""
    text, git, history = map(_template, ("workflow.yml", "git.yml", "history.yml"))
    text = text.replace("@HISTORY@", textwrap.indent(history, " " * 6).strip())
    values = {
        "SHARED": _MAY_SHARE,
        "INSTALL": _install(python),
        "GIT": textwrap.indent(git, " " * 10).strip(),
        "MATRIX": matrix,
        "SOURCE": source or "",
        "SHARDS": json.dumps(list(range(1, shards + 1))),
    }
    return _filled(text, values)


def pull_request_workflow(lock: str, source: str | None, python: str | None) -> str:
    """Write the workflow for pull requests. `lock` is a path from the top of the repository."""
    values = {
        "PATH": json.dumps(re.sub(r"[*?+\[\]!]", r"\\\g<0>", lock)),  # it is read as a pattern
        "QUOTED": json.dumps(lock),
        "SOURCE": source or "",
        "INSTALL": _install(python, commits=2),
    }
    return _filled(_template("pull_request.yml"), values)


def _install(python: str | None, commits: int = 1) -> str:
    """Write the steps that check out and install compat, and the lock's Python if that is another."""
    text = _template("install.yml")
    if commits > 1:
        text = text.replace("credentials: false\n", f"credentials: false\n    fetch-depth: {commits}\n")
    if python and f'"{python}"' not in text:
        text += f'- uses: actions/setup-python@v6\n  with:\n    python-version: "{python}"\n'
    return textwrap.indent(text, " " * 6).strip()


def _template(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _filled(text: str, values: Mapping[str, str]) -> str:
    return re.sub(r"@([A-Z]+)@", lambda found: values[found[1]], text)


def installed_from() -> str | None:
    try:
        return public_source(distribution("compat-matrix").read_text("direct_url.json") or "{}")
    except PackageNotFoundError:
        return None


def public_source(direct_url: str) -> str | None:
    """Read an address without its credential from pip's note of an install (PEP 610). A local path gives None."""
    try:
        note = json.loads(direct_url)
        parts = urlsplit(note["url"])
        host = parts.netloc.rpartition("@")[2]
        if parts.scheme == "ssh":  # a runner has no key, and ssh's port is not the web's
            address = f"https://{parts.hostname}{parts.path}"
        elif parts.scheme in ("http", "https"):
            address = f"{parts.scheme}://{host}{parts.path}"
        else:
            return None
        if vcs := note.get("vcs_info"):
            address = f"{vcs['vcs']}+{address}@{vcs['commit_id']}"
        if folder := note.get("subdirectory"):
            address += f"#subdirectory={folder}"
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    return address if re.fullmatch(r"[\w.:/@+%~#=-]+", address) else None  # it is written between quotes
