"""Recognises the launcher that a log shows, and puts advice in that launcher's terms."""

import re
from collections.abc import Set

from compat.diagnosis.rules import read_data

_LAUNCHERS = read_data("launchers.toml")
_SIGNS = [(sign, name) for name, launcher in _LAUNCHERS.items() for sign in launcher["signs"]]


def launchers_in(line: str) -> list[str]:
    return [name for sign, name in _SIGNS if sign in line]


def fit_advice(advice: str, seen: Set[str]) -> str:
    launcher: dict[str, str] = next((table for name, table in _LAUNCHERS.items() if name in seen), {})
    wording = _LAUNCHERS["other"] | launcher
    return re.sub(r"\{(logs|port)\}", lambda blank: wording[blank[1]], advice)
