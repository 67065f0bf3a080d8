"""A TOML file whose values know their place, so that every complaint can name a line."""

import difflib
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from compat.errors import InputError
from compat.files import read_text
from compat.redact import without_credentials

_TITLE = re.compile(r"""[^=\[\]"']*|\s*=+\s*""")
_NAME_AND_VALUE = re.compile(
    r"(?:- )?(?P<name>(?i:as of|cpu ranks)|[A-Za-z][\w-]*)(?:(?:\s*(?P<colon>:)\s*|\s+|$)(?P<value>[^#]*?))\s*(?:#.*)?"
)
_VALUE = re.compile(r"[^\s,]+(?:(?:, *| +(?=\d))[^\s,]+)*")

# What comes along when a matrix is pasted from a web page or a chat.
_CLOSING_FENCE = re.compile(r"\n```\s*\Z")
_STRING_OR_COMMENT = r"""("{3}[\s\S]*?"{3}|'{3}[\s\S]*?'{3}|"(?:\\.|[^"\\\n])*"?|'[^'\n]*'|#.*)"""
_TEXT_OR_HARD_SPACE = re.compile(rf"{_STRING_OR_COMMENT}|\xa0")
_DEEP_KEY = re.compile(r"(?:\.[\w \t-]*+){32}")  # tomllib's time and memory grow with the square of its parts


def _spelling(key: str) -> str:
    return re.sub(r"[-_.]+", "-", key.strip().lower())


