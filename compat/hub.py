"""Models on the Hugging Face hub: their names, their files, and what to say when the hub does not give them."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from compat.errors import InputError, MachineError

HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>\w[\w./-]*))?", re.ASCII)


def hub_name(text: str, path: Path) -> re.Match[str] | None:
    """Match a hub name, unless the text, read as `path`, leads into a folder that exists."""
    name = HUB_NAME.fullmatch(text)
    return None if path.exists() or (name and "/" in name["repo"] and path.parent.is_dir()) else name


@contextmanager
def asking(option: str, repo: str, instead: str = "or give the model as a folder.") -> Iterator[None]:
    """Turn the errors of the hub's client, which changes its HTTP library by release, into ours."""
    try:
        yield
    except (InputError, MachineError):
        raise
    except Exception as error:
        if is_refusal(error):
            raise InputError(
                f"{option}: {repo!r} is neither a folder nor a hub model that you may read. "
                f"Check the name and revision, set HF_TOKEN for a gated or private model, {instead}"
            ) from None
        if "No space left" in str(error):
            reason = f"No space left for the model {repo}. Free some, or move COMPAT_CACHE."
            raise MachineError(reason, "disk-full") from None
        # The error's own text is left out: it holds the hub's address, which may hold a credential.
        raise MachineError(
            f"Could not get {repo} from the hub ({type(error).__name__}). "
            f"Check the network and HF_ENDPOINT, {instead}"
        ) from None


def is_refusal(error: Exception) -> bool:
    status = getattr(getattr(error, "response", None), "status_code", None)
    return status in (401, 403, 404) or type(error).__name__ == "HFValidationError"


def download(repo: str, revision: str | None, folder: Path, choose: Callable[[list[str]], list[str]]) -> None:
    """Download the files that `choose` picks from those at the top of the repository."""
    from huggingface_hub import HfApi, hf_hub_download

    # Listing first also tells an unreachable hub from a finished download, which a snapshot does not.
    info = HfApi().model_info(repo, revision=revision, timeout=30)
    for name in choose([file.rfilename for file in info.siblings or () if "/" not in file.rfilename]):
        hf_hub_download(repo, name, revision=info.sha, local_dir=folder)
