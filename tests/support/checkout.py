"""A copy of compat with a toy built-in check, added as any other is: a folder, and a name in the list."""

import re
import shutil
from pathlib import Path

import compat

SPEC = """
from ..spec import Part, Spec

SPEC = Spec(
    "toycheck",
    parts=(
        Part("first"),
        Part("second"),
        Part("third", most_ranks=1),
        Part("sharded", fewest_ranks=2, rehearsed_on_cpu=True),
    ),
    needs=("toy",),
    imports_part="toy",
    memory_per_rank=1,
)
"""
# Each part calls the function of its name in the package `toy`, if that has one.
PROGRAM = """
from ..common import events, loading


def main():
    loading.load("toy")
    import toy

    events.run_parts({name: getattr(toy, name, lambda: None) for name in ("first", "second", "third", "sharded")})


if __name__ == "__main__":
    events.run(main)
"""


def with_toy_check(project):
    """Makes the project's commands run the copy. Returns its folder of checks."""
    root = project.folder.parent / "checkout"
    shutil.copytree(Path(compat.__file__).parent, root / "compat")
    checks = root / "compat" / "checks"
    (checks / "toycheck").mkdir()
    (checks / "toycheck" / "__init__.py").write_text(SPEC)
    (checks / "toycheck" / "__main__.py").write_text(PROGRAM)
    catalog = checks / "catalog.py"
    catalog.write_text(re.sub('"imports",', '"imports", "toycheck",', catalog.read_text(), count=1))
    project.variables["PYTHONPATH"] = str(root)
    return checks
