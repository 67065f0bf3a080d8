"""Reads what bug reports hold: collect_env, `transformers env` and their like, ds_report, and banners."""

import re

from compat.envfiles.conda import add_conda_package, settle_nccl
from compat.envfiles.listing import STACK, Claims, Trust, normalise

_VERSION = r"v?(\d[\w.!+]*)"
_LABEL = re.compile(
    r"^[ \t]*([-*+] +)?[`*]*(hf hub|[a-z][\w.-]*)[`*]* version(?: \([^)\n]*\))?[ *]*:[ *`\t]*"
    rf"{_VERSION}(.*)",
    re.MULTILINE,
)
_SHORT_LABEL = re.compile(
    rf"^[ \t]*(?:[-*+] +)?[`*]*([a-z][\w.-]*)[`* ]*:[ *`\t]*{_VERSION}[`*]*(?: +[(\[|].*)?[ \t]*$",
    re.MULTILINE,
)
_BUILT_WITH = re.compile(
    r"^[ \t]*(?:cuda used to build pytorch *:|torch cuda version \.{3,}) *(\d+\.\d+|none)", re.MULTILINE
)
_PIP = re.compile(r"^[ \t]*\[(?:pip3?|uv)\] +([\w.-]+)(?:==| +)(\d[\w.!+]*)", re.MULTILINE)
_CONDA = re.compile(r"^[ \t]*\[conda\] +([\w.-]+) +(\d\S*)[ \t]*(\S*)", re.MULTILINE)
# Lines that give a package and its version, each after words that its report always holds.
_REPORT_LINES = (
    ("deepspeed", rf"^[ \t]*(torch|deepspeed) (?:version|info) \.{{3,}} *{_VERSION}"),  # ds_report
    ("deepspeed", r"^[ \t]*torch install path \.{3,} .*?/(python)(3\.\d+)/"),
    ("vllm build flags", rf"(vllm) version *: *{_VERSION}"),  # some releases run it into the line before
    ("pytorch version ", r"^[ \t]*(pytorch) version (\d\.\d+\.\d[\w.+]*)[ \t]*$"),  # NGC's banner
)
_UNSLOTH_LINE = re.compile(
    r"(?:==\(\(====\)\)==|o\^o/|bfloat16 = (?:true|false)\.).*|unsloth 20[\d.]+: fast .*"
)
# The banner's "CUDA" is the GPU's compute capability. Its "CUDA Toolkit" is what torch was built with.
_UNSLOTH_FIELD = re.compile(
    rf"\b(unsloth(?= 20\d\d\.\d+\.\d)|transformers|vllm|(?:py)?torch|cuda toolkit|triton|xformers) *[:= ] *{_VERSION}"
)
_RENAMED = {"pytorch": "torch", "hf hub": "huggingface-hub", "cuda toolkit": "cuda"}
# Labelled like packages, but they describe the machine.
_SYSTEM = frozenset(
    {"cuda", "cudnn", "nccl", "driver", "gcc", "clang", "cmake", "libc", "os", "rocm", "cann", "hip", "nvcc"}
)
_UNLISTED = {"python", *STACK}  # outside a report's list, only these are taken for packages


def read_report(text: str) -> Claims:
    text = text.lower()
    conda, pip, claims = Claims(Trust.LOADED), Claims(Trust.LOADED), Claims(Trust.LOADED)
    for name, version, build in _CONDA.findall(text):
        add_conda_package(conda, name, version, build)
    for name, version in _PIP.findall(text):
        pip.pin(name, version)
    for bullet, label, version, rest in _LABEL.findall(text):
        name = _package(label)
        if name not in _SYSTEM and not _is_series(version) and rest != "*" and (bullet or name in _UNLISTED):
            claims.pin(name, version)
    for sign, line in _REPORT_LINES:
        if sign in text:
            for label, version in re.findall(line, text, re.MULTILINE):
                claims.pin(_package(label), version)
    if "unsloth" in text or "o^o/" in text:
        for label, version in _UNSLOTH_FIELD.findall("\n".join(_UNSLOTH_LINE.findall(text))):
            claims.pin(_package(label), version.rstrip("."))
    for built_with in _BUILT_WITH.findall(text):
        if built_with != "none":
            claims.pin("cuda", built_with)
        elif not any("+" in version for version in claims.pins.get("torch", ())):
            claims.build = "cpu"
    # The label is what was imported; pip sees what conda's records may have missed.
    claims.pins = conda.pins | pip.pins | claims.pins
    claims.loads_conda_nccl = conda.loads_conda_nccl
    return settle_nccl(claims)


def read_short_labels(text: str) -> Claims:
    """Read lines such as `PyTorch: 2.7.0`. A `CUDA:` among them may be the driver's or the toolkit's."""
    claims = Claims(Trust.LABELLED)
    for label, version in _SHORT_LABEL.findall(text.lower()):
        if _package(label) in _UNLISTED and "." in version and not _is_series(version):
            claims.pin(_package(label), version)
    return claims if claims.pins.keys() - {"python"} else Claims(Trust.LABELLED)


def _package(label: str) -> str:
    return normalise(_RENAMED.get(label, label))


def _is_series(version: str) -> bool:
    return version.endswith((".x", ".", "+"))
