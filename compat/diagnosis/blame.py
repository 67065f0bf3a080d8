"""Judges an exception by its frames: whose fault it is, and for a version fault, who asked and who lacked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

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
_BAD_INPUT = (
    "ValueError",
    "KeyError",
    "IndexError",
    "AssertionError",
    "NotFoundError",
    "Invalid",
    "ValidationError",
)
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
    asker: str | None = None
    lacker: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for name in (self.asker, self.lacker) if name))


def _is_decorator(frame: Frame) -> bool:
    wraps = _DECORATOR.fullmatch(frame.function) or _FORWARDS.search(frame.source)
    return bool(wraps) and owners.owner_of_path(frame.path) is not Party.USER


def _acting_frames(raised: Raised) -> list[Frame]:
    """Without those that only pass a call along. A decorator can still raise an error of its own."""
    own_error = raised.frames[-1] if raised.frames and not _BAD_CALL.search(raised.message) else None
    return [
        frame
        for frame in raised.frames
        if not frame.path.endswith(_DISPATCHERS) and (frame is own_error or not _is_decorator(frame))
    ]


def _callers(raised: Raised) -> list[str | Party]:
    """Owners of the frames, innermost first."""
    found = [owners.owner_of_path(frame.path) for frame in _acting_frames(raised)]
    if found and raised.frames[0].path == "<string>":
        found[0] = Party.USER  # `python -c`
    return [owner for owner in reversed(found) if owner is not Party.PYTHON]


def _asker(callers: list[str | Party], lacker: str | None) -> str | None:
    """The nearest distribution that is not the lacker. None if it was a script that asked."""
    nearest = next((owner for owner in callers if owner != lacker), None)
    return nearest if isinstance(nearest, str) else None


def misses_a_name(raised: Raised) -> bool:
    """Then the message is no sign of what the name says, as in `cannot import name 'OutOfMemoryError'`."""
    return any(pattern.search(raised.message) for pattern in (_NO_MODULE, _NO_NAME, _NO_ATTRIBUTE, _BAD_CALL))


def is_under_our_check(raised: Raised) -> bool:
    """Then there is no user's code to blame: a frame outside the libraries is code that they generated."""
    for frame in raised.frames:
        if "compat_checks/" in frame.path:
            return True
        if owners.owner_of_path(frame.path) is Party.USER:
            break
    return False


def between_libraries(raised: Raised) -> BlamedPair | None:
    """The two, if one library raised it when another had called."""
    callers = _callers(raised)
    inner = callers[0] if callers else None
    asker = _asker(callers, inner) if isinstance(inner, str) else None
    return BlamedPair(asker, inner) if asker and isinstance(inner, str) else None


def misses_own_library(text: str, raised: Raised | None) -> bool:
    """Whether the library's name shows that a wheel, and not the system, should have brought it."""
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
    files = [
        *_NATIVE_FILE.findall(text),
        *(frame.path for frame in reversed(raised.frames if raised else [])),
    ]
    package = _asker([owner for owner in map(owners.owner_of_path, files) if isinstance(owner, str)], "torch")
    if not package:
        return None
    advice = (
        f"This {package} wheel is built for CUDA {found[1]}, and the installed torch is not: "
        '`python -c "import torch; print(torch.version.cuda)"` shows its CUDA. Install the build of '
        f"{package} for that major version, or a torch for CUDA {found[1]} if your driver can run it."
    )
    return LogRule("cuda-library-mismatch", Weight.CERTAIN, advice=advice), BlamedPair(package, "torch")


def crashed_on_loading(text: str, crash: Sequence[Frame]) -> BlamedPair | None:
    """The extension's package and torch, if the process died while torch loaded that extension.

    One built for another torch misreads torch's objects, and so asks for absurd amounts of memory, or segfaults.
    """
    owned = [(frame, owners.owner_of_path(frame.path)) for frame in reversed(crash)]
    inner = next((frame for frame, owner in owned if owner is not Party.PYTHON), None)
    is_loading = (
        inner is not None and inner.path.endswith("torch/_ops.py") and inner.function == "load_library"
    )
    if not is_loading or _NEWER_CPU.search(text):
        return None
    return BlamedPair(_asker([owner for _, owner in owned if owner is not Party.PYTHON], "torch"), "torch")


def packages_passed(raised: Raised) -> list[str]:
    """The distributions in its traceback, innermost first."""
    return [owner for owner in _callers(raised) if isinstance(owner, str)]


