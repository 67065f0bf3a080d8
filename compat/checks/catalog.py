"""The built-in checks. A new one is a folder with a `SPEC` and a `__main__.py`, and its name in the list here.

- `__init__.py` holds the `SPEC`. The host imports it, so it uses the standard library alone.
- `__main__.py` hands its `main` to `ranks.run`, and its parts to `events.run_parts`. `ranks.run` imports the stack as
  a user would, so a module that imports torch or transformers at its top is imported inside `main`.
- The package is copied into the stack as `compat_checks`, so it uses relative imports and runs on Python 3.9.
- Raise `CheckSkipped` for what a release lacks, and `CheckFailed("unsupported", ...)` for an API that the check does
  not know. Tell releases apart by looking at them, not by their numbers.
"""

from functools import cache
from importlib import import_module

from .spec import Spec

_IN_DISPLAY_ORDER = (
    "imports",
    "finetune",
    "models",
    "trl",
    "deepspeed",
    "qlora",
    "compile",
    "torchtune",
    "eval",
    "vllm",
    "distributed",
    "usage",
    "handoff",
    "own_model",
)


@cache
def specs() -> dict[str, Spec]:
    return {name: import_module(f"{__package__}.{name}").SPEC for name in _IN_DISPLAY_ORDER}


def selectors() -> list[str]:
    """List the names that select checks and their parts: "finetune", "finetune/resume"."""
    parts = (f"{spec.name}/{part.name}" for spec in specs().values() for part in spec.parts if part.name)
    return [*specs(), *parts]
