"""The real classes of each package that the stack names can be loaded."""

from ..spec import MIB, Part, Spec

SPEC = Spec(
    "imports", parts=(Part(most_ranks=1),), activity="importing", timeout=300, memory_per_rank=900 * MIB
)
