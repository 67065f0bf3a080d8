"""The CUDA and NCCL axes: torch's builds, and the library that one of them loads."""

import re
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from packaging.version import Version

from compat.errors import MachineError
from compat.locking import metadata
from compat.locking.index import BUILD, Index, uploaded_by
from compat.locking.listing import File
from compat.locking.resolvers import Unresolvable
from compat.locking.target import Target
from compat.versions import CANDIDATE, NCCL_PACKAGE, cuda_of_build

# Compiled against one torch build. Everything else comes from the main index, whatever the torch index mirrors.
FAMILY = ("torch", "torchvision", "torchaudio", "torchao", "torchcodec", "xformers")


class NoSuchBuild(Unresolvable):
    """That release of torch does not come in this build."""


def build_name(cuda: str) -> str:
    return cuda if cuda == "cpu" else "cu" + cuda.replace(".", "")


def channel_of(torch: str) -> str:
    """Return "nightly" for 2.17.0.dev20261220, "test" for 2.17.0rc0, and "" for a release."""
    return "nightly" if Version(torch).is_devrelease else "test" if torch.endswith(CANDIDATE) else ""


def _folder(channel: str, build: str) -> str:
    return f"{channel}/{build}" if channel else build


def _torch_files(index: Index, folder: str, torch: str, target: Target) -> list[File]:
    releases, torch = index.of_build(folder, "torch"), torch.removesuffix(CANDIDATE)
    labelled = releases.get(Version(f"{torch}+{folder.rpartition('/')[2]}"))
    return target.usable(labelled or releases.get(Version(torch), []))  # some CPU wheels have no label


def newest_of_channel(index: Index, channel: str, target: Target, until: str | None) -> str | None:
    """Return a channel's newest torch. Nightly builds end hours apart, so take the fullest of three nights."""
    builds: Counter[Version] = Counter()
    for build in index.builds(channel):
        releases = index.of_build(_folder(channel, build), "torch").items()
        usable = [version for version, files in releases if target.usable(uploaded_by(files, until))]
        of_channel = [version for version in usable if version.is_devrelease == (channel == "nightly")]
        builds.update({Version(version.public) for version in of_channel if _is_built_by(version, until)})
    if not builds:
        return None
    if channel == "test":
        return max(builds).base_version + CANDIDATE
    return str(max(sorted(builds, reverse=True)[:3], key=builds.__getitem__))


def _is_built_by(version: Version, until: str | None) -> bool:
    """Compare the date in a nightly's version with `until`."""
    return not until or (version.dev or 0) <= int(until[:10].replace("-", ""))


def usual_cuda(index: Index, torch: str, target: Target, of_last_release: str | None) -> str:
    """Choose a CUDA on a channel, which has no default: that of the last release, or the next one up."""
    channel = channel_of(torch)
    found = [b for b in index.builds(channel) if _torch_files(index, _folder(channel, b), torch, target)]
    cudas = sorted(filter(None, map(cuda_of_build, found)), key=Version)
    later = [cuda for cuda in cudas if Version(cuda) >= Version(of_last_release or "0")]
    return (later or cudas[-1:] or ["cpu"])[0]


def build_files(
    index: Index, cuda: str, torch: str, target: Target, until: str | None, default: str | None
) -> tuple[str, tuple[File, ...]]:
    """Return a build's folder on the torch index and its files, torch's first. `default` is the main index's CUDA."""
    build, channel = build_name(cuda), channel_of(torch)
    folder = _folder(channel, build)
    if channel == "nightly" and _torch_files(index, build, torch, target):  # torch-index is that channel
        folder = build
    files = _torch_files(index, folder, torch, target)
    if not files:
        raise _no_such_build(index, channel, build, torch, target, default)
    if until and not _was_released(index, "torch", Version(files[0].version), files, until):
        raise Unresolvable(f"torch {torch} had not been released by {until[:10]}.")
    files += _pinned_by(files[0], index, folder, target, until)
    with ThreadPoolExecutor(len(FAMILY)) as threads:  # a page that is missing is waited for
        offered = list(threads.map(lambda name: index.of_build(folder, name), FAMILY[1:]))
    for name, releases in zip(FAMILY[1:], offered, strict=True):
        for version, found in releases.items():
            if version.local in (build, None) and _was_released(index, name, version, found, until):
                # xformers has no label there, and is built for that CUDA all the same. A mere copy is left out.
                copies = {file.sha256 for file in index.listed(name, until).get(version, ())} - {None}
                files += [file for file in target.usable(found) if file.sha256 not in copies]
    return folder, tuple(file._replace(uploaded=None) for file in files)


