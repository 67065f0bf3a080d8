"""Invented tables, for tests and benchmarks of how a table is shown. None of this is a result."""

import itertools
import math

FULL = ["imports", "finetune", "torchtune", "eval", "distributed"]
H100 = {"device": "cuda", "gpu": "NVIDIA H100 80GB HBM3", "capability": "9.0", "driver": "580.65.06"}
MARKUP = '</script><img src=x onerror="document.title=1"> | **b** [a](javascript:x) `c` <!-- &amp; \\|'


def result(check="finetune", ranks=1, outcome="pass", **more):
    log = None if outcome == "skipped" else f"logs/{check}-{ranks}.log"
    made = {"check": check, "ranks": ranks, "outcome": outcome, "evidence": "ran", "cause": None, "log": log}
    return made | more


def failed(reason, check="imports", ranks=1, packages=(), **more):
    failure = {
        "part": None,
        "cause": "api-mismatch",
        "reason": reason,
        "packages": list(packages),
        "log": None,
    }
    return result(check, ranks, "fail", cause="api-mismatch", reason=reason, failures=[failure]) | more


def row(name, status="good", *, versions=None, checks=FULL, results=None, **more):
    versions = {"python": "3.11", "torch": "2.6.0", "transformers": "4.51.3"} | (versions or {})
    if results is None:
        results = {"good": [result(check) for check in checks], "broken": [failed("no such name")]}.get(
            status, []
        )
    lock = None if status == "unresolvable" else f"locks/{name}.txt"
    return {
        "id": name,
        "versions": versions,
        "axes": dict(versions),
        "status": status,
        "device": "cpu",
        "lock": lock,
        "install": lock and f"pip install --no-deps -r {lock}",
        "suite": {"checks": list(checks), "workload": "tiny-llama", "workload_digest": "0"},
        "date": "2026-12-25",
        "results": results,
    } | more


def table(*rows, **more):
    return {"format": 1, "rows": list(rows)} | more


def survey(size):
    """Rows of every kind, with as much in them as real ones have."""
    axes = itertools.product(
        [f"0.4.{patch}" for patch in range(13, 13 + 1 + size // 240)],
        ["0.6.1", "0.5.0", "0.4.0", "none"],
        ["5.27.1", "5.5.4", "4.57.3", "4.51.3", "4.45.1"],
        ["2.16.0", "2.10.0", "2.9.1", "2.8.0", "2.6.0", "2.4.1"],
        [H100, {}],
    )
    rows = [_surveyed(number, *choice) for number, choice in enumerate(itertools.islice(axes, size))]
    return table(*rows)


def _surveyed(number, lm_eval, torchtune, transformers, torch, hardware):
    chosen = {"torch": torch, "torchtune": torchtune, "transformers": transformers, "lm-eval": lm_eval}
    versions = chosen | {"cuda": "13.0" if torch == "2.16.0" else "12.6", "nccl": "2.27.3", "peft": "0.18.0"}
    if torchtune == "none":
        del versions["torchtune"]
    name = f"torch{torch}-tune{torchtune}-tf{transformers}-lme{lm_eval}"
    slots = [
        ("imports", 1),
        ("finetune", 1),
        ("finetune", 2),
        ("torchtune", 1),
        ("eval", 1),
        ("distributed", 2),
    ]
    results = [result(*slot, seconds=9.5, date="2026-12-25", runs=1, passes=1) for slot in slots]
    for trained in results[1:4]:
        trained["measurements"] = {
            "losses": {
                "train": [round(4 + 2.2 * math.exp(-step / 4), 4) for step in range(10)],
                "resumed": [round(4 + 0.5 * math.exp(-step / 4), 4) for step in range(5)],
            },
            "throughput": {
                "mean": 5120.5,
                "sem_percent": 1.2,
                "std_percent": 3.1,
                "samples": 7,
                "unit": "tokens",
            },
            "peak_memory": 912_000_000,
        }
    results[4] |= {
        "evidence": "reused",
        "reused_from": "records/1.json",
        "measurements": {"scores": {"acc": 0.25}},
    }
    if not hardware:
        results.append(result("torchtune", 2, "skipped", reason="the distributed recipe needs a GPU"))
    status, more = "good", {}
    if torch == "2.4.1" and transformers.startswith("5"):
        reason = "transformers asks torch for 'accelerator': AttributeError: no attribute 'accelerator'"
        status, results[:2] = "broken", [failed(reason, check) for check in ("imports", "finetune")]
    elif number % 29 == 7:
        status, results[5] = (
            "flaky",
            failed("no step for 60 s", "distributed", 2, outcome="flaky", runs=3, passes=2),
        )
    elif number % 31 == 9:
        status, results, more = (
            "unresolvable",
            [],
            {"reason": "torchtune and lm-eval need different datasets"},
        )
    elif number % 13 == 4:
        status, results, more = "untested", [], {"reason": "no run reported on this stack"}
    past = {"date": "2026-12-01", "status": "good", "lock": "locks/older.txt", "reason": None}
    made = row(
        name, status, versions=versions, results=results, history=[past], as_of="latest", **hardware, **more
    )
    return made | {"axes": {"python": "3.11", "cuda": "default", "nccl": "default"} | chosen}
