"""Loads the real classes of lm-eval."""

from importlib import import_module
from importlib.util import find_spec

from .. import events
from ..loading import touch


def load() -> None:
    import_module("lm_eval")
    if not find_spec("lm_eval.api"):
        raise events.CheckFailed("unsupported", "lm-eval before 0.4 has another API, which no check knows")
    touch("lm_eval.evaluator", "simple_evaluate")
    touch("lm_eval.models.huggingface", "HFLM.loglikelihood")
    touch("transformers", "AutoModelForCausalLM.from_pretrained")
