"""The program of the check."""

from typing import Any

from ..common import events, loading, oracle, ranks, training
from ..common.workload import BATCH

_STEPS = 2  # LoRA's A first moves at step 2
_NF4_ERROR = 0.15  # as a share of a weight's length. Working releases lose 0.09


def main(rank: ranks.Rank) -> None:
    with loading.importing():
        import peft

        loading.touch("transformers", "Trainer.train")
    if not rank.on_gpu:
        _skip_unless_it_runs_on_cpu()
    tiny = training.Pretrained(rank)
    examples = tiny.examples(BATCH)

    events.phase("quantising")
    quantised = peft.prepare_model_for_kbit_training(_load_in_4_bits(str(tiny.source), rank))
    plain = training.add_lora(_dequantised(tiny.load(), quantised)).to(rank.device)
    expected = oracle.expect_on_batches(plain, [examples] * _STEPS, bf16=rank.bf16)

    events.phase("training")
    model = training.add_lora(quantised)
    arguments = training.arguments(rank, rank.folder / "qlora", max_steps=_STEPS, **training.PLAIN_SGD)
    tiny.trainer(model, examples, arguments).train()
    expected.require("LoRA on 4-bit layers", oracle.trainable(model))


def _skip_unless_it_runs_on_cpu() -> None:
    import bitsandbytes
    from transformers import integrations

    if "cpu" not in getattr(bitsandbytes, "supported_torch_devices", ()):
        raise events.CheckSkipped("needs a GPU: this bitsandbytes has no 4-bit layers for CPUs")
    accepts_device = getattr(integrations, "validate_bnb_backend_availability", None)
    try:
        accepted = accepts_device and accepts_device(raise_exception=False)
    except AttributeError as error:
        if "frozenset" not in str(error):
            raise
        accepted = False  # some releases crash in the act of ruling the CPU out
    if not accepted:
        raise events.CheckSkipped("needs a GPU: this transformers does not load 4-bit layers on a CPU")


def _load_in_4_bits(source: str, rank: ranks.Rank) -> Any:
    import torch
    import transformers

    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=torch.bfloat16 if rank.bf16 else torch.float32,
    )
    place = {"": rank.device.index if rank.on_gpu else "cpu"}
    return transformers.AutoModelForCausalLM.from_pretrained(
        source, quantization_config=config, device_map=place
    )


def _dequantised(plain: Any, quantised: Any) -> Any:
    """Give the plain model the values that the quantised one holds, which must be near the originals."""
    import bitsandbytes

    stored = dict(quantised.named_parameters())
    for name, weight in plain.named_parameters():
        value = stored[name]
        if name.endswith("_proj.weight"):
            events.require(isinstance(value, bitsandbytes.nn.Params4bit), f"{name} was not quantised")
            value = bitsandbytes.functional.dequantize_4bit(value.data, value.quant_state)
        value = oracle.copy_of(value).reshape(weight.shape)
        error = float((value - weight.data).norm() / weight.data.norm())
        events.require(
            error < _NF4_ERROR, f"loading in 4 bits changes {name} by {error:.0%}; NF4 loses about 9%"
        )
        weight.data = value
    return plain


ranks.run("bitsandbytes", main, uses_trainer=True)
