"""The commands, with what `--help` says of each. One is a module of this package with `configure` and `execute`."""

import textwrap
from typing import NamedTuple

_COMMON_EXITS = {
    2: "bad usage or input",
    3: "this machine or its network was in the way",
    70: "a bug in compat",
}


class Command(NamedTuple):
    summary: str
    examples: tuple[str, ...]
    exits: dict[int, str]

    @property
    def epilog(self) -> str:
        exits = sorted((_COMMON_EXITS | self.exits).items())
        meanings = (
            textwrap.fill(f"  {code:<3} {meaning}", 98, subsequent_indent="      ") for code, meaning in exits
        )
        return "\n".join(
            ["examples:", *(f"  {line}" for line in self.examples), "", "exit codes:", *meanings]
        )


_SOME_STACK = {1: "a required stack does not resolve"}
COMMANDS = {
    "check": Command(
        "does this stack work? Answers from the table, offline",
        ("compat check --from uv.lock", 'compat check torch==2.6.0 "transformers>=5" --for finetune'),
        {
            0: "a run shows that it works",
            1: "a run shows that it is broken",
            3: "no run settles it; any answer is a prediction",
        },
    ),
    "upgrade": Command(
        "the fewest of your packages that must move for an upgrade",
        ('compat upgrade "transformers>=5" --from requirements.txt',),
        {0: "it found a way", 3: "no way is known"},
    ),
    "recommended": Command(
        "full stacks that have passed every check, for your cards and driver",
        ("compat recommended --on A100 --driver 550", "compat recommended 2.16 --to stack"),
        {0: "some stack fits", 3: "none does"},
    ),
    "constraints": Command(
        "a constraints file of the releases that are known not to work with your pins",
        ("compat constraints torch==2.6.0 torchtune==0.6.1 > constraints.txt",),
        {0: "it was printed"},
    ),
    "diagnose": Command(
        "the root cause of a failed run, from its log",
        ("compat diagnose train.log", "torchrun train.py 2>&1 | compat diagnose -"),
        {0: "it names a cause", 3: "the log does not show one"},
    ),
    "try": Command(
        "can I take this upgrade? Runs your own lock with and without it",
        ('compat try "transformers>=5"', "compat try --base origin/main"),
        {0: "the move is safe", 1: "it breaks something that worked", 3: "it could not be tested"},
    ),
    "verify": Command(
        "run the checks in an environment or image that exists",
        ("compat verify --python .venv/bin/python", "compat verify --image trainer:latest --ranks 1"),
        {0: "every check passed", 1: "a check failed", 3: "a check could not be run, or none applies"},
    ),
    "init": Command(
        "write a matrix, a noxfile and workflows into your repository",
        ("compat init",),
        {0: "the files were written"},
    ),
    "plan": Command(
        "list the stacks of a matrix and what running them would cost",
        ("compat plan compat.toml", "compat plan --json > plan.json"),
        {0: "they were listed"},
    ),
    "lock": Command(
        "lock each stack of a matrix",
        ("compat lock compat.toml",),
        {0: "each was locked or refused", **_SOME_STACK},
    ),
    "run": Command(
        "lock, build and check each stack of a matrix, and publish the table",
        ("compat run compat.toml", 'compat run --stack "torch==2.6.0 transformers==4.51.3 trl"'),
        {
            0: "every stack got a verdict, good or broken",
            1: "a required stack is not good, or something that passed before now fails",
            3: "this machine kept some stack from being tested",
        },
    ),
    "table": Command(
        "merge output folders and publish the table again",
        ("compat table shard-1 shard-2 --out compat-out",),
        {0: "it was published", 1: "with --fail-on-regression, something that passed before now fails"},
    ),
    "bisect": Command(
        "find the releases that broke a stack",
        ("compat bisect compat.toml --good old.txt --bad new.txt",),
        {
            0: "it found the releases at fault",
            2: "bad input, or a side is not as you say",
            3: "the search could not be finished",
        },
    ),
    "images": Command(
        "build an image for each stack, without checking",
        ('compat images compat.toml --only "torch==2.6.0"',),
        {0: "each was built or refused", **_SOME_STACK},
    ),
    "fetch": Command(
        "gather what a matrix needs, for a run with no network",
        ("compat fetch compat.toml --to bundle",),
        {0: "it was gathered"},
    ),
    "doctor": Command(
        "what this machine can run, and why not the rest", ("compat doctor",), {0: "it was reported"}
    ),
    "clean": Command(
        "free the environments, images and caches that compat made",
        ("compat clean", "compat clean --older-than 30"),
        {0: "they were freed"},
    ),
    "schema": Command(
        "print the JSON Schema of a matrix file, for editors",
        ("compat schema > matrix.schema.json   # then start the matrix with: #:schema matrix.schema.json",),
        {0: "it was printed"},
    ),
    "completion": Command(
        "print the script that completes compat's commands and options in your shell",
        ('eval "$(compat completion bash)"',),
        {0: "it was printed"},
    ),
}
