"""Judges an exception by its frames: whose fault it is, and for a version fault, who asked and who lacked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from compat.diagnosis import owners
from compat.diagnosis.owners import Party
from compat.diagnosis.rules import LogRule, Weight
from compat.diagnosis.tracebacks import Frame, Raised

_NO_MODULE = re.compile(r"No module named '?([\w.]*\w)")
_NO_LIBRARY = re.compile(r"(?<![\w/.-])lib([\w.+-]{1,200}): cannot open shared object")
_BUNDLED = re.compile(r"-[0-9a-f]{8}\b")  # auditwheel's mark on a library that it copied into a wheel
# These libraries have CUDA's major version in their names.
_NO_CUDA_LIBRARY = re.compile(r"\blib(?:cudart|cublas|cublasLt|nvrtc|cupti)\.so\.(\d+)[.\d]*: cannot open")
_NO_NAME = re.compile(
    r"cannot import name '?\w+'? from (?:partially initialized module )?'([\w.]+)'"
    r"(?:.*\(([^()]*[/\\][^()]*)\))?"
)
_NO_MODULE_ATTRIBUTE = re.compile(r"module '?([\w.]+)'?(?: from '[^']*')? has no attribute")
_NO_ATTRIBUTE = re.compile(r"'(?:[\w.]+\.)?(\w+)'(?: object)? has no attribute")
_BAD_CALL = re.compile(
    r"([\w.]+)\(\) (?:got an unexpected keyword|got multiple values|missing \d+ required"
    r"|takes .{1,40} argument)"
)
_CLASS_CALLED = re.compile(r"\b([A-Z]\w+)\(")
_NATIVE_FILE = re.compile(r"(/[^\s:]{1,400}\.so[.\d]*): ")
_NAME = r"[`'\"]?([A-Za-z][\w-]*\w)(?:\[\w+\])?[`'\"]?"
_WANTED = re.compile(
    rf"{_NAME}(?:(?:>=|==|<=|<|>|~=)v?\d| ?(?:>=|==|<=|<|>|~=) ?v?\d+\.\d)|pip install (?:-\S+ )*{_NAME}"
    rf"|requires the {_NAME} (?:library|package)\b|not found in your environment: {_NAME}"
    rf"|(?:upgrade|update|version of|found for) {_NAME}|{_NAME} (?:is )?(?:not installed|version)"
)
_REQUIRES = re.compile(
    rf"(?:requires?|needs?) {_NAME}(?:(?:>=|==|<=|<|~=)\d| (?:[<>=]=? ?|version |v)?\d+\.\d)"
)
_DISPATCHERS = ("torch/nn/modules/module.py", "torch/utils/_contextlib.py", "utils/import_utils.py")
_DECORATOR = re.compile(
    r"_?(?:wrap(?:per|ped)\w*|\w+_wrapper|inner(?:_f|_fn|_func)?|decorate\w*|new_(?:func|init)|fn)"
)
_FORWARDS = re.compile(r"(?<![\w.])(?:f|fn|func|function|wrapped|method|init)\((?:\w+, )?\*")
_NEWER_CPU = re.compile(r"Illegal instruction|SIGILL")
_LOOKUP = re.compile(r"registry|mapping", re.I)
_SCRIPT_MISTAKES = ("NameError", "KeyError", "IndexError", "ZeroDivisionError", "SyntaxError", "TypeError")
_BAD_INPUT = re.compile("(Value|Key|Index|Assertion|NotFound|Validation)Error$|Invalid$")
_BAD_PATH = ("OSError", "NotFoundError", "ExistsError", "DirectoryError")
_BUILT_IN = frozenset({"NoneType", "str", "int", "float", "bool", "list", "tuple", "dict", "set", "bytes"})

BUILT_FOR_ANOTHER_TORCH = LogRule("binary-abi-mismatch", Weight.CERTAIN, blame="unclear")
_API = LogRule("api-mismatch", Weight.TRACED)
_OWN_CALL = LogRule(
    "api-mismatch",
    Weight.TRACED,
    advice="Your own code passes an argument that the installed release does not take. If a newer release renamed "
    "or removed it, change the call as the release notes say, or go back to the release that the code was written "
    "for. `compat try` finds such calls before an upgrade.",
)
_MAYBE_API = LogRule("api-mismatch", Weight.GUESS, alternatives=("user-code",))
_REFUSED_IMPORT = LogRule("api-mismatch", Weight.GUESS, alternatives=("missing-dependency",))
_MISSING = LogRule("missing-dependency", Weight.TRACED)
_USER = LogRule(
    "user-code",
    Weight.LIKELY,
    advice="Start from the innermost frame in your own code, and reproduce it on one process. Changing versions "
    "is unlikely to help.",
)
_FAILED_TEST = LogRule(
    "wrong-result",
    Weight.GUESS,
    alternatives=("user-code",),
    blame="unclear",
    advice="A test's assertion failed. Run that test on a known-good stack; if it passes there, `compat bisect` "
    "finds the release.",
)
BETWEEN_LIBRARIES = LogRule(
    "api-mismatch",
    Weight.GUESS,
    alternatives=("user-code",),
    blame="unclear",
    advice="One library raised this when another called it. Their versions may not fit together, or may not "
    "support this combination of settings. Try releases of the two from the same month; `compat check` says "
    "whether this stack is known.",
)
_MAYBE_USER = LogRule("user-code", Weight.GUESS, alternatives=("api-mismatch",))
REFUSED_INPUT = LogRule("user-code", Weight.GUESS, alternatives=("api-mismatch",))  # with no script in sight
_UNKNOWN = LogRule("unknown", Weight.GUESS)


@dataclass(frozen=True)
class BlamedPair:
    """The package that asked for something, and the one that lacked it."""

    asker: str | None = None
    lacker: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for name in (self.asker, self.lacker) if name))


def _is_decorator(frame: Frame) -> bool:
    wraps = _DECORATOR.fullmatch(frame.function) or _FORWARDS.search(frame.source)
    return bool(wraps) and frame.owner is not Party.USER


def _acting_frames(raised: Raised) -> list[Frame]:
    """Leave out the frames that only pass a call along. A decorator can still raise an error of its own."""
    own_error = raised.frames[-1] if raised.frames and not _BAD_CALL.search(raised.message) else None
    return [
        frame
        for frame in raised.frames
        if not frame.path.endswith(_DISPATCHERS) and (frame is own_error or not _is_decorator(frame))
    ]


def _owners(frames: Sequence[Frame]) -> list[str | Party]:
    """Return the owners of the frames, innermost first, without Python itself."""
    return [frame.owner for frame in reversed(frames) if frame.owner is not Party.PYTHON]


def _callers(raised: Raised) -> list[str | Party]:
    frames = _acting_frames(raised)
    if frames and raised.frames[0].path == "<string>":  # `python -c`
        return [*_owners(frames[1:]), Party.USER]
    return _owners(frames)


def _pair(callers: Sequence[str | Party], lacker: str | None) -> BlamedPair:
    """Take the nearest caller that is not the lacker for the asker. There is none if a script asked."""
    nearest = next((owner for owner in callers if owner != lacker), None)
    return BlamedPair(nearest if isinstance(nearest, str) else None, lacker)


def _innermost(callers: Sequence[str | Party]) -> str | None:
    return callers[0] if callers and isinstance(callers[0], str) else None


def misses_a_name(raised: Raised) -> bool:
    """Tell whether the message only quotes a name, as in `cannot import name 'OutOfMemoryError'`."""
    return any(pattern.search(raised.message) for pattern in (_NO_MODULE, _NO_NAME, _NO_ATTRIBUTE, _BAD_CALL))


def is_under_our_check(raised: Raised) -> bool:
    """Tell whether compat's own check made the call. A frame outside the libraries is then code that they wrote."""
    outer = takewhile(lambda frame: frame.owner is not Party.USER, raised.frames)
    return any("compat_checks/" in frame.path for frame in outer)


