"""A first matrix for a project that has a lock: that lock as it is, and each likely upgrade of it."""

import json

from compat.locking.user_lock import UserLock
from compat.planning import forms
from compat.planning.stack import in_order
from compat.rows.wording import count
from compat.running.user_locks.reading import notable
from compat.scaffold.starter import HEAD, TAIL, block

_UPGRADED = ("torch", "torchtune", "transformers", "lm-eval", "peft", "trl")  # each alone, and all together
_SHORT_LIST = 8  # with none of those, a list this short is itself the stack


def matrix_on_lock(path: str, lock: UserLock) -> str:
    own = f".[{','.join(lock.choices)}]" if lock.choices else "."
    base = (
        f"{'base = ' + json.dumps(path, ensure_ascii=False):<22} # its pins are held, unless they must move\n"
        f"{'project = ' + json.dumps(own):<22} # your own code, with the extras and groups to install\n"
    )
    upgraded = [name for name in _UPGRADED if name in lock.names]
    upgraded = upgraded or (in_order(lock.asked & lock.pins.keys()) if len(lock.asked) <= _SHORT_LIST else [])
    blocks = [HEAD + base]
    if upgraded:
        blocks.append(block("[axes]", "the newest of all these", {name: [forms.LATEST] for name in upgraded}))
    blocks.append(
        block("[[include]]", "your lock as it is. The run fails unless it is good", {"required": True})
    )
    if len(upgraded) > 1:
        for name in upgraded:
            blocks.append(block("[[include]]", f"your lock with the newest {name}", {name: forms.LATEST}))
    return "\n".join([*blocks, TAIL])


def notes_on_lock(path: str, lock: UserLock) -> list[str]:
    shown = [f"{name} {lock.pins.get(name, '')}".strip() for name in in_order(notable(lock))]
    among = f", among them {', '.join(shown)}" if shown else ""
    notes = [
        f"The base is {path}. Every stack holds its {count(len(lock.names), 'package')}{among}.",
        *lock.notes,
    ]
    if "flash-attn" in lock.pins:
        notes.append(
            'flash-attn needs nvcc to build. Where the nightly has none, add flash-attn = "none" to each stack.'
        )
    return notes
