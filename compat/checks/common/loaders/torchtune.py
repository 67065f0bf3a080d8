"""Loads the real classes of torchtune."""

from importlib import import_module

from ..loading import require_layer, touch


def load() -> None:
    touch("torchtune.config", "instantiate")
    touch("torchtune.datasets", "alpaca_dataset")
    touch("torchtune.models.llama2", "lora_llama2", "llama2_tokenizer")
    require_layer(import_module("torchtune.modules").TransformerDecoder)
    require_layer(import_module("torchtune.modules.peft").LoRALinear)
