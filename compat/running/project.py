"""What a user's check depends on outside its stack: files of the project, and variables."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path

from compat import clock
from compat.digest import digest, tree_digest
from compat.environments import project_files
from compat.harness import probes
from compat.records.model import ProjectState
from compat.records.store import Store
from compat.running.check import Check


def passed_variables(check: Check) -> dict[str, str]:
    """The caller's variables that the check's `pass-env` matches."""
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if any(fnmatchcase(name, pattern) for pattern in check.pass_env)
    }


class Project:
    """To judge earlier results, each file is looked at once in a run."""

    def __init__(self, folder: Path, store: Store, cache_root: Path) -> None:
        self.first_seen = clock.now()  # later results know the files better than this does
        self._folder = folder
        self._store = store
        self._ignored = (store.folder.resolve(), cache_root)
        self._inputs = cache(self._digest_inputs)
        self._files = cache(self._digest_trace)

    def declared(self, check: Check) -> ProjectState:
        """What is known without running the check."""
        return ProjectState(self._inputs(check), digest(passed_variables(check)))

    def after_job(
        self, check: Check, lines: Sequence[str], started: float, is_followed: bool
    ) -> ProjectState:
        """`lines` are what the job's trace says of the project. `is_followed`: every process was traced to its end."""
        declared = self.declared(check)
        seen = [line for line in lines if not line.startswith(probes.PROJECT_BLIND)]
        used = project_files.used(seen, self._folder, ignored=self._ignored, since=started)
        if used is None:
            return declared
        trace = self._store.add_trace(used)
        is_complete = is_followed and len(seen) == len(lines)
        return ProjectState(
            declared.inputs, declared.variables, trace, *self._digest_trace(trace), is_complete
        )

    def has_other_inputs(self, check: Check, then: ProjectState) -> bool:
        return then.inputs != self._inputs(check)

    def has_other_contents(self, then: ProjectState) -> bool:
        """In a file that the check is known to have read."""
        return then.trace is not None and self._files(then.trace)[0] != then.contents

    def has_other_files(self, then: ProjectState) -> bool:
        """Also where one was added to a folder that the check listed, or under a name that it looked for."""
        return then.trace is not None and self._files(then.trace) != (then.contents, then.listings)

    def seems_unchanged(self, check: Check, then: ProjectState) -> bool:
        """It surely is, if `then` is complete."""
        now = self.declared(check)
        return (then.inputs, then.variables) == (now.inputs, now.variables) and not self.has_other_files(then)

    def _digest_trace(self, name: str) -> tuple[str, str]:
        """Of the files that were read, and of the rest. A list that was lost matches nothing."""
        used = self._store.trace(name)
        if used is None:
            return "", ""
        read = [entry for entry in used if entry.startswith("read:")]
        rest = [entry for entry in used if not entry.startswith("read:")]
        state = partial(project_files.state, folder=self._folder, ignored=self._ignored)
        return state(read), state(rest)

    def _digest_inputs(self, check: Check) -> str:
        folder = self._folder
        paths = {
            path
            for name in check.inputs or ()
            for path in ([folder / name] if (folder / name).exists() else folder.glob(name))
        }
        # A script that the command names is an input, listed or not.
        scripts = (folder / word for word in check.command if word.endswith((".py", ".sh")))
        paths |= {path for path in scripts if os.path.isfile(path)}
        return digest({os.path.relpath(path, folder): tree_digest(path) for path in paths if path.exists()})
