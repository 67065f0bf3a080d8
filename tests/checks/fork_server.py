"""Runs in the stack's Python: imports the modules that it is given, then forks a check for each line it reads."""

import gc
import importlib
import json
import os
import runpy
import signal
import sys
import traceback

_SECONDS = 300


def serve():
    """Returns only in a child, with its request."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    gc.disable()
    for module in sys.argv[1:]:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    for line in sys.stdin:
        request, children = json.loads(line), []
        for variables in request["processes"]:
            child = os.fork()
            if not child:
                os.environ.update(variables)
                return request
            children.append(child)
        print(
            json.dumps([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]),
            file=answers,
        )
    sys.exit()


def run(request):
    signal.alarm(_SECONDS)
    log = os.open(request["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.chdir(request["folder"])
    sys.argv[1:] = request["arguments"]
    try:
        exec(request["before"], {"__name__": "before"})
        runpy.run_module(f"compat_checks.{request['check']}", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        return ending.code or 0
    except Exception:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    code = run(serve())
    sys.stdout.flush()
    os._exit(
        code
    )  # taking the libraries apart costs as much as most checks. test_real_stacks.py exits in full
