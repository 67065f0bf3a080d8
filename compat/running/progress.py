"""What a run is doing, on standard error: live in a terminal, and plain lines anywhere else."""

import re
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from compat.planning.names import StackNames
from compat.planning.stack import Stack

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_MOST_SHOWN, _MOST_NAMED = 10, 3
_SILENCE = 30.0  # seconds


class Progress:
    """Shows and times the work under way. Several threads may call it."""

    def __init__(self) -> None:
        self.total = 0
        self.finished = 0
        self.seconds: dict[str, float] = {}  # spent on each kind of work, summed over what ran side by side
        self._doing: dict[object, tuple[str, float]] = {}
        self._guard = threading.Lock()
        self._last_said = time.monotonic()
        self.name = StackNames()
        self._display = ExitStack()

    def say(self, line: str) -> None:
        with self._guard, suppress(OSError):  # a closed terminal must not end the run
            print(_CONTROL.sub(" ", line), file=sys.stderr, flush=True)
            self._last_said = time.monotonic()

    def expect(self, stacks: Sequence[Stack]) -> None:
        self.total += len(stacks)
        self.name.introduce(stacks)

    @contextmanager
    def doing(self, label: str) -> Iterator[None]:
        """Show some work while it lasts, and time it. The label's first word is its kind."""
        token, started = object(), time.monotonic()
        self._doing[token] = (_CONTROL.sub(" ", label), started)
        try:
            yield
        finally:
            del self._doing[token]
            with self._guard:
                kind = label.partition(" ")[0]
                self.seconds[kind] = self.seconds.get(kind, 0) + time.monotonic() - started

    @contextmanager
    def _breaking_silence(self) -> Iterator[None]:
        """Say now and then what is still running, or a long download would look like a hang in a CI log."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(max(self._last_said + _SILENCE - time.monotonic(), _SILENCE / 10)):
                now, doing = time.monotonic(), list(self._doing.values())
                if doing and now - self._last_said >= _SILENCE:
                    listed = "; ".join(
                        f"{label} ({now - since:.0f} s)" for label, since in doing[:_MOST_NAMED]
                    )
                    more = f"; and {len(doing) - _MOST_NAMED} more" if doing[_MOST_NAMED:] else ""
                    self.say(f"still running: {listed}{more}")

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    @contextmanager
    def shown(self) -> Iterator[None]:
        with self._display:
            self._display.enter_context(self._new_display())
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Take the live lines off the terminal for a moment, inside `shown`, so that standard output can be written."""
        self._display.close()
        yield
        self._display.enter_context(self._new_display())

    def _new_display(self) -> AbstractContextManager[object]:
        if not sys.stderr.isatty():
            return self._breaking_silence()
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        def render() -> Text:
            now = time.monotonic()
            lines = [
                f"{now - since:4.0f} s  {label}" for label, since in list(self._doing.values())[:_MOST_SHOWN]
            ]
            lines.append(f"{self.finished} of {self.total} stacks done")
            return Text("\n".join(lines), style="dim", no_wrap=True, overflow="ellipsis")

        console = Console(stderr=True)
        return Live(get_renderable=render, console=console, transient=True, redirect_stdout=False)
