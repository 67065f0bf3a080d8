"""An image that compat did not build, or built elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from compat.environments.cache import Cache
from compat.environments.containers import registry
from compat.environments.containers.container import Container
from compat.environments.containers.daemon import Streams
from compat.environments.containers.limits import ContainerLimits
from compat.environments.containers.ownership import ContainerOwner, sweep
from compat.environments.eviction import in_use
from compat.environments.existing import ExistingRunner
from compat.errors import InputError


@contextmanager
def inspected_image(
    name: str, cache: Cache, programs: Path, say: Callable[[str], None]
) -> Iterator[ExistingRunner]:
    """Its entrypoint and its user are set aside; its Python is the one on its PATH."""
    registry.check_name("--image", name)
    limits = ContainerLimits.from_variables()
    image = registry.find_or_pull(name, Streams(), say, "Check the name, and `docker login`.")
    with in_use(cache), closing(ContainerOwner(cache)) as run:
        sweep(cache)
        for command in ("python", "python3"):
            container = Container(command, image.id, run.labels, limits, image.python_path)
            inventory = container.inventory(programs)
            if not isinstance(inventory, str):
                yield ExistingRunner.of(replace(container, python=inventory["executable"]), inventory)
                return
    raise InputError(
        f"--image {name}: no Python 3.9 or later that this user can run is on its PATH. {inventory}"
    )
