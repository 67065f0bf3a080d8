"""`usage` on YAML and JSON, with toy libraries that are laid out like the real ones."""

from tests.support.usage import compare, said

TRL = """
from dataclasses import dataclass, field
from transformers import TrainingArguments
class TrlParser:
    def parse_args_and_config(self, {strict}): ...
@dataclass
class ModelConfig:
    model_name: str = ""
    {model}: str = ""
@dataclass
class SFTConfig(TrainingArguments):
    max_length: int = 0
    packing: bool = False
    {sft}
@dataclass
class DPOConfig(TrainingArguments):
    max_length: int = 0
    beta: float = 0
    {dpo}
@dataclass
class KTOConfig(TrainingArguments):
    max_length: int = 0
    beta: float = 0
    max_prompt_length: int = 0
"""
DEPRECATED = (
    'max_seq_length: int = field(default=0, metadata={"help": "It is deprecated. Use `max_length` instead."})'
)


def dataclass(name, *fields):
    lines = "".join(f"    {field}: int = 0\n" for field in fields)
    return f"from dataclasses import dataclass\n@dataclass\nclass {name}:\n{lines}"


def stack(trl, *more):
    zero = "import pydantic\nclass DeepSpeedZeroConfig(pydantic.BaseModel):\n    stage: int = 0\n"
    return {
        "trl/__init__.py": trl,
        "transformers/__init__.py": "__version__ = '1'\n"
        + dataclass("TrainingArguments", "output_dir", "seed", "learning_rate", *more),
        "accelerate/__init__.py": "__version__ = '1'",
        "accelerate/commands/config/config_args.py": dataclass(
            "ClusterConfig", "distributed_type", "num_processes", *(f"ipex_{each}" for each in more)
        ),
        "deepspeed/runtime/zero/config.py": zero
        + "".join(f"    {each}: int = pydantic.Field(0, alias='stage3_{each}')\n" for each in more),
        "torchtune/__init__.py": "__version__ = '1'",
        "torchtune/datasets.py": f"def alpaca(tokenizer, packed=0, {', '.join(f'{each}=0' for each in more)}): ...\n"
        + "".join(f"def {each}(): ..." for each in more),
        "torch.py": "__version__ = '1'",
        "toy.py": f"def make({', '.join(f'{each}=0' for each in more)}): ...",
    }


STACKS = {
    "old": stack(
        TRL.format(strict="", model="torch_dtype", sft=DEPRECATED, dpo="max_prompt_length: int = 0"), "warmup"
    ),
    "new": stack(TRL.format(strict="fail_with_unknown_args=True", model="dtype", sft="", dpo="")),
}
RECIPE = "output_dir: out\nseed: 1\n"
OTHER_FILES = {
    ".github/workflows/ci.yml": "name: CI\njobs:\n  test:\n    env: {seed: 1}\n    steps: [{run: x, warmup: 1}]",
    "server.yaml": "port: 1\nhost: a\nwarmup: 10\nseed: 1\nworkers: 2",
    "results.json": '{"warmup": 3}',
    "rows.json": '[{"warmup": 3, "seed": 1}]',
}


def test_a_key_that_only_the_base_takes_is_a_break(tmp_path):
    files = {
        "recipes/sft.yaml": f"{RECIPE}model_name: m\ntorch_dtype: bf16\nmax_seq_length: 1\nenv: {{A: 1}}",
        "recipes/dpo/full.yml": f"{RECIPE}beta: 1\nmax_prompt_length: 1",
        "recipes/kto/full.yml": f"{RECIPE}beta: 1\nmax_prompt_length: 1",
        "recipes/nested.yaml": "shared: &shared\n  warmup: 1\ntraining:\n  <<: *shared\n  seed: 1\n  output_dir: o",
        "trainer.json": '{\n\t"output_dir": "out",\n\t"warmup": 1\n}',
        "launch.yaml": "distributed_type: FSDP\nnum_processes: 2\nipex_warmup: 1",
        "zero.json": '// ZeRO\n{"zero_optimization": {"stage": 3,\n"stage3_warmup": 1}, "steps_per_print": 1}',
        "tune.yaml": "dataset:\n  _component_: torchtune.datasets.alpaca\n  packed: 1\n  warmup: 1\n"
        "more:\n  - _component_: torchtune.datasets.warmup",
    }
    assert said(compare(tmp_path, files | OTHER_FILES, STACKS)[1]) == [
        "certain: launch.yaml:3 sets ipex_warmup, which ClusterConfig no longer takes",
        "certain: recipes/dpo/full.yml:4 sets max_prompt_length, which DPOConfig no longer takes",
        "certain: recipes/nested.yaml:2 sets warmup, which TrainingArguments no longer takes",
        "certain: recipes/sft.yaml:4 sets torch_dtype, which ModelConfig no longer takes (now probably dtype)",
        "certain: recipes/sft.yaml:5 sets max_seq_length, which SFTConfig no longer takes (now max_length)",
        "certain: trainer.json:3 sets warmup, which TrainingArguments no longer takes",
        "certain: tune.yaml:4 sets warmup, which torchtune.datasets.alpaca no longer takes",
        "certain: tune.yaml:6 uses warmup, which torchtune.datasets no longer has",
        "certain: zero.json:3 sets stage3_warmup, which DeepSpeedZeroConfig no longer takes",
    ]


def test_the_projects_own_classes_take_their_keys(tmp_path):
    own = (
        dataclass("Data", "mixture", "splits", "warmup") + "import trl\ntrl.TrlParser((Data, trl.SFTConfig))"
    )
    files = {"train.py": own, "a.yaml": f"{RECIPE}mixture: 1\nsplits: 1\nwarmup: 1\nmax_seq_length: 1"}
    assert [each.place for each in compare(tmp_path, files, STACKS)[1]] == ["a.yaml:6"]


def test_a_key_that_no_class_takes_breaks_once_the_parser_refuses_it(tmp_path):
    code = "import trl\ntrl.TrlParser((trl.DPOConfig,))"
    files = {"train.py": code, "dpo.yaml": f"{RECIPE}beta: 1\nlearning_rate: 1\npacking: true"}
    assert said(compare(tmp_path, files, STACKS)[1]) == [
        "certain: dpo.yaml:5 sets packing, which no class takes, and TrlParser no longer ignores"
    ]


def test_a_file_that_the_code_unpacks_is_read_by_the_callee(tmp_path):
    code = "import json, toy\nwith open('conf/c.yaml') as file:\n  c = json.load(file)\ntoy.make(**c)"
    files = {"train.py": code, "conf/c.yaml": '{"warmup": 3}'}
    assert said(compare(tmp_path, files | OTHER_FILES, STACKS)[1]) == [
        "certain: conf/c.yaml:1 sets warmup, which toy.make no longer takes"
    ]


def test_keys_that_the_code_reads_by_itself_raise_no_alarm(tmp_path):
    files = {
        "train.py": "import trl, yaml\nsteps = yaml.safe_load(file)['warmup']",
        "a.yaml": f"{RECIPE}warmup: 1",
    }
    assert compare(tmp_path, files, STACKS)[1] == []
