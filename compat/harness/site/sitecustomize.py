"""Runs at the start of every Python process of a check, since its folder is on PYTHONPATH."""

import atexit
import gc
import os
import sys


def _run_the_environments_own() -> None:
    """Run the environment's own sitecustomize, which this module hides."""
    from importlib.machinery import PathFinder

    here = os.path.dirname(__file__)
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != here])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


if os.environ.get("COMPAT_SHARES_FILES") == sys.prefix:
    __import__("compat_harness.write_guard").write_guard.install()
if "COMPAT_TRACE" in os.environ:
    __import__("compat_harness.tracing.tracer").tracing.tracer.Tracer(os.environ["COMPAT_TRACE"]).start()
if os.environ.pop("COMPAT_LAUNCHER", None):
    # A third of torchrun's own time is garbage collection, while it imports torch and when it exits.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
if "COMPAT_STACKS" in os.environ:
    __import__("compat_harness.stacks").stacks.keep(os.environ["COMPAT_STACKS"])
_run_the_environments_own()
