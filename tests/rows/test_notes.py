import itertools
import random
from dataclasses import replace

import pytest

from compat.records.model import CheckRecord, Hardware, Key, Measurements, Rate, Setting, Slot
from compat.rows.facts import Cell
from compat.rows.notes import nearest_before, notes

IDS = itertools.count()
KEY = Key("lock", Slot("finetune", "code"), "workload", Hardware(), Setting())


def run(speed=1000, loss=6.1919, *, sem=2, key=KEY, processor="cpu", scores=None, wait=0.01, timed=2):
    rate = Rate(speed, sem, 3 * sem, 9, "tokens", timed)
    curve = tuple(loss * 0.97**step for step in range(12))
    measured = Measurements(
        rate, losses={"lora": curve}, scores=scores or {}, processor=processor, cpu_wait=wait
    )
    return CheckRecord(f"record-{next(IDS)}", "2026-01-01T00:00:00Z", key, "pass", measurements=measured)


def row(status="good", **versions):
    name = "-".join(versions.values())
    return {"id": name, "versions": versions, "status": status, "lock": f"locks/{name}.txt"}


def judge(*stacks):
    """Each stack is a row and its runs. Gives (row, kind, neighbour) of each note, and the rows to rerun."""
    rows = [each for each, _ in stacks]
    found, reruns = notes(
        rows, {(n, Cell("finetune", None, 1, 1)): runs for n, (_, runs) in enumerate(stacks)}
    )
    listed = [(rows[n]["id"], note["kind"], note["against"]) for n in found for note in found[n]]
    return sorted(listed), sorted(rows[key[0]]["id"] for key in reruns)


def pair(older, newer):
    return judge((row(transformers="4.46.3"), newer), (row(transformers="4.9.0"), older))


def test_trainers_loss_shift_is_drift_on_the_newer_stack_once_a_rerun_repeats_it():
    assert pair([run()], [run(loss=5.6759)]) == ([], ["4.46.3"])
    assert pair([run()], [run(loss=5.6759), run(loss=5.6759)]) == ([("4.46.3", "drift", "4.9.0")], [])


def test_a_note_says_where_against_what_and_by_how_much():
    runs = {
        (0, Cell("finetune", None, 2, 1)): [run(), run()],
        (1, Cell("finetune", None, 2, 1)): [run(500), run(500)],
    }
    (note,) = notes([row(torch="1"), row(torch="2")], runs)[0][1]
    assert (note["check"], note["ranks"], note["against"]) == ("finetune", 2, "1")
    assert note["text"] == "2.00× slower: 500 tokens/s, not 1,000"


def test_rounding_and_losses_that_vary_between_runs_are_not_drift():
    assert pair([run()], [run(loss=6.1923)]) == ([], [])
    assert pair([run()], [run(loss=5.6), run(loss=5.9)]) == ([], [])


def test_a_score_that_moves_is_drift():
    assert pair([run(scores={"acc": 0.5})], [run(scores={"acc": 0.25})] * 2)[0][0][1] == "drift"


def test_a_slowdown_is_noted_only_after_both_stacks_ran_again():
    assert pair([run(1500)], [run(1000)]) == ([], ["4.46.3", "4.9.0"])
    assert pair([run(1500), run(1900)], [run(1000), run(1270)]) == ([("4.46.3", "slower", "4.9.0")], [])


def test_a_slow_run_that_the_rerun_does_not_repeat_is_forgotten():
    assert pair([run(1500), run(1500)], [run(700), run(1450)]) == ([], [])
    assert pair([run(2000), run(1500)], [run(700), run(1450)]) == ([], [])


def test_a_rerun_that_shows_another_size_of_gap_is_settled_by_a_third_run():
    older, newer = [run(3000), run(3000)], [run(1000), run(2000)]
    assert pair(older, newer) == ([], ["4.46.3", "4.9.0"])
    assert pair([*older, run(3000)], [*newer, run(2000)]) == ([("4.46.3", "slower", "4.9.0")], [])
    assert pair([*older, run(3000)], [*newer, run(2900)]) == ([], [])


