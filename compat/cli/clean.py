"""compat clean"""

import argparse
import time
from pathlib import Path

from compat import clock
from compat.cli.consulting import days
from compat.cli.output import emit_json, say
from compat.environments.cache import Cache
from compat.environments.containers.daemon import NoEngine
from compat.environments.containers.ownership import Cleaned, clean, trim
from compat.environments.eviction import empty, in_use
from compat.errors import Exit, MachineError
from compat.records.store import Store
from compat.report.folder import publish_folder
from compat.sizes import in_words


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--older-than",
        type=days,
        metavar="DAYS",
        help="free only the images unused for DAYS days, and logs of that age in --out; every record stays",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("compat-out"),
        metavar="DIR",
        help="for --older-than; default: %(default)s",
    )


def execute(args: argparse.Namespace) -> Exit:
    return _clean_all(args) if args.older_than is None else _clean_old(args)


def _clean_old(args: argparse.Namespace) -> Exit:
    if (store := Store(args.out)).stacks:
        publish_folder(store, clock.end_of_day(clock.now(), -args.older_than))
    images = trim(Cache(), time.time() - args.older_than * 24 * 3600)
    if args.json:
        emit_json({"images": images})
    else:
        logs = f"Dropped the old logs in {args.out}." if store.stacks else f"{args.out} holds no results."
        print(f"Removed {images} images. {logs}")
    return Exit.YES


def _clean_all(args: argparse.Namespace) -> Exit:
    cache = Cache()
    try:
        with in_use(cache, alone=True):
            had_images = any(cache.path("envs").glob("layer-*"))
            freed = empty(cache)
            cleaned = _clean_engine(cache, had_images)
    except BlockingIOError:
        raise MachineError(f"a run is using {cache.root}. Clean when it has ended.") from None
    if args.json:
        emit_json(
            {"freed_bytes": freed + cleaned.freed, "images": cleaned.images, "containers": cleaned.containers}
        )
    else:
        if cleaned.images or cleaned.containers:
            print(
                f"Removed {cleaned.images} images ({in_words(cleaned.freed)}) and {cleaned.containers} containers."
            )
        print(f"Freed {in_words(freed)} in {cache.root}. Output folders are untouched.")
    return Exit.YES


def _clean_engine(cache: Cache, had_images: bool) -> Cleaned:
    try:
        return clean(cache)
    except NoEngine as error:
        if had_images:
            say(f"compat: the images stay, since {error}")
        return Cleaned()
