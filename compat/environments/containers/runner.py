"""Builds an image for each lock, named by what it is made from, so that an unchanged lock builds nothing."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from compat.digest import digest
from compat.environments.base import Environment
from compat.environments.cache import Cache
from compat.environments.containers import building, ownership, registry
from compat.environments.containers.container import (
    Container,
    ContainerLimits,
    setting_files,
    unseen_settings,
)
from compat.environments.containers.daemon import Streams, engine
from compat.environments.containers.ownership import ContainerOwner
from compat.environments.containers.registry import Image
from compat.environments.eviction import Eviction, in_use
from compat.environments.existing import ExistingRunner
from compat.environments.manifests import Manifests, wheel_id
from compat.errors import InputError, MachineError
from compat.flocks import locked
from compat.locking.lockfile import Lock, Pin
from compat.locking.wheelhouse import Wheel, Wheelhouse, WheelSource
from compat.once import Once
from compat.planning.stack import Stack
from compat.sizes import in_words

_NO_BASE = "Give --base-image an image that the engine has. images/debootstrap.sh makes one with no registry."


class ContainerRunner:
    name: Literal["docker"] = "docker"

    def __init__(
        self,
        cache: Cache,
        wheels: WheelSource,
        manifests: Manifests,
        programs: Path,
        base_image: str | None,
        before_download: Callable[[Stack, int, int], None],
        say: Callable[[str], None],
    ) -> None:
        """The engine is not contacted before a stack needs it."""
        if base_image is not None:
            registry.check_name("--base-image", base_image)
        self._cache = cache
        self._wheels = wheels
        self._manifests = manifests
        self._programs = programs
        self._base_image = base_image
        self._before_download = before_download
        self._say = say
        self._limits = ContainerLimits.from_variables()
        self._eviction = Eviction(cache)
        self._recipe = digest(building.dockerfile().decode())
        self._streams = Streams()
        self._bases: Once[Image] = Once()
        self._images: Once[Image] = Once()
        self._guard = threading.Lock()
        self._run: ContainerOwner | None = None
        self._is_closed = False
        self.built: set[str] = set()  # the ids of the images made in this run

    def base(self, python: str) -> str:
        return self._base(python).id

    def interpreter(self, python: str) -> str:
        return f"Python {python} of {self.base(python)}"

    @contextmanager
    def environment(self, lock: Lock, stack: Stack) -> Iterator[Container]:
        yield self._container(self.image(lock, stack), building.PYTHON)

    def verify(self, lock: Lock, stack: Stack, environment: Environment) -> None:
        """Find no damage, since what a check writes to its container is discarded with it."""

    def image(self, lock: Lock, stack: Stack) -> Image:
        """Build the image unless it exists, and name it `tag(stack)`."""

        def named() -> Image:
            image = self._images(lock.name, lambda: self._image(lock, stack))
            with engine("name the image") as api:
                api.tag(image.id, ownership.repository(self._cache), stack.id)
            return image

        return self._images((lock.name, stack.id), named)

    def tag(self, stack: Stack) -> str:
        return f"{ownership.repository(self._cache)}:{stack.id}"

    def push(self, lock: Lock, stack: Stack, to: str) -> str:
        return registry.push(self.image(lock, stack).id, to, stack.id, self._streams)

    def close(self) -> None:
        """Tidy up, and after an interrupt end the downloads and builds that are under way."""
        with self._guard:
            self._is_closed = True
        self._streams.close()
        if isinstance(self._wheels, Wheelhouse):
            self._wheels.stop()
        if self._run:
            with suppress(MachineError):  # the next run does it
                if removed := ownership.trim(self._cache):
                    self._say(f"removed {removed} unused image{'s' * (removed > 1)}: see COMPAT_CACHE_LIMIT")
            self._run.close()
        if self.built:
            self._eviction.trim()

    def _owner(self) -> ContainerOwner:
        with self._guard:
            if self._is_closed:
                raise MachineError("the run was interrupted.", "terminated")
            if self._run is None:
                if removed := ownership.sweep(self._cache):
                    self._say(f"removed {removed} container{'s' * (removed > 1)} of an earlier run")
                self._run = ContainerOwner(self._cache)
                mounted = [*self._limits.mounts, *setting_files(os.environ)]
                for name in unseen_settings(os.environ, mounted):
                    self._say(
                        f"{name} is left out where containers lack its paths: see COMPAT_CONTAINER_MOUNTS"
                    )
            return self._run

    def _container(self, image: Image, python: str) -> Container:
        return Container(python, image.id, self._owner().labels, self._limits, image.python_path)

    def _base(self, python: str) -> Image:
        def find() -> Image:
            self._owner()
            return registry.find_or_pull(name, self._streams, self._say, _NO_BASE)

        name = self._base_image or f"python:{python}-slim"
        return self._bases(name, find)

    def _image(self, lock: Lock, stack: Stack) -> Image:
        image, tags = self._base(stack.python), []
        layers = building.layers(lock)
        if self._base_image is None:
            layers = {"compiler": [], **layers}
        below: list[Pin] = []
        try:
            for layer, pins in layers.items():
                content = digest([image.id, self._recipe, stack.python, [pin.requirement() for pin in pins]])
                name, parent = f"layer-{layer}-{content}", image
                tag = f"{ownership.repository(self._cache)}:{name}"
                # Stacks that share a layer, in this run or another, build it once.
                with locked(self._cache.area("envs") / f"{name}.build"):
                    image = registry.find(tag) or self._build(tag, parent, layer, below, lock, stack)
                ownership.note_use(self._cache, tag, image.size - parent.size)
                tags.append(tag)
                below += pins
        finally:
            ownership.date_alike(self._cache, tags)
        self._take_stock(image, lock)
        return image

    def _build(
        self, tag: str, parent: Image, layer: str, below: list[Pin], lock: Lock, stack: Stack
    ) -> Image:
        labels = {}
        if parent == self._base(stack.python):  # the layers above inherit it
            labels[ownership.IMAGE_LABEL] = ownership.owner(self._cache)
        if layer == "stack":
            labels |= {"compat.stack": stack.id, "compat.lock": lock.name}
        step = building.Step(self._container(parent, f"python{stack.python}"), stack.python, tag, labels)
        if layer != "compiler":
            pins = building.layers(lock)[layer]
            wheels = self._wheels.wheels(lock, partial(self._before_download, stack), pins)
            step = replace(step, requirements=_requirements(lock, below, wheels), wheels=wheels)
        what, started = f"the {layer} layer of {stack.id}", time.monotonic()
        self._say(f"building {what}" + (f": {len(step.wheels)} packages" if step.wheels else ""))
        building.build(step, self._owner(), self._streams, lambda line: self._say(f"{what}: {line}"))
        image = registry.find(tag)
        if image is None:
            raise MachineError("an image was removed as soon as it was built. Run again.")
        self.built.add(image.id)
        self._say(f"built {what}: {in_words(image.size - parent.size)} ({time.monotonic() - started:.0f} s)")
        return image

    def _take_stock(self, image: Image, lock: Lock) -> None:
        unknown = [pin for pin in lock.pins.values() if not self._manifests.get(wheel_id(pin, lock))]
        if not unknown:
            return
        inventory = self._container(image, building.PYTHON).inventory(self._programs)
        if isinstance(inventory, str):
            raise MachineError(f"could not list the image's packages. {inventory}")
        for pin in unknown:
            if described := inventory["packages"].get(pin.name):
                self._manifests.add(wheel_id(pin, lock), described)


def _requirements(lock: Lock, below: list[Pin], wheels: list[Wheel]) -> str:
    """Write the part of a lock that an image holds after these wheels."""
    # A wheel that was built here from a locked source archive has a hash of its own.
    added = [replace(w.pin, hashes=tuple(dict.fromkeys([*w.pin.hashes, w.sha256]))) for w in wheels]
    header = [line for line in lock.text.splitlines() if line.startswith("#")]
    # The build sees only the wheels that it is served, so a pin's address would be of no use to it.
    lines = [replace(pin, source="").requirement() for pin in sorted(below + added, key=lambda pin: pin.name)]
    return "\n".join([*header, *lines, ""])


@contextmanager
def inspected_image(
    name: str, cache: Cache, programs: Path, say: Callable[[str], None]
) -> Iterator[ExistingRunner]:
    """Open an image that was built elsewhere, with the Python on its PATH and without its entrypoint or user."""
    registry.check_name("--image", name)
    limits = ContainerLimits.from_variables()
    image = registry.find_or_pull(name, Streams(), say, "Check the name, and `docker login`.")
    with in_use(cache), closing(ContainerOwner(cache)) as run:
        ownership.sweep(cache)
        for command in ("python", "python3"):
            container = Container(command, image.id, run.labels, limits, image.python_path)
            inventory = container.inventory(programs)
            if not isinstance(inventory, str):
                yield ExistingRunner.of(replace(container, python=inventory["executable"]), inventory)
                return
    raise InputError(
        f"--image {name}: no Python 3.9 or later that this user can run is on its PATH. {inventory}"
    )
