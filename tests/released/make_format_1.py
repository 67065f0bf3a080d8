"""Makes format-1/ with the release that wrote that format. The result is frozen: this is only its recipe.

python -m tests.released.make_format_1 COMPAT KNOWN_GOOD    # the command and the table of commit 1a9d67f
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.project import Project

FROZEN = Path(__file__).with_name("format-1")
SOURCES = '[sources]\nfind-links = ["wheels"]\nno-index = true\n'
FAILS_ONCE = "import os, lib; assert lib.V != 3 or os.path.exists('tried') or not open('tried', 'w')"
# Enough of them that an id is cut short, and shows neither peft nor trl.
MANY = ["adapters-for-everything", "bigger-batches-toolkit", "checkpoint-converters", "peft", "trl"]
# The newest of everything, its repair, a stack with a drift note, and the one that it drifts from.
REAL = ("-515fe0", "-adcf52", "-c67173")


def matrix(axes, checks, built_in=(), inputs="inputs = []\n"):
    lines = ['as-of = "latest"', f"checks = {json.dumps(list(built_in))}", SOURCES, "[axes]"]
    lines += [f"{name} = {json.dumps(versions)}" for name, versions in axes.items()]
    for name, code in checks.items():
        lines.append(
            f'\n[[check]]\nname = "{name}"\ncommand = {json.dumps(["python", "-c", code])}\n{inputs}'
        )
    return "\n".join(lines).rstrip() + "\n"


def main(released, known_good):
    project = Project(Path(tempfile.mkdtemp()) / "project")

    def compat(*arguments, **options):
        done = subprocess.run([released, *arguments], cwd=project.folder, env=project.variables, **options)
        assert done.returncode in (0, 1), arguments

    def run(name, text, *options, out=None):
        project.write(f"{name}.toml", text)
        compat("run", f"{name}.toml", "--out", out or name, *options)

    def wheel(name, version, code="", **options):
        project.wheel(
            name, f"{version}.0.0", files={f"{name.replace('-', '_')}/__init__.py": code}, **options
        )

    for version in (1, 2, 3):
        wheel("lib", version, f"V = {version}\n" + ("" if version == 2 else "old = 1\n"))
    for name in ("idle", *MANY):
        wheel(name, 1)
    wheel("idle", 2)
    checks = {"use": "from lib import old", "shaky": FAILS_ONCE}
    run("statuses", matrix({"lib": ["1.0.0", "2.0.0", "3.0.0", "9.0.0"]}, checks))
    plain = matrix({"lib": ["1.0.0"], "idle": ["1.0.0", "2.0.0"]}, {"use": "from lib import old"})
    run("reuse", plain)
    with (project.folder / "plan.json").open("w") as file:
        compat("plan", "reuse.toml", "--json", stdout=file)
    compat("fetch", "reuse.toml", "--to", "fetched")

    wheel("app", 1, "from dep import old\n", requires=["dep"])
    wheel("dep", 1, "old = 1\n")
    app = matrix({"app": ["1.0.0"]}, {"use": "import app"})
    run("history", app)
    wheel("dep", 2, "new = 1\n")
    run("history", app)
    run("repair", app, "--repair")

    axes = {name: ["1.0.0"] for name in MANY}
    run("suites", matrix(axes, {"trl": "import trl"}, inputs=""))
    run("suites", matrix(axes, {"trl": "import trl", "added": "from peft import gone"}, inputs=""))
    run("suites-imports", matrix(axes, {}, ["imports"]), out="suites")

    slice_of(Path(known_good), project.folder / "built-in")
    compat("table", "--out", "built-in")

    (project.folder / "tried").unlink()
    shutil.rmtree(FROZEN, ignore_errors=True)
    # Publishing writes these again, and no release reads them.
    shutil.copytree(
        project.folder,
        FROZEN,
        ignore=shutil.ignore_patterns("index.html", "table.md", "*.csv", "*.xml", "*.svg"),
    )


def slice_of(source, target):
    """Some stacks' records, those behind their reused results, and the files that all these name."""
    records = {path.stem: json.loads(path.read_text()) for path in (source / "records").iterdir()}
    stacks = {n: r for n, r in records.items() if r["kind"] == "stack" and r["stack"].endswith(REAL)}
    mended = {r.get("repairs") for r in stacks.values()}
    stacks |= {n: r for n, r in records.items() if r["kind"] == "stack" and r["stack"] in mended}
    wanted = [(r.get("lock"), slot) for r in stacks.values() for slot in r.get("slots", ())]
    checks = {
        n: r
        for n, r in records.items()
        if r["kind"] == "check" and (r["key"]["lock"], r["key"]["slot"]) in wanted
    }
    checks |= {r["reused_from"]: records[r["reused_from"]] for r in checks.values() if "reused_from" in r}
    files = {f"records/{name}.json" for name in (*stacks, *checks)}
    files |= {f"locks/{r['lock']}.txt" for r in stacks.values() if r.get("lock")}
    files |= {r["log"] for r in checks.values() if "log" in r}
    for name in files:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / name, target / name)


if __name__ == "__main__":
    main(*sys.argv[1:])
