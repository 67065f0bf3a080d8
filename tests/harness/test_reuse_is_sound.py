"""Each check reports what it saw as a note, so any wrong reuse shows as a note that `--no-reuse` does not give."""

import json
import platform
import random
import shutil

import pytest

from tests.harness import ways
from tests.support import toys

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="the packages hold shared libraries")
RUNNING = platform.python_version().rpartition(".")[0]
OTHER_PYTHONS = [pytest.param(python, marks=pytest.mark.e2e) for python in ("3.9", "3.12", "3.13")]


def looking(project, name, way, subject, then="pass", **keys):
    code = f"import looks\nif __name__ == '__main__':\n    emit('note', text=looks.look({way!r}, {subject!r})); {then}"
    return toys.check(project, f"by-{name}", code, **keys)


def compare(project, stacks, checks, python=RUNNING, *, first_alone=False):
    """Gives, for each check, what it saw in all stacks and how often it was reused."""
    includes = [
        "\n".join(["[[include]]", *(f"{name} = {json.dumps(version)}" for name, version in stack.items())])
        for stack in ({"python": python, "fixed": "1.0.0"} | stack for stack in stacks)
    ]
    if first_alone:
        project.matrix("\n".join(["checks = []", includes[0], *checks]))
        project.compat("run", expect=None)
    project.matrix("\n".join(["checks = []", *includes, *checks]))
    first = project.compat("run", "--json", expect=None)
    if f"no Python {python}" in first.stdout:
        pytest.skip(f"no Python {python}")
    reusing, running = (
        {(row["id"], result["check"][3:]): result for row in document["rows"] for result in row["results"]}
        for document in (json.loads(first.stdout), project.json("run", "--no-reuse", "--out", "afresh"))
    )
    assert len(running) == len(stacks) * len(checks)
    assert {result["outcome"] for result in [*reusing.values(), *running.values()]} == {"pass"}
    assert {key[1] for key in running if reusing[key]["notes"] != running[key]["notes"]} == set()
    seen, reused = {}, {}
    for (_, name), result in reusing.items():
        seen.setdefault(name, set()).update(result["notes"])
        reused[name] = reused.get(name, 0) + (result["evidence"] == "reused")
    return seen, reused


@pytest.mark.parametrize("python", [RUNNING, *OTHER_PYTHONS])
def test_every_way_of_looking_at_a_package_is_followed(project, python):
    for number in (1, 2):
        ways.subject(project, "subject", number)
    project.wheel("bystander", "1.0.0")
    ways.fixed(project, ["subject"])
    checks = [looking(project, name, way, "subject") for name, way in (ways.EXACT | ways.WIDE).items()]
    checks.append(looking(project, "exit", "version(NAME)", "subject", then="os._exit(0)"))
    wrapper = 'export SEEN="$(cat $VIRTUAL_ENV/share/subject/data.txt)"; exec python by-wrapper.py'
    checks.append(looking(project, "wrapper", "os.environ['SEEN']", "", command=["sh", "-c", wrapper]))
    stacks = [{}, {"subject": "1.0.0"}, {"subject": "2.0.0"}, {"subject": "2.0.0", "bystander": "1.0.0"}]
    # The stack without the package goes first: a look that finds nothing is the easiest to miss.
    seen, reused = compare(project, stacks, checks, python, first_alone=True)
    # A way that this Python's importlib.metadata does not have raises the same error everywhere.
    absent = {name for name, notes in seen.items() if notes in ({"AttributeError"}, {"TypeError"})}
    assert absent <= {"packages", "points-by-group", "points-select", "points-get", "all-points"}
    assert {name for name, notes in seen.items() if len(notes) == 1} == absent
    assert {name for name in (*ways.EXACT, "exit") if not reused[name]} <= absent


def test_what_a_pth_file_imports_or_fails_to_import_counts(project):
    for number in (1, 2):
        ways.subject(project, "subject", number)
    project.wheel("bystander", "1.0.0")
    ways.fixed(project, [], {name: text.format("subject") for name, text in ways.START_FILES.items()})
    stacks = [{}, {"subject": "1.0.0"}, {"subject": "2.0.0"}, {"bystander": "1.0.0"}]
    seen, reused = compare(project, stacks, [looking(project, "start", ways.AT_START, "")])
    assert (len(seen["start"]), reused["start"]) == (3, 1)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.e2e)])
def test_generated_packages_that_look_at_one_another(project, seed):
    chance = random.Random(seed)
    names = [f"package{number}" for number in range(5)]
    every = [*ways.EXACT.values(), *ways.EXACT.values(), *ways.WIDE.values()]

    def looks_at(others):
        return [
            (chance.choice([*every, *["module(NAME).ask()"] * 20]), name)
            for name in others
            if chance.random() < 0.4
        ]

    for position, name in enumerate(names):
        for number in (1, 2):
            ways.subject(project, name, number, looks_at(names[position + 1 :]))
    ways.fixed(project, names)
    stacks = [dict.fromkeys(names, "1.0.0")]
    while len(stacks) < 10:
        stack = chance.choice(stacks) | {chance.choice(names): chance.choice(["1.0.0", "2.0.0", "none"])}
        stacks += [stack] * (stack not in stacks)
    _, reused = compare(
        project, stacks, [looking(project, name, "module(NAME).ask()", name) for name in names[:4]]
    )
    assert sum(reused.values()) > 0
