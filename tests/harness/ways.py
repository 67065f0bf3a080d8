"""Ways in which a library can depend on a package, and generated packages to try them on.

Each way is an expression over NAME. Its value differs between the package's versions, or when it is absent.
"""

import marshal
import subprocess
from functools import cache
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path
from tempfile import TemporaryDirectory

# The module `looks`, which lies beside the checks.
LOOKS = """
import importlib, os, sys
SITE = next(path for path in sys.path if path.endswith("site-packages"))
PY = sys.executable

class Names(dict):
    def __missing__(self, name):
        import builtins
        return globals().get(name) or getattr(builtins, name, None) or importlib.import_module(name)

def look(way, name):
    names = Names(NAME=name, CODE=f"import {name}; print({name}.VERSION)", FOLDER=f"{SITE}/{name}")
    try:
        return repr(eval(way, {"__builtins__": __builtins__, "NAME": name}, names))
    except Exception as error:
        return type(error).__name__

def module(name):
    return importlib.import_module(name)

def metadata():
    return module("importlib.metadata")

def version(name):
    return module(name).VERSION

def send(pipe, name):
    pipe.send(look("version(NAME)", name))

def in_child(method, name):
    context = module("multiprocessing").get_context(method)
    ours, theirs = context.Pipe()
    child = context.Process(target=send, args=(theirs, name))
    child.start()
    child.join()
    return ours.recv()

def in_fork(name, end):
    read, write = os.pipe()
    if not os.fork():
        os.write(write, look("version(NAME)", name).encode())
        end()
    os.wait()
    return os.read(read, 100)

def output(command, **options):
    return module("subprocess").run(command, capture_output=True, text=True, **options).stdout

def without_variables(action, *arguments):
    kept = dict(os.environ)
    os.environ.clear()
    try:
        return action(*arguments)
    finally:
        os.environ.update(kept)

def by_path(path):
    util = module("importlib.util")
    spec = util.spec_from_file_location("loaded", path)
    spec.loader.exec_module(loaded := util.module_from_spec(spec))
    return loaded

def through_link(path):
    link = module("tempfile").mkdtemp(dir=".") + "/link"
    os.symlink(path, link)
    return open(link).read()

def through_linked_site(path):
    link = module("tempfile").mkdtemp() + "/site"
    os.symlink(os.path.relpath(SITE, os.path.dirname(link)), link)
    return open(f"{link}/{path}").read()

def after_putenv(code):
    os.putenv("PYTHONPATH", "elsewhere")
    return output([PY, "-c", code])

def preprocessed(name, *flags, **variables):
    source = f'#include "{name}/data.txt"'
    return output(["cc", "-E", "-P", *flags, "-"], input=source, env={**os.environ, **variables})

def values(points):
    return sorted(point.value for point in points)
"""

