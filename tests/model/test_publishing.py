from compat.model.publishing import add_model
from tests.advice.world import World, fault


def test_each_known_break_is_reproduced_by_the_check_and_on_the_day_that_showed_it():
    world = World()
    world.add(
        "torch==2.6.0 transformers==5.0.0 lm-eval==0.4.8",
        fault("finetune", "transformers", "torch", reason="the loss is not finite"),
        fault("eval", "lm-eval", "transformers", reason="there is no such class"),
        as_of="latest",
        date="2026-11-03",
    )
    table = {"rows": world.rows}
    add_model(table, world.pins)
    options = {each["reason"]: each["reproduce"].partition("' ")[2] for each in table["incompatibilities"]}
    assert options == {
        "the loss is not finite": "--checks finetune --ranks 1 --as-of 2026-11-03",
        "there is no such class": "--checks eval --ranks 1 --as-of 2026-11-03",
    }