def suggestion(word: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(word, known, n=1)
    return f'Did you mean "{close[0]}"?' if close else f"Use one of: {', '.join(known)}."


@dataclass(frozen=True)
class TomlValue:
    value: Any
    path: Path
    source: str
    keys: tuple[str | int, ...] = ()

    def child(self, key: str | int, value: object) -> "TomlValue":
        return TomlValue(value, self.path, self.source, (*self.keys, key))

    def refuse(self, problem: str) -> NoReturn:
        name = ".".join(key for key in self.keys if isinstance(key, str))
        problem = problem if problem.endswith((".", "?")) else f"{problem}."
        raise InputError(without_credentials(f"{self.path}, line {self._line()}: {name}: {problem}"))

    def _line(self) -> int:
        """Find the value's line. tomllib keeps no positions, so look for each key from where its parent stands."""
        position, pattern = 0, ""
        for key in self.keys:
            if isinstance(key, int):
                headers = list(re.finditer(rf"(?im)^[ \t]*\[\[\s*{pattern}\s*\]\]", self.source))
                position = headers[key].start() if key < len(headers) else position
                continue
            pattern = "[-_.]+".join(map(re.escape, key.split("-")))
            place = re.compile(rf"""(?im)^(?:[^#\n]*[ \t\[{{,.])?["']?{pattern}["']?\s*[=\].]""")
            if found := place.search(self.source, position):
                position = found.start()
        return self.source.count("\n", 0, position) + 1

    def entries(self) -> Iterator[tuple[str, "TomlValue"]]:
        if not isinstance(self.value, dict):
            self.refuse(f"must be a table. Write it under a [{self.keys[0]}] heading")
        seen = set()
        for written, value in self.value.items():
            node = self.child(key := _spelling(written), value)
            if key in seen:
                node.refuse("is given twice, in two spellings. Keep one")
            seen.add(key)
            yield key, node

    def items(self) -> list["TomlValue"]:
        """Return a list's items. A single value stands for a list of one."""
        values = self.value if isinstance(self.value, list) else [self.value]
        return [self.child(position, value) for position, value in enumerate(values)]

    def text(self) -> str:
        if isinstance(self.value, bool) or not isinstance(self.value, str | int) or "\0" in str(self.value):
            self.refuse("must be text in quotes")
        return str(self.value)

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def matching(self, pattern: str, problem: str) -> str:
        if not re.fullmatch(pattern, text := self.text().strip()) or not text.isprintable():
            self.refuse(problem)
        return text

    def flag(self) -> bool:
        if not isinstance(self.value, bool):
            self.refuse("must be true or false, without quotes")
        return self.value

    def word(self, known: Iterable[str]) -> str:
        word, by_spelling = _spelling(self.text()), {_spelling(each): each for each in known}
        if word not in by_spelling:
            self.refuse(f'"{self.value}" is unknown. {suggestion(word, by_spelling.values())}')
        return by_spelling[word]

    def count(self, most: int = 1_000_000) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", str(self.value)) or not 1 <= int(self.value) <= most:
            self.refuse(f"must be a whole number from 1 to {most:,}, not {self.value}")
        return int(self.value)

    def seconds(self) -> float:
        if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", str(self.value)) or float(self.value) == 0:
            self.refuse(f"must be a number of seconds above 0, not {self.value}")
        return float(self.value)


def _as_setting(line: str, keys: Collection[str]) -> str | None:
    """Say how to write a line such as `asof: 2024-10-01` or `rank 8`. Return None if it reads as a title."""
    found = _NAME_AND_VALUE.fullmatch(line.strip()[:200])
    if found is None:
        return None
    name, value = _spelling(found["name"].replace(" ", "-")), found["value"] or ""
    close = difflib.get_close_matches(name, keys, n=1, cutoff=0.75)
    is_value, is_lower = _VALUE.fullmatch(value), found["name"].islower()
    if name in keys:
        is_setting = bool(is_value or is_lower or found["colon"])
    elif is_value and value[0].isdigit():  # a title can be "Matrix 2"
        is_setting = bool(is_lower or close)
    else:  # or "Notes: draft"
        is_setting = bool(is_value and is_lower and close)
    if not is_setting:
        return None
    words = [word if word.isdecimal() else f'"{word}"' for word in re.findall(r"[^,\s]+", value)] or ["..."]
    written = words[0] if len(words) == 1 else f"[{', '.join(words)}]"
    return f"{close[0]} = {written}" if close else f"{name} = {written} under its heading, such as [axes]"


def load(path: Path, *, limit: int, keys: Collection[str], encoding: str | None = None) -> TomlValue:
    """Parse a file whose top-level keys are `keys`. Skip a title above them, but not a mistyped setting."""
    text = _CLOSING_FENCE.sub("", read_text(path, limit=limit, encoding=encoding))
    lines = _TEXT_OR_HARD_SPACE.sub(lambda found: found[1] or " ", text).split("\n")
    for number, line in enumerate(lines):
        if line.lstrip().startswith("#"):
            continue
        if not _TITLE.fullmatch(line):
            break
        if setting := _as_setting(line, keys):
            problem = f"{line.strip()[:200]!r} is not a setting. Write {setting}, or start a title with #."
            raise InputError(without_credentials(f"{path}, line {number + 1}: {problem}"))
        lines[number] = ""
    source = "\n".join(lines)
    bare = re.sub(_STRING_OR_COMMENT, lambda found: "\n" * found[0].count("\n"), source)
    if deep := _DEEP_KEY.search(bare):
        number = bare.count("\n", 0, deep.start()) + 1
        raise InputError(f"{path}, line {number}: this key is nested too deeply to be a matrix's.")
    try:
        # nox lists a matrix's sessions without tomli. Floats stay as they were written: 2.10 is not 2.1.
        return TomlValue(tomllib.loads(source, parse_float=str), path, source)
    except RecursionError:
        raise InputError(f"{path}: nested too deeply to be a matrix.") from None
    except ValueError as error:
        found = re.search(r"\(at line (\d+)", str(error))
        number = int(found[1]) if found else len(lines)
        problem = re.sub(r" \(at .*", "", str(error))
        fix = 'Write key = value, with text and versions in straight quotes: torch = ["2.6.0"].'
        shown = without_credentials(lines[number - 1].strip())[:80]
        raise InputError(f"{path}, line {number}: not valid TOML ({problem}): {shown!r}. {fix}") from None
