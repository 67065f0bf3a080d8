"""A venv for each lock, linked from one cache."""

import fcntl
import os
import platform
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.metadata import PathDistribution
from itertools import count
from pathlib import Path
from typing import Literal

from compat import processes
from compat.environments import integrity, uv_cache
from compat.environments.base import Environment, Interpreter
from compat.environments.cache import Cache
from compat.environments.eviction import READY, Eviction
from compat.environments.health import Health
from compat.environments.manifests import Manifest, Manifests, wheel_id
from compat.environments.programs import mend_programs
from compat.environments.sealed import read_sealed, write_sealed
from compat.environments.wheel_checks import WheelChecks
from compat.flocks import locked
from compat.harness import inventory
from compat.locking.index import Index, by_address
from compat.locking.lockfile import Lock
from compat.locking.uv import Uv, machine_error
from compat.locking.wheelhouse import WheelSource
from compat.once import Once
from compat.planning.forms import RUNNING_PYTHON
from compat.planning.stack import Stack


class VenvRunner:
    name: Literal["venv"] = "venv"

    def __init__(
        self,
        cache: Cache,
        uv: Uv,
        index: Index,
        manifests: Manifests,
        before_download: Callable[[Stack, int, int], None],
        wheels: WheelSource,
        is_offline: bool = False,
    ) -> None:
        """`before_download` is told the files and bytes that a build will fetch, and may refuse.

        `wheels` gives those that no index has. Offline it gives all.
        """
        self._wheels = wheels
        self._is_offline = is_offline
        self._cache = cache
        self._uv = uv
        self._index = index
        self._manifests = manifests
        self._before_download = before_download
        self._eviction = Eviction(cache)
        self._wheel_checks = WheelChecks(cache.area("manifests"), uv.cache)
        self._health = Health(on_damage=self._wheel_checks.forget)
        self._interpreters: Once[str] = Once()

    def base(self, python: str) -> None:
        return None

    def interpreter(self, python: str) -> str:
        if python == RUNNING_PYTHON:
            return f"Python {platform.python_version()}"
        return self._interpreters(
            python, lambda: processes.run([self._uv.python(python), "-V"]).stdout.strip()
        )

    @contextmanager
    def environment(self, lock: Lock, stack: Stack) -> Iterator[Interpreter]:
        with ExitStack() as held:
            with locked(self._cache.area("envs") / f"{lock.name}.build") as building:
                venv = self._sound_venv(lock, stack, building, held)
            self._eviction.used(venv)
            held.enter_context(self._health.watching(venv, lock))
            variables = {"PYTHONNOUSERSITE": "1", "VIRTUAL_ENV": str(venv), "COMPAT_SHARES_FILES": str(venv)}
            yield Interpreter(str(venv / "bin" / "python"), variables)

    def verify(self, lock: Lock, stack: Stack, environment: Environment | None = None) -> str | None:
        venv = Path(environment.python).parent.parent if environment else None
        damage = self._health.verify(lock, venv)
        program = mend_programs(self._cache.area("programs"))
        return damage or (program and f"compat's own {program} was missing or changed")

    def close(self) -> None:
        self._eviction.trim()

    def _sound_venv(self, lock: Lock, stack: Stack, building: int, held: ExitStack) -> Path:
        """Other jobs may still hold a damaged venv, so its replacement is then built beside it.

        Where a check may be doing the damage, each job has a venv to itself, and the damage shows whose it is.
        """
        is_shared = not self._health.is_suspect(lock)
        for number in count():
            venv = self._cache.area("envs") / (f"{lock.name}-{number}" if number else lock.name)
            with suppress(BlockingIOError), ExitStack() as trying:
                use = trying.enter_context(locked(venv.with_suffix(".use"), shared=is_shared, wait=False))
                if not self._is_ready(venv, stack):
                    fcntl.flock(use, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    with self._eviction.held_off():
                        self._build(venv, lock, stack, building)
                        if is_shared:
                            fcntl.flock(use, fcntl.LOCK_SH)
                if not is_shared:
                    self._health.isolate(venv)
                held.enter_context(trying.pop_all())
                break
        return venv

    def _is_ready(self, venv: Path, stack: Stack) -> bool:
        marker = read_sealed(venv / READY)
        # A venv names its own place and its interpreter's, so it does not survive a move of either.
        if not marker or marker["place"] != str(venv) or not (venv / "bin" / "python").exists():
            return False
        is_known = all(self._manifests.get(wheel) for wheel in marker["wheels"])
        is_current = marker["interpreter"] == self.interpreter(stack.python)
        return is_known and is_current and self._health.is_sound(venv)

    def _build(self, venv: Path, lock: Lock, stack: Stack, building: int) -> None:
        """In place, with the marker last. uv inherits the build lock, so an orphan of a killed run is waited for."""
        site = venv / "lib" / f"python{stack.python}" / "site-packages"
        try:
            files, local = self._fill(venv, site, lock, stack, building)
            manifests = self._take_stock(site, lock)
            files |= self._share_bytecode(venv, site, manifests, local)
            marker = {
                "place": str(venv),
                "interpreter": self.interpreter(stack.python),
                "wheels": {wheel: manifest.size for wheel, manifest in manifests.items()},
                "folders": sum(len(manifest.source_folders) for manifest in manifests.values()),
                "dist_infos": {wheel: path.name for wheel, path in _dist_infos(site, lock).items()},
                "snapshot": integrity.write_snapshot(venv, files),
            }
            write_sealed(venv / READY, marker)
        except BaseException:
            shutil.rmtree(venv, ignore_errors=True)
            raise
        self._health.built(venv)

    def _fill(
        self, venv: Path, site: Path, lock: Lock, stack: Stack, building: int
    ) -> tuple[integrity.FileStates, dict[str, str]]:
        """Installs the lock, and once more from fresh downloads if uv's cache gave damaged files.

        Also returns what `_install` does.
        """
        python, renewed = self._uv.python(stack.python), set[str]()
        while True:
            (venv / READY).unlink(missing_ok=True)
            shutil.rmtree(venv, ignore_errors=True)
            result = self._uv("venv", "--no-project", "--python", python, venv, keep=[building])
            if result.returncode:
                raise machine_error("could not make a venv", result.stderr)
            local = self._install(venv, lock, stack, building) if lock.pins else {}
            dist_infos = _dist_infos(site, lock)
            files, damaged = self._wheel_checks.inspect(venv, dist_infos, renewed)
            if not damaged:
                return files, local
            uv_cache.remove_releases(self._uv.cache, {dist_infos[wheel].name for wheel in damaged})
            for wheel in damaged:
                shutil.rmtree(self._cache.area("bytecode") / wheel, ignore_errors=True)
            renewed |= damaged

    def _install(self, venv: Path, lock: Lock, stack: Stack, building: int) -> dict[str, str]:
        """Returns the hash of each wheel that did not come from an index."""
        announce = partial(self._before_download, stack)
        local = [
            pin for pin in lock.pins.values() if self._is_offline or self._index.is_built_here(pin, lock)
        ]
        listed = [pin for pin in lock.pins.values() if pin not in local]
        wheels = self._wheels.wheels(lock, announce, local)
        lines = [by_address(wheel.pin.name, wheel.path.as_uri(), [wheel.sha256]) for wheel in wheels]
        hashes = {wheel_id(wheel.pin, lock): wheel.sha256 for wheel in wheels}
        lines += [self._index.install_line(pin, lock) for pin in listed]
        text = "\n".join(lines)
        command: tuple[str | Path, ...] = (
            "pip",
            "sync",
            "-",
            "--require-hashes",
            "--python",
            venv,
            *self._uv.sources,
        )
        if self._uv(*command, "--offline", text=text, keep=[building]).returncode == 0:
            return hashes
        uv_cache.remove_dead_pointers(self._uv.cache, lock.pins)
        if listed:
            bytecode = self._cache.area("bytecode")
            new = [pin for pin in listed if not (bytecode / wheel_id(pin, lock)).exists()]
            announce(len(new), sum(self._index.locate(pin, lock).size or 0 for pin in new))
        result = self._uv(*command, text=text, keep=[building])
        renewed: set[str] = set()
        while result.returncode and (damaged := uv_cache.blamed(result.stderr, lock.pins) - renewed):
            uv_cache.remove_packages(self._uv.cache, damaged)
            renewed |= damaged
            result = self._uv(*command, "--reinstall", text=text, keep=[building])
        if result.returncode:
            raise machine_error("could not install the lock", result.stderr)
        return hashes

    def _take_stock(self, site: Path, lock: Lock) -> dict[str, Manifest]:
        return {
            wheel: self._manifests.get(wheel)
            or self._manifests.add(wheel, inventory.describe(PathDistribution(path)))
            for wheel, path in _dist_infos(site, lock).items()
        }

    def _share_bytecode(
        self, venv: Path, site: Path, manifests: dict[str, Manifest], local: dict[str, str]
    ) -> dict[str, str]:
        """Each __pycache__ links to its wheel's own, so a module is compiled once for all venvs.

        That is safe: only the same wheel shares one, Python replaces a .pyc whole, and it checks the source's
        size and time before it trusts one. A source package is built anew for each torch, so the hashes in `local`
        keep its builds apart. Returns each link's target, by its path in the venv.
        """
        links, inside = {}, site.relative_to(venv)
        owners = Counter(folder for manifest in manifests.values() for folder in manifest.source_folders)
        for wheel, manifest in manifests.items():
            shared = self._cache.area("bytecode") / wheel
            shared.mkdir(exist_ok=True)
            made = set(os.listdir(shared))
            self._health.clean_bytecode(shared, made)
            for number, folder in enumerate(manifest.source_folders):
                if owners[folder] == 1:
                    name = f"{local.get(wheel, '')[:12]}{number}"
                    with suppress(FileExistsError):  # by another build, or shipped in the wheel
                        if name not in made:
                            os.mkdir(f"{shared}/{name}")
                    with suppress(FileExistsError):
                        os.symlink(f"{shared}/{name}", f"{site}/{folder}/__pycache__")
                        links[f"{inside}/{folder}/__pycache__"] = f"{shared}/{name}"
        return links


def _dist_infos(site: Path, lock: Lock) -> dict[str, Path]:
    """By wheel."""
    found = {uv_cache.package_of(path.name): path for path in site.glob("*.dist-info")}
    return {wheel_id(lock.pins[name], lock): path for name, path in found.items() if name in lock.pins}
