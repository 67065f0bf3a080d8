"""The user's real tokenizer and chat template must give in the candidate what they gave in the base."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from ..common import events
from . import NONE_GIVEN

_TEXTS = (
    "The red cat doesn't see a quiet owl , near the river .",
    " two  spaces,\ta tab\r\n\n\n    def f(x):\n\treturn 'CamelCase' ",
    "1234567.89 + 2027 = na\u00efve e\u0301 \u4e2d\u6587 \u0645\u0631\u062d\u0628\u0627 \U0001f600",
)
_TURNS = [{"role": role, "content": text} for role, text in zip(("user", "assistant", "user"), _TEXTS)]
_TOOL = {"type": "function", "function": {"name": "add", "description": "a < b \u00e9", "parameters": {}}}
_CHATS: dict[str, dict[str, Any]] = {
    "a prompt": {"conversation": _TURNS, "add_generation_prompt": True},
    "a finished chat": {"conversation": _TURNS[:2]},
    "a system message": {"conversation": [{"role": "system", "content": "Be brief."}, *_TURNS[:2]]},
    "tools": {"conversation": _TURNS[:1], "tools": [_TOOL]},
}


def record(folder: Path) -> dict[str, Any]:
    """Return what each use gives, without those that the base cannot do, such as a role that a template refuses."""
    given = {}
    with suppress(Exception):
        for activity, use in _uses(_load(folder)):
            with suppress(Exception):
                given[activity] = json.dumps(use(), ensure_ascii=False)
    return given


def compare(folder: Path, base: dict[str, str]) -> None:
    def require_same(use: Callable[[], object], before: str) -> None:
        now = json.dumps(use(), ensure_ascii=False)
        first = next((at for at, pair in enumerate(zip(now, before)) if pair[0] != pair[1]), len(before))
        shown = slice(max(0, first - 15), first + 30)
        events.require(now == before, f"it gives {now[shown]} where the base gave {before[shown]}")

    if not _has_tokenizer(folder):
        raise events.CheckSkipped(NONE_GIVEN)
    if not base:
        raise events.CheckSkipped("it does not load in the base, or only with trust_remote_code")
    uses = _uses(_load(folder))
    events.try_each((name, partial(require_same, use, base[name])) for name, use in uses if name in base)


def _has_tokenizer(folder: Path) -> bool:
    return any(file.name.startswith(("tokenizer", "vocab")) for file in folder.iterdir())


def _load(folder: Path) -> Any:
    import transformers

    return transformers.AutoTokenizer.from_pretrained(str(folder), trust_remote_code=False)


def _uses(tokenizer: Any) -> Iterator[tuple[str, Callable[[], object]]]:
    def chat(options: dict[str, Any]) -> list[object]:
        # Some templates put in today's date, and the base may have been run on another day.
        options = {**options, "strftime_now": datetime(2025, 1, 1).strftime}
        tokens = tokenizer.apply_chat_template(**options)  # a mapping from 5.0 on
        text = tokenizer.apply_chat_template(**options, tokenize=False)
        return [text, tokens if isinstance(tokens, list) else tokens["input_ids"]]

    def encoded() -> list[list[int]]:
        between = f"a{tokenizer.eos_token or ''}b {tokenizer.eos_token or ''} c"
        return [tokenizer(text)["input_ids"] for text in (*_TEXTS, between)]

    special = ("bos_token_id", "eos_token_id", "pad_token_id", "padding_side")
    yield "Tokenizing", encoded
    yield "Decoding", lambda: [tokenizer.decode(tokens) for tokens in encoded()[: len(_TEXTS)]]
    yield "Reading its special tokens", lambda: {name: getattr(tokenizer, name) for name in special}
    yield "Counting its tokens", lambda: len(tokenizer)
    # Without a template of the model's own, old releases use one of theirs, which nobody trained with.
    template_file = Path(tokenizer.name_or_path) / "chat_template.jinja"
    if getattr(tokenizer, "chat_template", None) or template_file.exists():
        for name, options in _CHATS.items():
            yield f"The chat template with {name}", partial(chat, options)
