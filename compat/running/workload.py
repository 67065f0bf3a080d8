"""A matrix's `[workload]` made ready for the checks: files on this machine, and a name for their content."""

import json
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from compat import hub
from compat.checks.common import tiny_llama
from compat.checks.common.workload import DEFAULT_STEPS
from compat.digest import digest, file_sha256, tree_digest
from compat.errors import InputError, MachineError
from compat.files import read_text, write_atomic
from compat.flocks import locked
from compat.machine.model_size import PICKLED_WEIGHTS, count_parameters, model_files

TINY_MODEL = "tiny-llama"

_TASK_NAME = re.compile(r"\w[\w.+-]*")
_MODEL_FILES = ["*.json", "*.safetensors", "*.model", "*.txt", "*.jinja", "*.tiktoken"]
_LOCAL_LOADERS = {"json", "csv", "text", "parquet", "arrow"}
_TEXT_LIMIT = 100_000_000


@dataclass(frozen=True)
class Workload:
    name: str
    digest: str
    model: Path | None  # None: the tiny Llama
    tasks: tuple[str, ...]  # lm-eval's own
    task_folders: tuple[Path, ...]
    steps: int
    needs_network: bool  # some task takes its data from the hub
    parameters: int | None
    tiny_model: Path | None = None  # written out, for users' checks; the built-in ones write their own

    @property
    def model_folder(self) -> Path | None:
        return self.model or self.tiny_model

    @property
    def is_real(self) -> bool:
        return bool(self.model or self.tasks or self.task_folders)

    @property
    def folders(self) -> tuple[Path, ...]:
        """What a container must mount, each at its own path."""
        if self.model is None:
            return (*filter(None, [self.tiny_model]), *self.task_folders)
        # A snapshot in the hub's cache is links to files elsewhere.
        homes = {file.resolve().parent for file in model_files(self.model)}
        return tuple(dict.fromkeys((self.model, *sorted(homes), *self.task_folders)))

    def to_json(self) -> str:
        return json.dumps(
            {
                "model": str(self.model) if self.model else None,
                "tasks": self.tasks,
                "task_folders": [str(folder) for folder in self.task_folders],
                "steps": self.steps,
            }
        )


def prepare(
    model: str | None,
    tasks: Sequence[str],
    steps: int | None,
    *,
    base: Path,
    store: Path,
    offline: bool = False,
) -> Workload:
    """Find a workload's files. Paths are relative to `base`, and a hub model is downloaded into `store`, once."""
    steps = DEFAULT_STEPS if steps is None else steps
    if steps < 2:
        raise InputError(
            f"workload.steps is {steps}. Give 2 or more: training resumes from the halfway step."
        )
    names, folders, needs_network = _find_tasks(tasks, base)
    label, folder = (TINY_MODEL, None) if model is None else _find_model(model, base, store, offline)
    parts = [label, *(each.name for each in folders), *names]
    if steps != DEFAULT_STEPS:
        parts.append(f"{steps} steps")
    content = {
        "model": _model_digest(folder, store) if folder else None,
        "tasks": names,
        "task_folders": sorted(tree_digest(each) for each in folders),
        "steps": steps,
    }
    return Workload(
        name=", ".join(parts),
        digest=digest(content),
        model=folder,
        tasks=names,
        task_folders=folders,
        steps=steps,
        needs_network=needs_network,
        parameters=count_parameters(folder) if folder else None,
    )


def with_tiny_model(workload: Workload, store: Path) -> Workload:
    if workload.model:
        return workload
    folder = store / f"{TINY_MODEL}-{file_sha256(Path(tiny_llama.__file__))[:8]}"
    with tempfile.TemporaryDirectory(dir=store) as scratch:
        for file in tiny_llama.write(Path(scratch)).iterdir():  # each time, in case a check has changed them
            write_atomic(folder / file.name, file.read_bytes())
    return replace(workload, tiny_model=folder)


def _find_tasks(tasks: Sequence[str], base: Path) -> tuple[tuple[str, ...], tuple[Path, ...], bool]:
    names: set[str] = set()
    definitions: dict[Path, str] = {}
    for task in tasks:
        path = base / Path(task).expanduser()
        files = sorted(path.rglob("*.yaml")) if task and path.is_dir() else []
        if files:
            definitions[path.resolve()] = "\n".join(read_text(file, limit=_TEXT_LIMIT) for file in files)
        elif _TASK_NAME.fullmatch(task) and not task.endswith((".yaml", ".yml")):
            names.add(task)
        else:
            raise InputError(
                f"workload.tasks: {task!r} is not a folder with task files (*.yaml), relative to the matrix "
                "file. Give such a folder, or the name of an lm-eval task."
            )
    from_hub = False
    for text in definitions.values():
        names -= _values("(?:task|group|tag)", text)  # every task of a folder runs anyway
        datasets = _values("dataset_path", text)  # none: a group of lm-eval's own tasks
        from_hub = from_hub or not datasets or not datasets <= _LOCAL_LOADERS
    return tuple(sorted(names)), tuple(definitions), bool(names) or from_hub


def _values(key: str, yaml: str) -> set[str]:
    # Task files use tags that only lm-eval's own loader knows, so they are not parsed here.
    return set(re.findall(rf"^{key}:[ \t]*[\"']?([^\s\"'#]+)", yaml, re.MULTILINE))


def _find_model(model: str, base: Path, store: Path, offline: bool) -> tuple[str, Path]:
    path = base / Path(model).expanduser()
    hub_name = hub.hub_name(model, path)
    if model and path.is_dir():
        label, folder = path.resolve().name, path.resolve()
    elif hub_name:
        label, folder = model, _from_hub(hub_name["repo"], hub_name["revision"], store, offline)
    else:
        raise InputError(
            f"workload.model: there is no folder {model!r}, relative to the matrix file. "
            "Give a model's folder, or a hub name such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    if not (folder / "config.json").is_file() or not _has_weights(folder):
        raise InputError(
            f"workload.model: {model!r} lacks config.json or weights (*.safetensors, {PICKLED_WEIGHTS}). "
            "Give a causal language model as transformers saves it."
        )
    return label, folder


def _has_weights(folder: Path) -> bool:
    return any(folder.glob("*.safetensors")) or any(folder.glob(PICKLED_WEIGHTS))


def _from_hub(repo: str, revision: str | None, store: Path, offline: bool) -> Path:
    folder = store.resolve() / f"{repo.replace('/', '--')}-{digest([repo, revision], 8)}"
    finished = folder / ".finished"
    if finished.exists():
        return folder
    if offline:
        raise MachineError(f"The model {repo} has not been downloaded yet. Run once with the network.")

    with hub.asking("workload.model", repo):
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder / ".lock"):
            if not finished.exists():
                hub.download(repo, revision, folder, _needed_files)
                finished.touch()
    return folder


def _needed_files(offered: list[str]) -> list[str]:
    has_safetensors = any(name.endswith(".safetensors") for name in offered)
    patterns = _MODEL_FILES if has_safetensors else [*_MODEL_FILES, PICKLED_WEIGHTS]
    return [
        name
        for name in offered
        if any(map(Path(name).match, patterns)) and not name.startswith("consolidated")
    ]


def _model_digest(folder: Path, store: Path) -> str:
    """Digest a model's files. Weights take minutes to hash, so the result is kept until a file changes."""
    stats = {file: file.stat() for file in model_files(folder)}
    state = [(file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats.items()]
    kept = store / ".digests" / digest(state)
    if not kept.exists():
        write_atomic(kept, digest({file.name: file_sha256(file) for file in stats}))
    return kept.read_text()
