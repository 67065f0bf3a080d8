"""How many parameters a model has, found without reading or downloading its weights."""

import json
import math
import re
from pathlib import Path

from compat import hub
from compat.errors import InputError
from compat.files import read_text

_COUNT = re.compile(r"(\d{1,3}(?:,\d{3})+|[\d_]*\.?\d+(?:e\+?\d{1,2})?) ?([kmbt]?)", re.IGNORECASE | re.ASCII)
_SCALES = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12}
_MOST = 1e15
PICKLED_WEIGHTS = "pytorch_model*.bin"
_LONGEST_HEADER = 100_000_000  # that the safetensors format allows
_INSTEAD = "or give its size, as in --params 8B."


def parse_count(text: str) -> int:
    """Read 8B, 135M, 1.5b, 7e9 or 8,030,261,248."""
    found = _COUNT.fullmatch(text.strip())
    count = float(re.sub("[,_]", "", found[1])) * _SCALES[found[2].lower()] if found else 0
    # Below a thousand, the suffix was surely forgotten, and "fits" would be the wrong answer.
    if not 1000 <= count <= _MOST:
        raise InputError(f"{text!r} is not a parameter count from 1K to 1000T. Write it as 8B, 135M or 7e9.")
    return round(count)


def parameters_of(model: str) -> int:
    """Count the parameters of a folder, a count or a hub name."""
    folder = Path(model).expanduser()
    if model and folder.is_dir():
        return _of_folder(folder)
    if _COUNT.fullmatch(model.strip()):
        return parse_count(model)
    name = hub.hub_name(model, folder)
    if not name:
        raise InputError(f"--model: {model!r} is not a folder. Give a model's folder or hub name, {_INSTEAD}")
    return _of_hub_model(name["repo"], name["revision"])


def count_parameters(folder: Path) -> int | None:
    """Count from the safetensors headers alone. Return None for a model in another format."""
    counts = []
    for path in model_files(folder):
        # Some repositories hold the same weights twice, the second time as "consolidated".
        if path.suffix != ".safetensors" or path.name.startswith("consolidated"):
            continue
        try:
            with path.open("rb") as file:
                header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), _LONGEST_HEADER)))
            counts += [math.prod(entry["shape"]) for key, entry in header.items() if key != "__metadata__"]
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{path}: not a readable safetensors file. Download the model again.") from None
    return sum(counts) or None


def model_files(folder: Path) -> list[Path]:
    """List the top of the folder, which is all that loading reads. Checkpoints and git's data may lie below."""
    return sorted(file for file in folder.iterdir() if file.is_file() and not file.name.startswith("."))


def _of_folder(folder: Path) -> int:
    if count := count_parameters(folder):
        return count
    config = _json(folder / "config.json")
    dtype = config.get("dtype") or config.get("torch_dtype")
    weights = sum(file.stat().st_size for file in folder.glob(PICKLED_WEIGHTS))
    for index in sorted(folder.glob("*.index.json")):  # a clone that has not fetched its weights has these
        metadata = _json(index).get("metadata")
        if isinstance(metadata, dict) and isinstance(metadata.get("total_size"), int):
            weights = metadata["total_size"]
    if weights <= 0:
        raise InputError(
            f"--model: {folder} holds no weights (*.safetensors, {PICKLED_WEIGHTS}). "
            f"Give a model as transformers saves it, {_INSTEAD}"
        )
    return weights // (2 if dtype in ("bfloat16", "float16") else 4)


def _json(path: Path) -> dict[str, object]:
    try:
        document = json.loads(read_text(path, limit=100_000_000)) if path.exists() else {}
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not JSON ({error}). Download the model again, {_INSTEAD}") from None
    return document if isinstance(document, dict) else {}


def _of_hub_model(repo: str, revision: str | None) -> int:
    from huggingface_hub import HfApi

    with hub.asking("--model", repo, _INSTEAD):
        api = HfApi()
        info = api.model_info(repo, revision=revision, timeout=15)
        if info.safetensors and info.safetensors.total:
            return info.safetensors.total
        # A mirror may leave out the hub's own count. The files' headers are fetched as byte ranges.
        if any(file.rfilename.startswith("model.safetensors") for file in info.siblings or ()):
            return sum(api.get_safetensors_metadata(repo, revision=revision).parameter_count.values())
    raise InputError(f"--model: the hub lists no safetensors for {repo}. Give its folder, {_INSTEAD}")
