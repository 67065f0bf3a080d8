import shlex
import subprocess
import sys

import pytest

from compat.cli.main import main
from tests.advice.world import fault

BASE = "torch==2.6.0 transformers==4.51.3"
TUNE = f"{BASE} torchtune==0.6.1"
AO_FAULT = fault("torchtune", "torchtune", "torchao", reason="cannot import name 'int4_weight_only'")


def verdict(answer):
    assert answer["exit"] == {"good": 0, "broken": 1, "unknown": 3}[answer["verdict"]]
    return answer["verdict"]


def test_good_names_its_hardware_suite_lock_and_age(world, compat):
    row = world.add(BASE, date="2020-01-01")
    answer = compat("check", "Torch==2.6", "transformers==4.51.3")
    assert (verdict(answer), answer["device"], answer["predicted"]) == ("good", "cpu", None)
    assert "CPU" in answer["reasons"][0]
    assert all(words in answer["text"] for words in ("finetune", row["lock"], "2020-01-01", "days old"))


@pytest.mark.parametrize(
    "spec", ["transformers>=4.51", "transformers", "trl==1.0", "python==3.12", "cuda==cpu", "numpy==2.0"]
)
def test_what_was_not_run_is_not_good(world, compat, spec):
    world.add(f"{BASE} cuda==12.4", locked="numpy==2.2.4")
    assert verdict(compat("check", "torch==2.6.0", "numpy==2.2.4")) == "good"
    assert verdict(compat("check", "torch==2.6.0", spec)) == "unknown"


@pytest.mark.parametrize("status", ["flaky", "untested"])
def test_flaky_and_untested_rows_are_never_good(world, compat, status):
    world.add(BASE, status=status)
    assert verdict(compat("check", BASE)) == "unknown"


def test_a_file_that_shares_nothing_with_the_table_is_unknown(world, compat):
    world.add(BASE, locked="requests==2.32.0")
    assert verdict(compat("check", have="requests==2.32.0")) == "unknown"


def test_a_cpu_pass_is_not_a_gpu_pass(world, compat):
    world.add(BASE)
    answer = compat("check", BASE, "--on", "cuda")
    assert (verdict(answer), answer["device"], answer["predicted"]) == ("unknown", None, None)
    assert answer["command"] == f'compat run --stack "{BASE}" --device cuda'


def test_a_gpu_failure_is_broken_on_that_hardware_alone(world, compat):
    world.add(BASE)
    world.add(BASE, device="cuda", gpu="NVIDIA A100-SXM4-40GB")
    world.add(BASE, fault("finetune", cause="gpu-arch-unsupported"), device="cuda", gpu="Tesla V100")
    on = {
        name: verdict(compat("check", BASE, "--on", name)) for name in ("cpu", "a100", "V100", "A10", "cuda")
    }
    assert on == {"cpu": "good", "a100": "good", "V100": "broken", "A10": "unknown", "cuda": "unknown"}
    assert "hardware decides" in compat("check", BASE)["reasons"][0]


def test_only_a_failure_at_imports_carries_over_to_a_gpu(world, compat):
    world.add(BASE, fault("imports"))
    world.add("torch==2.4.1", fault("distributed"))
    assert verdict(compat("check", BASE, "--on", "cuda")) == "broken"
    assert verdict(compat("check", "torch==2.4.1", "--on", "cuda")) == "unknown"


def test_an_imports_only_pass_says_so_and_yields_to_a_fuller_suite(world, compat):
    world.add(BASE, checks=["imports"])
    assert "imports only" in compat("check", BASE)["reasons"][0]
    world.add(BASE, fault("finetune"))
    assert verdict(compat("check", BASE)) == "broken"


def test_an_nccl_override_on_cpu_shows_only_that_it_loads(world, compat):
    world.add("torch==2.6.0 nccl==2.27.3")["axes"]["nccl"] = "2.27.3"
    assert "only that the library loads" in compat("check", "torch==2.6.0", "nccl==2.27.3")["text"]


def test_a_broken_override_says_nothing_of_torchs_own_nccl(world, compat):
    world.add("torch==2.6.0 nccl==2.14.3", fault("imports"))["axes"]["nccl"] = "2.14.3"
    assert verdict(compat("check", "torch==2.6.0")) == "unknown"
    assert verdict(compat("check", "torch==2.6.0", "nccl==2.14.3")) == "broken"


def test_good_and_broken_rows_name_the_deciding_pin_and_the_repair(world, compat):
    broken = world.add(f"{TUNE} torchao==0.18.0", AO_FAULT)
    mended = world.add(f"{TUNE} torchao==0.15.0", repair={"of": broken["id"], "pins": ["torchao==0.15.0"]})
    answer = compat("check", TUNE)
    assert verdict(answer) == "unknown"
    assert "it depends on torchao: torchao<0.18.0 should work" in answer["reasons"][0]
    assert answer["predicted"] is None
    assert verdict(compat("check", TUNE, "torchao==0.15.0")) == "good"
    answer = compat("check", TUNE, "torchao==0.18.0")
    assert verdict(answer) == "broken"
    assert mended["lock"] in answer["repairs"][0]["install"]


def test_other_pins_choose_between_rows(world, compat):
    world.add(BASE, locked="pyarrow==19.0.1 tqdm==4.1")
    world.add(BASE, fault("finetune"), locked="pyarrow==22.0.0 tqdm==4.1")
    assert verdict(compat("check", have=f"{BASE} pyarrow==22.0.0")) == "broken"
    answer = compat("check", have=f"{BASE} pyarrow==19.0.1 tqdm==4.2 flash-attn==2.7")
    assert verdict(answer) == "good"
    assert "tqdm 4.2 (tested: 4.1)" in answer["text"]
    assert "not tested: flash-attn" in answer["text"]
    for have in (BASE, f"{BASE} pyarrow==20.0.0"):
        answer = compat("check", have=have)
        assert verdict(answer) == "unknown"
        assert "pyarrow" in answer["reasons"][0]


