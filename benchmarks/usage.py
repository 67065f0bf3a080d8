"""Measures `compat try` on a large project with one break. Run it from the repository's root.

Usage: python benchmarks/usage.py [FILES]. Each file has 101 lines. The wheels are toys, so the time is that of `usage`.
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support.project import Project

LIBRARY = "class Layer:\n    def __init__(self, size=1): ...\n    def run(self, x=1): ...\n"
CLASS = """\
class Model{number}:
    def __init__(self, config):
        self.layer = lib.Layer(size=config.size)
        self.names = [os.path.join(config.folder, str(i)) for i in range(config.count)]
    def forward(self, x):
        if x is None:
            return None
        y = self.layer.run(x=x)
        return y + len(self.names)

"""


def measure(folder: Path, files: int) -> None:
    project = Project(folder)
    project.wheel("lib", "1.0", files={"lib.py": f"{LIBRARY}def gone(): ..."})
    project.wheel("lib", "2.0", files={"lib.py": LIBRARY})
    project.write("requirements.txt", "lib==1.0\n")
    project.matrix("")
    project.write("zz/last.py", "from lib import gone\n")
    text = "import os, lib\n" + "".join(CLASS.format(number=number) for number in range(10))
    for number in range(files):
        project.write(f"package{number // 100}/module{number}.py", text)
    started = time.monotonic()
    answer = json.loads(project.start("try", "lib==2.0", "--json").communicate()[0])
    seconds, used = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert [each["file"] for each in answer["to_change"]] == ["zz/last.py"], answer
    print(
        f"{files} files: {used.ru_utime + used.ru_stime:.1f} s of CPU, {seconds:.0f} s in all; "
        f"the largest process had {used.ru_maxrss / 1000:.0f} MB"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 2000)
