"""What `compat try` tests is what its command gives the user. uv, pip and Poetry are real, and the index is a toy."""

import shutil
import sys
import tomllib

import pytest

from compat.envfiles.reader import read_environment
from tests.search.toys import module
from tests.support import nvml
from tests.support.sources import commit, make_source, shell
from tests.support.toys import check, files_of

needs_poetry = pytest.mark.skipif(not shutil.which("poetry"), reason="Poetry is not installed")
needs_pdm = pytest.mark.skipif(not shutil.which("pdm"), reason="PDM is not installed")


@pytest.fixture
def project(project, index):
    project.variables |= dict.fromkeys(("UV_DEFAULT_INDEX", "PIP_INDEX_URL"), f"{index.url}/simple")
    project.variables |= {f"{tool}_CACHE_DIR": f"{project.cache}-{tool}" for tool in ("POETRY", "PDM")}
    project.variables["POETRY_VIRTUALENVS_CREATE"] = "false"
    project.matrix('checks = ["imports"]', sources="")
    for name in ("core", "other"):
        index.add(name, "1.0")
    index.add("lib", "1.0", requires=["core"])
    return project


@pytest.fixture
def torches(project, index):
    """2.7.0 comes for CUDA 11.8 too, and 2.16.0 only in the main index's build."""
    project.matrix("checks = []\n" + check(project, "use", "import torch", needs=["torch"]), sources="")
    for version, cuda in {"2.6.0": "12.4", "2.7.0": "12.6", "2.16.0": "13.0"}.items():
        index.add("nvidia-cuda-runtime", f"{cuda}.1")
        index.add("torch", version, requires=[f"nvidia-cuda-runtime=={cuda}.1"])
    for version in ("2.6.0+cu118", "2.7.0+cu118", "2.6.0+cpu"):
        index.add("torch", version, build=version.partition("+")[2])
    return project


def pyproject(project, dependencies, more="", python=">=3.11", then="uv lock"):
    head = f'[project]\nname = "demo"\nversion = "0.1"\nrequires-python = "{python}"\n'
    project.write("pyproject.toml", f"{head}dependencies = {dependencies!r}\n{more}\n")
    shell(project, then)


def tried(project, *arguments):
    before = files_of(project.folder)
    answer = project.json("try", *arguments, expect=None)
    assert files_of(project.folder) == before
    return answer


def taken(project, *arguments):
    """Run the command of a good move, and see that the lock then differs from the old one just as was tested."""
    commit(project.folder)
    answer = tried(project, *arguments)
    assert (answer["verdict"], answer["warnings"]) == ("good", [])
    shell(project, answer["command"])
    assert (
        project.json("try", "--base", "HEAD", *arguments[1:], expect=None)["changes"]
        == answer["changes"]
        != []
    )
    return answer["command"]


@pytest.mark.parametrize(
    "setting",
    [
        'exclude-dependencies = ["heavy"]',
        'exclude-dependencies = [{ package = { name = "top" }, dependencies = ["heavy"] }]',
        "override-dependencies = [\"heavy ; sys_platform == 'never'\"]",
        'dependency-metadata = [{ name = "top", requires-dist = ["core"] }]',
    ],
)
def test_a_package_that_uv_is_told_to_leave_out_is_on_neither_side(project, index, setting):
    index.add("heavy", "1.0")
    index.add("top", "1.0", requires=["heavy", "core"])
    pyproject(project, ["top"], f"[tool.uv]\n{setting}")
    index.add("top", "3.0", **module("top", "import heavy", requires=["heavy", "core"]))
    answer = tried(project, "top==3.0")
    assert answer["verdict"] == "broken" and "heavy" in answer["regressions"][0]["reason"]


def test_a_new_package_is_named_if_uv_would_take_another_release_of_it(project, index):
    pyproject(project, ["lib", "other"], '[tool.uv]\nexclude-newer = "2025-06-01"\nresolution = "lowest"')
    index.add("lib", "2.0", requires=["core", "added"])
    for version in ("1.0", "2.0"):
        index.add("added", version)
    assert taken(project, "lib==2.0") == "uv lock -P lib==2.0 -P added==2.0"


