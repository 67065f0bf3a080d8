"""Which launcher a log shows, and advice in that launcher's terms."""

import re
from collections.abc import Set
from functools import cache
from typing import Any

from compat.diagnosis.rules import read_data


@cache
def _launchers() -> dict[str, Any]:
    return read_data("launchers.toml")


@cache
def _signs() -> tuple[tuple[str, str], ...]:
    return tuple((sign, name) for name, launcher in _launchers().items() for sign in launcher["signs"])


def launchers_in(line: str) -> list[str]:
    return [name for sign, name in _signs() if sign in line]


def fit_advice(advice: str, seen: Set[str]) -> str:
    launcher: dict[str, str] = next((table for name, table in _launchers().items() if name in seen), {})
    wording = _launchers()["other"] | launcher
    return re.sub(r"\{(logs|port)\}", lambda blank: wording[blank[1]], advice)
