"""Makes a release's folder here, with that release. The result is frozen: this is only its recipe.

python -m tests.released.make COMMIT CHECKOUT    # a checkout of that commit, with a .venv on Python 3.11
"""

import json
import lzma
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from tests.support.project import Project

HERE = Path(__file__).parent
SOURCES = '[sources]\nfind-links = ["wheels"]\nno-index = true\n'
FAILS_ONCE = "import os, lib; assert lib.V != 3 or os.path.exists('tried') or not open('tried', 'w')"
# Enough of them that an id is cut short, and shows neither peft nor trl.
MANY = ["adapters-for-everything", "bigger-batches-toolkit", "checkpoint-converters", "peft", "trl"]
# Stacks of the release's own table, by the ends of their ids. Of 1a9d67f: the newest of everything, its repair, a
# stack with a drift note, and the one that it drifts from. Of 38ce216: a good stack and a broken one.
REAL = {"1a9d67f": ("-515fe0", "-adcf52", "-c67173"), "38ce216": ("-00e219", "-4d0e03")}
# No trace shows the umask, so two runs that met the same things can contradict each other.
MOODY = "import os, lib; os.umask(0) != 0o007 or exec('from lib import gone')"


def matrix(axes, checks, built_in=(), inputs="inputs = []\n"):
    lines = ['as-of = "latest"', f"checks = {json.dumps(list(built_in))}", SOURCES, "[axes]"]
    lines += [f"{name} = {json.dumps(versions)}" for name, versions in axes.items()]
    for name, code in checks.items():
        lines.append(
            f'\n[[check]]\nname = "{name}"\ncommand = {json.dumps(["python", "-c", code])}\n{inputs}'
        )
    return "\n".join(lines).rstrip() + "\n"


def main(commit, checkout):
    checkout = Path(checkout)
    project = Project(Path(tempfile.mkdtemp()) / "project")

    def compat(*arguments, **options):
        command = [checkout / ".venv/bin/compat", *arguments]
        done = subprocess.run(command, cwd=project.folder, env=project.variables, **options)
        assert done.returncode in (0, 1, 3), arguments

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

    compat("fetch", "suites.toml", "--to", "fetched-suites")

    slice_of(checkout / "matrix/known-good", project.folder / "built-in", REAL[commit])
    compat("table", "--out", "built-in")
    shutil.copytree(
        checkout / "matrix", project.folder / "matrix", ignore=shutil.ignore_patterns("known-good")
    )

    if commit != "1a9d67f":  # which had no frontier, packs or compact folders
        frontier = matrix({"lib": [">=1"], "idle": [">=1"]}, {"use": "from lib import old"})
        run("frontier", f'strategy = "frontier"\npairs = [["lib", "idle"]]\n{frontier}')
        wheel("idle", 3)
        moody = matrix({"lib": ["1.0.0"], "idle": ["1.0.0", "2.0.0", "3.0.0"]}, {"moody": MOODY})
        run("contradicted", moody, "--only", "idle<3")
        fresh = "--only", "idle==3.0.0", "--no-reuse"
        compat("run", "contradicted.toml", "--out", "contradicted", *fresh, umask=0o007)
        run("history", app, "--retest")
        # The packs also hold records of the release before.
        merged = ["frontier", "contradicted", "history", "built-in", HERE / "1a9d67f/suites"]
        compat("table", *merged, "--out", "../merged", "--compact", "compact")
        compat("table", "compact", "--out", "packed")

    (project.folder / "tried").unlink()
    shutil.rmtree(HERE / commit, ignore_errors=True)
    # Publishing writes these again, and no release reads them.
    pages = shutil.ignore_patterns("index.html", "table.md", "*.csv", "*.xml", "*.svg")
    shutil.copytree(project.folder, HERE / commit, ignore=pages)


def contents_of(folder):
    """The records, locks and logs of an output folder, loose or packed, by path."""
    found = {str(path.relative_to(folder)): path.read_text() for path in folder.glob("[rl]*/*")}
    found.pop("records/packed.json", None)
    for pack in map(zipfile.ZipFile, folder.glob("packs/*.zip")):
        members = {name: lzma.decompress(pack.read(name)).decode() for name in pack.namelist()}
        for line in members.get("records.jsonl.xz", "").splitlines():
            found[f"records/{json.loads(line)['id']}.json"] = line + "\n"
        found |= json.loads(members.get("locks.json.xz") or members["logs.json.xz"])
    return found


def slice_of(source, target, ids):
    """Some stacks' records, those behind their reused results, and the files that all these name."""
    contents = contents_of(source)
    records = {
        Path(path).stem: json.loads(text) for path, text in contents.items() if path.startswith("records/")
    }
    stacks = {n: r for n, r in records.items() if r["kind"] == "stack" and r["stack"].endswith(ids)}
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
        (target / name).write_text(contents[name])


if __name__ == "__main__":
    main(*sys.argv[1:])