def test_a_release_takes_the_place_of_a_checkout(project, index, tmp_path):
    commit(checkout := make_source(tmp_path / "fork", "lib", "1.0"))
    pyproject(project, ["lib"], f'[tool.uv.sources]\nlib = {{ git = "{checkout.as_uri()}" }}')
    index.add("lib", "2.0")
    taken(project, "lib==2.0")


def test_a_package_that_only_follows_keeps_its_release_for_older_pythons(project, index):
    pyproject(project, ["lib"], python=">=3.10")
    index.add("core", "2.0", metadata="Requires-Python: >=3.11")
    index.add("lib", "2.0", requires=["core", "core>=2; python_version >= '3.11'"])
    assert "'core==2.0 ; python_version" in taken(project, "lib==2.0")


def test_other_platforms_keep_their_own_pin(project, index):
    index.add("lib", "0.9")
    pyproject(project, ["lib==1.0; sys_platform != 'darwin'", "lib==0.9; sys_platform == 'darwin'"])
    index.add("lib", "2.0", requires=["core"])
    taken(project, "lib==2.0")
    assert "lib==0.9" in (project.folder / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"python": ">=3.10"}, ['pyproject.toml:4 forbids this move with requires-python = ">=3.10"']),
        ({"more": '[tool.uv]\nexclude-newer = "2025-06-01"'}, ["exclude-newer"]),
        ({"more": '[tool.uv]\nexclude-newer-package = { lib = "2025-06-01" }'}, ["exclude-newer-package"]),
        ({"more": '[tool.uv]\noverride-dependencies = ["lib<2"]'}, ["lib<2"]),
        (
            {
                "python": ">=3.10",
                "more": '[tool.uv]\nexclude-newer = "2025-06-01"\nconstraint-dependencies = ["lib<2"]',
            },
            ["requires-python", "exclude-newer", "lib<2"],
        ),
    ],
)
def test_the_settings_that_forbid_a_move_are_named_in_place_of_a_command(project, index, settings, named):
    pyproject(project, ["lib"], **settings)
    index.add("lib", "2.0", date="2026-01-01", metadata="Requires-Python: >=3.11")
    answer = tried(project, "lib==2.0")
    *forbidding, after = answer["warnings"]
    assert answer["command"] is None and after.endswith("uv lock -P lib==2.0")
    assert all(words in sentence for words, sentence in zip(named, forbidding, strict=True))


def torch_indexes(index, *builds):
    return "".join(
        f'\n[[tool.uv.index]]\nname = "{build}"\nurl = "{index.url}/whl/{build}"\nexplicit = true'
        for build in builds
    )


def test_an_explicit_index_keeps_torchs_build_or_is_named_where_it_lacks_the_release(torches, index):
    source = '[tool.uv.sources]\ntorch = { index = "cu118" }'
    pyproject(torches, ["torch==2.6.0"], source + torch_indexes(index, "cu118"))
    answer = tried(torches, "torch==2.16.0")
    assert answer["command"] is None
    assert any("tool.uv.sources" in text and "CUDA 13.0" in text for text in answer["warnings"])
    taken(torches, "torch==2.7.0")
    assert "2.7.0+cu118" in (torches.folder / "uv.lock").read_text()


def test_of_rival_extras_init_and_check_take_the_one_that_runs_on_a_gpu_too(torches, index):
    more = """optional-dependencies = { cpu = ["torch==2.6.0"], cu118 = ["torch==2.7.0"] }
        [tool.uv]
        conflicts = [[{ extra = "cpu" }, { extra = "cu118" }]]
        sources.torch = [{ index = "cpu", extra = "cpu" }, { index = "cu118", extra = "cu118" }]"""
    pyproject(torches, [], more + torch_indexes(index, "cpu", "cu118"))
    (torches.folder / "compat.toml").unlink()
    assert "torch 2.7.0+cu118" in torches.json("init")["notes"][0]
    assert tomllib.loads((torches.folder / "compat.toml").read_text())["project"] == ".[cu118]"
    listing = read_environment(torches.folder / "uv.lock")
    assert (listing.versions, listing.build) == ({"torch": "2.7.0", "cuda": "11.8"}, "cu118")