def between_libraries(raised: Raised) -> BlamedPair | None:
    """Return the two libraries, if one raised the exception when the other had called it."""
    callers = _callers(raised)
    pair = _pair(callers, _innermost(callers))
    return pair if pair.asker and pair.lacker else None


def misses_own_library(text: str, raised: Raised | None) -> bool:
    """Tell whether the library's name shows that a wheel, and not the system, should have brought it."""
    found = _NO_LIBRARY.search(text)
    if found is None:
        return False
    importer = packages_passed(raised)[:1] if raised else []
    # A binding is named just as the system's library is: `libmagic.so.1`, for magic.
    return bool(_BUNDLED.search(found[1])) or any(found[1].startswith(f"{name}_") for name in importer)


def built_for_another_cuda(text: str, raised: Raised | None) -> tuple[LogRule, BlamedPair] | None:
    """Recognise a wheel that misses a library of CUDA. torch brings those, but only of its own major version."""
    found = _NO_CUDA_LIBRARY.search(text)
    if not found or (raised and any(frame.path.endswith("torch/__init__.py") for frame in raised.frames)):
        return None
    callers = [
        *map(owners.owner_of_path, _NATIVE_FILE.findall(text)),
        *_owners(raised.frames if raised else ()),
    ]
    package = _pair([owner for owner in callers if isinstance(owner, str)], "torch").asker
    if not package:
        return None
    advice = (
        f"This {package} wheel is built for CUDA {found[1]}, and the installed torch is not: "
        '`python -c "import torch; print(torch.version.cuda)"` shows its CUDA. Install the build of '
        f"{package} for that major version, or a torch for CUDA {found[1]} if your driver can run it."
    )
    return LogRule("cuda-library-mismatch", Weight.CERTAIN, advice=advice), BlamedPair(package, "torch")


