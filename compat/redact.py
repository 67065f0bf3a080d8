"""Keeps credentials, index addresses, host names and local paths out of what is shown and stored."""

import json
import os
import re
import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from urllib.parse import quote, quote_plus, unquote, urlsplit

# The second form is a password with a slash that was not escaped; a port and a path are not one.
_USERINFO = re.compile(r'(?<=://)(?:[^/\s"]{1,2000}|[^/\s":]{1,200}:(?!\d*/)[^\s"]{1,200})@')
_QUERY_SECRET = re.compile(
    r"(?i)([?&](?:amp;)?(?:sig|[\w-]{0,40}(?:token|key|signature|password|credential))=)[^&\s'\"]+"
)
_PASSWORD_IN_URL = re.compile(r"://[^/\s:@]{0,200}:([^/\s]{1,2000})@")
_SECRET_NAME = re.compile(
    r"TOKEN(?!I[ZS]|S_PER)|SECRET|PASSW(?:OR)?D|PASSPHRASE|CREDENTIAL|API_?KEY|ACCESS_?KEY|CONNECTION_STRING"
    r"|(?:KEYS?|(?<!BY)PASS|_PWD|_PW|_PAT|_AUTH|_DSN|COOKIE|AUTHORIZATION)(?:_?\d+|_B64|_BASE64|_JSON)?$"
    r"|_(?:KEY|PASS)_(?!ID$|NAME$)"
)
_HARMLESS_NAME = re.compile(
    r"(?:^|_)(?:(?:[BE]OS|PAD|UNK|SEP|CLS|MASK|STOP)_TOKENS?"
    r"|(?:SORT|CACHE|PUBLIC|TEXT|PROMPT|LABEL|COLUMN|METRIC)_KEYS?)$"
)
_HARMLESS_VALUE = re.compile(r"(?i)true|false|none|null|(?:en|dis)abled|default|required|optional|<\S*>")
_NAMES_A_PLACE = re.compile(r"(?:FILE|PATH|DIR|CREDENTIALS)$")
_NAMES_A_COUNT = re.compile(
    r"TOKENS|(?:^|_)(?:MAX|MIN|NUM|LIMIT|COUNT|BUDGET|LENGTH|SIZE|TIMEOUT|TTL)(?:_|$)"
)
_JSON_FIELD = re.compile(r'"([\w.-]{1,100})"\s*:\s*("(?:\\.|[^"\\])*")')
# A name that may be a secret's, and what is printed beside it: NAME=v, 'name': 'v', ('NAME', 'v'), --api-key v.
_BESIDE_A_NAME = re.compile(
    r"(?i:key|token|secret|pass|_pw|_pat|auth|_dsn|cookie|credential|connection_string)[\w-]{0,40}"
    r"(?=(?P<between>(?:\\?['\"]\]?)? {0,40}[=:] {0,40}|['\"], | )"
    r"(?:b?(?P<quote>\\?['\"])(?P<quoted>.{1,4000}?)(?:(?P=quote)|$)|(?P<bare>[^\s'\"]{1,4000})))",
    re.MULTILINE,
)
_START_OF_A_NAME = re.compile(r"[\w-]*$")
# Programs also speak of a dictionary's key, a text's token and a forward pass.
_ONLY_FOR_SECRETS = re.compile(
    r"(?i)secret|passw|passphrase|credential|connection.?string|(?:api|access|private|account).?key"
    r"|(?:api|access|auth|hf|hub|github|refresh|session).?token"
)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?!(?:.*_){3})[\w+/=-]{16,}")
_CODE = re.compile(r"[$<{*=]|[A-Za-z_][\w.]*[(\[]|(?:self|args|os|config|cfg|settings)\.")
_MOST_LEARNT = 200
_SHORTEST = 6  # a shorter value is part of too many words
_DISTINCT = 8  # characters that tell a piece of a secret from other text
_TOKEN = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{20}|(?:gh[pousr]_|github_pat_|glpat-|pypi-Ag|sk-)[\w-]{20})[\w-]*"
    r"|(?<=Bearer )[\w.~+/=-]{16,}"
)
_URL = re.compile(r"\b(?:https?|file)://[^\s'\"`)>]+")
# What is left of a path once the known folders are named: its last part is enough to read a log by.
_OTHER_PATH = re.compile(r"(?<![\w>./:~-])/(?!dev/|proc/|sys/)(?:[\w.@+-]{1,255}/){1,40}(?=[\w.])")
_LIBRARY_TAIL = re.compile(r"(?:lib/python[\d.]+/|(?:site|dist)-packages/).*")


