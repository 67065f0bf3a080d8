"""Each model family loads, trains, takes LoRA and generates as it should. A family is one file in `families/`."""

from pathlib import Path

from ..spec import MIB, Part, Spec

FAMILIES = {file.stem: file for file in sorted(Path(__file__).with_name("families").glob("*.json"))}

SPEC = Spec(
    "models",
    parts=tuple(Part(name, most_ranks=1, activity=f"the {name} model") for name in FAMILIES),
    part_data="families",
    needs=("transformers",),
    companions=("torch", "peft", "accelerate"),
    optional=("peft", "accelerate"),
    only_when_listed=True,
    imports_part="transformers",
    activity="model families",
    timeout=1800,
    memory_per_rank=1600 * MIB,
)
