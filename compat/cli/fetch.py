"""compat fetch"""

import argparse
import json
from functools import partial
from pathlib import Path

from compat.cli import arguments
from compat.cli.output import emit_json, say
from compat.cli.planned import plan
from compat.environments.cache import Cache
from compat.environments.eviction import in_use
from compat.errors import Exit
from compat.locking.resolvers import Unresolvable
from compat.planning.frozen import FrozenPlan
from compat.redact import without_addresses
from compat.running.backends import before_download
from compat.running.offline.bundle import PLAN
from compat.running.offline.writer import BundleWriter
from compat.running.progress import Progress
from compat.sizes import in_words


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_matrix(parser)
    arguments.add_resolver(parser)
    parser.add_argument("--to", type=Path, required=True, metavar="DIR", help="the folder to fill")


def execute(args: argparse.Namespace) -> Exit:
    planned = plan(args)
    packages, stacks, cache = planned.packages, planned.stacks, Cache()
    writer = BundleWriter(args.to, packages.matrix, say)
    refusals, progress = {}, Progress()
    progress.expect(stacks)
    with in_use(cache):
        writer.add_workload(packages.workload(), cache.area("models"))
        writer.add_own_checks()
        for number, stack in enumerate(stacks, 1):
            say(f"[{number}/{len(stacks)}] {progress.name(stack)}")
            try:
                lock = packages.lock(stack)
            except Unresolvable as refusal:
                refusals[stack.id] = without_addresses(str(refusal))
                continue
            wheels = packages.wheels.wheels(lock, partial(before_download, progress, stack))
            writer.add_lock(stack.id, lock, wheels)
    writer.add_text(PLAN, json.dumps(FrozenPlan(stacks, planned.frozen_at).document(), indent=1))
    contents = writer.finish(refusals)
    total = sum((args.to / name).stat().st_size for name in contents.files)
    if args.json:
        emit_json(
            {"locks": contents.locks, "unresolvable": refusals, "files": len(contents.files), "bytes": total}
        )
    else:
        print(
            f"{len(stacks)} stacks in {len(contents.files)} files, {in_words(total)}. With no network, run:"
        )
        print(f"  compat run --offline {args.to}")
    return Exit.YES