def is_address(text: str) -> bool:
    """Tell whether it is an address that can be read, and whose credentials can be told from the rest."""
    try:
        parts = urlsplit(text)
        is_remote = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return parts.scheme == "file" or (is_remote and not re.search(r'[\s"]', parts.netloc))


def without_credentials(text: str) -> str:
    """Remove the credentials that their form gives away. `Secrets` also knows values."""
    return _without_tokens(without_logins(text))


def without_logins(text: str) -> str:
    """Remove only logins, so that an address with a token in its path or query can still be requested."""
    return _USERINFO.sub("", text) if "@" in text else text


def _without_tokens(text: str) -> str:
    return _TOKEN.sub("<secret>", _QUERY_SECRET.sub(r"\1<secret>", text))


def without_addresses(text: str) -> str:
    """Mask every address, for the output of resolvers and installers, where each is an index's."""
    return _URL.sub("<index>", without_credentials(text))


def _is_secret(name: str, value: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name).upper()
    if not _SECRET_NAME.search(name) or _HARMLESS_VALUE.fullmatch(value.strip()):
        return False
    is_place = bool(_NAMES_A_PLACE.search(name)) and value.startswith(("/", "./", "~"))
    is_count = bool(_NAMES_A_COUNT.search(name)) and value.strip().isdecimal()
    return not (is_place or is_count or _HARMLESS_NAME.search(name))


def _named_secrets(text: str) -> Iterator[str]:
    """Find the values that a text prints beside the name of a secret, such as those that a program read from .env."""
    for found in _BESIDE_A_NAME.finditer(text):
        before = text[max(0, found.start() - 60) : found.start()].rpartition("\n")[2]
        name, between = _START_OF_A_NAME.findall(before)[0] + found[0], found["between"]
        value = found["quoted"] or found["bare"].rstrip(",;)]}")
        if between == " " and not name.startswith("--"):
            continue
        if len(value) < _SHORTEST or "\0" in value or not _is_secret(name.lstrip("-"), value):
            continue
        is_clear = name.isupper() or _ONLY_FOR_SECRETS.search(name)
        is_a_name = value.lower() == name.lower() or re.fullmatch(r"[A-Z]+(_[A-Z]+)+|--.*", value)
        # "password: incorrect" is a sentence, and a list of names is no pair.
        is_a_word = re.fullmatch(r"[A-Z]?[a-z_]+\.?", value)
        is_prose = is_a_word and between != "=" and (found["bare"] or "," in between)
        is_code = found["bare"] and _CODE.match(value)
        if _RANDOM.fullmatch(value) or (is_clear and not (is_a_name or is_prose or is_code)):
            yield value


def _pieces(secret: str) -> Iterator[str]:
    """Yield what a program may print of a secret: the whole, one of its lines, or a secret field if it is JSON."""
    yield from (secret, secret.strip())
    yield from (line.strip() for line in secret.splitlines() if len(line.strip()) >= _DISTINCT)
    for name, written in _JSON_FIELD.findall(secret):
        with suppress(ValueError):
            if _is_secret(name, value := json.loads(written)):
                yield from _pieces(value)


def _spellings(text: str) -> set[str]:
    """Spell a text as `repr`, JSON, a shell and an address do. A `repr` within JSON is escaped twice."""
    data = text.encode(errors="replace")
    escaped = {text}
    for _ in range(2):
        for each in list(escaped):
            escaped |= {json.dumps(each)[1:-1], json.dumps(each, ensure_ascii=False)[1:-1]}
            escaped |= {repr(each)[1:-1], repr(f'{each}"')[1:-2]}  # also within a text that has both quotes
    shell = text.replace("'", "'\"'\"'")
    return escaped | {repr(data)[2:-1], shell, quote(data), quote(data, safe=""), quote_plus(data)}


