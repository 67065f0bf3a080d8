"""Works out which commands a shell script would run, and with which words. Nothing is run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

UNKNOWN = "\ue000"  # stands in a word for what only running the script would give

_SUBSTITUTION = r"\$\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)|`[^`]*+`"
_VARIABLE = r"\$\{(?:[^{}]|\{[^{}]*+\})*+\}|\$\w+"
_DOUBLE_QUOTED = rf'"(?:\\.|{_SUBSTITUTION}|[^"\\])*+"'
_PART = re.compile(rf"'[^']*+'|{_DOUBLE_QUOTED}|{_SUBSTITUTION}|{_VARIABLE}|\\.|[^\s;&|()<>]", re.DOTALL)
_TOKEN = re.compile(rf"#[^\n]*|&&|\|\||;;|(?:\d|&)?[<>]+&?|[;&|()\n]|(?:{_PART.pattern})++", re.DOTALL)
_EXPANDED = re.compile(rf"\\[$\"\\]|{_SUBSTITUTION}|{_VARIABLE}")
_PARAMETER = re.compile(r"(#?)(\w+)(:?[-+=?]|%%?|##?|//?)?(.*)", re.DOTALL)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_SEPARATORS = frozenset({"&&", "||", ";", ";;", "&", "|", "(", ")", "\n"})
_KEYWORDS = frozenset({"if", "then", "elif", "else", "fi", "do", "done", "esac", "{", "}"})
_LONGEST = 10_000
_NO, _MAYBE, _YES = 0, 0.5, 1  # so that "and" is min(), "or" is max(), and "not" is 1 - x


class Command(NamedTuple):
    words: list[str]
    variables: dict[str, str]
    certain: bool  # False under a condition that cannot be decided


def split_words(text: str, variables: dict[str, str]) -> list[str]:
    """Return the words of a Dockerfile's instruction, in which a variable's value stays one word."""
    return [_expand(word, variables) for word in re.findall(rf"(?:{_PART.pattern}|\S)+", text)]


def _expand(word: str, variables: dict[str, str], *, splitting: bool = False) -> str:
    """Remove a word's quotes and fill in its variables. With `splitting`, NUL marks where the shell splits it."""

    def expanded(found: re.Match[str]) -> str:
        part = found[0]
        if len(part) == 1 or part[0] == "\\":
            return part[-1]
        if part[0] == "'":
            return part[1:-1]
        is_quoted = part[0] == '"'
        text = _EXPANDED.sub(lambda each: _substitute(each[0], variables), part[1:-1] if is_quoted else part)
        return re.sub(r"\s+", "\0", text) if splitting and not is_quoted else text

    return _PART.sub(expanded, word)


def _fields(word: str, variables: dict[str, str]) -> list[str]:
    """Return the words that one word becomes. An empty variable leaves none, unless it is quoted."""
    fields = _expand(word, variables, splitting=True).split("\0")
    return [field for field in fields if field or word[0] in "\"'"]


def _substitute(text: str, variables: dict[str, str]) -> str:
    if text[0] == "\\":
        return text[1]
    parameter = _PARAMETER.fullmatch(text[2:-1] if text.startswith("${") else text[1:])
    if text[0] == "`" or not parameter:
        return UNKNOWN
    length, name, operator, rest = parameter.groups("")
    operand = _expand(rest, variables)
    if operator.endswith(("-", "=")):
        return variables.get(name) or operand
    if operator.endswith("+"):
        return operand if variables.get(name) else ""
    value = variables.get(name, UNKNOWN)  # the base image may set it
    old, _, new = operand.partition("/")
    is_unknown = UNKNOWN in value + operand and (length or rest)
    if is_unknown or len(value) > _LONGEST or (rest and not operator):
        return UNKNOWN
    if operator.startswith("/"):
        return UNKNOWN if re.search(r"[*?\[]", old) else value.replace(old, new, -1 if operator[1:] else 1)
    if operator.startswith(("%", "#")):
        cuts = range(len(value) + 1)
        for cut in reversed(cuts) if operator in ("%", "##") else cuts:
            kept, removed = (value[:cut], value[cut:]) if "%" in operator else (value[cut:], value[:cut])
            if fnmatchcase(removed, operand):
                return kept
    return str(len(value)) if length else value


