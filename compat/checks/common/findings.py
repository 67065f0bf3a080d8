"""Fits several faults of a check into its reason, which is one short line."""

from collections.abc import Sequence

from . import events

_LONGEST_REASON = 200  # the host cuts the rest off


def require_none(cause: str, findings: Sequence[str], opening: str = "") -> None:
    """Fail if there are findings. Those that do not fit in the reason become notes."""
    if not findings:
        return
    reasons = {count: opening + some(findings, "; ", count) for count in range(1, min(len(findings), 10) + 1)}
    count = max((count for count, reason in reasons.items() if len(reason) <= _LONGEST_REASON), default=1)
    shown_whole = count if len(reasons[count]) <= _LONGEST_REASON else 0
    for finding in findings[shown_whole:]:
        events.note(opening + finding)
    raise events.CheckFailed(cause, reasons[count])


def some(texts: Sequence[str], separator: str = ", ", most: int = 3) -> str:
    more = [f"and {len(texts) - most} more"] if texts[most:] else []
    return separator.join([*texts[:most], *more])