def crashed_on_loading(text: str, crash: Sequence[Frame]) -> BlamedPair | None:
    """Return the extension's package and torch, if the process died while torch loaded that extension.

    One built for another torch misreads torch's objects, and so asks for absurd amounts of memory, or segfaults.
    """
    places = [f"{frame.path} in {frame.function}" for frame in crash if frame.owner is not Party.PYTHON]
    is_loading = places and places[-1].endswith("torch/_ops.py in load_library")
    return _pair(_owners(crash), "torch") if is_loading and not _NEWER_CPU.search(text) else None


def packages_passed(raised: Raised) -> list[str]:
    """Return the distributions in its traceback, innermost first."""
    return [owner for owner in _callers(raised) if isinstance(owner, str)]


def judge(raised: Raised) -> tuple[LogRule, BlamedPair]:
    """Judge an exception whose words no rule knows."""
    callers = _callers(raised)
    if verdict := _failed_import(raised, callers) or _failed_use(raised, callers):
        return verdict
    if not callers and raised.kind in _SCRIPT_MISTAKES:
        return _MAYBE_USER, BlamedPair()
    if not callers or callers[0] is Party.COMPAT:
        return _UNKNOWN, BlamedPair()
    if callers[0] is Party.USER:
        if raised.kind == "AssertionError":  # it may well be checking what a library returned
            return (_FAILED_TEST if raised.failed_test else _MAYBE_USER), BlamedPair()
        return _USER, BlamedPair()

    pair = _pair(callers, _innermost(callers))
    source = raised.frames[-1].source
    importing = any(
        frame.function == "<module>" and "import" in caller.path + caller.source
        for caller, frame in pairwise(raised.frames)
    )
    if (required := _REQUIRES.search(raised.message)) and required[1].lower() not in owners.PLAIN_WORDS:
        return _API, BlamedPair(pair.lacker, owners.distribution(required[1]))
    if raised.kind in ("ImportError", "ModuleNotFoundError"):
        return _REFUSED_IMPORT, pair
    if raised.kind == "NameError" or (importing and raised.kind != "OSError"):
        return (_API if raised.kind in ("AttributeError", "TypeError") else _MAYBE_API), pair
    if raised.kind == "KeyError" and _LOOKUP.search(source):
        return _MAYBE_API, pair
    if raised.kind in ("AttributeError", "TypeError") and (pair.asker or not source.startswith("raise")):
        return _MAYBE_API, pair
    if pair.asker and not raised.kind.endswith(_BAD_PATH):
        return BETWEEN_LIBRARIES, pair
    if Party.USER in callers:
        return _MAYBE_USER, BlamedPair()
    return (REFUSED_INPUT if _BAD_INPUT.search(raised.kind) else _UNKNOWN), BlamedPair()


