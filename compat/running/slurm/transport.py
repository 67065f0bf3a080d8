"""Which transport carried a check between nodes. NCCL says so only in its debug log."""

import re
from pathlib import Path

from compat.running.job import Job

_NETWORK = re.compile(r"NCCL INFO Using network (\S.*?)\s*$|\bvia NET/([^/\n]+)/", re.MULTILINE)
_WARNING = re.compile(r"^.*NCCL WARN .*\n?", re.MULTILINE)
_MOST_READ = 4 << 20  # the choice is made at start-up
_MOST_WARNINGS = 200


def settings(job: Job, folder: Path) -> dict[str, str]:
    """Return the job's settings, with those that make NCCL log its choice. A user who has set up its log keeps that."""
    own = dict(job.settings)
    is_logged = "NCCL_DEBUG_FILE" in own or own.get("NCCL_DEBUG", "").upper() in ("INFO", "TRACE")
    if job.task.nodes == 1 or job.device == "cpu" or is_logged:
        return own
    log = str(folder / "nccl-%p")
    return own | {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET", "NCCL_DEBUG_FILE": log}


def events(job: Job, folder: Path) -> list[dict[str, str]]:
    """Report the transport of one node's part, and put NCCL's warnings back into the log, where diagnosis looks."""
    if job.task.nodes == 1:
        return []
    if job.device == "cpu":
        return [{"event": "transport", "name": "gloo"}]
    said = "\n".join(_start(path) for path in sorted(folder.glob("nccl-*")))
    with (folder / "log").open("a") as log:
        log.writelines(_WARNING.findall(said)[:_MOST_WARNINGS])
    name = chosen(said + _start(folder / "log"))
    if name is None:
        return []
    found = [{"event": "transport", "name": name}]
    was_asked = (
        job.settings.get("NCCL_NET", "").lower() == "socket" or job.settings.get("NCCL_IB_DISABLE") == "1"
    )
    if "Socket" in name and not was_asked:
        found.append({"event": "note", "text": "NCCL fell back to TCP sockets between nodes"})
    return found


def chosen(log: str) -> str | None:
    """Name the transport by the channels, since NCCL names a network even where NVLink then joins the nodes."""
    matches = _NETWORK.findall(log)
    used = {name for _, name in matches if name}
    if not used and "via P2P/MNNVL" in log:
        return "MNNVL"
    names = " and ".join(sorted(used or {name for name, _ in matches}))
    return f"{names} with GPUDirect RDMA" if used and "/GDRDMA" in log else names or None


def _start(path: Path) -> str:
    with path.open(errors="replace") as file:
        return file.read(_MOST_READ)