def _test(words: list[str]) -> float:
    """Return the result of `[ ... ]`, for the words between the brackets."""
    match words:
        case _ if UNKNOWN in "".join(words):
            return _MAYBE
        case ["!", *rest]:
            return 1 - _test(rest)
        case [] | [_] | ["-n", _]:
            return any(words[-1:])
        case ["-z", value]:
            return not value
        case [left, "=" | "==" | "!=" as operator, right]:
            return fnmatchcase(left, right) == (operator != "!=")
        case [left, "-gt" | "-eq" as operator, right] if left.isdecimal() and right.isdecimal():
            return int(left) > int(right) if operator == "-gt" else int(left) == int(right)
    return _MAYBE


def _simple_commands(script: str) -> Iterator[tuple[str, list[str], str]]:
    """Yield each command's raw words, between the separators before and after it. A keyword stands alone."""
    before, redirected = ";", False
    words: list[str] = []
    for token in (*_TOKEN.findall(script.replace("\\\n", "")), ";"):
        if token in _SEPARATORS and (words[:1] != ["[["] or words[-1] == "]]"):
            if words or token == ";;":
                yield before, words, token
            if words or token not in "()\n":
                before = token
            words = []
        elif re.fullmatch(r"[\d&]?[<>]+&?", token):
            redirected = True
        elif redirected or token.startswith("#"):
            redirected = False
        elif (not words and token in _KEYWORDS) or (words[:1] == ["case"] and token == "in"):
            yield before, words or [token], ";"
            before, words = ";", []
        else:
            words.append(token)


@dataclass
class _Block:
    """An `if`, a `case`, a loop or a group."""

    untaken: float  # it is entered, and no earlier branch was taken
    runs: float  # the present branch
    subject: str | None = None  # of a `case`

    def branch(self, holds: float) -> None:
        self.runs, self.untaken = min(self.untaken, holds), min(self.untaken, 1 - holds)


def commands(script: str, variables: dict[str, str], *, certain: bool = True) -> Iterator[Command]:
    """Yield the commands that may run. Each succeeds, as it must for an image to build, unless it is a condition."""
    variables = dict(variables)
    blocks = [_Block(_YES, _YES)]
    status: float = _YES
    in_condition = False
    patterns: list[str] = []
    for before, raw, after in _simple_commands(script):
        block, first = blocks[-1], raw[0] if raw else "do"
        runs = min(block.runs, {"&&": status, "||": 1 - status}.get(before, _YES))
        if first in ("if", "case", "{"):
            blocks.append(_Block(runs, runs, _expand(raw[-1], variables) if first == "case" else None))
            in_condition = first == "if"
        elif first in ("for", "while", "until"):
            blocks.append(_Block(runs, min(runs, _MAYBE)))
        elif first in ("fi", "esac", "done", "}"):
            blocks, status = blocks[:-1] or blocks, _YES
        elif first in ("elif", "else"):
            block.runs, in_condition = block.untaken, first == "elif"
        elif block.subject is not None and before in (";", ";;", "|") and after in ("|", ")"):
            patterns.append(_expand(first, variables))
            if after == ")":
                matches = any(fnmatchcase(block.subject, pattern) for pattern in patterns)
                block.branch(_MAYBE if UNKNOWN in block.subject else matches)
                patterns = []
        elif first == "then":
            block.branch(status)
            in_condition = False
        elif first != "do" and runs != _NO:
            words, own = _assign(raw, variables, certain=runs == _YES)
            if words:
                yield Command(words, own, certain and runs == _YES)
            result = _result(words, is_asked=in_condition, has_fallback=after == "||")
            status = {"&&": min(status, result), "||": max(status, result)}.get(before, result)


def _result(words: list[str], *, is_asked: bool, has_fallback: bool) -> float:
    program = "".join(words[:1])
    if program in ("[", "[[", "test"):
        return _test([word for word in words[1:] if word not in ("]", "]]")])
    is_asked |= has_fallback and program in ("grep", "command", "which", "python")
    return _MAYBE if is_asked and "install" not in words else words != ["false"]


def _assign(raw: list[str], variables: dict[str, str], *, certain: bool) -> tuple[list[str], dict[str, str]]:
    """Take the assignments off a command. Where nothing follows them, they last."""
    own = dict(variables)
    while raw and (raw[0] in ("export", "env", "sudo") or _ASSIGNMENT.match(raw[0])):
        name, equals, value = raw[0].partition("=")
        if equals:
            own[name] = _expand(value, own) if certain else UNKNOWN
        raw = raw[1:]
    words = [field for word in raw for field in _fields(word, variables)]
    if not words:
        variables.update(own)
    return words, own
