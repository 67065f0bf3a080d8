"""Works out which commands a shell script would run, and with which words. Nothing is run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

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


@dataclass(frozen=True)
class Command:
    words: list[str]
    variables: dict[str, str]
    certain: bool  # False under a condition that cannot be decided


def split_words(text: str, variables: dict[str, str]) -> list[str]:
    """The words of a Dockerfile's instruction, in which a variable's value stays one word."""
    return [expand(word, variables) for word in re.findall(rf"(?:{_PART.pattern}|\S)+", text)]


def expand(word: str, variables: dict[str, str]) -> str:
    return "".join(text for text, _ in _parts(word, variables))


def _parts(word: str, variables: dict[str, str]) -> Iterator[tuple[str, bool]]:
    """Each piece of a word, and whether the shell splits it at spaces."""
    for part in re.findall(rf"{_PART.pattern}|.", word, re.DOTALL):
        if len(part) == 1 or part[0] == "\\":
            yield part[-1], False
        elif part[0] == "'":
            yield part[1:-1], False
        else:
            inner = part[1:-1] if part[0] == '"' else part
            yield _EXPANDED.sub(lambda found: _substitute(found[0], variables), inner), part[0] != '"'


def _fields(word: str, variables: dict[str, str]) -> list[str]:
    parts = list(_parts(word, variables))
    joined = "".join(re.sub(r"\s+", "\0", text) if splits else text for text, splits in parts)
    return [field for field in joined.split("\0") if field or not any(splits for _, splits in parts)]


def _substitute(text: str, variables: dict[str, str]) -> str:
    if text[0] == "\\":
        return text[1]
    parameter = _PARAMETER.fullmatch(text[2:-1] if text.startswith("${") else text[1:])
    if text[0] == "`" or not parameter:
        return UNKNOWN
    length, name, operator, rest = parameter.groups("")
    operand = expand(rest, variables)
    if operator.endswith(("-", "=")):
        return variables.get(name) or operand
    if operator.endswith("+"):
        return operand if variables.get(name) else ""
    value = variables.get(name, UNKNOWN)  # the base image may set it
    if UNKNOWN in value + operand and (length or rest):
        return UNKNOWN
    if len(value) > _LONGEST or (rest and not operator):
        return UNKNOWN
    if operator.startswith("/"):
        old, _, new = operand.partition("/")
        return (
            UNKNOWN if re.search(r"[*?\[]", old) else value.replace(old, new, -1 if operator == "//" else 1)
        )
    if operator.startswith(("%", "#")):
        cuts = range(len(value) + 1)
        for cut in reversed(cuts) if operator in ("%", "##") else cuts:
            kept, removed = (value[:cut], value[cut:]) if "%" in operator else (value[cut:], value[:cut])
            if fnmatchcase(removed, operand):
                return kept
    return str(len(value)) if length else value


def _both(first: bool | None, second: bool | None) -> bool | None:
    """None is "cannot be told", here and below."""
    return False if False in (first, second) else first and second


def _negated(value: bool | None) -> bool | None:
    return None if value is None else not value


def _test(words: list[str]) -> bool | None:
    if any(UNKNOWN in word for word in words):
        return None
    match words:
        case ["!", *rest]:
            return _negated(_test(rest))
        case [] | ["-z"]:
            return bool(words)
        case [value] | ["-n", value]:
            return bool(value)
        case ["-z", value]:
            return not value
        case [left, "=" | "==" | "!=" as operator, right]:
            return fnmatchcase(left, right) == (operator != "!=")
        case [left, "-gt" | "-eq" as operator, right] if left.isdecimal() and right.isdecimal():
            return int(left) > int(right) if operator == "-gt" else int(left) == int(right)
    return None


def _simple_commands(script: str) -> Iterator[tuple[str, list[str], str]]:
    """Unexpanded words without redirections, between the separators before and after. A keyword stands alone."""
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

    entered: bool | None
    runs: bool | None  # the present branch
    untaken: bool | None = True  # no earlier branch was taken
    subject: str | None = None  # of a `case`


def commands(script: str, variables: dict[str, str]) -> Iterator[Command]:
    """Commands are taken to succeed, as they must for an image to be built, unless they are a condition."""
    variables = dict(variables)
    blocks = [_Block(True, True)]
    status: bool | None = True
    in_condition = False
    patterns: list[str] = []
    for before, raw, after in _simple_commands(script):
        block = blocks[-1]
        reached = status if before == "&&" else _negated(status) if before == "||" else True
        runs = _both(block.runs, reached)
        first = raw[0] if raw else "do"
        if first in ("if", "case", "for", "while", "until", "{"):
            subject = expand(raw[-1], variables) if first == "case" else None
            loops = first in ("for", "while", "until")
            blocks.append(_Block(runs, _both(runs, None) if loops else runs, subject=subject))
            in_condition = first == "if"
        elif first in ("fi", "esac", "done", "}"):
            blocks, status = blocks[:-1] or blocks, True
        elif first in ("elif", "else"):
            block.runs, in_condition = _both(block.entered, block.untaken), first == "elif"
        elif block.subject is not None and before in (";", ";;", "|") and after in ("|", ")"):
            patterns.append(expand(first, variables))
            if after == ")":
                matches = any(fnmatchcase(block.subject, pattern) for pattern in patterns)
                _choose(block, None if UNKNOWN in block.subject else matches)
                patterns = []
        elif first == "then":
            _choose(block, status)
            in_condition = False
        elif first != "do" and runs is not False:
            words, own = _assign(raw, variables, certain=bool(runs))
            if words[:1] in (["["], ["[["], ["test"]):
                result = _test([word for word in words[1:] if word not in ("]", "]]")])
            else:
                asks = in_condition or (
                    words[:1] in (["grep"], ["command"], ["which"], ["python"]) and after == "||"
                )
                result = None if asks and "install" not in words else words != ["false"]
                if words:
                    yield Command(words, own, certain=bool(runs))
            if before == "&&":
                status = _both(status, result)
            else:
                status = _negated(_both(_negated(status), _negated(result))) if before == "||" else result


def _choose(block: _Block, holds: bool | None) -> None:
    block.runs = _both(_both(block.entered, block.untaken), holds)
    block.untaken = _both(block.untaken, _negated(holds))


def _assign(raw: list[str], variables: dict[str, str], *, certain: bool) -> tuple[list[str], dict[str, str]]:
    """Takes the assignments off a command. Where nothing follows them, they last."""
    own = dict(variables)
    while raw and (raw[0] in ("export", "env", "sudo") or _ASSIGNMENT.match(raw[0])):
        name, equals, value = raw[0].partition("=")
        if equals:
            own[name] = expand(value, own) if certain else UNKNOWN
        raw = raw[1:]
    words = [field for word in raw for field in _fields(word, variables)]
    if not words:
        variables.update(own)
    return words, own
