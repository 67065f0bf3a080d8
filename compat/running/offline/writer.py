"""Fills a fetched folder."""

import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from compat.checks.common.findings import some
from compat.digest import file_sha256
from compat.environments.manifests import wheel_id
from compat.errors import InputError
from compat.files import cache_root, write_atomic
from compat.locking.lockfile import Lock
from compat.locking.wheelhouse import Wheel
from compat.planning.matrix import Matrix, Sources, WorkloadOptions
from compat.running.offline.bundle import MATRIX_FOLDER, MODELS, BundleIndex
from compat.running.project import Project
from compat.running.workload import Workload


class BundleWriter:
    """A file that is already in the folder, and whole, is left alone; so fetching again mends a folder."""

    def __init__(self, folder: Path, matrix: Matrix, say: Callable[[str], None]) -> None:
        self._folder = folder
        self._matrix = matrix
        self._say = say
        self._files: dict[str, str] = {}
        self._locks: dict[str, str] = {}
        self._wheels: dict[str, str] = {}
        self._workload = matrix.workload

    def add_text(self, name: str, text: str) -> None:
        write_atomic(self._folder / name, text)
        self._files[name] = file_sha256(self._folder / name)

    def add_lock(self, stack: str, lock: Lock, wheels: list[Wheel]) -> None:
        self.add_text(lock.path, lock.text)
        self._locks[stack] = lock.path
        for wheel in wheels:
            name = f"wheels/{wheel.path.name}"
            if self._files.get(name, wheel.sha256) != wheel.sha256:  # two indexes, one file name
                name = f"wheels/{wheel.sha256[:16]}/{wheel.path.name}"
            self._copy(wheel.path, name, wheel.sha256)
            self._wheels[wheel_id(wheel.pin, lock)] = name
            if wheel.sha256 not in wheel.pin.hashes:
                self._wheels[f"{lock.name}/{wheel.pin.name}"] = name

    def add_workload(self, workload: Workload, store: Path) -> None:
        """Copy the model and the tasks. A hub model keeps its name and its place in `store`."""
        if workload.needs_network:
            raise InputError(
                f"{self._matrix.path}: workload.tasks take their data from the hub when they run. For a run with no "
                "network, give a folder of tasks whose data is in that folder (dataset_path: json)."
            )
        model = self._matrix.workload.model
        if workload.model and workload.model.parent == store.resolve():
            self._copy_tree(workload.model, f"{MODELS}/{workload.model.name}")
        elif workload.model:
            model = "../" + self._copy_tree(workload.model, f"workload/model/{workload.model.name}")
        tasks = [
            self._copy_tree(path, f"workload/{n}/{path.name}") for n, path in enumerate(workload.task_folders)
        ]
        self._workload = WorkloadOptions(
            model, tuple(f"../{task}" for task in tasks), self._matrix.workload.steps
        )

    def add_own_checks(self) -> None:
        home = self._matrix.folder
        project = Project(home / self._matrix.path.name, self._folder, cache_root())
        for check in self._matrix.check:
            if not check.inputs:
                self._say(
                    f"{check.name} lists no inputs, so only the files in its command, and the scripts that they name, "
                    "are gathered. If it needs others, list them, or give `compat run --offline` the matrix file too."
                )
            names = sorted(
                os.path.relpath(path, home) for path in project.listed(check.command, check.inputs or ())
            )
            outside = [name for name in names if name.startswith("../")]
            for name in set(names).difference(outside):
                self._copy_tree(home / name, f"{MATRIX_FOLDER}/{name}")
            if outside and check.inputs:
                self._say(
                    f"{check.name}: these lie outside the matrix's folder and are not gathered: {some(outside)}"
                )

    def finish(self, refusals: Mapping[str, str]) -> BundleIndex:
        self.add_text(
            f"{MATRIX_FOLDER}/README.txt", "Your own checks run here, in place of the matrix's folder.\n"
        )
        path = self._matrix.path
        matrix = replace(
            self._matrix, path=Path(path.name), sources=Sources(no_index=True), workload=self._workload
        )
        origin = os.path.relpath(self._matrix.folder / path.name, self._folder.resolve())
        contents = BundleIndex(matrix, origin, self._locks, dict(refusals), self._wheels, self._files)
        contents.write(self._folder)
        return contents

    def _copy_tree(self, source: Path, name: str) -> str:
        ours = self._folder.resolve()
        for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
            parts = path.relative_to(source).parts
            if (
                path.is_file()
                and not {".git", ".cache", "__pycache__"} & set(parts)
                and ours not in path.parents
            ):
                self._copy(path, "/".join([name, *parts]), file_sha256(path))
        return name

    def _copy(self, source: Path, name: str, sha256: str) -> None:
        target = self._folder / name
        if name not in self._files and not (target.is_file() and file_sha256(target) == sha256):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
        self._files[name] = sha256
