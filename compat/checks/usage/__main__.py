"""The program of the check. The base notes which uses resolve, and in a candidate those must still resolve."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from ..common import events, findings, loaded, loading, missing_gpu, sides
from .resolution import Answer, Resolver
from .uses import GUARDED, IN_NEITHER, INSTANCE, ProjectUses, Use

_RESOLVED = "resolved.json"  # for each use, whether it resolved in the base
_MOST_DOUBTS = 3  # a record keeps only so many notes


def main() -> None:
    side, project = sides.read(), ProjectUses.from_json(Path(sides.USES).read_text())
    resolver = Resolver()
    with loading.importing():
        if any(use.package in ("transformers", "peft", "trl") for use in project.uses):
            missing_gpu.import_gpu_libraries()
        # Guarded uses come last, since importing an optional package may patch the others.
        answers = {use: resolver.answer(use) for use in project.uses if not use.is_guarded}
        absent, need_a_gpu = set(resolver.absent), set(resolver.need_a_gpu)
        answers.update({use: resolver.answer(use) for use in project.uses if use.is_guarded})
    loaded.report()
    resolved = [answers[use].resolves is True for use in project.uses]
    print(f"{sum(resolved)} of the project's {len(answers)} uses resolve.")
    for why, names in {
        "not read, as they do not parse": project.unread,
        "not looked into, as they need a GPU": sorted(need_a_gpu),
        "not looked into, as they are not in the stack": [] if side.given else sorted(absent),
    }.items():
        if names:
            events.note(f"{why}: {findings.some(names)}")

    before = json.loads((side.given / _RESOLVED).read_bytes()) if side.given else [False] * len(resolved)
    found: list[str] = []
    doubts: dict[str, list[str]] = {GUARDED: [], IN_NEITHER: []}
    for use, was_there in zip(project.uses, before):
        if answers[use].resolves is not False:
            continue
        words = _in_words(use, answers[use], was_there=was_there)
        if use.is_guarded:
            if was_there:
                doubts[GUARDED].append(words)
        elif was_there or not (side.given or use.package in absent):
            found.append(words)
        elif use.package not in absent:
            doubts[IN_NEITHER].append(words)
    for ending, texts in doubts.items():
        print(*(f"Doubtful: {text}{ending}" for text in texts), sep="\n")
        more = [f"{len(texts) - _MOST_DOUBTS} more uses, which the log lists"] if texts[_MOST_DOUBTS:] else []
        for text in [*texts[:_MOST_DOUBTS], *more]:
            events.note(text + ending)
    print(*found, sep="\n")
    if side.role != "base":
        findings.require_none("api-mismatch", found)
    elif found:
        events.note(f"already so in the base, and counted against no stack: {findings.some(found, '; ')}")
    if not any(resolved):
        raise events.CheckSkipped(
            "the project's Python takes nothing from this stack that could be looked up"
        )
    if side.role == "base":
        Path(sides.LEFT).mkdir()
        Path(sides.LEFT, _RESOLVED).write_text(json.dumps(resolved))


def _in_words(use: Use, answer: Answer, *, was_there: bool) -> str:
    def lacks(verb: str) -> str:
        return f"no longer {'has' if verb == 'have' else verb + 's'}" if was_there else f"does not {verb}"

    if use.keyword:
        return f"{use.place} passes {use.keyword}, which {_name(use.path)} {lacks('take')}"
    start = f"{use.place} {'imports' if use.is_import else 'uses'} {use.path[-1]}"
    if answer.error:
        return f"{start}, which {lacks('load')} ({answer.error})"
    return f"{start}, which {_name(use.path[:-1]) if use.path[1:] else 'the stack'} {lacks('have')}"


def _name(path: Sequence[str]) -> str:
    """As people say it: "TrainingArguments", "Trainer.train", "torch.load"."""
    steps = [step for step in path if step not in (INSTANCE, "__init__")]
    start = next((number for number, step in enumerate(steps) if number and step[0].isupper()), 0)
    return ".".join(steps[start:])


if __name__ == "__main__":
    events.run(main)
