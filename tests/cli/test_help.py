import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import jsonschema
import pytest

from compat.cli.commands import COMMANDS
from compat.cli.main import _parser, main

MATRICES = sorted((Path(__file__).parents[2] / "matrix").rglob("*.toml"))


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_exit_codes_and_examples_that_the_command_takes(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    examples, exits = capsys.readouterr().out.partition("examples:\n")[2].split("exit codes:")
    assert {"0", "2", "70"} <= set(re.findall(r"(?m)^  (\d+) ", exits))
    commands = re.findall(rf'compat ({name}\b.*?)(?: >.*|\)")?$', examples, re.MULTILINE)
    assert commands
    for words in map(shlex.split, commands):
        _parser(words).parse_args(words)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("compat con", "constraints"),
        ("compat run --runner d", "docker"),
        ("compat check --for trl/sft-", "trl/sft-accumulate"),
        ("compat check --on cp", "cpu"),
    ],
)
def test_bash_completes_commands_and_options(typed, expected):
    script = f"""
        eval "$(compat completion bash)"
        COMP_LINE="{typed}" COMP_POINT={len(typed)}
        $(complete -p compat | sed 's/.*-F //') 2>/dev/null
        echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.stdout.split() == [expected]


@pytest.fixture
def validate(capsys):
    main(["schema"])
    schema = json.loads(capsys.readouterr().out)
    return lambda text: jsonschema.validate(json.loads(json.dumps(tomllib.loads(text), default=str)), schema)


def test_the_schema_takes_every_matrix_of_this_repository(validate):
    assert len(MATRICES) > 5
    for path in MATRICES:
        validate(path.read_text())


@pytest.mark.parametrize(
    "text",
    [
        "rank = [1]",
        'strategy = "grid"',
        'checks = ["trl/stf"]',
        "ranks = [0]",
        '[[check]]\nname = "a"',
        "[slurm]\ngpus = 1",
    ],
)
def test_the_schema_refuses_what_the_reader_does(validate, text):
    with pytest.raises(jsonschema.ValidationError):
        validate(text)


def test_compat_alone_lists_the_commands(capsys):
    with pytest.raises(SystemExit, match="0"):
        main([])
    assert "diagnose" in capsys.readouterr().out