def test_a_rerun_that_had_the_machine_alone_casts_no_suspicion_on_other_stacks():
    assert pair([run(1000), run(1800)], [run(1000)]) == ([], [])


def test_runs_that_waited_for_a_core_neither_suspect_nor_confirm_a_slowdown():
    assert pair([run(1500)], [run(500, wait=0.4)]) == ([], [])
    assert pair([run(1500), run(1500)], [run(1000), run(1000, wait=0.4)]) == ([], ["4.46.3"])
    assert pair([run(wait=0.4)], [run(loss=5, wait=0.4)] * 2) == ([("4.46.3", "drift", "4.9.0")], [])


def test_steps_too_uneven_to_tell_cost_no_rerun():
    assert pair([run(1500, sem=15)], [run(1000, sem=15)]) == ([], [])


def test_the_oldest_stack_can_be_the_slower():
    assert pair([run(500), run(500)], [run(), run()]) == ([("4.9.0", "slower", "4.46.3")], [])


def test_ten_reruns_on_a_busy_machine_raise_nothing():
    noise = random.Random(0)

    def reruns():
        # One run is left in peace: a stack that is disturbed every time cannot be told from a slow one.
        loads = [1, *noise.choices([1, 1, 1.5, 2], k=9)]
        return [run(1000 * noise.gauss(1, 0.05) / load) for load in loads]

    assert all(pair(reruns(), reruns()) == ([], []) for _ in range(200))


@pytest.mark.parametrize(
    "other",
    [
        {"workload": "another"},
        {"hardware": Hardware("cuda")},
        {"setting": Setting("docker")},
        {"slot": Slot("finetune", "changed code")},
        {"slot": Slot("finetune", "code", ranks=2)},
    ],
)
def test_only_like_is_compared_with_like(other):
    assert pair([run()], [run(100, 1.0, key=replace(KEY, **other))]) == ([], [])


def test_losses_compare_across_processors_and_speeds_do_not():
    there = [run(100, 5.0, processor="another") for _ in range(2)]
    assert pair([run(), run()], there) == ([("4.46.3", "drift", "4.9.0")], [])


def test_the_neighbour_is_the_nearest_older_good_stack():
    assert judge(
        (row(torch="1", transformers="1"), [run()]),
        (row(torch="1", transformers="2", status="broken"), [run()]),
        (row(torch="1", transformers="3"), [run(loss=5), run(loss=5)]),
        (row(torch="1", transformers="4"), [run(loss=5)]),
        (row(torch="2", transformers="1"), [run()]),
    ) == ([("1-3", "drift", "1-1")], [])


def test_rows_that_share_runs_share_notes_and_the_one_that_ran_is_rerun():
    def table(shared):
        return judge((row(a="1", b="1"), [run()]), (row(a="2", b="1"), shared), (row(a="2", b="2"), shared))

    shifted = [run(loss=5, key=replace(KEY, lock="2-2")) for _ in range(2)]
    assert table(shifted[:1]) == ([], ["2-2"])
    assert table(shifted) == ([("2-1", "drift", "1-1"), ("2-2", "drift", "1-1")], [])


def test_in_a_large_grid_each_neighbour_is_one_release_back_in_one_package():
    grid = sorted(itertools.product(range(12), range(15), range(14)))
    for point, other in list(zip(grid, nearest_before(grid), strict=True))[1:]:
        assert sorted(a - b for a, b in zip(point, grid[other], strict=True)) == [0, 0, 1]


def test_steps_that_took_a_moment_in_all_show_only_a_gross_slowdown():
    assert pair([run(timed=0.1)], [run(650, timed=0.15)]) == ([], [])
    assert pair([run(timed=0.1)] * 2, [run(400, timed=0.25)] * 2) == ([("4.46.3", "slower", "4.9.0")], [])
