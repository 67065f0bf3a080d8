"""The families' data files, as far as they can be judged without torch."""

import json
import shutil

import pytest

from compat.checks import versions
from compat.checks.models import FAMILIES
from compat.checks.models.family import WORDS, Family
from compat.planning.reader import read_matrix


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_is_complete_and_named_by_its_model_type(name):
    family = Family.read(FAMILIES[name])
    assert family.config["model_type"] == name
    assert family.tensors
    assert set(family.logits) == {"text"} | {
        kind for kind, is_wanted in (("window", family.has_window), ("image", family.image)) if is_wanted
    }
    assert ("vision_config" in family.config) == bool(family.image)
    assert not family.image or not set(family.image.tokens) & set(WORDS)


def test_adding_or_editing_a_family_changes_the_version_of_no_other(tmp_path, monkeypatch):
    root = shutil.copytree(versions._ROOT, tmp_path / "checks")
    monkeypatch.setattr(versions, "_ROOT", root)

    def version(family):
        return versions.version_of.__wrapped__("models", family)

    before = version("llama"), version("gemma")
    folder = root / "models" / "families"
    shutil.copy(folder / "llama.json", folder / "new.json")
    gemma = json.loads((folder / "gemma.json").read_text())
    (folder / "gemma.json").write_text(json.dumps(gemma, indent=4))
    assert (version("llama"), version("gemma")) == before
    gemma["config"]["head_dim"] = 4
    (folder / "gemma.json").write_text(json.dumps(gemma))
    assert version("llama") == before[0]
    assert version("gemma") != before[1]


def test_a_matrix_can_select_each_family(tmp_path):
    names = [f"models/{name}" for name in FAMILIES]
    (tmp_path / "matrix.toml").write_text(f'checks = {json.dumps(names)}\n[axes]\ntransformers = ["4.51.3"]')
    assert list(read_matrix(tmp_path / "matrix.toml").checks) == names