def _pinned_by(torch: File, index: Index, folder: str, target: Target, until: str | None) -> list[File]:
    """Return the files that this torch pins exactly and the main index lacks, such as a nightly's triton."""
    files = []
    for requirement in metadata.declared(index.archives.metadata(torch)):
        name, exact = requirement.name, re.fullmatch(r"==([\w.+!]+)", str(requirement.specifier))
        if exact and name not in FAMILY:
            version = Version(exact[1])
            if not target.usable(uploaded_by(index.releases(name, until).get(version, ()), until)):
                files += target.usable(index.of_build(folder, name).get(version, ()))
    return files


def _was_released(index: Index, name: str, version: Version, files: list[File], until: str | None) -> bool:
    """Date a build by the same release on the main index, since dates on the torch index are missing or late."""
    if until and not version.is_devrelease:
        public = Version(version.public)
        files = index.listed(name, until).get(public) or index.listed(name).get(public) or files
    return _is_built_by(version, until) and bool(uploaded_by(files, until))


def _no_such_build(
    index: Index, channel: str, build: str, torch: str, target: Target, default: str | None
) -> Exception:
    builds = index.builds(channel)
    if not (builds or any(index.of_build(_folder(channel, each), "torch") for each in (build, "cpu"))):
        if not index.settings.torch_index:
            return MachineError(
                f"no-index is set, and find-links holds no {build} build of torch. "
                "Add its wheel there, or set torch-index under [sources]."
            )
        where = f"{channel} channel of the torch index" if channel else "torch index"
        return MachineError(f"the {where} lists no torch at all. Check torch-index under [sources].")
    labels = [b for b in sorted({*builds, "cpu"}) if _torch_files(index, _folder(channel, b), torch, target)]
    known = [f"{label} ({cuda})" if (cuda := cuda_of_build(label)) else label for label in labels]
    known += [f"default ({default})"] if default else []
    return NoSuchBuild(
        f"torch {torch} has no {build} build for Python {target.python}. Its builds: {', '.join(known) or 'none'}.",
        is_settled=False,  # builds come late
    )


def is_linked(index: Index, cuda: str, torch: str) -> bool:
    return Version(f"{torch}+{build_name(cuda)}") in index.linked().get("torch", {})


def files_of_other_builds(index: Index, build: str | None, until: str | None) -> tuple[File, ...]:
    """Return the files of find-links to hide, since a resolver would take whichever label sorts last.

    With no build chosen, a labelled wheel gives way only where the same release exists without a label.
    """
    return tuple(
        file
        for name in FAMILY
        for version, files in index.linked().get(name, {}).items()
        if version.local != build and BUILD.fullmatch(version.local or "")
        if build or Version(version.public) in index.releases(name, until)
        for file in files
    )


def nccl_packages(index: Index, until: str | None) -> list[str]:
    """Return the NCCL package of each CUDA major that the sources have, however many there come to be."""
    found = []
    for major in range(11, 100):
        name = f"nvidia-nccl-cu{major}"
        if index.releases(name, until):
            found.append(name)
        elif major >= 13:
            break
    return found


def with_nccl(
    index: Index, pins: Mapping[str, str], nccl: str, target: Target, until: str | None
) -> dict[str, str]:
    """Replace torch's own pin. NCCL's packages depend on nothing, so an override would do no more."""
    names = [name for name in pins if NCCL_PACKAGE.fullmatch(name)]
    if not names:
        raise Unresolvable(f"NCCL {nccl} cannot be chosen: this stack's torch loads no NCCL package.")
    if len(names) > 1:
        raise Unresolvable(f"NCCL {nccl} cannot be chosen: {' and '.join(names)} would write the same file.")
    available = index.available(names[0], target, until)
    fitting = [version for version in available if version.release[:3] == Version(nccl).release[:3]]
    if not fitting:
        newest = ", ".join(map(str, available[-12:]))
        when = f" as of {until[:10]}" if until else ""
        reason = f"{names[0]} has no release {nccl}{when}. Its newest releases: {newest}."
        raise Unresolvable(reason, is_settled=bool(available))
    return {**pins, names[0]: str(fitting[-1])}