def _failed_import(raised: Raised, callers: list[str | Party]) -> tuple[LogRule, BlamedPair] | None:
    message = raised.message
    if raised.kind == "RuntimeError" and message.startswith("Failed to import"):
        message = raised.full_message
    by_user = not callers or callers[0] is Party.USER
    if found := _NO_MODULE.search(message):
        module = found[1]
        if by_user and owners.looks_local(module) and not owners.is_known(module):
            return LogRule("user-code", Weight.LIKELY, alternatives=("missing-dependency",)), BlamedPair()
        lacker = owners.distribution(module)
        rule = _MISSING if owners.is_whole_distribution(module) else _API
        if rule is _API and by_user and not owners.is_known(module):
            rule = _MAYBE_API
        return rule, _pair(callers, lacker)
    if found := _NO_NAME.search(message):
        module, path = found.groups("")
        is_package = path.endswith("__init__.py")
        is_users_file = path and owners.owner_of_path(path.replace("\\", "/")) is Party.USER
        may_shadow_a_package = not is_package and "." not in module
        is_own = may_shadow_a_package or not owners.is_known(module)
        if is_users_file and is_own and (by_user or not is_package):
            return _USER, BlamedPair()
        return _API, _pair(callers, owners.owner_of_module(module))
    return None


def _failed_use(raised: Raised, callers: list[str | Party]) -> tuple[LogRule, BlamedPair] | None:
    by_user = bool(callers) and callers[0] is Party.USER
    if found := _NO_MODULE_ATTRIBUTE.search(raised.message):
        pair = _pair(callers, owners.owner_of_module(found[1]))
        if by_user and not owners.is_known(found[1]):
            return _MAYBE_USER, pair
        return (_MAYBE_API if by_user else _API), pair

    call = _BAD_CALL.search(raised.message) if raised.kind == "TypeError" else None
    attribute = _NO_ATTRIBUTE.search(raised.message) if raised.kind == "AttributeError" else None
    found = call or attribute
    if found is None or found[1] in _BUILT_IN:
        return None
    frames = _acting_frames(raised) if call else raised.frames
    source = frames[-1].source if frames else ""
    name = found[1].partition(".")[0]
    if name == "__init__" and (called := _CLASS_CALLED.search(source)):
        name = called[1]  # Before Python 3.10 the message does not name the class.
    owner = owners.owner_of_class(name) or _module_called(name, source)
    if by_user:
        if call and "unexpected keyword" in call[0] and owners.owner_of_class(name):
            return _OWN_CALL, BlamedPair(None, owner)
        if call and _is_decorator(raised.frames[-1]):  # so it was a library's function that was called
            return _MAYBE_API, BlamedPair(None, owner)
        return _MAYBE_USER, BlamedPair(None, owner)  # the user's own class may inherit from a library's
    if not callers:
        return _MAYBE_API, BlamedPair(None, owner)
    inner = _innermost(callers)
    if owner is None and call and inner and "**" not in source:
        return _API, BlamedPair(inner, None)
    # With no known owner, the innermost frame is a wrapper or a `__getattr__` of the one who lacked it.
    pair = _pair(callers, owner or inner)
    return (_API if pair.asker or callers[0] is Party.COMPAT else _MAYBE_API), pair


def _module_called(name: str, source: str) -> str | None:
    """Return `lib` for `lib.sub.name(...)`. A method's error names its class, so what stands before is a module."""
    found = re.search(rf"(?<![\w.])([a-z]\w{{2,}})(?:\.\w+)*\.{re.escape(name)}\(", source)
    return owners.distribution(found[1]) if found and found[1] not in ("self", "cls") else None


def pair_in_message(rule: LogRule, text: str, raised: Raised | None) -> BlamedPair:
    """Return the packages of a version fault that a rule recognised: the rule's own, or else the text's."""
    if len(rule.packages) == 2:
        return BlamedPair(*rule.packages)
    callers = _owners([frame for frame in raised.frames if not _is_decorator(frame)]) if raised else []
    if native := _NATIVE_FILE.search(text):
        callers.insert(0, owners.owner_of_path(native[1]))
        text = text[native.end() :]
    lacker = rule.packages[0] if rule.packages else owners.owner_of_symbol(text) or _wanted(text, callers)
    return _pair([owner for owner in callers if isinstance(owner, str)], lacker)


def _wanted(text: str, callers: list[str | Party]) -> str | None:
    names = [(found[found.lastindex or 0], found[0]) for found in _WANTED.finditer(text)]
    plausible = [
        owners.distribution(name.lower())
        for name, wording in names
        if name.lower() not in owners.PLAIN_WORDS
        if owners.is_known(name.lower().replace("-", "_"))
        or re.search(r"[<>=]|install |requires|: ", wording)
    ]
    return next((name for name in plausible if name not in callers[:1]), plausible[0] if plausible else None)
