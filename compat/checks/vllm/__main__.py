"""The program of the check."""

from functools import partial

from ..common import events, ranks, tiny_llama
from . import back_ends, engine, front_end


def main(rank: ranks.Rank) -> None:
    model = tiny_llama.write(rank.folder / "tiny-llama")
    events.run_parts(
        {
            "tokenizer": partial(front_end.check_tokenizer, model),
            "config": partial(front_end.check_config, model),
            "text-models": partial(front_end.import_models, front_end.TEXT_MODELS),
            "vision-models": partial(front_end.import_models, front_end.VISION_MODELS),
            "trl": partial(back_ends.check_trl, model, rank),
            "lm-eval": partial(back_ends.check_lm_eval, model),
            "engine": partial(engine.check, model, rank),
        }
    )


ranks.run("vllm", main)
