import json

import pytest

from compat.errors import MachineError
from compat.harness import STOP_MARK
from compat.running.job_output import read_job_output

WAITING = ("site-packages/torch/distributed/distributed_c10d.py", "all_reduce")
READING = ("train.py", "read_batch")


def dump(file, function):
    return f'Current thread 0x1 (most recent call first):\n  File "{file}", line 1 in {function}\n'


def remains(work, files, ranks=1):
    observation = json.dumps({"seconds": 1, "peak_memory": 1, "host": "node"})
    for name, text in (
        {"node-0/observation.json": observation, "node-0/log": "", "node-0/order.json": ""} | files
    ).items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(text)
    return read_job_output(work, 1, ranks)


def test_the_stack_that_was_asked_for_counts_and_not_the_one_after_our_signal(tmp_path):
    stacks = {"stacks/10.0": dump(*WAITING) + STOP_MARK + dump(*READING), "stacks/11.1": dump(*READING)}
    assert remains(tmp_path, stacks, ranks=2).stuck_ranks == (1,)


def test_a_rank_that_gave_up_waiting_is_not_the_stuck_one(tmp_path):
    files = {
        "stacks/11.1": dump("weakref.py", "_exitfunc"),
        "stacks/12.2": dump(*READING),
        "node-0/log": "[default1]:[rank1]: Traceback (most recent call last):\n",
    }
    assert remains(tmp_path, files, ranks=3).stuck_ranks == (2,)


def test_the_main_thread_is_found_after_hundreds_of_others(tmp_path):
    stacks = {"stacks/10.0": dump(*READING) * 500 + dump(*WAITING), "stacks/11.1": dump(*READING)}
    assert remains(tmp_path, stacks, ranks=2).stuck_ranks == (1,)


@pytest.mark.parametrize(
    ("other", "trace"),
    [
        ({"trace/2": "top:b\n!ended\n"}, ("top:a", "top:b")),
        ({"trace/2": "top:b\n"}, None),
        ({"trace/2": "!blind started cat\n!ended\n"}, None),
        ({"trace/1.lost/x": ""}, None),
        (
            {
                "node-0/observation.json": '{"seconds": 1, "peak_memory": 1, "host": "", "stopped_for": "exit"}'
            },
            None,
        ),
    ],
)
def test_a_trace_is_whole_only_if_every_process_was_followed_to_its_end(tmp_path, other, trace):
    found = remains(tmp_path, {"trace/1": "top:a\n!ended\n"} | other).trace
    assert found == trace


def test_a_node_without_a_result_is_the_machines_fault(tmp_path):
    with pytest.raises(MachineError, match="node 0"):
        read_job_output(tmp_path, 1, 1)
