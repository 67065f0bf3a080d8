"""Text from logs and matrix files, made fit to show: one line, no control codes, no markup."""

import re
from urllib.parse import quote

_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")
# Besides the controls: marks that reorder the text around them, and what XML and UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# An underscore inside a word is not emphasis, and error lines are full of them.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_NOT_RELATIVE = re.compile(r"^[/\s]|[:\\]|(^|/)\.\.(/|$)")


def plain(text: str) -> str:
    if text.isprintable():
        return text
    return " ".join(_UNPRINTABLE.sub(" ", _TERMINAL_CODE.sub("", text)).split())


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def escaped(text: str) -> str:
    """Return Markdown that renders as `text`, in a paragraph or a table's cell."""
    return _MARKDOWN.sub(r"\\\g<0>", plain(text))


def fenced(command: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
    return f"{fence}sh\n{plain(command)}\n{fence}"


def link(label: str, path: str | None) -> str:
    """Return a Markdown link to a file in the output folder, or only the label if `path` leads anywhere else."""
    if not path or _NOT_RELATIVE.search(path):
        return label
    return f"[{label}]({quote(path, errors='replace')})"
