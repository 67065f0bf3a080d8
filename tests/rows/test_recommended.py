"""Which stacks a table recommends, and what it publishes for them."""

from dataclasses import replace

import pytest

from compat.checks.catalog import specs
from compat.checks.versions import version_of
from compat.cuda_facts import Build
from compat.locking.lockfile import Lock, Pin, install_command
from compat.records.model import Slot, Suite
from compat.records.store import Store
from compat.report.recommended import cells
from compat.rows.compiling import compile_rows
from compat.rows.recommended import FULL_STACK, name_of, recommended
from tests.support.records import check, stack

CODE = {"12.8": ("7.0", "8.0", "9.0"), "13.0": ("7.5", "8.0", "9.0", "12.0")}


def run(store, torch, cuda="13.0", *, ranks=(1, 2), outcomes=None, why="it went wrong", **moved):
    """Store a run of the full stack. `outcomes` has those that are no pass, by check or by part."""
    packages = dict.fromkeys(FULL_STACK, "1.0.0") | {"torch": torch, "nccl": "2.28.9"} | moved
    packages = {name: version for name, version in packages.items() if version}
    lock = Lock.of([Pin(*pin) for pin in packages.items()], python="3.13", platform="linux")
    store.add_file(lock.path, lock.text)
    checks = sorted({FULL_STACK.get(name, name) for name in packages} - {"nccl"})
    slots = [
        Slot(
            name,
            version_of(name, part.name),
            size,
            part=part.name,
            is_rehearsal=part.rehearsed_on_cpu and size > 1,
        )
        for name in checks
        for part in specs()[name].parts
        for size in ranks
    ]
    about = {"stack": lock.name, "axes": packages, "versions": packages | {"python": "3.13", "cuda": cuda}}
    about |= {"lock": lock.name, "install": install_command(lock.path, None), "slots": tuple(slots)}
    record = store.add(stack(suite=Suite(tuple(checks), "tiny", "digest"), **about))
    for slot in slots:
        outcome = (outcomes or {}).get("rehearsal" if slot.is_rehearsal else slot.check, "pass")
        result = check(record, outcome, slot, reason=None if outcome == "pass" else why)
        store.add(replace(result, build=Build(torch, cuda, CODE[cuda], "2.28.9")))
    return lock


def chosen(store):
    return [(name_of(row), row["versions"]["trl"]) for row in recommended(compile_rows(store).rows)]


def test_the_newest_full_stack_of_each_series_is_recommended(tmp_path):
    store = Store(tmp_path)
    run(store, "2.9.1", "12.8", trl="1.9.0")
    run(store, "2.9.1", "12.8", trl="1.10.0")
    run(store, "2.11.0", torchtune="0.6.1")
    run(store, "2.11.0", trl="1.2.0")
    assert chosen(store) == [("2.11", "1.2.0"), ("2.11-torchtune", "1.0.0"), ("2.9", "1.10.0")]


@pytest.mark.parametrize(
    "flaw",
    [
        {"outcomes": {"eval": "fail"}},
        {"outcomes": {"eval": "error"}},
        {"outcomes": {"qlora": "skipped"}},
        {"outcomes": {"rehearsal": "fail"}},
        {"outcomes": {"qlora": "skipped"}, "why": "needs a GPU"},
        {"ranks": (1,)},
        {"deepspeed": None},
        {"nccl": "2.32.7"},
        {"peft": "1.1.0+g1a2b3c4"},
    ],
)
def test_a_newer_stack_that_has_not_passed_everything_does_not_displace_it(tmp_path, flaw):
    store = Store(tmp_path)
    run(store, "2.11.0")
    run(store, "2.11.0", trl="2.0.0", **flaw)
    assert chosen(store) == [("2.11", "1.0.0")]


@pytest.mark.parametrize(
    ("why", "shown"), [("needs a GPU: 4-bit", ["CPU, without qlora, qlora ×2"]), ("too old", [])]
)
def test_only_a_check_that_needs_a_gpu_may_be_skipped_and_the_table_says_so(tmp_path, why, shown):
    store = Store(tmp_path)
    run(store, "2.11.0", outcomes={"qlora": "skipped"}, why=why)
    assert [cells(row)["passed on"] for row in recommended(compile_rows(store).rows)] == shown


def test_a_compact_folder_keeps_their_locks_as_files_and_the_summary_says_what_moved(project):
    folder, summary = project.folder / "kept", project.folder / "summary.md"
    run(Store(project.out), "2.11.0")
    project.compat("table", "--compact", folder)
    lock = run(Store(project.out), "2.11.0", trl="2.0.0")
    project.compat("table", "--compact", folder, "--summary", summary)
    assert [file.read_text() for file in (folder / "locks").iterdir()] == [lock.text]
    assert f"| [2.11]({lock.path}) " in (folder / "table.md").read_text()
    assert "Newly recommended" in summary.read_text() and "trl 1.0.0 → 2.0.0" in summary.read_text()


def test_a_compact_folder_is_written_though_a_recommended_lock_was_lost(project):
    (project.out / run(Store(project.out), "2.11.0").path).unlink()
    project.compat("table", "--compact", "kept")
    assert (project.folder / "kept/index.html").exists()


def test_the_command_chooses_by_card_and_driver_and_writes_the_files(project):
    store = Store(project.out)
    run(store, "2.11.0")
    lock = run(store, "2.9.1", "12.8")
    project.compat("table")
    ours = ("recommended", "--table", project.out)
    assert "T4 to RTX 5090" in project.compat(*ours).stdout
    assert [each["name"] for each in project.json(*ours, "--driver", "550")["stacks"]] == ["2.9"]
    assert "no code for V100" in project.compat(*ours, "2.11", "--on", "V100", expect=3).stdout
    assert "2.11, 2.9" in project.compat(*ours, "2.4", expect=2).stderr

    project.compat(*ours, "--on", "V100", "--to", "stack")
    assert (project.folder / "stack/lock.txt").read_text() == lock.text
    assert "\nARG PYTHON=3.13\n" in (project.folder / "stack/Dockerfile").read_text()
    assert "lock.txt exists" in project.compat(*ours, "2.11", "--to", "stack", expect=2).stderr
    assert (project.folder / "stack/lock.txt").read_text() == lock.text
