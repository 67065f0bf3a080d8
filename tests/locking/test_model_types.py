"""The model types are read from the wheels of transformers, in each layout that it has had."""

import pytest

from benchmarks.record_model_types import refresh
from compat.errors import MachineError
from compat.model_types import ModelTypes, Span

AUTO = "transformers/models/auto/"
RELEASES = {
    "3.0.0": {
        "transformers/configuration_auto.py": 'CONFIG_MAPPING = OrderedDict([("bert", B,), ("xlm", X)])\n'
        'MODEL_NAMES_MAPPING = OrderedDict([("only-a-name", "Name")])'
    },
    "4.10.0": {
        f"{AUTO}configuration_auto.py": 'CONFIG_MAPPING_NAMES = OrderedDict([("bert", "B"), ("van", "V")])'
    },
    "5.0.0rc0": {f"{AUTO}configuration_auto.py": 'CONFIG_MAPPING_NAMES = {"bert": "B", "trial": "T"}'},
    "5.6.0": {
        f"{AUTO}auto_mappings.py": 'CONFIG_MAPPING_NAMES = OrderedDict([("bert", "B"), ("xlm", "X")])',
        f"{AUTO}configuration_auto.py": 'CONFIG_MAPPING_NAMES.update({"mlcd": "M"})',
    },
}


def refreshed(bench, cache="cache"):
    refresh(bench._parts(cache)[1], bench.folder / "types.json")
    return ModelTypes.read(bench.folder / "types.json")


def test_each_type_gets_its_releases_and_only_a_new_wheel_is_read_next_time(bench, index):
    for version, files in RELEASES.items():
        index.add("transformers", version, files=files)
    assert refreshed(bench).spans == {
        "bert": [Span("3.0.0", None)],
        "xlm": [Span("3.0.0", "3.0.0"), Span("5.6.0", None)],
        "van": [Span("4.10.0", "4.10.0")],
        "mlcd": [Span("5.6.0", None)],
    }
    index.add("transformers", "5.7.0", files=RELEASES["4.10.0"])
    index.requests.clear()
    types = refreshed(bench, "another cache")
    assert (types.span("mlcd"), types.has("xlm", "4.10.0")) == (Span("5.6.0", "5.6.0"), False)
    wheels = [str(request) for request in index.requests if ".whl" in str(request)]
    assert wheels and all("5.7.0" in wheel for wheel in wheels)


def test_a_layout_that_cannot_be_read_is_an_error_and_not_a_release_without_models(bench, index):
    index.add("transformers", "6.0.0", files={f"{AUTO}configuration_auto.py": "CONFIG_MAPPING = discover()"})
    with pytest.raises(MachineError, match="in a way that compat cannot read"):
        refreshed(bench)
