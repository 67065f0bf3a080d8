"""After any import, a process with hidden modules must show the same modules and attributes as a fresh one."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import json, sys
from compat.harness.preloading import Preloader
ahead, steps = json.loads(sys.argv[1])
preloader = Preloader()
preloader.load(ahead)
preloader.hide()
before = set(getattr(sys, "executed", ()))
for step in steps:
    exec(step, {})
    ours = {name: module for name, module in sys.modules.items() if name.startswith("pack")}
    print(sorted((name, sorted(key for key in vars(module) if key[0] != "_")) for name, module in ours.items()))
assert before >= set(ahead) and len(set(sys.executed)) == len(sys.executed)
"""


def write(folder, name, lines):
    path = folder.joinpath(*name.split("."), "__init__.py")
    path.parent.mkdir()
    path.write_text(
        "\n".join([f"vars(__import__('sys')).setdefault('executed', []).append({name!r})", *lines])
    )


def seen(folder, ahead, steps):
    command = [sys.executable, "-B", "-c", PROGRAM, json.dumps([ahead, steps])]
    variables = {"PYTHONPATH": str(Path(__file__).parents[2])}
    result = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def statement(chance, name, importer=""):
    package, _, last = name.rpartition(".")
    forms = [f"import {name} as _", f"__import__('importlib').import_module({name!r})"]
    forms += [
        f"def _later():\n    import {name}",
        f"try:\n    import {name}.gone as _\nexcept ImportError:\n    pass",
    ]
    if package:
        forms.append(f"from {package} import {last} as _")
    if package and importer.startswith(f"{package}."):
        forms += [f"from {'.' * (importer.count('.') - package.count('.') + 1)} import {last} as _"] * 3
    return chance.choice(forms)


@pytest.mark.parametrize("seed", range(12))
def test_generated_packages(tmp_path, seed):
    chance = random.Random(seed)
    names = [f"pack{number}" for number in range(4)]
    for number in range(16):
        names.append(f"{chance.choice(names)}.part{number}")
    for name in names:
        lines = []
        for other in chance.sample(names, chance.choice([0, 0, 1, 2])):
            # Those that are not aliased would be refused while a circular import is under way.
            lines.append(
                statement(chance, other, name).replace(f"import {other} as _", f"__import__({other!r})")
            )
        if chance.random() < 0.3:  # as a native module does
            lines.append("_ = __import__('sys'); made = _.modules[__name__ + '.made'] = type(_)('made')")
        write(tmp_path, name, lines)
    steps = [f"import {names[0]}", *(statement(chance, name) for name in chance.sample(names, 5))]

    assert seen(tmp_path, chance.sample(names, 15), steps) == seen(tmp_path, [], steps)


@pytest.mark.parametrize("line", ["from .. import first", "from ..first import x", "import pack.first"])
def test_a_module_that_another_had_loaded_first_still_comes_along(tmp_path, line):
    for name, code in {"pack": "", "pack/first": "x = 1", "pack/second": line}.items():
        write(tmp_path, name.replace("/", "."), [code])
    steps = ["import pack", "import pack.second"]
    fresh = seen(tmp_path, [], steps)
    assert ["pack.first" in step for step in fresh.splitlines()] == [False, True]
    assert seen(tmp_path, ["pack.first", "pack.second"], steps) == fresh
