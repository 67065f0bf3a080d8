"""Which packages and parts a trial really exercised. Importing a main package is not exercising it."""

import ast
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path

from packaging.utils import canonicalize_name

from compat.checks.catalog import specs
from compat.checks.own_model import NONE_GIVEN
from compat.model_types import Model
from compat.planning.stack import MAIN_PACKAGES
from compat.rows.facts import IMPORTS, Cell, undeclared_needs
from compat.running.check import Check
from compat.running.environments import LockedStack
from compat.running.user_locks.reading import NOTABLE
from compat.trying.judging import Result


def main_packages() -> set[str]:
    """Name the packages of the fine-tuning stack, for which `good` needs more than an import."""
    of_checks = (name for spec in specs().values() for name in spec.needs)
    of_parts = (name for spec in specs().values() for part in spec.parts for name in part.needs)
    return {*MAIN_PACKAGES, *NOTABLE, *of_checks, *of_parts}


def exercised(cell: Cell, result: Result, check: Check, device: str, *, is_break: bool) -> set[str]:
    """Name the packages for which a result that worked, or a break, is evidence."""
    used = set(result.used)
    if check.folder:
        # transformers and peft import the GPU libraries that they find, whether or not a test uses them.
        found = {*check.needs, *(used.difference(NOTABLE) if device == "cpu" else used)}
        if result.tests and result.tests.failed and not is_break:  # any of them may serve only a failing test
            functions = {test.partition("[")[0] for test in result.tests.passed}
            found &= {name for each in functions for name in _named_by(each, check.folder)}
        return found
    if check.name == IMPORTS:
        return {cell.part or ""} - main_packages()
    of_part = [name for part in check.parts if part.name == cell.part for name in part.needs]
    undeclared = [needed for asker, needed in undeclared_needs() if asker in check.needs]
    companions = set(check.companions).difference(check.optional)
    return {*check.needs, *of_part, *undeclared, *companions, *(used - main_packages())}


def _named_by(test: str, folder: Path) -> Iterator[str]:
    """Yield the imports that a test's own function uses. JUnit calls it tests.test_a.TestB::test_c."""
    path = test.replace("::", ".").split(".")
    for root, depth in product((folder, *folder.parents), range(1, len(path))):
        with suppress(OSError, SyntaxError, ValueError, KeyError):
            node = module = ast.parse(root.joinpath(*path[:depth]).with_suffix(".py").read_bytes())
            for name in path[depth:]:
                node = {getattr(each, "name", ""): each for each in node.body}[name]  # type: ignore[assignment]
            words = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
            for line in (*module.body, *ast.walk(node)):
                for alias in line.names if isinstance(line, ast.Import | ast.ImportFrom) else ():
                    if (alias.asname or alias.name).partition(".")[0] in words:
                        source = getattr(line, "module", None) or alias.name
                        yield canonicalize_name(source.partition(".")[0])
            return


def why_not_exercised(name: str, results: Mapping[Cell, Result], not_run: Mapping[str, str]) -> str:
    own_check = next((spec.name for spec in specs().values() if spec.needs == (name,)), None)
    for cell, result in results.items():
        is_about_it = cell.part == name if cell.check == IMPORTS else cell.check == own_check
        if is_about_it and result.outcome != "pass":
            ending = "was skipped" if result.outcome == "skipped" else "does not pass"
            return f"{result.failure.title} {ending}: {result.failure.reason}"
    if own_check and own_check in not_run:
        return f"the {own_check} check was skipped: {not_run[own_check]}"
    if any(each.is_own and each.outcome == "fail" and name in each.used for each in results.values()):
        return "a check that loads it fails, and no test that passes is seen to use it"
    return f'no check that passes exercises it. Add a [[check]] that does, with needs = ["{name}"]'


def doubts_about(model: Model, results: Mapping[Cell, Result]) -> Iterator[str]:
    """Say what of the user's model was not tried. A failure or an error of these checks is judged like any other."""
    if model.hub_name and not model.config:
        yield f"The files of {model.hub_name[0]} are gated, so only its family was tried. Set HF_TOKEN."
    family = results.get(Cell("models", model.model_type))
    if not model.config and family and family.outcome != "skipped":
        return  # only its type was given, and that family was run
    for part in specs()["own_model"].parts:
        result = results.get(Cell("own_model", part.name))
        reason = result.failure.reason if result else "both locks need torch and transformers"
        if (not result or result.outcome == "skipped") and reason != NONE_GIVEN:
            yield f"{part.activity.capitalize()} could not be tested: {reason}"


def not_run(
    locked: LockedStack, results: Mapping[Cell, Result], worked_before: Collection[Cell]
) -> dict[str, str]:
    """Give the reason for each check that did not run at all, and for each such part of the others."""
    ran = {(cell.check, cell.part) for cell, each in results.items() if each.outcome != "skipped"}
    reasons = {(cell.check, cell.part): "it applied only before the move" for cell in worked_before}
    for slot in (slot for slot in locked.record.slots if slot.is_rehearsal):
        reasons[slot.check, slot.part] = "needs GPUs"
    reasons |= {(skip.check, skip.part): skip.reason for skip in locked.record.skips}
    reasons |= {(cell.check, cell.part): each.failure.reason for cell, each in results.items()}
    checks = {check for check, _ in ran}
    found: dict[str, str] = {}
    for (check, part), reason in reasons.items():
        if check not in checks:
            found.setdefault(check, reason)
        elif part and (check, part) not in ran:
            found[f"{check}/{part}"] = reason
    return {name: reason for name, reason in found.items() if name.partition("/")[0] != IMPORTS}
