"""Builds a venv for each lock, linked from one cache, and replaces any that is found damaged."""

import fcntl
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.metadata import PathDistribution
from itertools import count
from pathlib import Path
from typing import Literal

from compat.environments import integrity, uv_cache
from compat.environments.base import Environment, Interpreter
from compat.environments.cache import Cache
from compat.environments.eviction import READY, Eviction
from compat.environments.integrity import BYTECODE, FileStates
from compat.environments.manifests import Manifest, Manifests, wheel_id
from compat.environments.programs import mend_programs
from compat.environments.sealed import read_sealed, write_sealed
from compat.environments.wheel_checks import WheelChecks
from compat.flocks import locked
from compat.harness import inventory
from compat.harness.write_guard import unshare
from compat.locking.index import Index, by_address
from compat.locking.lockfile import Lock
from compat.locking.uv import Uv, machine_error
from compat.locking.wheelhouse import WheelSource
from compat.planning.stack import Stack

_DAMAGED = "compat-damaged"  # says what was wrong, to the jobs of any run that still hold the venv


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
        self._sound: set[Path] = set()  # venvs and folders of bytecode seen whole since the last damage
        self._suspects: set[str] = set()  # the locks whose venv was found damaged after a job
        self._edited: set[str] = set()  # the files that were found changed, by their path in a venv

    def base(self, python: str) -> None:
        return None

    def interpreter(self, python: str) -> str:
        return f"Python {self._uv.full_version(python)}"

    @contextmanager
    def environment(self, lock: Lock, stack: Stack) -> Iterator[Interpreter]:
        with ExitStack() as held:
            with locked(self._cache.area("envs") / f"{lock.name}.build") as building:
                venv = self._sound_venv(lock, stack, building, held)
            with suppress(FileNotFoundError):
                os.utime(venv / READY)
            self._eviction.trim_if_full()
            variables = {"PYTHONNOUSERSITE": "1", "VIRTUAL_ENV": str(venv), "COMPAT_SHARES_FILES": str(venv)}
            yield Interpreter(str(venv / "bin" / "python"), variables)

    def verify(self, lock: Lock, stack: Stack, environment: Environment) -> str | None:
        program = mend_programs(self._cache.area("programs"))
        if damage := self._damage(Path(environment.python).parent.parent):
            self._suspects.add(lock.name)
        return damage or (program and f"compat's own {program} was missing or changed")

    def close(self) -> None:
        self._eviction.trim()

    def _sound_venv(self, lock: Lock, stack: Stack, building: int, held: ExitStack) -> Path:
        """Open the lock's venv. While other jobs still hold a damaged one, its replacement is built beside it.

        Where a check may be doing the damage, each job has a venv to itself, and the damage shows whose it is.
        """
        is_shared = lock.name not in self._suspects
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
                held.enter_context(trying.pop_all())
                break
        if not is_shared:  # it gets copies, in case a check changes the files again without Python
            for path in self._edited.copy():
                with suppress(FileNotFoundError):
                    unshare(str(venv / path))
        return venv

    def _is_ready(self, venv: Path, stack: Stack) -> bool:
        marker = read_sealed(venv / READY)
        # A venv names its own place and its interpreter's, so it does not survive a move of either.
        if not marker or marker["place"] != str(venv) or not (venv / "bin" / "python").exists():
            return False
        is_known = all(self._manifests.get(wheel) for wheel in marker["wheels"])
        if not is_known or marker["interpreter"] != self.interpreter(stack.python):
            return False
        return (venv in self._sound and not (venv / _DAMAGED).exists()) or not self._damage(venv)

    def _damage(self, venv: Path) -> str | None:
        """Scan a venv, and say what is wrong with it."""
        damage: str | None
        try:
            damage = (venv / _DAMAGED).read_text(errors="replace") or "its files were damaged"
        except OSError:
            marker = read_sealed(venv / READY)
            changes = integrity.changes_since_snapshot(venv, marker["snapshot"] if marker else "")
            damage = self._condemn(venv, changes) if changes else None
        if damage:  # venvs share their files, so any other may have it too
            self._sound.clear()
            self._wheel_checks.forget()
        else:
            self._sound.add(venv)
        return damage

    def _condemn(self, venv: Path, changes: dict[str, str]) -> str:
        """Mark a venv as damaged, and remove the damaged files' bytecode, which other venvs share."""
        paths = [path for path in changes if BYTECODE not in path] or list(changes)[:1]
        damage = f"{paths[0].rpartition('site-packages/')[2]} {changes[paths[0]]}"
        if len(paths) > 1:
            damage += f", and {len(paths) - 1} more damaged"
        with suppress(OSError):
            (venv / _DAMAGED).write_text(damage, errors="replace")
        self._edited.update(path for path in paths if changes[path] == "was changed" and BYTECODE not in path)
        for path in (venv / name for name in changes):
            folder = path.parent if path.parent.name == BYTECODE else path.parent / BYTECODE
            with suppress(OSError):
                for compiled in folder.iterdir():
                    if compiled.name.partition(".")[0] == path.name.partition(".")[0]:
                        compiled.unlink()
        return damage

    def _build(self, venv: Path, lock: Lock, stack: Stack, building: int) -> None:
        """Build in place, and write the marker last. uv inherits the build lock, so an orphan is waited for."""
        site = venv / "lib" / f"python{stack.python}" / "site-packages"
        renewed: set[str] = set()
        try:
            while True:  # again, from fresh downloads, if uv's cache gave damaged files
                built_here = self._install(venv, lock, stack, building)
                dist_infos = _dist_infos(site, lock)
                files, damaged = self._wheel_checks.inspect(venv, dist_infos, renewed)
                if not damaged:
                    break
                uv_cache.remove_releases(self._uv.cache, {dist_infos[wheel].name for wheel in damaged})
                for wheel in damaged:
                    shutil.rmtree(self._cache.area("bytecode") / wheel, ignore_errors=True)
                renewed |= damaged
            manifests = {
                wheel: self._manifests.get(wheel)
                or self._manifests.add(wheel, inventory.describe(PathDistribution(path)))
                for wheel, path in dist_infos.items()
            }
            files |= self._share_bytecode(venv, site, manifests, built_here)
            marker = {
                "place": str(venv),
                "interpreter": self.interpreter(stack.python),
                "wheels": {wheel: manifest.size for wheel, manifest in manifests.items()},
                "folders": sum(len(manifest.source_folders) for manifest in manifests.values()),
                "dist_infos": {wheel: path.name for wheel, path in dist_infos.items()},
                "snapshot": integrity.write_snapshot(venv, files),
            }
            write_sealed(venv / READY, marker)
        except BaseException:
            shutil.rmtree(venv, ignore_errors=True)
            raise
        self._sound.add(venv)
        self._eviction.count(marker)

    def _install(self, venv: Path, lock: Lock, stack: Stack, building: int) -> dict[str, str]:
        """Make a new venv that holds the lock. Return the hash of each wheel that did not come from an index."""
        (venv / READY).unlink(missing_ok=True)
        shutil.rmtree(venv, ignore_errors=True)
        uv = partial(self._uv, keep=[building])
        result = uv("venv", "--no-project", "--python", self._uv.python(stack.python), venv)
        if result.returncode:
            raise machine_error("could not make a venv", result.stderr)
        if not lock.pins:
            return {}
        announce, pins = partial(self._before_download, stack), lock.pins.values()
        local = [pin for pin in pins if self._is_offline or self._index.is_built_here(pin, lock)]
        listed = [pin for pin in pins if pin not in local]
        wheels = self._wheels.wheels(lock, announce, local)
        lines = [by_address(wheel.pin.name, wheel.path.as_uri(), [wheel.sha256]) for wheel in wheels]
        lines += [self._index.install_line(pin, lock) for pin in listed]
        # Where the file system can clone, uv would, and every build would then have to hash its files.
        link_mode = f"--link-mode={os.environ.get('UV_LINK_MODE') or 'hardlink'}"
        options = ("--require-hashes", link_mode, f"--python={venv}", *self._uv.sources)
        sync = partial(uv, "pip", "sync", "-", *options, text="\n".join(lines))
        result = sync("--offline")
        if result.returncode:
            uv_cache.remove_dead_pointers(self._uv.cache, lock.pins)
            new = [pin for pin in listed if not (self._cache.area("bytecode") / wheel_id(pin, lock)).exists()]
            if new:
                announce(len(new), sum(self._index.locate(pin, lock).size or 0 for pin in new))
            result = sync()
        renewed: set[str] = set()
        while result.returncode and (damaged := uv_cache.blamed(result.stderr, lock.pins) - renewed):
            uv_cache.remove_packages(self._uv.cache, damaged)
            renewed |= damaged
            result = sync("--reinstall")
        if result.returncode:
            raise machine_error("could not install the lock", result.stderr)
        return {wheel_id(wheel.pin, lock): wheel.sha256 for wheel in wheels}

    def _share_bytecode(
        self, venv: Path, site: Path, manifests: dict[str, Manifest], built_here: dict[str, str]
    ) -> FileStates:
        """Link each __pycache__ to its wheel's own, so that a module is compiled once for all venvs.

        That is safe: only the same wheel shares one, Python replaces a .pyc whole, and it checks the source's
        size and time before it trusts one. A source package is built anew for each torch, so the hashes in
        `built_here` keep its builds apart. Return the links.
        """
        links: FileStates = {}
        inside = site.relative_to(venv)
        owners = Counter(folder for manifest in manifests.values() for folder in manifest.source_folders)
        for wheel, manifest in manifests.items():
            shared = self._cache.area("bytecode") / wheel
            shared.mkdir(exist_ok=True)
            made = set(os.listdir(shared))
            if shared not in self._sound:
                for name in made:
                    for edited in integrity.edited_bytecode(f"{shared}/{name}"):
                        (shared / name / edited).unlink(missing_ok=True)
                self._sound.add(shared)
            for number, folder in enumerate(manifest.source_folders):
                if owners[folder] == 1:
                    name = f"{built_here.get(wheel, '')[:12]}{number}"
                    if name not in made:
                        os.makedirs(f"{shared}/{name}", exist_ok=True)
                    with suppress(FileExistsError):  # the wheel ships one
                        os.symlink(f"{shared}/{name}", f"{site}/{folder}/{BYTECODE}")
                        links[f"{inside}/{folder}/{BYTECODE}"] = f"{shared}/{name}"
        return links


def _dist_infos(site: Path, lock: Lock) -> dict[str, Path]:
    """Find each wheel's dist-info folder."""
    found = {uv_cache.package_of(path.name): path for path in site.glob("*.dist-info")}
    return {wheel_id(lock.pins[name], lock): path for name, path in found.items() if name in lock.pins}
