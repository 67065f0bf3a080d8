"""The text of a lock: a pip-tools style requirements file. Consulting commands read it too."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from compat.cuda_facts import PYTORCH_INDEX
from compat.versions import CANDIDATE

_VERSION = re.compile(r"\n([a-z0-9][a-z0-9-]*)==([^\s\\;]+)")
_PIN = re.compile(_VERSION.pattern + r"((?: \\\n +--hash=sha256:\w+)*)")
_DIRECT = re.compile(
    r"^(?:\S+ @ )?(.+?)((?: --hash=sha256:\w+)*)  # ([a-z0-9-]+)==([^\s,]+)(?:, content (\w+))?$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Pin:
    name: str  # normalised
    version: str  # with its local part, as in 2.6.0+cu126
    hashes: tuple[str, ...] = ()  # sha256, in hex
    source: str = ""  # if no index: a git address with its commit, a URL, or a path from the project's folder
    content: str = ""  # a digest, for a folder

    @property
    def public(self) -> str:
        return self.version.partition("+")[0]

    @property
    def commit(self) -> str | None:
        found = re.fullmatch(r"git\+.*@([0-9a-f]{40,})(#.*)?", self.source)
        return found[1] if found else None

    @property
    def release(self) -> str:
        """Return the version, with the commit for a checkout, which is not the release whose number it bears."""
        return f"{self.public}+g{self.commit[:7]}" if self.commit else self.public

    def requirement(self) -> str:
        hashes = [f"--hash=sha256:{value}" for value in self.hashes]
        if not self.source:
            return " \\\n    ".join([f"{self.name}=={self.version}", *hashes])
        place = f"{self.name} @ {self.source}" if "://" in self.source else self.source
        content = f", content {self.content}" if self.content else ""
        return f"{' '.join([place, *hashes])}  # {self.name}=={self.version}{content}"


@dataclass(frozen=True)
class Lock:
    text: str

    @classmethod
    def of(
        cls,
        pins: Iterable[Pin],
        *,
        python: str,
        platform: str,
        build: str | None = None,
        unlabelled: Iterable[str] = (),
    ) -> "Lock":
        """Write a lock. No date, stack or index enters the text, so stacks that resolve alike share one.

        `build` is a folder of the torch index. `unlabelled` come from there too, with no + in their versions.
        """
        header = ["# A lock made by compat.", f"# Python {python} on {platform}."]
        if build:
            channel, _, label = build.rpartition("/")
            source = f"PyTorch's {channel} channel" if channel else "PyTorch's index"
            header.append(f"# It needs the {label} build of torch, from {source} or your mirror of it.")
            if names := sorted(unlabelled):
                header.append(f"# From there too: {' '.join(names)}")
        pins = sorted(pins, key=lambda pin: pin.name)
        header.append(f"# Install: {install_command('THIS_FILE', build, pins)}")
        return cls("\n".join([*header, *(pin.requirement() for pin in pins)]) + "\n")

    @cached_property
    def name(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:16]

    @property
    def path(self) -> str:
        return lock_path(self.name)

    @cached_property
    def pins(self) -> dict[str, Pin]:
        pins = {
            name: Pin(name, version, tuple(re.findall(r"sha256:(\w+)", hashes)))
            for name, version, hashes in _PIN.findall("\n" + self.text)
        }
        return dict(sorted((pins | self.direct).items())) if self.direct else pins

    @cached_property
    def direct(self) -> dict[str, Pin]:
        """The pins that come from no index."""
        if "  # " not in self.text:  # which is far quicker to find out than the pattern is
            return {}
        return {
            name: Pin(name, version, tuple(re.findall(r"sha256:(\w+)", hashes)), source, content)
            for source, hashes, name, version, content in _DIRECT.findall(self.text)
        }

    @cached_property
    def versions(self) -> dict[str, str]:
        """The versions, with local parts. It is ten times as quick as `pins`, for readers of thousands of locks."""
        direct = {name: pin.release if pin.commit else pin.version for name, pin in self.direct.items()}
        return dict(_VERSION.findall("\n" + self.text)) | direct

    def without(self, names: Iterable[str]) -> "Lock":
        text = self.text
        for name in self.pins.keys() & names:
            text = text.replace(f"\n{self.pins[name].requirement()}\n", "\n")
        return Lock(text)

    def belongs_at(self, path: str) -> bool:
        """Return False if the file was named for other content, as when it was cut short or edited."""
        return path == self.path or not re.fullmatch(lock_path("[0-9a-f]{16}"), path)

    @cached_property
    def python(self) -> str | None:
        return self._stated(r"Python (\d+\.\d+)")

    @cached_property
    def build(self) -> str | None:
        """The torch build that the main index does not have: "cu126", "cpu"."""
        return self._stated(r"It needs the (\w+) build")

    @cached_property
    def channel(self) -> str | None:
        """Where that build is from, if not from the releases: "nightly" or "test"."""
        return self._stated(r"It needs .* from PyTorch's (\w+) channel")

    @property
    def build_folder(self) -> str | None:
        """The build's folder on the torch index: "cu126", "nightly/cu126"."""
        return f"{self.channel}/{self.build}" if self.channel else self.build

    def release(self, name: str) -> str:
        """Return the version to show. A candidate on the test channel bears the number of its release."""
        pin = self.pins[name]
        return pin.public + CANDIDATE if self.channel == "test" and name == "torch" else pin.release

    def is_from_torch_index(self, pin: Pin) -> bool:
        if not self.build or pin.source:
            return False
        unlabelled = (self._stated("From there too: (.*)") or "").split()
        return "+" in pin.version or pin.name in ("torch", *unlabelled)

    def _stated(self, pattern: str) -> str | None:
        """Search the comments that head the lock."""
        found = re.search(f"^# {pattern}", self.text, re.MULTILINE)
        return found[1] if found else None


def lock_path(name: str) -> str:
    """Return a lock's place in an output folder."""
    return f"locks/{name}.txt"


def changes(before: Lock, after: Lock) -> dict[str, tuple[str | None, str | None]]:
    """Return each changed package's two versions, None where it is absent. A label tells two files apart."""

    def labelled(pin: Pin) -> str:
        is_file = pin.source and not pin.commit
        return f"{pin.public}+{(pin.content or pin.hashes[0])[:7]}" if is_file else pin.version

    found: dict[str, tuple[str | None, str | None]] = {}
    for name in sorted({*before.pins, *after.pins}):
        old, new = before.pins.get(name), after.pins.get(name)
        if not (old and new) or old.release != new.release:
            found[name] = (old.release if old else None, new.release if new else None)
        elif not old.commit and labelled(old) != labelled(new):
            found[name] = (labelled(old), labelled(new))
    return found


def install_command(path: str, build: str | None, pins: Iterable[Pin] = ()) -> str:
    # --no-deps, because an NCCL override contradicts torch's own pin.
    command = f"pip install --no-deps -r {path}"
    if any(pin.source and not pin.hashes for pin in pins):  # pip wants a hash on every line or on none
        command = f"uv {command} --index-strategy unsafe-best-match" if build else f"uv {command}"
    return f"{command} --extra-index-url {PYTORCH_INDEX}/{build}" if build else command
