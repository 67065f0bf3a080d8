"""An image for each lock, named by what it is made from, so that an unchanged lock builds nothing."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from compat.digest import digest
from compat.environments.base import Environment
from compat.environments.cache import Cache
from compat.environments.containers import building, registry, usage, variables
from compat.environments.containers.container import Container
from compat.environments.containers.daemon import Streams, engine
from compat.environments.containers.layers import Layer, layers
from compat.environments.containers.limits import ContainerLimits
from compat.environments.containers.ownership import IMAGE_LABEL, ContainerOwner, owner, repository, sweep
from compat.environments.containers.registry import Image
from compat.environments.eviction import Eviction
from compat.environments.manifests import Manifests, wheel_id
from compat.errors import MachineError
from compat.flocks import locked
from compat.locking.lockfile import Lock, Pin
from compat.locking.wheelhouse import Wheel, Wheelhouse, WheelSource
from compat.once import Once
from compat.planning.stack import Stack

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
        """What a check writes to its container is discarded with it, so an image stays whole."""

    def image(self, lock: Lock, stack: Stack) -> Image:
        """Builds it unless it exists. It is then known by `tag(stack)`."""

        def named() -> Image:
            image = self._images(lock.name, lambda: self._image(lock, stack))
            with engine("name the image") as api:
                api.tag(image.id, repository(self._cache), stack.id)
            return image

        return self._images((lock.name, stack.id), named)

    def tag(self, stack: Stack) -> str:
        return f"{repository(self._cache)}:{stack.id}"

    def push(self, lock: Lock, stack: Stack, to: str) -> str:
        return registry.push(self.image(lock, stack).id, to, stack.id, self._streams)

    def close(self) -> None:
        """After an interrupt, this also ends the downloads and builds that are under way."""
        with self._guard:
            self._is_closed = True
        self._streams.close()
        if isinstance(self._wheels, Wheelhouse):
            self._wheels.stop()
        if self._run:
            with suppress(MachineError):  # the next run does it
                if removed := usage.trim(self._cache):
                    self._say(f"removed {removed} unused image{'s' * (removed > 1)}: see COMPAT_CACHE_LIMIT")
            self._run.close()
        if self.built:
            self._eviction.trim()

    def _begun(self) -> ContainerOwner:
        with self._guard:
            if self._is_closed:
                raise MachineError("the run was interrupted.", "terminated")
            if self._run is None:
                if removed := sweep(self._cache):
                    self._say(f"removed {removed} container{'s' * (removed > 1)} of an earlier run")
                self._run = ContainerOwner(self._cache)
                mounted = [*self._limits.mounts, *variables.setting_files(os.environ)]
                for name in variables.unseen_settings(os.environ, mounted):
                    self._say(
                        f"{name} is left out where containers lack its paths: see COMPAT_CONTAINER_MOUNTS"
                    )
            return self._run

    def _container(self, image: Image, python: str) -> Container:
        return Container(python, image.id, self._begun().labels, self._limits, image.python_path)

    def _base(self, python: str) -> Image:
        def find() -> Image:
            self._begun()
            return registry.find_or_pull(name, self._streams, self._say, _NO_BASE)

        name = self._base_image or f"python:{python}-slim"
        return self._bases(name, find)

    def _image(self, lock: Lock, stack: Stack) -> Image:
        image, tags = self._base(stack.python), []
        below: list[Pin] = []
        try:
            if self._base_image is None:
                step = self._step(image, "compiler", [], stack)
                image = self._noted(step, image, self._with_compiler(step))
                tags.append(step.tag)
            for layer in layers(lock):
                step = self._step(image, layer.name, [pin.requirement() for pin in layer.pins], stack)
                image = self._noted(step, image, self._with_layer(step, image, layer, below, lock, stack))
                tags.append(step.tag)
                below += layer.pins
        finally:
            usage.keep_together(self._cache, tags)
        self._take_stock(image, lock)
        return image

    def _noted(self, step: building.Step, parent: Image, image: Image) -> Image:
        usage.note_use(self._cache, step.tag, image.size - parent.size)
        return image

    def _with_compiler(self, step: building.Step) -> Image:
        with self._claimed(step):
            if image := registry.find(step.tag):
                return image
            self._say(f"adding a compiler to the base image of Python {step.python}")
            building.add_compiler(step, self._streams)
            return self._made(step)

    def _with_layer(
        self, step: building.Step, parent: Image, layer: Layer, below: Sequence[Pin], lock: Lock, stack: Stack
    ) -> Image:
        if layer.name == "stack":
            labels = {**step.labels, "compat.stack": stack.id, "compat.lock": lock.name}
            step = replace(step, labels=labels)
        with self._claimed(step):
            if image := registry.find(step.tag):
                return image
            wheels = self._wheels.wheels(lock, partial(self._before_download, stack), layer.pins)
            what, started = f"the {layer.name} layer of {stack.id}", time.monotonic()
            self._say(f"building {what}: {len(wheels)} packages")
            step = replace(step, requirements=_part(lock, [*below, *map(_pin, wheels)]).text, wheels=wheels)
            building.add_wheels(step, self._begun(), self._streams, lambda line: self._say(f"{what}: {line}"))
            image = self._made(step)
        self._say(
            f"built {what}: {(image.size - parent.size) / 1e6:.0f} MB ({time.monotonic() - started:.0f} s)"
        )
        return image

    def _step(self, parent: Image, name: str, content: Sequence[str], stack: Stack) -> building.Step:
        tag = f"{repository(self._cache)}:layer-{name}-{digest([parent.id, self._recipe, stack.python, content])}"
        labels = {IMAGE_LABEL: owner(self._cache)} if parent == self._base(stack.python) else {}
        return building.Step(self._container(parent, f"python{stack.python}"), stack.python, tag, labels)

    def _claimed(self, step: building.Step) -> AbstractContextManager[int]:
        """Stacks that share a layer, in this run or another, build it once."""
        return locked(self._cache.area("envs") / f"{step.tag.partition(':')[2]}.build")

    def _made(self, step: building.Step) -> Image:
        image = registry.find(step.tag)
        if image is None:
            raise MachineError("an image was removed as soon as it was built. Run again.")
        self.built.add(image.id)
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


def _part(lock: Lock, pins: Sequence[Pin]) -> Lock:
    header = [line for line in lock.text.splitlines() if line.startswith("#")]
    # The build sees only the wheels that it is served, so a pin's address would be of no use to it.
    lines = [replace(pin, source="").requirement() for pin in sorted(pins, key=lambda pin: pin.name)]
    return Lock("\n".join([*header, *lines, ""]))


def _pin(wheel: Wheel) -> Pin:
    """A wheel that was built here from a locked source archive has a hash of its own."""
    return replace(wheel.pin, hashes=tuple(dict.fromkeys([*wheel.pin.hashes, wheel.sha256])))
