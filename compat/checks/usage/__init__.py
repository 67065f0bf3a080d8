"""What the project's code takes from the stack is still there: modules, attributes and keyword arguments."""

from ..spec import MIB, Part, Spec

SPEC = Spec(
    "usage",
    parts=(Part(most_ranks=1),),
    memory_per_rank=900 * MIB,
    compares="project",
    activity="the project's code",
)