def _without_cut_start(text: str, secret: str) -> str:
    """Mask the start of a secret that something cut short, as pytest does with `'sk-abcdefgh...'`."""
    head, end = secret[:_DISTINCT], 0
    kept = []
    while (start := text.find(head, end)) >= 0:
        pairs = zip(secret, text[start : start + len(secret)], strict=False)
        stop = start + sum(takewhile(bool, (ours == theirs for ours, theirs in pairs)))
        was_cut = stop == len(text) or text.startswith(("...", "…", "\n", "\r"), stop)
        kept.append(text[end:start] + ("\0" if was_cut else text[start:stop]))
        end = stop
    return "".join(kept) + text[end:]


class Secrets:
    """The values to mask: those of our environment and of `variables`, the logins of `indexes`, and named ones."""

    def __init__(self, variables: Mapping[str, str] | None = None, indexes: Iterable[str] = ()) -> None:
        named = [*os.environ.items(), *(variables or {}).items()]
        values = {value for name, value in named if _is_secret(name, value)}
        values |= {unquote(found[1]) for _, value in named for found in _PASSWORD_IN_URL.finditer(value)}
        pieces = {piece for value in values for piece in _pieces(value) if len(piece.strip()) >= _SHORTEST}
        for parts in map(urlsplit, indexes):
            # An address with a user and no password carries a token.
            login = parts.password or parts.username or ""
            pieces |= {login, unquote(login)} if len(login) >= 4 else set()
        self._spellings: list[str] = []
        self._learnt: set[str] = set()
        self._add(pieces)

    def _add(self, pieces: Iterable[str]) -> None:
        spellings = {*self._spellings, *(spelling for piece in pieces for spelling in _spellings(piece))}
        self._spellings = sorted(spellings, key=lambda spelling: (-len(spelling), spelling))
        # Where a line ends, the start of an address or of a PEM file is no sign of this secret.
        self._long = [
            s for s in self._spellings if len(s) >= 2 * _DISTINCT and not s.startswith(("http", "/", "--"))
        ]

    def mask(self, text: str) -> str:
        # NUL stands for a masked value until the end, so that no secret is found within "<secret>".
        text = without_logins(text.replace("\0", ""))
        named = set(_named_secrets(text)) - self._learnt
        # One that may be an ordinary word is masked in this text alone.
        if len(self._learnt) < _MOST_LEARNT and (distinct := {v for v in named if len(v) >= 2 * _DISTINCT}):
            self._learnt |= distinct
            self._add(distinct)
        spellings = sorted([*self._spellings, *named], key=len, reverse=True) if named else self._spellings
        for spelling in spellings:
            text = text.replace(spelling, "\0")
        for secret in self._long:
            if secret[:_DISTINCT] in text:
                text = _without_cut_start(text, secret)
            if secret[-_DISTINCT:] in text:
                text = _without_cut_start(text[::-1], secret[::-1])[::-1]
        return _without_tokens(text.replace("\0", "<secret>"))


class Redactor:
    """Rewrites text for an output folder, which may be committed or served as it is."""

    def __init__(
        self,
        places: Mapping[str, Path],
        indexes: Iterable[str] = (),
        hosts: Iterable[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        """`variables` are those that a check gets beside our own environment."""
        indexes = tuple(indexes)
        self.secrets = Secrets(variables, indexes)
        self._names = {str(path): f"<{name}>" for name, path in places.items() if len(path.parts) > 1}
        with suppress(RuntimeError):
            if len(Path.home().parts) > 1:
                self._names.setdefault(str(Path.home()), "<home>")
        for index in indexes:
            parts = urlsplit(index)
            self._names[without_credentials(index).rstrip("/")] = "<index>"
            self._names[parts.netloc.rpartition("@")[2]] = "<index>"
        self._names.pop("", None)
        self._known = re.compile(_any_of(self._names))
        names = {socket.gethostname(), *hosts}
        names = (names | {name.partition(".")[0] for name in names}) - {"localhost", ""}
        self._hosts = re.compile(rf"(?<![\w./-])(?:{_any_of(names)})(?:\.[a-z][\w-]*)*(?![\w-])")

    def __call__(self, text: str) -> str:
        text = self._known.sub(lambda found: self._names[found[0]], self.secrets.mask(text))
        return self._hosts.sub("<host>", _OTHER_PATH.sub(_shortened, text))


def _any_of(texts: Iterable[str]) -> str:
    """Return a pattern for the longest of these texts that matches."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def _shortened(found: re.Match[str]) -> str:
    tail = _LIBRARY_TAIL.search(found[0])
    return f"<path>/{tail[0] if tail else ''}"
