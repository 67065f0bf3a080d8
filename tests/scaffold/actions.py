"""Plays a workflow: its own commands and conditions, in order, each job in a fresh checkout.

Only GitHub's side is imitated: artifacts, the cache and Pages are folders, and the repository is a bare one on disk.
"""

import fnmatch
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.support import forking


def copy(source, target):
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    elif source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)


def evaluate(expression, context):
    """GitHub's operators pick values as Python's do."""

    def translate(found):
        word = found[0]
        if word[0] == "'":
            return word
        known = {
            "&&": "and",
            "||": "or",
            "!": "not ",
            "cancelled()": "False",
            "fromJSON": "fromJSON",
            "format": "format",
        }
        return known.get(word) or repr(context.get(word, ""))

    text = re.sub(
        r"'[^']*'|&&|\|\||!(?!=)|cancelled\(\)|[a-zA-Z][\w.-]*", translate, expression.strip("${} ")
    )
    return eval(text, {"fromJSON": json.loads, "format": str.format})


def filled(value, context):
    return re.sub(r"\$\{\{.*?\}\}", lambda found: str(evaluate(found[0], context)), str(value))


def is_due(item, context, all_went_well):
    condition = item.get("if", "1")
    return (all_went_well or "cancelled()" in condition) and evaluate(condition, context)


# Thirty nights start compat two hundred times. So bash only notes each command, with where its output goes,
# and the command then runs in a fork of a process that has done the importing.
_NOTE = (
    """compat() { out=$(readlink /proc/$$/fd/1); printf '%s\\0' "$out" "$@" > "$RUNNER_TEMP.command"; }\n"""
)


def bash(script, folder, variables):
    """compat must be the last command of the script."""
    note, log = (Path(f"{variables['RUNNER_TEMP']}.{kind}") for kind in ("command", "log"))
    note.unlink(missing_ok=True)
    with log.open("w") as file:
        shell = ["bash", "-ec", _NOTE + script]
        status = subprocess.run(shell, cwd=folder, env=variables, stdout=file, stderr=file).returncode
    if status == 0 and note.exists():
        output, *arguments = note.read_text().split("\0")[:-1]
        status, stdout, stderr = forking.run(arguments, folder, variables, timeout=300)
        for path, text in ((log, stderr), (output, stdout)):
            with open(path, "a") as file:
                file.write(text)
    return status, log.read_text()


@dataclass
class Night:
    run: int
    attempt: int = 1
    branch: str | None = None  # that it was started on by hand
    results: dict = field(default_factory=dict)  # by job, in the order that they ended
    shards: dict = field(default_factory=dict)  # whether each passed
    summary: str = ""
    log: str = ""


class GitHub:
    """A fresh repository: Pages is off until `variables` ask for it."""

    def __init__(self, folder, workflow, project, variables):
        self.pages = folder / "pages"
        self.repository = folder / "repository.git"
        self.caches = {}
        subprocess.run(["git", "init", "--quiet", "--bare", self.repository], check=True)
        self._folder = folder
        self._workflow = yaml.safe_load(workflow.read_text())
        self._project = project
        self._context = {f"vars.{name}": value for name, value in variables.items()}
        self._context |= {"github.server_url": folder.as_uri(), "github.repository": self.repository.name}
        self._context["runner.environment"] = "self-hosted"
        self._runs = 0

    def night(self, lose=None, branch=None):
        """`lose` is the shard whose runner never starts."""
        self._runs += 1
        return self._play(Night(self._runs, branch=branch), Night(0), lose)

    def rerun_failed_jobs(self, night):
        return self._play(Night(night.run, night.attempt + 1, night.branch), night, None)

    def git(self, *arguments):
        return subprocess.check_output(["git", "--git-dir", self.repository, *arguments], text=True)

    def _play(self, night, earlier, lose):
        context = self._context | {"github.run_id": night.run, "github.run_attempt": night.attempt}
        context["github.event_name"] = "workflow_dispatch" if night.branch else "schedule"
        context["github.ref"] = f"refs/heads/{night.branch or 'main'}"
        context["github.event.repository.default_branch"] = night.branch and "main"
        played = set()
        for name, job in self._workflow["jobs"].items():
            needs = [job["needs"]] if isinstance(job.get("needs"), str) else job.get("needs", [])
            if earlier.results.get(name, "failure") != "failure" and played.isdisjoint(needs):
                night.results[name] = earlier.results[name]
                continue
            played.add(name)
            mine = context | {f"needs.{need}.result": night.results[need] for need in needs}
            if not is_due(job, mine, all(result == "success" for result in night.results.values())):
                night.results[name] = "skipped"
                continue
            shards = evaluate(job["strategy"]["matrix"]["shard"], mine) if "strategy" in job else [0]
            mine["strategy.job-total"] = len(shards)
            passed = {
                n: earlier.shards.get(n)
                or (n != lose and self._job(f"{name}{n}", job, mine | {"matrix.shard": n}, night))
                for n in shards
            }
            night.shards |= passed if "strategy" in job else {}
            night.results[name] = "success" if all(passed.values()) else "failure"
        return night

    def _job(self, name, job, context, night):
        (work := self._folder / f"run{night.run}" / f"{name}-{night.attempt}").mkdir(parents=True)
        (summary := work.with_suffix(".md")).touch()
        variables = self._project.variables | {"GITHUB_STEP_SUMMARY": str(summary)}
        variables["RUNNER_TEMP"] = str(work.with_suffix(".tmp"))
        variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{variables['PATH']}"
        is_well = True
        for step in job["steps"]:
            if not is_due(step, context, is_well) or step.get("name") == "Install compat":
                continue
            if "uses" in step:
                inputs = {key: filled(value, context) for key, value in step.get("with", {}).items()}
                self._action(step["uses"].partition("@")[0].removeprefix("actions/"), inputs, work)
                continue
            given = {
                k: filled(value, context) for k, value in (job.get("env", {}) | step.get("env", {})).items()
            }
            script = step["run"].replace("--runner docker", "--runner venv")  # images have their own tests
            status, output = bash(script, work, variables | given)
            night.log += f"$ {script}\n{output}"
            is_well &= status == 0
        night.summary += summary.read_text()
        return is_well

    def _action(self, action, inputs, work):
        artifacts = work.parent / "artifacts"
        path = work / inputs.get("path", ".")
        match action:
            case "checkout":
                copy(self._project.folder, work)
            case "cache/save":
                self.caches[inputs["key"]] = path
            case "cache/restore":
                for key in [key for key in self.caches if key.startswith(inputs["restore-keys"])][-1:]:
                    copy(self.caches[key], path)
            case "upload-artifact":  # one folder is stored without its own name
                names = inputs["path"].split()
                for name in names:
                    copy(work / name, artifacts / inputs["name"] / (name if len(names) > 1 else ""))
            case "download-artifact" if "name" in inputs:
                shutil.copytree(artifacts / inputs["name"], path, dirs_exist_ok=True)
            case "download-artifact":
                for name in fnmatch.filter(os.listdir(artifacts), inputs["pattern"]):
                    copy(artifacts / name, path if inputs.get("merge-multiple") == "True" else path / name)
            case "upload-pages-artifact":  # it has no `overwrite`, and deploy-pages refuses two of one name
                shutil.copytree(path, artifacts / inputs.get("name", "github-pages"))
            case "deploy-pages":
                assert self._context.get("vars.COMPAT_PAGES"), "Pages is not enabled"
                shutil.rmtree(self.pages, ignore_errors=True)
                shutil.copytree(artifacts / inputs.get("artifact_name", "github-pages"), self.pages)
            case _:
                assert action == "setup-python", action
