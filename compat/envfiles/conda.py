"""Reads conda's packages: environment YAML, `conda list --export` and `--explicit`, and single rows."""

import re
import textwrap

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from compat.envfiles.folders import Folder
from compat.envfiles.listing import Claims, Trust, refuse_long_program
from compat.envfiles.wanted import requirements_claims
from compat.errors import InputError
from compat.versions import NCCL_PACKAGE

# A toolkit in the environment is not what torch was built with, nor need its NCCL be the one that torch loads.
_RENAMED = {"pytorch": "torch", "cuda": "cuda-toolkit", "nccl": "conda-nccl"}
_SPEC = re.compile(r"(?:\S+::)?([\w.-]+)\s*(?:(==?|\s)\s*(\d[\w.!+*]*)(?:[=\s]+(\S+))?|([<>!~=].*))?")
_EXPORTED = re.compile(r"^([\w.-]+)=(\d[^=\s]*)=(\S+)[ \t]*$", re.MULTILINE)
_EXPLICIT = re.compile(r"^\S+/([\w.-]+)-([^-/\s]+)-([^-/\s]+)\.(?:conda|tar\.bz2)(?:#\S+)?\s*$", re.MULTILINE)
_DEPENDENCIES = re.compile(
    r"^dependencies *:.*\n?(?:(?:[ \t#-].*)?\n|[ \t-].*\Z)*", re.MULTILINE | re.IGNORECASE
)


def build_in(label: str) -> str | None:
    """Return the build of torch that a conda build or an image's tag names: "cu124" for py3.10_cuda12.4_0."""
    cuda = re.search(r"cu(?:da)?(\d\d)\.?(\d)", label)
    return f"cu{cuda[1]}{cuda[2]}" if cuda else "cpu" if "cpu" in label else None


def add_conda_package(claims: Claims, name: str, version: str, build: str = "") -> None:
    claims.pin(_RENAMED.get(name, name), version)
    if name == "pytorch":
        # conda-forge's builds are named cuda128_..., and the pytorch channel's, with NCCL linked in, py3.10_...
        claims.loads_conda_nccl = bool(re.match(r"(gpu_)?cuda\d", build))
        claims.build = build_in(build) or claims.build
    elif name == "pytorch-cuda":
        claims.build = claims.build or "cu" + "".join(version.split(".")[:2])
    elif name == "cpuonly":
        claims.build = claims.build or "cpu"


def settle_nccl(claims: Claims) -> Claims:
    """Take conda's NCCL for torch's, unless an NCCL wheel shows that pip put another torch over conda's."""
    if claims.loads_conda_nccl and not any(map(NCCL_PACKAGE.fullmatch, claims.pins)):
        for version in claims.pins.get("conda-nccl", ()):
            claims.pin("nccl", version)
    return claims


def read_export(text: str) -> Claims:
    claims = Claims(Trust.INSTALLED)
    lowered = text.lower()
    for name, version, build in _EXPORTED.findall(lowered):
        add_conda_package(claims, name, version, build)
    claims.complete = "python" in claims.pins
    if "@explicit" in lowered:  # leaves out what pip installed
        for name, version, build in _EXPLICIT.findall(lowered):
            add_conda_package(claims, name, version, build)
        claims.complete = False
    return claims


def read_environment_yaml(text: str, folder: Folder) -> Claims:
    claims = Claims()
    section = _DEPENDENCIES.search(textwrap.dedent(text))
    if not section:
        return claims
    refuse_long_program(section[0], "an environment.yml")
    import yaml  # here, so that other formats do not pay for it

    try:
        (entries,) = yaml.load(section[0], yaml.BaseLoader).values()
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        problem = getattr(error, "problem", "unreadable")
        raise InputError(f"the dependencies are not valid YAML ({problem}). Export them again.") from None
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, str):
            add_spec(claims, entry.lower())
        elif isinstance(entry, dict):
            for lines in (value for key, value in entry.items() if key.lower() == "pip"):
                listed = "\n".join(line for line in lines if isinstance(line, str))
                from_pip = requirements_claims(listed, folder, claims.python, certain=True)
                if "torch" in from_pip.pins:  # pip runs last and replaces conda's
                    claims.build, claims.loads_conda_nccl = None, False
                for name in from_pip.pins:
                    claims.pins.pop(name, None)
                claims.absorb(from_pip)
    exported = re.search(r"^prefix *:", text, re.MULTILINE | re.IGNORECASE) and "pip" in claims.pins
    if exported or claims.shows_everything:
        claims.complete, claims.trust = True, Trust.INSTALLED
    return claims


def add_spec(claims: Claims, spec: str) -> None:
    found = _SPEC.fullmatch(spec.strip())
    if not found:
        return
    name, operator, version, build, bounds = found.groups("")
    series = version.rstrip(".*")
    # To conda, pytorch=2.1 is any 2.1.x.
    exact = series == version and (operator == "==" or build or version.count(".") >= 2)
    if version and (exact or (name in ("python", "pytorch-cuda") and "." in series)):
        add_conda_package(claims, name, series, build)
        return
    if name == "cpuonly":
        claims.build = "cpu"
    try:
        claims.allow(_RENAMED.get(name, name), str(SpecifierSet(f"=={series}.*" if version else bounds)))
    except InvalidSpecifier:
        claims.allow(_RENAMED.get(name, name))
