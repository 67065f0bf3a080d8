"""The questions that a check can put to its environment. A trace is a set of them.

top:NAME     what lies under this top-level name of site-packages, or at bin/NAME; perhaps nothing
has:NAME     whether there is a package of this name, whatever it holds
dist:NAME    this distribution's metadata; perhaps none
group:NAME   the entry points of this group; `group:*` for all groups
all          anything at all
"""

ALL = "all"
PRESENT = "has:"
ALL_GROUPS = "group:*"
STARTUP = "top:.pth"  # files that Python runs by itself, so every process touches them

# Lines of a trace file that are not questions.
ENDED = "!ended"
BLIND = "!blind"  # followed by what could not be followed


def dist(name: str) -> str:
    return "dist:" + "-".join(filter(None, name.lower().replace("_", "-").replace(".", "-").split("-")))


def of_entry(entry: str) -> str:
    """Return the probe for a name directly in site-packages: `six.py`, `numpy.libs`, `torch-2.6.0.dist-info`."""
    if entry.endswith((".dist-info", ".egg-info")):
        return dist(entry.rpartition(".")[0].partition("-")[0])
    if entry.endswith(".pth") or entry.partition(".")[0] == "sitecustomize":
        return STARTUP
    return "top:" + entry.partition(".")[0]


def of_outside(path: str) -> str:
    """Return the probe for a path in an environment but not in its site-packages: `bin/tune`, `share/doc/x`."""
    return "top:" + "/".join(path.split("/")[:2])
