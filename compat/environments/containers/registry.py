"""Finding, pulling and pushing images. Logins are the ones that `docker login` stored."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from docker.errors import APIError, NotFound
from docker.utils import parse_repository_tag

from compat.environments.containers.daemon import Streams, engine, stopped
from compat.errors import InputError

_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REPOSITORY = rf"(?:(?:[A-Za-z0-9.-]+|\[[0-9a-fA-F:]+\])(?::\d+)?/)?{_PART}(?:/{_PART})*"
_NAME = rf"{_REPOSITORY}(?::\w[\w.-]{{0,127}})?(?:@sha256:[0-9a-f]{{64}})?"
_LONGEST = 500


@dataclass(frozen=True)
class Image:
    id: str
    size: int  # bytes, with the layers below
    python_path: str  # its own PYTHONPATH


def check_name(option: str, name: str) -> None:
    """Refuse a bad name without repeating it, since a password is one way to get a name wrong."""
    if len(name) > _LONGEST or not re.fullmatch(_NAME, name, re.ASCII):
        raise InputError(f"{option}: not an image's name. Write one as registry.example.org/team/image:tag.")


def check_repository(name: str) -> None:
    if len(name) > _LONGEST or not re.fullmatch(_REPOSITORY, name, re.ASCII):
        raise InputError(
            "--push: not a repository. Write one with no tag, as registry.example.org/team/stacks."
        )


def find(name: str) -> Image | None:
    with engine("look for an image") as api:
        try:
            found = api.inspect_image(name)  # type: ignore[no-untyped-call, unused-ignore]
        except NotFound:
            return None
    variables = dict(line.partition("=")[::2] for line in (found.get("Config") or {}).get("Env") or ())
    return Image(found["Id"], found["Size"], variables.get("PYTHONPATH", ""))


def find_or_pull(name: str, streams: Streams, say: Callable[[str], None], fix: str) -> Image:
    if image := find(name):
        return image
    say(f"pulling {name}")
    doing, (repository, tag) = f"pull {name}", parse_repository_tag(name)
    with engine(doing, fix) as api:
        list(streams.follow(api, lambda: api.pull(repository, tag, stream=True, decode=True)))
    if image := find(name):
        return image
    raise stopped(doing)


def push(image: str, repository: str, tag: str, streams: Streams) -> str:
    """Push an image, and return the name by which exactly this image can be pulled."""
    doing, fix = "push the image", "Check the repository's name, and `docker login`."
    digest = None
    with engine(doing, fix) as api:
        api.tag(image, repository, tag)
        try:
            for event in streams.follow(api, lambda: api.push(repository, tag, stream=True, decode=True)):
                if found := re.search(r"digest: (sha256:[0-9a-f]{64})", event.get("status", "")):
                    digest = found[1]
        finally:
            with suppress(APIError):  # a second name would keep the image from `compat clean`
                api.remove_image(f"{repository}:{tag}")
    if digest is None:
        raise stopped(doing)
    return f"{repository}@{digest}"