# A trace names just the package, so the result carries over to a stack that differs in another.
EXACT = {
    "import": "version(NAME)",
    "find-spec": "bool(module('importlib.util').find_spec(NAME))",
    "by-path": "by_path(f'{FOLDER}_single.py').VERSION",
    "namespace": "version(f'space.{NAME}')",
    "thread": "module('concurrent.futures').ThreadPoolExecutor().submit(version, NAME).result()",
    "version": "metadata().version(NAME.upper())",
    "packages": "metadata().packages_distributions().get(NAME)",
    "points-by-group": "values(metadata().entry_points(group=NAME))",
    "points-select": "values(metadata().entry_points().select(group=NAME))",
    "points-get": "values(metadata().entry_points().get(NAME, []))",
    "open": "open(f'{FOLDER}/data.txt').read()",
    "stat": "os.stat(f'{FOLDER}/data.txt').st_size",
    "exists": "pathlib.Path(FOLDER, 'data.txt').exists()",
    "glob": "len(glob.glob(f'{FOLDER}/*.new'))",
    "link": "through_link(f'{FOLDER}/data.txt')",
    "through-proc": "open(f'/proc/self/root{FOLDER}/data.txt').read()",
    "beside-descriptor": "os.stat(f'../{NAME}/data.txt', dir_fd=os.open(f'{SITE}/fixed', os.O_RDONLY)).st_size",
    "shared-data": "open(f'{sys.prefix}/share/{NAME}/data.txt').read()",
    "ctypes": "ctypes.CDLL(f'{FOLDER}/libvalue.so').value()",
    "needed-library": "ctypes.CDLL(f'{SITE}/fixed/lib{NAME}.so').twice()",
    "ldd": "output(['ldd', '-r', f'{SITE}/fixed/lib{NAME}.so']).count('not found')",
    "ldd-path": "output(['ldd', f'{SITE}/fixed/libplain.so'], env={'LD_LIBRARY_PATH': FOLDER}).count('not found')",
    "which": "bool(shutil.which(NAME))",
    "script": "output([NAME])",
    "child": "output([PY, '-c', CODE])",
    "plain-shell": "output(NAME, shell=True)",
    "fork": "in_fork(NAME, lambda: os._exit(0))",
    "killed-fork": "in_fork(NAME, lambda: os.kill(os.getpid(), 9))",
    "restored-variables": "without_variables(version, NAME)",
}
# These may give up on reuse, and must only never be wrong.
WIDE = {
    "all-points": "values(metadata().entry_points())",
    "distributions": "sorted(map(operator.attrgetter('version'), metadata().distributions()))",
    "list-site": "glob.glob(f'{FOLDER}-*') and os.path.basename(glob.glob(f'{FOLDER}-*')[0])",
    "modules": "NAME in map(operator.itemgetter(1), pkgutil.iter_modules())",
    "descriptor": "os.stat(f'{NAME}/data.txt', dir_fd=os.open(SITE, os.O_RDONLY)).st_size",
    "spawn": "in_child('spawn', NAME)",
    "forkserver": "in_child('forkserver', NAME)",
    "spawn-without-variables": "without_variables(in_child, 'spawn', NAME)",
    "isolated": "output([PY, '-uI', '-c', CODE])",
    "cleared": "output([PY, '-c', CODE], env={})",
    "own-hook": "output([PY, '-c', CODE], env={**os.environ, 'PYTHONPATH': 'hook:' + os.environ['PYTHONPATH']})",
    "shell": "output(f'cat {FOLDER}/data.txt | cat', shell=True)",
    "shell-builtin": "output(f'exec cat {FOLDER}/data.txt', shell=True)",
    "system": "os.system(f'test -e {FOLDER}/data.txt')",
    "linked-site": "through_linked_site(f'{NAME}/data.txt')",
    "putenv": "after_putenv(CODE)",
    "include-flag": "preprocessed(NAME, f'-I{SITE}')",
    "include-variable": "preprocessed(NAME, CPATH=SITE)",
    "c-library": "ctypes.CDLL(None).access(f'{FOLDER}/data.txt'.encode(), 0)",
    "posix-spawn": "os.waitpid(os.posix_spawnp('test', ['test', '-e', FOLDER], os.environ), 0)[1]",
}
# What a `.pth` file does before any tracer runs. It makes every check depend on that package.
AT_START = "sys.early"
START_FILES = {
    "early.pth": "import early\n",
    "early.py": "import sys\ntry:\n    import {0}\n    sys.early = {0}.VERSION\nexcept ImportError:\n    pass\n",
}


@cache
def library(source, *flags):
    with TemporaryDirectory() as folder:
        Path(folder, "a.c").write_text(source)
        Path(folder, "empty.c").touch()
        for command in (["-o", "libvalue.so", "empty.c"], ["-o", "a.so", "a.c", "-L.", *flags]):
            subprocess.run(["cc", "-shared", "-fPIC", "-nostdlib", *command], cwd=folder, check=True)
        return Path(folder, "a.so").read_bytes()


def bytecode(source):
    """Of the kind that Python trusts without opening the source."""
    return MAGIC_NUMBER + bytes([1, *[0] * 11]) + marshal.dumps(compile(source, "single.py", "exec"))


def subject(project, name, number, ways=()):
    """Its `ask()` looks at other packages in these (way, name)."""
    version = f"VERSION = {number}\n"
    asks = (
        f"def ask():\n    import looks\n    return [VERSION, *(looks.look(*way) for way in {list(ways)!r})]\n"
    )
    # The first version lacks the symbol, so that a library which needs it is unloaded again.
    symbol = "value" if number > 1 else "older"
    files = {
        f"{name}/__init__.py": version + asks + "def main():\n    print(VERSION)\n",
        f"{name}_single.py": version,
        cache_from_source(f"{name}_single.py"): bytecode(version),
        f"space/{name}.py": version,
        f"{name}/data.txt": "x" * number,
        f"{name}-{number}.0.0.data/data/share/{name}/data.txt": "x" * number,
        f"{name}/libvalue.so": library(f"int {symbol}(void) {{ return {number}; }}"),
        **{f"{name}/{each}.new": "" for each in range(number)},
    }
    points = f"[console_scripts]\n{name} = {name}:main\n[{name}]\nplugin = {name}:v{number}\n"
    project.wheel(name, f"{number}.0.0", files=files, entry_points=points)


def fixed(project, names, files=()):
    """A package that is in every stack, with a library for each name that needs that package's."""
    source = "int value(void); int twice(void) { return 2 * value(); }"
    flags = ("-Wl,--no-as-needed", "-lvalue")
    libraries = {
        f"fixed/lib{name}.so": library(source, *flags, f"-Wl,-rpath,$ORIGIN/../{name}") for name in names
    }
    libraries["fixed/libplain.so"] = library(source, *flags)  # it names no folder
    project.wheel("fixed", "1.0.0", files=libraries | dict(files))
    project.write("looks.py", LOOKS)
    project.write("hook/sitecustomize.py", "")
