"""A failure, as far as a search needs to know it: to recognise it again, and to know where to look."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Symptom:
    """Two are equal if they are the same failure, whatever versions, numbers and paths their messages hold."""

    cause: str | None
    error: str  # from `error_of`
    reason: str = field(default="", compare=False)
    packages: tuple[str, ...] = field(default=(), compare=False)  # who asked, then who lacked it
    touched: frozenset[str] | None = field(default=None, compare=False)  # the probes of its trace, if known
    log: str | None = field(default=None, compare=False)

    def is_akin_to(self, other: "Symptom") -> bool:
        """The same two packages disagree in the same way, though over another name."""
        return len(self.packages) == 2 and (self.cause, self.packages) == (other.cause, other.packages)
