"""The program of the check."""

import dataclasses

from ..common import corpus, events, ranks, workload
from . import plugins, recipe, recipe_model, update
from .recipe_model import component, first_found


def main(rank: ranks.Rank) -> None:
    from ..common import rehearsal

    if not first_found("torchtune.datasets.text_completion_dataset"):
        raise events.CheckFailed("unsupported", "torchtune before 0.2 has another API, which no check knows")
    tiny = recipe_model.tiny(rank.folder)
    with rehearsal.staged(rank, rehearsal.shim_torchtune):
        _check_training(rank, tiny)
        update.check(rank, tiny)


def _check_training(rank: ranks.Rank, tiny: recipe_model.Model) -> None:
    work = workload.read()
    try:
        model = recipe_model.describe(work.model) if work.model else tiny
    except recipe_model.CannotTake as reason:
        rank.note(f"ran on the tiny Llama, as torchtune cannot take the workload's model: {reason}")
        work, model = dataclasses.replace(work, model=None), tiny
    data, output = rank.folder / "train.jsonl", rank.shared / "tuned"
    corpus.write_training_data(data, steps=work.steps, batch=workload.BATCH * rank.count)
    if rank.number == 0:  # recipes log and save on this rank alone
        events.expect(plugins.PHASE, work.steps)
    recipe.run(
        rank,
        model,
        data,
        output,
        optimizer=component(
            f"{plugins.__name__}.optimizer", kind="AdamW", lr=work.learning_rate(lora=True), weight_decay=0.0
        ),
        metric_logger=component(f"{plugins.__name__}.RecipeLogger", steps=work.steps),
        save_adapter_weights_only=work.model is not None,  # merging a real model only costs disk
    )
    if rank.number != 0:
        return
    losses = plugins.RecipeLogger.losses
    events.require(len(losses) == work.steps, f"the recipe ran {len(losses)} of {work.steps} steps")
    workload.require_fall("the recipe's loss", losses)
    for file, weights in recipe.saved_adapters(output).items():
        trained = [weight for name, weight in weights.items() if "lora_b" in name.lower()]  # these start at 0
        events.require(trained and all(weight.any() for weight in trained), f"{file} is not trained")
        events.require(all(weight.isfinite().all() for weight in weights.values()), f"{file} is not finite")


ranks.run("torchtune", main)
