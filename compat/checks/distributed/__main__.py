"""The program of the check."""

from importlib.util import find_spec

from ..common import events, ranks


def main(rank: ranks.Rank) -> None:
    if not find_spec("torch.distributed.checkpoint.state_dict"):
        raise events.CheckFailed(
            "unsupported", "torch before 2.2 has a checkpoint API that the check does not know"
        )
    from . import collectives

    rank.join()
    collectives.check(rank)
    if rank.on_gpu and rank.count > 1:
        collectives.measure_bandwidth(rank)
    events.phase("importing FSDP")
    from . import training

    training.check(rank)


ranks.run("torch", main)
