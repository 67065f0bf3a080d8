"""The program of the check. Each side lists what fails in it, and a candidate answers for what is new."""

from __future__ import annotations

import gc
import json
import pickle
import re
import sys
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..common import events, findings, loaded, loading, missing_gpu, sides
from .configs import Configs
from .faults import Fault, fault_of, keys_of, replacement_for
from .finding import Finding, Kind
from .guards import MAYBE, SURELY, Guards, is_read_before
from .project import Project, is_installed
from .questions import INSTANCE, Asked, Base, Question, Section, Site
from .replacements import sources_with_warnings
from .resolution import Resolver
from .scan import node_at, questions_in
from .type_checker import errors_in, questions_about, same_call_nearby

_LEFT = "base.pickle"
_PAST = re.compile("no longer (has|takes|loads)")
_NEVER_DID = {"has": "does not have", "takes": "does not take", "loads": "does not load"}
_TRAINERS = ("transformers", "peft", "trl")
_FAILING_KIND = {"candidate": "certain", "alone": "neither"}


def main() -> None:
    side, given = sides.read(), json.loads(Path(sides.USES).read_bytes())
    project, resolver = Project(given["sources"]), Resolver()
    errors = ThreadPoolExecutor().submit(errors_in, project.sources, given["type_checker"], sys.path[1:])
    gc.disable()  # the project collects its trees as it drops them
    configs = Configs([Section(*each) for each in given["sections"]], project)
    base = pickle.loads((side.given / _LEFT).read_bytes()) if side.given else _scanned(project, configs)
    with loading.importing():
        if given["sections"] or any(question.path[0].startswith(_TRAINERS) for question in base.asked):
            missing_gpu.import_gpu_libraries()
        if not side.given:
            base.asked |= configs.questions(resolver)
        resolved = sum(resolver.find(question.path).exists is True for question in base.asked)
    loaded.report()
    print(f"{resolved} of the project's {len(base.asked)} uses resolve.")
    packages = {question.path[0].partition(".")[0] for question in base.asked}
    absent = [] if side.given else [name for name in packages if not is_installed(name)]
    for why, names in {"need a GPU": resolver.need_a_gpu, "are not in the stack": absent}.items():
        if names:
            events.note(f"not looked into, as they {why}: {findings.some(sorted(names))}")

    suspected = questions_about(errors.result(), project)
    found = [*_judged(suspected, base, project, resolver, has_base=bool(side.given)), *base.unread]
    found = [_in_the_users_file(each, given["origins"]) for each in found]
    found += [Finding(**each) for each in given["skipped"]]
    found.sort(key=lambda each: (each.file, each.cell or 0, each.line or 0))
    for each in found:
        print(f"{each.kind}: {each}")
        events.emit("finding", fields=asdict(each))
    if failures := [str(each) for each in found if each.kind == _FAILING_KIND.get(side.role)]:
        raise events.CheckFailed("api-mismatch", findings.some(failures, "; ", 1))
    if not resolved:
        raise events.CheckSkipped("the project takes nothing from this stack that could be looked up")
    if side.role == "base":
        callees = {question.path for question in base.asked if question.verb not in ("imports", "uses")}
        found_callees = filter(lambda path: resolver.find(path).exists, callees)
        base.parameters = {path: keys_of(resolver.find(path).value) for path in found_callees}
        base.sources = sources_with_warnings(packages)
        Path(sides.LEFT).mkdir()
        Path(sides.LEFT, _LEFT).write_bytes(pickle.dumps(base, protocol=4))


def _scanned(project: Project, configs: Configs) -> Base:
    base = Base()
    for number, file in enumerate(project.sources):
        if not number % 1000:
            events.phase(f"reading from file {number + 1}")
        module = project.visit(file)
        configs.read(module)
        for question, site in questions_in(module, project):
            base.asked.setdefault(question, []).append(site)
        if error := module.error:
            text = f"is no valid code for Python {sys.version.split()[0]}: {getattr(error, 'msg', error)}"
            base.unread.append(Finding(file, getattr(error, "lineno", None), text, kind="unread"))
    return base