@pytest.mark.parametrize(
    "rivals",
    [
        '{ package = "a" }, { package = "b" }',
        '{ package = "a", extra = "x" }, { package = "b", extra = "x" }',
    ],
)
def test_of_rival_members_of_a_workspace_the_first_is_tested(project, index, rivals):
    index.add("lib", "0.9")
    for name, version in {"a": "1.0", "b": "0.9"}.items():
        where = "optional-dependencies.x" if "extra" in rivals else "dependencies"
        project.write(
            f"{name}/pyproject.toml",
            f'[project]\nname = "{name}"\nversion = "1"\n{where} = ["lib=={version}"]',
        )
    pyproject(project, [], f'[tool.uv]\nconflicts = [[{rivals}]]\nworkspace.members = ["a", "b"]')
    index.add("lib", "2.0", requires=["core"])
    assert tried(project, "lib==2.0")["changes"] == [{"package": "lib", "from": "1.0", "to": "2.0"}]


def test_a_lock_with_the_cpu_build_of_torch_is_tried_on_the_cpu_beside_a_gpu(torches, index, tmp_path):
    index.add("lib", "2.0", requires=["core"])
    torches.write("requirements.txt", f"--extra-index-url {index.url}/whl/cpu\ntorch==2.6.0+cpu\nlib==1.0\n")
    torches.matrix("checks = []\n" + check(torches, "use", "import torch, lib"), sources="")
    del torches.variables["CUDA_VISIBLE_DEVICES"]
    answer = torches.json("try", "lib==2.0", env=nvml.environment(tmp_path, nvml.cards(1)))
    assert (answer["verdict"], answer["hardware"]) == ("good", "CPU")


def test_pip_is_given_torchs_label_and_its_index(torches, index):
    torches.write("requirements.txt", f"--extra-index-url {index.url}/whl/cu118\ntorch==2.6.0+cu118\n")
    command = tried(torches, "torch==2.7.0")["command"]
    assert command == f"pip install torch==2.7.0+cu118 --extra-index-url {index.url}/whl/cu118"
    shell(torches, f"{sys.executable} -m {command} --no-cache-dir --target site")
    assert (torches.folder / "site/torch-2.7.0+cu118.dist-info").is_dir()


def test_pip_is_not_left_to_mend_a_conflict_that_the_user_lives_with(project, index):
    index.add("core", "2.0")
    index.add("app", "1.0", requires=["core<2"])
    for version in ("1.0", "2.0"):
        index.add("top", version, requires=["app"])
    project.write("requirements.txt", "top==1.0\napp==1.0\ncore==2.0\n")
    assert "--no-deps" in tried(project, "top==2.0")["command"]


@pytest.mark.parametrize(
    ("made_by", "file"),
    [
        ("uv pip compile requirements.in > requirements.txt", "requirements.txt"),
        ("cd deps && uv pip compile --generate-hashes ../requirements.in -o all.txt", "deps/all.txt"),
        ("uv pip compile requirements.in -o pylock.toml", "pylock.toml"),
        ("pip-compile --no-emit-index-url --cache-dir ../pip-cache requirements.in", "requirements.txt"),
        ("uv export > requirements.txt", "requirements.txt"),
        ("uv export -o pylock.toml", "pylock.toml"),
    ],
)
def test_a_generated_file_is_written_again_with_its_other_pins_held(project, index, made_by, file):
    project.write("deps/.keep", "")
    project.write("requirements.in", "lib\nother\n")
    pyproject(project, ["lib", "other"], then=made_by)
    index.add("other", "2.0")
    index.add("lib", "2.0", requires=[] if file.endswith("txt") else ["core"])
    assert "pip install" not in taken(project, "lib==2.0", "--from", file)


