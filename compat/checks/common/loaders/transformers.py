"""Loads the real classes of transformers."""

from importlib.util import find_spec

from ..loading import require_layer, touch


def load() -> None:
    import transformers

    touch("transformers", "AutoConfig.from_pretrained", "AutoTokenizer.from_pretrained")
    touch("transformers", "PreTrainedTokenizerFast.from_pretrained")
    if find_spec("torch"):  # without it, placeholders are what transformers should give
        touch("transformers", "AutoModelForCausalLM.from_pretrained", "LlamaForCausalLM.from_pretrained")
        require_layer(transformers.LlamaForCausalLM)


def load_features() -> None:
    """Load what training needs. A model generates without any of it."""
    if find_spec("torch"):
        if find_spec("accelerate"):
            touch("accelerate", "Accelerator.prepare")
            touch("transformers", "Trainer.train", "TrainingArguments.to_dict")
        if find_spec("peft"):
            touch("peft", "LoraConfig.to_dict", "PeftModel.from_pretrained", "get_peft_model")
    if find_spec("datasets"):
        touch("datasets", "Dataset.map", "load_dataset")