def judge(raised: Raised) -> tuple[LogRule, BlamedPair]:
    """For an exception whose words no rule knows."""
    callers = _callers(raised)
    verdict = _failed_import(raised, callers) or _failed_use(raised, callers)
    if verdict is not None:
        return verdict
    if not callers and raised.kind in _SCRIPT_MISTAKES:
        return _MAYBE_USER, BlamedPair()
    if not callers or callers[0] is Party.COMPAT:
        return _UNKNOWN, BlamedPair()
    if callers[0] is Party.USER:
        if raised.kind == "AssertionError":  # it may well be checking what a library returned
            return (_FAILED_TEST if raised.failed_test else _MAYBE_USER), BlamedPair()
        return _USER, BlamedPair()

    inner = callers[0] if isinstance(callers[0], str) else None
    pair = BlamedPair(_asker(callers, inner), inner)
    source = raised.frames[-1].source
    importing = any(
        frame.function == "<module>" and "import" in caller.path + caller.source
        for caller, frame in pairwise(raised.frames)
    )
    if (required := _REQUIRES.search(raised.message)) and not owners.is_plain_word(required[1]):
        return _API, BlamedPair(inner, owners.distribution(required[1]))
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
    return (REFUSED_INPUT if raised.kind.endswith(_BAD_INPUT) else _UNKNOWN), BlamedPair()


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
        return rule, BlamedPair(_asker(callers, lacker), lacker)
    if found := _NO_NAME.search(message):
        module, path = found.groups()
        if (
            path
            and owners.owner_of_path(path) is Party.USER
            and (by_user or not path.endswith("__init__.py"))
        ):
            shadowed = not path.endswith("__init__.py") and "." not in module
            if shadowed or not owners.is_known(module):
                return _USER, BlamedPair()
        lacker = "python" if owners.is_standard(module) else owners.distribution(module)
        return _API, BlamedPair(_asker(callers, lacker), lacker)
    return None


def _failed_use(raised: Raised, callers: list[str | Party]) -> tuple[LogRule, BlamedPair] | None:
    by_user = bool(callers) and callers[0] is Party.USER
    if found := _NO_MODULE_ATTRIBUTE.search(raised.message):
        module = found[1]
        lacker = "python" if owners.is_standard(module) else owners.distribution(module)
        pair = BlamedPair(_asker(callers, lacker), lacker)
        if by_user and not owners.is_known(module):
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
        if call and owner and "unexpected keyword" in call[0] and owners.owner_of_class(name):
            return _OWN_CALL, BlamedPair(None, owner)
        if call and _is_decorator(raised.frames[-1]):  # so it was a library's function that was called
            return _MAYBE_API, BlamedPair(None, owner)
        return _MAYBE_USER, BlamedPair(None, owner)  # the user's own class may inherit from a library's
    if not callers:
        return _MAYBE_API, BlamedPair(None, owner)
    inner = callers[0] if isinstance(callers[0], str) else None
    if owner is None and call and inner and "**" not in source:
        return _API, BlamedPair(inner, None)
    # With no known owner, the innermost frame is a wrapper or a `__getattr__` of the one who lacked it.
    owner = owner or inner
    pair = BlamedPair(_asker(callers, owner), owner)
    return (_API if pair.asker or callers[0] is Party.COMPAT else _MAYBE_API), pair


def _module_called(name: str, source: str) -> str | None:
    """`lib` in `lib.sub.name(...)`. A method's error names its class, so what stands before is a module."""
    found = re.search(rf"(?<![\w.])([a-z]\w{{2,}})(?:\.\w+)*\.{re.escape(name)}\(", source)
    return owners.distribution(found[1]) if found and found[1] not in ("self", "cls") else None


def pair_in_message(rule: LogRule, text: str, raised: Raised | None) -> BlamedPair:
    """For a version fault that a rule recognised: the rule's own packages, else those that the text names."""
    if len(rule.packages) == 2:
        return BlamedPair(*rule.packages)
    innermost = (
        [owners.owner_of_path(frame.path) for frame in reversed(raised.frames) if not _is_decorator(frame)]
        if raised
        else []
    )
    callers: list[str | Party] = [owner for owner in innermost if owner is not Party.PYTHON]
    if native := _NATIVE_FILE.search(text):
        callers.insert(0, owners.owner_of_path(native[1]))
        text = text[native.end() :]
    lacker = rule.packages[0] if rule.packages else owners.owner_of_symbol(text) or _wanted(text, callers)
    return BlamedPair(_asker([owner for owner in callers if isinstance(owner, str)], lacker), lacker)


def _wanted(text: str, callers: list[str | Party]) -> str | None:
    names = [(found[found.lastindex or 0], found[0]) for found in _WANTED.finditer(text)]
    plausible = [
        owners.distribution(name.lower())
        for name, wording in names
        if not owners.is_plain_word(name)
        if owners.is_known(name.lower().replace("-", "_"))
        or re.search(r"[<>=]|install |requires|: ", wording)
    ]
    return next((name for name in plausible if name not in callers[:1]), plausible[0] if plausible else None)
