"""What the host tells a check that compares two stacks: which of them it runs in, and what the other left."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

VARIABLE = "COMPAT_SIDE"
# In the folder where the check runs.
LEFT = "left"  # a folder that it fills for the other stack
USES = "uses.json"  # the project's code and configs
MODEL = "model"  # a folder with the configuration and tokenizer of the user's model

# "return" is the base again, on what the candidate left. "alone" is a stack that has no base.
Role = Literal["base", "candidate", "return", "alone"]


@dataclass(frozen=True)
class Side:
    role: Role
    given: Path | None = None  # what the other stack left; it must not be changed

    def to_json(self) -> str:
        return json.dumps([self.role, self.given and str(self.given)])


def read() -> Side:
    role, given = json.loads(os.environ[VARIABLE])
    return Side(role, given and Path(given))
