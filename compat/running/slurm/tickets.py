"""Which run waits for which check, and where that check is. It outlives a killed compat.

NAME.json     the ticket, written before the job is submitted
NAME.wanted   shared by every live run that wants the check's result
NAME.owner    held by the one of them that submits and watches it
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from compat.files import write_atomic
from compat.flocks import locked
from compat.running.slurm.layout import JobFolder

_TURN_SECONDS = 0.5


@dataclass(frozen=True)
class Ticket:
    place: JobFolder
    terms: str  # a digest of what was asked of Slurm: a run that asks otherwise submits anew
    matrix: str
    can_be_picked_up: bool
    time: float

    @property
    def age(self) -> float:
        return time.time() - self.time


class Tickets:
    def __init__(self, folder: Path, submissions: Path, on_withdrawal: Callable[[JobFolder], None]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._submissions = submissions
        self._on_withdrawal = on_withdrawal
        # Held while a check's locks are opened or removed, so that nobody locks a file that is gone.
        self._guard = folder / "guard"

    @asynccontextmanager
    async def owning(self, name: str) -> AsyncIterator[None]:
        """Wait while another run owns the check. The last run to leave withdraws it."""
        try:
            with ExitStack() as held:
                with locked(self._guard):
                    held.enter_context(locked(self._path(name, "wanted"), shared=True))
                while True:
                    with suppress(BlockingIOError):
                        held.enter_context(locked(self._path(name, "owner"), wait=False))
                        break
                    await asyncio.sleep(_TURN_SECONDS)
                yield
        finally:
            self._drop_if_unwanted(name)

    def read(self, name: str) -> Ticket | None:
        try:
            fields = json.loads(self._path(name, "json").read_bytes())
            submission, *numbers = fields.pop("place")
            return Ticket(JobFolder(self._submissions / Path(submission).name, *numbers), **fields)
        except (FileNotFoundError, ValueError, TypeError, KeyError, AttributeError):
            return None

    def write(self, name: str, ticket: Ticket) -> None:
        place = ticket.place
        fields = vars(ticket) | {"place": [place.submission.name, place.index, place.number, place.nodes]}
        write_atomic(self._path(name, "json"), json.dumps(fields))

    def withdraw(self, name: str) -> None:
        ticket = self.read(name)
        self._path(name, "json").unlink(missing_ok=True)
        if ticket:
            self._on_withdrawal(ticket.place)

    def __iter__(self) -> Iterator[Ticket]:
        return filter(None, (self.read(path.stem) for path in self._folder.glob("*.json")))

    def sweep(self, is_useless: Callable[[Ticket], bool]) -> None:
        """Withdraw the tickets of killed runs that no later run will pick up."""
        for name in {path.stem for path in self._folder.glob("[!.]*.*")}:
            ticket = self.read(name)
            if ticket is None or is_useless(ticket):
                self._drop_if_unwanted(name)

    def _drop_if_unwanted(self, name: str) -> None:
        with locked(self._guard), suppress(BlockingIOError), locked(self._path(name, "wanted"), wait=False):
            self.withdraw(name)
            for kind in ("owner", "wanted"):
                self._path(name, kind).unlink(missing_ok=True)

    def _path(self, name: str, kind: str) -> Path:
        return self._folder / f"{name}.{kind}"