def test_the_input_of_a_compiled_file_is_named_where_it_forbids_the_move(project, index):
    project.write("requirements.in", "-c limits.txt\nother\nLib\n")
    project.write("limits.txt", "other<2\nLib >=0.5, <2  # held\n")
    shell(project, "uv pip compile requirements.in -o requirements.txt")
    index.add("lib", "2.0")
    answer = tried(project, "lib==2.0")
    assert answer["command"] is None and answer["warnings"][0].startswith("limits.txt:2 forbids this move")


def poetry(project, index, dependencies, python="^3.11"):
    project.write(
        "pyproject.toml",
        f"""
        [tool.poetry]
        package-mode = false
        source = [
            {{ name = "main", url = "{index.url}/simple", priority = "primary" }},
            {{ name = "pt", url = "{index.url}/whl/cu118", priority = "explicit" }},
        ]
        [tool.poetry.dependencies]
        python = "{python}"
        {dependencies}
        """,
    )
    shell(project, "poetry lock")


@needs_poetry
def test_poetry_keeps_the_source_of_torch(torches, index):
    poetry(torches, index, 'torch = { version = "2.6.0", source = "pt" }')
    assert taken(torches, "torch==2.7.0") == "poetry add --lock --source pt torch==2.7.0"
    assert "2.7.0+cu118" in (torches.folder / "poetry.lock").read_text()


@needs_poetry
def test_poetrys_pythons_are_named_where_they_forbid_the_move(project, index):
    poetry(project, index, 'lib = "1.0"', python=">=3.10")
    index.add("lib", "2.0", metadata="Requires-Python: >=3.11")
    answer = tried(project, "lib==2.0")
    assert answer["command"] is None and 'python = ">=3.10"' in answer["warnings"][0]


@needs_pdm
def test_pdm_moves_a_package_in_its_own_group(project, index):
    more = (
        f'[dependency-groups]\ndev = ["lib"]\n[[tool.pdm.source]]\nname = "pypi"\nurl = "{index.url}/simple"'
    )
    project.variables |= {"PDM_PYTHON": sys.executable, "PDM_CHECK_UPDATE": "false"}
    pyproject(project, ["other"], more, then="pdm lock")
    index.add("lib", "2.0", requires=["core"])
    assert taken(project, "lib==2.0") == "pdm add --no-sync -dG dev lib==2.0"


def test_a_command_for_a_tool_that_is_not_installed_is_said_to_be_untried(torches, index):
    source = f'{{ type = "legacy", url = "{index.url}/whl/cu118", reference = "pt" }}'
    torches.write(
        "poetry.lock",
        f'[[package]]\nname = "torch"\nversion = "2.6.0+cu118"\npython-versions = "*"\nsource = {source}',
    )
    torches.write(
        "pyproject.toml",
        f'[tool.poetry]\npackage-mode = false\nsource = [{{ name = "pt", url = "{index.url}/whl/cu118" }}]\n'
        'dependencies.torch = { version = "2.6.0", source = "pt" }',
    )
    answer = torches.json("try", "torch==2.7.0", env={"PATH": "/usr/bin:/bin"})
    assert answer["command"] == "poetry add --lock --source pt torch==2.7.0"
    assert "not tried on a copy" in answer["warnings"][-1]


def test_a_group_that_only_includes_a_pin_is_left_alone(project, index):
    groups = 'Dev_X = ["lib<2"]\nall = ["other", {include-group = "dev-x"}]\ndev = [{include-group = "all"}]'
    pyproject(project, [], f"[dependency-groups]\n{groups}")
    index.add("lib", "2.0", requires=["core"])
    assert taken(project, "lib==2.0") == "uv add --frozen --group dev-x lib==2.0 && uv lock -P lib==2.0"
