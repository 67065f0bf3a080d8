"""What `.pth` files did. Python runs them before the tracer starts, so this is worked out afterwards."""

from __future__ import annotations

import os
import site
import sys

from .. import probes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .notes import Notes

_IMPORTERS = {b"import", b"from", b"__import__", b"import_module", b"find_spec"}
_PUNCTUATION = bytes.maketrans(b"()'\";\\", b"      ")


def note_all(notes: Notes) -> None:
    """Note each module that they loaded, and each that they or those modules name in an import."""
    notes.note(probes.STARTUP)
    loaded = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    files = [file for file in loaded if file and notes.inside(file)]
    for folder in filter(os.path.isdir, site.getsitepackages()):
        files += [os.path.join(folder, name) for name in os.listdir(folder) if name.endswith(".pth")]
    for file in files:
        notes.touch(file)
        if file.endswith((".py", ".pth")) and os.path.isfile(file):
            with open(file, "rb") as source:
                words = source.read().translate(_PUNCTUATION).replace(b", ", b",").split()
            for before, names in zip(words, words[1:]):
                for name in os.fsdecode(names).split(",") if before in _IMPORTERS else ():
                    if name.partition(".")[0].isidentifier():
                        notes.note(probes.of_entry(name))