def test_a_package_that_decides_elsewhere_in_the_table_makes_it_unknown(world, compat):
    world.add(BASE, locked="pyarrow==19.0.1")
    other = "torch==2.4.1 transformers==4.51.3"
    world.add(other, fault("finetune", "transformers", "pyarrow"), locked="pyarrow==22.0.0")
    answer = compat("check", have=f"{BASE} pyarrow==22.0.0")
    assert (verdict(answer), answer["predicted"]) == ("unknown", "broken")
    assert "pyarrow==22.0.0" in answer["command"]


def test_a_failure_in_a_package_that_the_user_lacks_is_not_theirs(world, compat):
    world.add(f"{TUNE} torchao==0.18.0", AO_FAULT)
    assert verdict(compat("check", have=BASE, complete=True)) == "unknown"
    assert verdict(compat("check", BASE)) == "unknown"
    world.add(f"{TUNE} torchao==0.15.0")
    assert verdict(compat("check", have=BASE, complete=True)) == "good"
    assert verdict(compat("check", BASE, "torchtune==none")) == "unknown"


def test_lacking_what_a_package_needs_is_not_good(world, compat):
    world.add(f"{TUNE} torchao==0.15.0")
    assert verdict(compat("check", have=TUNE, complete=True)) == "unknown"


def test_a_row_does_not_vouch_for_a_package_that_it_lacks(world, compat):
    world.add(BASE)
    world.add("torch==2.4.1 torchtune==0.6.1")
    assert verdict(compat("check", have=TUNE)) == "unknown"


def test_an_unresolvable_row_matches_on_what_it_asked(world, compat):
    row = world.add("", status="unresolvable", lock=None, results=[], versions={})
    row |= {"axes": {"torch": "2.6.0", "torchtune": "0.2.1"}, "extra": ["torchao==0.10.0"]}
    row["reason"] = "torchtune 0.2.1 depends on torchao==0.3.1"
    assert verdict(compat("check", "torchtune==0.2.1", "torchao==0.10.0", "--on", "cuda")) == "broken"
    assert verdict(compat("check", "torch==2.6.0", "torchtune==0.2.1")) == "unknown"


def test_unknown_shows_the_nearest_and_the_command(world, compat):
    world.add("torch==2.4.1 transformers==4.44.2")
    near = world.add("torch==2.6.0 transformers==4.51.0")
    answer = compat("check", "torch==2.6.0", "transformers==4.51.3")
    assert answer["nearest"][0]["id"] == near["id"]
    assert shlex.split(answer["command"]) == ["compat", "run", "--stack", BASE]
    assert compat("check")["command"] == shlex.join(["compat", "verify", "--python", sys.executable])


def test_specs_replace_what_a_file_says(world, compat):
    world.add(f"{BASE} cuda==12.4")
    answer = compat("check", "torch==2.6.0", have="torch==2.4.1+cu121 transformers==4.51.3")
    assert (verdict(answer), answer["versions"]) == ("good", {"torch": "2.6.0", "transformers": "4.51.3"})


@pytest.mark.parametrize("specs", [["torch=2.6"], ["torch", "2.6.0"], ["req.txt"], ["a==1", "a==2"]])
def test_bad_specs_are_refused(compat, specs):
    assert compat("check", *specs)["exit"] == 2


def test_text_from_a_table_cannot_drive_the_terminal(world, tmp_path, capsys):
    world.add(BASE, fault("imports", reason="bad\x1b[2J\nnews"), checks=["imports"])
    assert main(["check", BASE, "--table", str(world.write(tmp_path))]) == 1
    why = capsys.readouterr().out.splitlines()[1]
    assert why == "  Why: importing fails with torch 2.6.0 and transformers 4.51.3: bad news"


def test_consulting_imports_nothing_heavy(world, tmp_path):
    world.add(BASE)
    program = (
        "import sys; from compat.cli.main import main\n"
        "for command in ['check'], ['upgrade', '--offline']: main([*command, 'torch==2.6.0', '--table', sys.argv[1]])\n"
        "sys.exit(' '.join({'pydantic', 'rich', 'requests', 'docker', 'yaml', 'ssl'} & {*sys.modules}) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", program, world.write(tmp_path)], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_for_counts_only_what_the_user_does(world, compat):
    world.add(f"{BASE} lm-eval==0.4.8", fault("eval", "lm-eval", "transformers"))
    asked = ("check", BASE, "lm-eval==0.4.8")
    answers = {name: compat(*asked, "--for", name) for name in ("finetune/lora", "Finetune,eval", "trl")}
    assert [verdict(each) for each in answers.values()] == ["good", "broken", "unknown"]
    assert (answers["finetune/lora"]["breaks"], answers["trl"]["predicted"]) == ([], None)
    assert 'Did you mean "trl/sft"' in compat(*asked, "--for", "trl/stf")["error"]


def test_a_pass_does_not_stand_for_a_check_that_it_lacks_and_that_is_known_to_fail(world, compat):
    world.add(f"{BASE} lm-eval==0.4.8", checks=["eval"])
    world.add(f"{BASE} lm-eval==0.4.4", fault("finetune", "transformers", "torch"))
    answer = compat("check", BASE, "lm-eval==0.4.8")
    assert (verdict(answer), answer["predicted"]) == ("unknown", "broken")
