"""Recognises lines that speak of an error without being one: quoted source code, and what people wrote round a log."""

import re

_CODE = re.compile(
    r">\s{3,}\w|>>> "
    r"|\s*(?:raise [\w.]+(?:\(|$)|except\b[\w.(), ]*:(?: *#.*)?$|(?:async )?def \w+\(|with [\w.]+\(.*:$"
    r"|(?:print|warn|warnings\.warn|_?(?:logger|logging|log)\.\w+)\()"
    r"|\s+(?:assert |return |(?:el)?if .*:$)"
)
# No program says these.
_PERSON = re.compile(
    r"(?:^|[\s(\"])(?:I(?:['’](?:m|ve|d|ll))? [a-z']+[ ,.]|[Mm]y [a-zA-Z]|i (?:think|guess|have|am|had|got) )"
    r"|(?i:\b(?:have you tried|did you try|can you|could you|for me|for us|any ideas?|anyone|thanks|thank you|imo"
    r"|same (?:issue|problem|error)|sounds like|smells like|we (?:think|suspect|had|saw|tried))\b)"
)
# Programs guess too, but in a line that they mark as an error.
_GUESS = re.compile(
    r"(?i)\b(?:maybe|perhaps|probably|possibly|presumably|guess|suspects?|thinks?|(?:looks|seems) (?:like|to be)"
    r"|(?:could|might|may) be|(?:is|most|very) likely|(?:usually|often|typically) (?:means|caused|happens))\b"
    r"|\w\?$"
)
_MARKED = re.compile(r"\b(?:ERROR|WARN|WARNING|FATAL|CRITICAL)\b|(?i:\b(?:error|fatal|failed)\]?:)")
_QUOTES_AN_ERROR = re.compile(r"[a-z](?:Error|Exception): ")


def is_code(text: str) -> bool:
    return bool(_CODE.match(text))


def is_prose(text: str, *, in_message: bool) -> bool:
    """Tell whether a person wrote it. The rest of an exception's message, `in_message`, may guess as it likes."""
    if _QUOTES_AN_ERROR.search(text):
        return False
    return bool(_PERSON.search(text) or (not in_message and _GUESS.search(text) and not _MARKED.search(text)))
