"""ZeRO-3 shards the weights and trains to the same losses as one plain process. Run it under torchrun."""

import copy
import os
import sys
from datetime import timedelta

import deepspeed
import torch
import torch.distributed as dist

STEPS, BATCH, WIDTH = 10, 16, 256


def make_optimizer(model):
    return torch.optim.AdamW(model.parameters(), lr=1e-3)


def main():
    deepspeed.init_distributed(
        dist_backend="nccl" if torch.cuda.is_available() else "gloo",
        timeout=timedelta(seconds=float(os.environ.get("COMPAT_COLLECTIVE_TIMEOUT", "120"))),
    )
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    plain = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, WIDTH))
    inputs = torch.randn(BATCH * ranks, WIDTH)
    model, plain_optimizer = copy.deepcopy(plain), make_optimizer(plain)
    engine, *_ = deepspeed.initialize(
        model=model,
        optimizer=make_optimizer(model),
        config={
            "train_micro_batch_size_per_gpu": BATCH,
            "gradient_clipping": 0,
            "zero_optimization": {
                "stage": 3,
                "stage3_param_persistence_threshold": 0,  # or weights this small stay whole
                "reduce_bucket_size": 1_000_000,  # the default takes 2 GB a rank
            },
        },
    )
    if model[0].weight.ds_tensor.numel() > WIDTH * WIDTH // ranks + 1:
        sys.exit("the weights are not sharded")

    own = inputs[rank::ranks].to(engine.device)
    for step in range(1, STEPS + 1):
        loss = torch.nn.functional.mse_loss(engine(own), own)
        engine.backward(loss)
        engine.step()
        mean = loss.detach() / ranks
        dist.all_reduce(mean)

        expected = torch.nn.functional.mse_loss(plain(inputs), inputs)
        expected.backward()
        plain_optimizer.step()
        plain_optimizer.zero_grad()
        print(f"step {step}: loss {mean.item():.5f}, in one process {expected.item():.5f}", flush=True)
        if not torch.isclose(mean.cpu(), expected.detach(), rtol=1e-3):
            sys.exit(f"ZeRO-3 and one process disagree at step {step}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
