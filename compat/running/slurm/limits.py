"""Limits that several jobs share. A job waits for one until others end, or for ever if it alone is too large."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from compat.errors import MachineError
from compat.running.slurm import commands

# As in QOSMaxGRESPerUser, MaxCpuPerAccount and AssocGrpNodeLimit. Budgets of minutes are renewed, so they wait.
_REASON = re.compile(
    r"(QOS|Assoc|)(Max|Grp)(GRES|Cpu|CPU|Node|Mem|Memory|Billing)(PerUser|PerAccount|)(Limit)?"
)
_FIELDS = {"PerUser": "MaxTRESPU", "PerAccount": "MaxTRESPA", "": "GrpTRES"}
_MEGABYTES = {"K": 2**-10, "G": 2**10, "T": 2**20}


def never_starts(entry: commands.Entry) -> str | None:
    """Name the shared limit that a waiting job alone exceeds. A site may hide its limits; then the job waits."""
    if not _REASON.fullmatch(entry.reason):
        return None
    with suppress(MachineError):
        job = commands.show("job", entry.id)
        partitions = job.get("Partition", "").split(",")
        if len(partitions) == 1:  # in another partition it may fit
            partition = commands.show("partition", partitions[0])
            limits = commands.ask("scontrol", "show", "assoc_mgr", "flags=assoc,qos")
            return exceeded(entry.reason, job, partition.get("QoS", ""), limits)
    return None


def exceeded(reason: str, job: Mapping[str, str], partition_qos: str, assoc_mgr: str) -> str | None:
    found = _REASON.fullmatch(reason)
    if not found:
        return None
    records = re.split(r"(?m)^(?=ClusterName=|QOS=)", assoc_mgr)
    if found[1] == "Assoc":
        holders, strictest = list(_associations(records, job)), min
    else:  # which of the two QOS wins depends on a flag, so the job must exceed both
        names = (f"QOS={job.get('QOS')}(", f"QOS={partition_qos}(")
        holders, strictest = [record for record in records if record.startswith(names)], max
    limits = [_amounts(commands.fields_of(record).get(_FIELDS[found[4]], "")) for record in holders]
    for resource, asked in _amounts(job.get("ReqTRES") or job.get("TRES", "")).items():
        known = [limit[resource] for limit in limits if resource in limit]
        if resource.startswith(found[3][:3].lower()) and known and asked > strictest(known):
            return f"{reason}: it asks for {resource}={asked:.0f}, and the limit is {strictest(known):.0f}"
    return None


def _associations(records: list[str], job: Mapping[str, str]) -> Iterator[str]:
    """Find this user's in the job's account, the account's own, and those of the accounts above it."""
    described = [
        (commands.fields_of(record), record) for record in records if record.startswith("ClusterName=")
    ]
    accounts = {
        fields.get("Account"): (fields, record) for fields, record in described if not fields.get("UserName")
    }
    for fields, record in described:
        is_mine = fields.get("UserName", "").endswith(f"({os.getuid()})")
        if (
            is_mine
            and fields["Account"] == job.get("Account")
            and fields.get("Partition") in ("", job["Partition"])
        ):
            yield record
    account = job.get("Account")
    while account in accounts:
        fields, record = accounts.pop(account)
        yield record
        account = fields.get("ParentAccount", "").partition("(")[0]


def _amounts(tres: str) -> dict[str, float]:
    """Read "cpu=2,mem=8G" or "cpu=N(4),gres/gpu=2(1)", where N is no limit and the brackets hold the use."""
    found = re.findall(r"([^,=]+)=([\d.]+)([KGT]?)", tres)
    return {name: float(number) * _MEGABYTES.get(unit, 1) for name, number, unit in found}
