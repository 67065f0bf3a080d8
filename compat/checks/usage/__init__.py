"""What the project's code and configs take from the stack is still there: names, arguments and keys."""

from ..spec import MIB, Part, Spec

SPEC = Spec(
    "usage",
    parts=(Part(most_ranks=1),),
    memory_per_rank=1200 * MIB,
    compares="project",
    activity="the project's code",
)
