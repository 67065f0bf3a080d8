"""The checks and the harness, copied to where an environment can import them and nothing else of the host's."""

import hashlib
import os
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

from compat.digest import digest
from compat.environments.integrity import edited_bytecode
from compat.flocks import locked

_PACKAGE = Path(__file__).parent.parent


def install_programs(area: Path) -> Path:
    """Return a folder for PYTHONPATH, with `compat_checks`, `compat_harness` and `sitecustomize`."""
    mend_programs(area)
    return area / _version()


def mend_programs(area: Path) -> str | None:
    """Make the folder hold just what it should. Return the name of a file that was wrong."""
    top, wanted, wrong = f"{area}/{_version()}", _programs(), None
    with locked(Path(f"{top}.lock")):
        missing = set(wanted)
        for folder, _, names in os.walk(top):
            for name in edited_bytecode(folder) if folder.endswith("/__pycache__") else names:
                path = f"{folder}/{name}"
                name = path.removeprefix(f"{top}/")
                if name in wanted and _content(path) == wanted[name]:
                    missing.remove(name)
                else:
                    os.unlink(path)
                    wrong = name
        for folder in {os.path.dirname(name) for name in missing}:
            shutil.rmtree(f"{top}/{folder}/__pycache__", ignore_errors=True)
            os.makedirs(f"{top}/{folder}", exist_ok=True)
        for name in missing:
            with open(f"{top}/{name}", "wb") as file:
                file.write(wanted[name])
    return wrong or min(missing, default=None)


@cache
def _version() -> str:
    return digest({name: hashlib.sha256(data).hexdigest() for name, data in _programs().items()})


@cache
def _programs() -> dict[str, bytes]:
    """Read the programs, passing over what editors leave beside them and anything that cannot be read."""
    found = {"sitecustomize.py": (_PACKAGE / "harness" / "site" / "sitecustomize.py").read_bytes()}
    for package in ("checks", "harness"):
        for folder, folders, names in os.walk(_PACKAGE / package):
            folders[:] = [
                name for name in folders if name.isidentifier() and name not in ("__pycache__", "site")
            ]
            for path in (Path(folder, name) for name in names if name[0] not in ".#" and name[-1] != "~"):
                if (content := _content(path)) is not None:
                    found[f"compat_{path.relative_to(_PACKAGE)}"] = content
    return found


def _content(path: str | Path) -> bytes | None:
    with suppress(OSError):
        if os.path.isfile(path):  # opening a pipe would wait for ever
            with open(path, "rb") as file:
                return file.read()
    return None