def _patched(asked: Asked, project: Project) -> Iterator[tuple[tuple[str, ...], str | None]]:
    """Yield each path that the project sets without reading it first, and the file, if it is an instance's."""
    for (verb, path, _), patches in asked.items():
        if verb != "patches":
            continue
        reads = [*asked.get(Question("imports", path), ()), *asked.get(Question("uses", path), ())]
        for patch in patches:
            nodes = [node_at(each, project.visit(each.file)) for each in reads if each.file == patch.file]
            if not any(is_read_before(node, node_at(patch, node.root)) for node in nodes):
                yield path, patch.file if INSTANCE in path else None


def _faults(
    suspected: Asked, base: Base, project: Project, resolver: Resolver
) -> Iterator[tuple[Site, Question, Fault]]:
    patched = set(_patched(base.asked, project))
    for question, sites in (*base.asked.items(), *suspected.items()):
        verb, path, _ = question
        if not (fault := fault_of(question, resolver, base.parameters.get(path), question in suspected)):
            continue
        if verb in ("passes", "calls") and question not in base.asked:
            is_sure = all(fault_of(each, resolver, None, True) for each in same_call_nearby(question))
            fault = fault._replace(is_sure=fault.is_sure and is_sure)
        if verb == "patches":
            own_in: set[str | None] = {site.file for site in base.asked.get(Question("uses", path), ())}
        else:
            own_in = {file for start, file in patched if path[: len(start)] == start}
        yield from ((site, question, fault) for site in sites if not own_in & {None, site.file})


def _judged(
    suspected: Asked, base: Base, project: Project, resolver: Resolver, *, has_base: bool
) -> Iterator[Finding]:
    """Yield a finding for each fault that is reached. Without a base, note them all for the candidates."""
    faults = sorted(_faults(suspected, base, project, resolver), key=lambda each: each[0][:3])
    raising = {(site.call or site)[:2] for site, _, fault in faults if fault.is_sure}
    guards, seen = Guards(project, resolver, raising), set()
    for site, question, fault in faults:
        key, package = (site.file, site.line, fault.name), question.path[0].partition(".")[0]
        level = 0 if key in seen else min(guards.reach_of(site, fault), SURELY if fault.is_sure else MAYBE)
        is_new = has_base and key not in base.failing
        # What fails without the move is worth a word only where no inferred type can be the cause.
        is_plain = question in base.asked and INSTANCE not in question.path[-2:-1] and is_installed(package)
        is_plain &= question.verb in ("imports", "uses", "passes") and package not in project.own_names
        if level:
            seen.add(key)
        if level and (is_new or (level == SURELY and is_plain)):
            kind: Kind = "neither" if not is_new else "certain" if level == SURELY else "maybe"
            text = fault.text if is_new else _PAST.sub(lambda verb: _NEVER_DID[verb[1]], fault.text)
            yield Finding(site.file, site.line, text, replacement_for(question, fault, resolver, base), kind)
    base.failing = seen


def _in_the_users_file(finding: Finding, origins: dict[str, Any]) -> Finding:
    """Give a notebook, or a script without ".py", its own name back."""
    file, starts = origins.get(finding.file, (finding.file, []))
    line = finding.line or 0
    start, cell = max(((start, cell) for start, cell in starts if start < line), default=(0, None))
    return replace(finding, file=file, line=line - start or None, cell=cell)


def _main_or_error() -> None:
    """Report any stray error as compat's own, since those of the libraries are caught where they arise."""
    try:
        main()
    except (events.CheckFailed, events.CheckSkipped, MemoryError, OSError):
        raise
    except Exception as error:
        traceback.print_exc()
        raise events.CheckFailed("machine", f"compat could not read the project: {error!r}") from None


if __name__ == "__main__":
    events.run(_main_or_error)
