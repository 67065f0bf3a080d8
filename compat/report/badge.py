"""badge.svg: how many stacks are good, and on what."""

from collections.abc import Sequence

from compat.rows import facts, wording
from compat.rows.schema import Row

_LABEL = "known-good"
_LETTER = 6.3  # the mean width of a letter in Verdana at 11 px; textLength makes any other font fit
_PADDING = 7


def as_badge(rows: Sequence[Row]) -> str:
    message, colour = _message(rows)
    left, right = (round(len(text) * _LETTER) + 2 * _PADDING for text in (_LABEL, message))
    return f"""\
<svg xmlns="http://www.w3.org/2000/svg" width="{left + right}" height="20" role="img">
<title>{_LABEL}: {message}</title>
<clipPath id="round"><rect width="{left + right}" height="20" rx="3"/></clipPath>
<g clip-path="url(#round)">
<rect width="{left}" height="20" fill="#555"/>
<rect x="{left}" width="{right}" height="20" fill="{colour}"/>
</g>
<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11">
<text x="{_PADDING}" y="14" textLength="{left - 2 * _PADDING}">{_LABEL}</text>
<text x="{left + _PADDING}" y="14" textLength="{right - 2 * _PADDING}">{message}</text>
</g>
</svg>
"""


def _message(rows: Sequence[Row]) -> tuple[str, str]:
    parts = []
    proven = set()
    offered = facts.offered(facts.with_earlier_locks(rows))
    for device in ("GPU", "CPU"):
        here = [row for row in rows if wording.device(row) == device]
        good = [row for row in offered if wording.device(row) == device]
        full = {row["id"] for row in good if not facts.imports_only(row)}
        counted = full or {row["id"] for row in good}
        if full:
            proven.add(device)
        if here:
            caveat = " (imports only)" if counted and not full else ""
            parts.append(f"{len(counted)} of {len({row['id'] for row in here})} on {device}{caveat}")
    if proven:
        colour = "#1a7f37" if "GPU" in proven else "#0b6bcb"
    else:
        colour = "#6e7781" if offered or all(row["status"] == "untested" for row in rows) else "#cf222e"
    return ", ".join(parts) or "no stacks", colour
