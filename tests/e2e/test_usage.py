"""`usage` on the real trl."""

import pytest

pytestmark = pytest.mark.e2e


def test_a_recipe_with_a_key_that_trl_dropped_is_broken(real_project):
    stack = "torch==2.6.0 transformers==4.54.0 trl==0.19.1 accelerate==1.9.0 datasets==4.0.0"
    real_project.write("requirements.txt", stack.replace(" ", "\n"))
    real_project.matrix('checks = ["usage"]', sources="")
    real_project.write("sft.yaml", "output_dir: out\nuse_cpu: true\nbf16: false\nmax_seq_length: 4096\n")
    real_project.write("train.py", "from trl import SFTConfig, TrlParser\nTrlParser((SFTConfig,))")
    answer = real_project.json("try", "trl==0.20.0", "--search-time", "1s", expect=1, timeout=900)
    (change,) = answer["to_change"]
    assert (change["file"], change["line"], change["replacement"]) == ("sft.yaml", 4, "max_length")
    assert change["text"] == "sets max_seq_length, which SFTConfig no longer takes"
