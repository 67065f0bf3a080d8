"""Where a matrix's packages and workload come from: its indexes, its base and project, or a fetched folder."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from compat.environments.cache import Cache
from compat.errors import MachineError
from compat.locking.index import Index
from compat.locking.locker import Locker
from compat.locking.lockfile import Lock
from compat.locking.resolvers import PipToolsResolver, Resolver, Unresolvable, UvResolver
from compat.locking.settings import index_settings
from compat.locking.user_lock import OwnProject, UserLock
from compat.locking.user_locker import UserLocker
from compat.locking.uv import Uv
from compat.locking.wheelhouse import Wheelhouse, WheelSource
from compat.once import Once
from compat.planning.expansion import as_written, included
from compat.planning.forms import RUNNING_PYTHON
from compat.planning.matrix import Matrix
from compat.planning.selection import Selection
from compat.planning.stack import Stack
from compat.running.checklist import check_requirements
from compat.running.comparison import Base, Comparison
from compat.running.offline.bundle import MATRIX_FOLDER, MODELS, Bundle
from compat.running.user_locks.places import Places, is_project
from compat.running.user_locks.project import read_project
from compat.running.user_locks.reading import checked_names, read_user_lock, with_indexes
from compat.running.workload import Workload, prepare, with_tiny_model


class Packages:
    def __init__(
        self,
        matrix: Matrix,
        resolver: str = "uv",
        frozen_at: str | None = None,
        fetched: Bundle | None = None,
        *,
        installs_project: bool = False,
    ) -> None:
        """No upload after `frozen_at` enters a lock. With `fetched`, no index is asked.

        The project is installed if the matrix or its base names it, or with `installs_project`.
        """
        self.matrix = matrix
        self.fetched = fetched
        self._resolver = resolver
        self._frozen_at = frozen_at
        self._installs_project = installs_project or bool(matrix.project)
        self._cache = Cache()
        self._user_locks: list[UserLock] = []
        self._bases: Once[UserLock] = Once()
        if matrix.base_label and not fetched:
            base = self.base(matrix.python or RUNNING_PYTHON) if matrix.base else None
            named = checked_names(base) if base else set()
            if self.project.name and self.project.is_package and self.project.goes_with(base):
                named.add(self.project.name)
            self.matrix = replace(matrix, named=tuple(sorted({*matrix.named, *named})))

    @cached_property
    def root(self) -> Path:
        """The project's folder, from which the paths in locks start."""
        matrix = self.matrix
        beside = matrix.base_path.parent.resolve() if matrix.base_path else None
        return matrix.project_folder or (beside if beside and is_project(beside) else matrix.folder)

    @cached_property
    def project(self) -> OwnProject:
        return read_project(self.root, self.matrix.project_extras, is_wanted=self._installs_project)

    def base(self, python: str) -> UserLock:
        path = self.matrix.base_path
        assert path
        return self._bases(python, lambda: self.read_lock(path, python))

    def read_lock(self, path: Path, python: str, as_committed: Callable[[Path], Path] = Path) -> UserLock:
        """Read every lock before `index` is used: the indexes that they name are then asked too."""
        lock = read_user_lock(
            path, python, self.project, Places(self.root, path.absolute().parent, as_committed)
        )
        lock.may_move = python != (self.matrix.python or python)
        self._user_locks.append(lock)
        return lock

    @cached_property
    def index(self) -> Index:
        settings = index_settings(self.matrix.sources)
        if self._user_locks or (self.matrix.project and not self.fetched):
            settings = with_indexes(settings, self.matrix.sources, self._user_locks, self.project)
        return Index(settings, self._cache.area("index"))

    @cached_property
    def uv(self) -> Uv:
        return Uv(self.index.settings, self._cache.uv)

    @cached_property
    def locker(self) -> Locker:
        resolver: Resolver = UvResolver(self.uv, self.index)
        if self._resolver == "pip-tools":
            resolver = PipToolsResolver(self.uv, self.index, self._cache.area("pip"))
        return Locker(self.index, resolver, self._cache.area("resolved"), self._frozen_at)

    @cached_property
    def user_locker(self) -> UserLocker:
        has_project = self._user_locks or self.matrix.project
        return UserLocker(
            self.locker, self.wheelhouse, self.project if has_project else None, self.matrix.as_of
        )

    @cached_property
    def wheelhouse(self) -> Wheelhouse:
        return Wheelhouse(self.index, self.uv, self._cache.area("wheels"), self.root)

    @property
    def wheels(self) -> WheelSource:
        return self.fetched or self.wheelhouse

    def workload(self) -> Workload:
        matrix, fetched, asked = self.matrix, self.fetched, self.matrix.workload
        models = fetched.folder / MODELS if fetched else self._cache.area("models")
        base = fetched.folder / MATRIX_FOLDER if fetched else matrix.folder
        found = prepare(asked.model, asked.tasks, asked.steps, base=base, store=models, offline=bool(fetched))
        is_wanted = any(check.workload for check in matrix.check)
        return with_tiny_model(found, self._cache.area("models")) if is_wanted else found

    def comparison(self) -> Comparison:
        """Return what `usage` and `handoff` compare with. If the base cannot be locked, its own row says why."""
        matrix, base = self.matrix, None
        if matrix.base:
            stack = included(replace(matrix, include=()), as_written, Selection())[0]
            with suppress(Unresolvable, MachineError):
                base = Base(stack, self.lock(stack))
        return Comparison(base, self.root if matrix.project and not self.fetched else None)

    def lock(self, stack: Stack, constraints: Iterable[str] = ()) -> Lock:
        """Lock a stack, with what the matrix's checks add to it unless it stands on a base."""
        if self.matrix.base and not self.fetched:
            return self.user_locker.on_base(stack, self.base(stack.python), constraints)
        source = self.fetched or self.user_locker
        return source.lock(stack, check_requirements(self.matrix, stack), constraints)
