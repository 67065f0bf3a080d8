"""The checks and the harness, copied to where an environment can import them and nothing else of the host's."""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from compat.digest import digest
from compat.environments.integrity import edited_bytecode
from compat.files import write_atomic
from compat.flocks import locked

_PACKAGE = Path(__file__).parent.parent


def install_programs(area: Path) -> Path:
    """A folder for PYTHONPATH, with `compat_checks`, `compat_harness` and `sitecustomize`."""
    mend_programs(area)
    return _folder(area)


def mend_programs(area: Path) -> str | None:
    """Makes the folder hold just what it should. Returns the name of a file that was wrong."""
    folder, wanted, wrong = _folder(area), _programs(), None
    with locked(folder.with_suffix(".lock")):
        for path in list(folder.rglob("*")):
            name = str(path.relative_to(folder))
            if path.name == "__pycache__":
                unwanted = [path / file for file in edited_bytecode(str(path))]
            else:
                unwanted = [] if name in wanted or path.is_dir() or "__pycache__" in path.parts else [path]
            for file in unwanted:
                file.unlink(missing_ok=True)
                wrong = name
        for name, content in wanted.items():
            if _content(folder / name) != content:
                write_atomic(folder / name, content)
                for compiled in (folder / name).parent.glob(f"__pycache__/{Path(name).stem}.*"):
                    compiled.unlink(missing_ok=True)
                wrong = name
    return wrong


def _folder(area: Path) -> Path:
    return area / digest({name: hashlib.sha256(data).hexdigest() for name, data in _programs().items()})


@cache
def _programs() -> dict[str, bytes]:
    """What editors and tools leave beside the sources is passed over, as is anything that cannot be read."""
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


def _content(path: Path) -> bytes | None:
    with suppress(OSError):
        if path.is_file():
            return path.read_bytes()
    return None
