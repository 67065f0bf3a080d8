import io
import json
import os
import random
import signal
import tarfile

import pytest

from compat.digest import file_sha256
from compat.environments.containers.building import dockerfile
from compat.files import write_atomic
from tests.support.docker import DockerProject, registry
from tests.support.project import wait_until

pytestmark = pytest.mark.docker

PASSWORD = "hunter2-in-the-index-url"


def shell(client, image, script):
    return client.containers.run(image, ["sh", "-c", script], network_mode="none", remove=True).decode()


def test_stacks_share_torch_get_a_venvs_verdicts_and_keep_no_password(client, fresh, index):
    index.login = f"me:{PASSWORD}"
    index.add(
        "torch", "2.6.0", files={"torch/__init__.py": "", "torch/big": random.Random(0).randbytes(8 << 20)}
    )
    index.add("lib", "1.0", files={"lib/__init__.py": "works = True"})
    index.add("lib", "2.0", files={"lib/__init__.py": ""})
    fresh.variables["PIP_INDEX_URL"] = f"{index.url}/simple"
    fresh.check(
        "import os, torch; print(os.environ); from lib import works",
        axes='torch = ["2.6.0"]\nlib = ["1.0", "2.0"]',
        sources=f'[sources]\nindex = "{index.url}/simple"\n',
    )

    fresh.compat("lock")  # the resolver reads wheels too
    index.requests.clear()
    first, second = fresh.in_docker("images")["images"]
    assert [first["status"], second["status"]] == ["built", "built"]
    assert index.requests.count(("GET", "files/torch-2.6.0-py3-none-any.whl")) == 1
    images = [client.images.get(each["name"]) for each in (first, second)]
    assert [image.labels["compat.stack"] for image in images] == [first["id"], second["id"]]
    ours, theirs = (image.attrs["RootFS"]["Layers"] for image in images)
    assert ours[:3] == theirs[:3]
    assert ours[-1] != theirs[-1]
    assert [step["Size"] > 8 << 20 for step in images[1].history()[:-1]].count(True) == 1

    index.requests.clear()
    run = fresh.compat(*fresh.arguments("run"))
    assert "building" not in run.stderr
    assert not [path for _, path in index.requests if path.startswith("files/")]
    fresh.compat("run", "--out", "in-venvs")
    assert fresh.statuses("lib") == {"1.0": "good", "2.0": "broken"}
    assert fresh.statuses("lib") == fresh.statuses("lib", out=fresh.folder / "in-venvs")
    published = fresh.published_text()
    assert first["image"] in published
    assert client.images.get(os.environ["COMPAT_TEST_BASE"]).id in published

    assert PASSWORD not in published + run.stdout + run.stderr
    with tarfile.open(fileobj=io.BytesIO(b"".join(images[0].save()))) as saved:
        members = [saved.extractfile(member).read() for member in saved if member.isfile()]
    assert not any(PASSWORD.encode() in member for member in members)
    added = [member for member in members if b"opt/stack/" in member[:2048]]
    names = [name for layer in added if layer[257:262] == b"ustar" for name in _names(layer)]
    assert "opt/stack/lib/python3.11/site-packages/torch/big" in names
    assert not [name for name in names if name.endswith(".whl") or ".cache" in name or "pip" in name]


def _names(layer):
    with tarfile.open(fileobj=io.BytesIO(layer)) as archive:
        return archive.getnames()


def test_a_wheel_that_was_changed_in_the_cache_is_not_installed(client, fresh):
    wheel = fresh.wheel("lib", "1.0")
    fresh.check("import lib")
    cached = fresh.cache / "compat-wheels" / file_sha256(wheel)[:16] / wheel.name
    write_atomic(cached, wheel.read_bytes().replace(b"'1.0'", b"'6.6'"))
    before = {image.id for image in client.images.list(all=True)}

    (refused,) = fresh.in_docker("images", expect=3)["images"]

    assert "DO NOT MATCH THE HASHES" in refused["reason"]
    assert {image.id for image in client.images.list(all=True)} == before


def test_a_pushed_image_is_pulled_by_its_digest_and_verified(client, fresh, tmp_path):
    fresh.wheel("lib", "1.0")
    fresh.check("import lib")
    with registry(tmp_path) as address:
        push = ("--push", f"{address}/team/stacks")
        (row,) = fresh.in_docker("run", *push)["rows"]
        assert row["image"].startswith(f"{address}/team/stacks@sha256:")
        files = sorted(fresh.out.rglob("*"))
        assert fresh.in_docker("run", *push)["rows"][0]["image"] == row["image"]
        assert sorted(fresh.out.rglob("*")) == files

        assert fresh.json("clean")["images"] == 1
        assert not client.images.list(filters={"label": f"compat.stack={row['id']}"})
        (verified,) = fresh.json("verify", "compat.toml", "--image", row["image"], "--out", "theirs")["rows"]
        assert (verified["status"], verified["versions"]["lib"]) == ("good", "1.0")
        client.images.remove(row["image"])

        absent = ("--base-image", f"{address}/absent", "--out", "no-base")
        (untested,) = fresh.in_docker("run", *absent, expect=3)["rows"]
        assert untested["status"] == "untested"
        assert "--base-image" in untested["reason"]


def test_anyones_image_is_verified_whatever_its_entrypoint(client, fresh):
    recipe = f"""FROM {os.environ["COMPAT_TEST_BASE"]}
        RUN mkdir /vendor && echo 'works = True' > /vendor/lib.py
        ENV PYTHONPATH=/vendor
        USER nobody
        ENTRYPOINT ["false"]"""
    image, _ = client.images.build(fileobj=io.BytesIO(recipe.encode()), network_mode="none", rm=True)
    try:
        fresh.check("from lib import works")
        assert fresh.json("verify", "compat.toml", "--image", image.id)["rows"][0]["status"] == "good"
        fresh.check("from lib import lacks")
        fresh.compat("verify", "compat.toml", "--image", image.id, expect=1)
    finally:
        client.images.remove(image.id)


def test_the_dockerfile_works_by_hand_with_a_published_lock(client, fresh, index):
    index.add("lib", "1.0")
    fresh.check("", sources=f'[sources]\nindex = "{index.url}/simple"\n')
    (stack,) = fresh.json("lock")["stacks"]
    (fresh.out / "Dockerfile").write_bytes(dockerfile())
    arguments = {"BASE": os.environ["COMPAT_TEST_BASE"], "COMPILER": "", "LOCK": stack["lock"]}
    arguments["PIP_OPTIONS"] = f"--index-url {index.url}/simple"

    image, _ = client.images.build(path=str(fresh.out), buildargs=arguments, network_mode="host", rm=True)

    try:
        assert shell(client, image.id, "python -c 'import lib; print(lib.__version__)'") == "1.0\n"
    finally:
        client.images.remove(image.id)


def test_a_base_without_the_stacks_python_is_the_machines_fault(fresh):
    fresh.wheel("lib", "1.0")
    fresh.check("import lib")
    fresh.write("compat.toml", (fresh.folder / "compat.toml").read_text().replace("3.11", "3.10"))
    (row,) = fresh.in_docker("run", expect=3)["rows"]
    assert row["status"] == "untested"
    assert "python3.10 on its PATH" in row["reason"]


def test_an_interrupted_build_leaves_no_container(client, fresh):
    fresh.wheel("lib", "1.0", files={"lib.pth": "import time; time.sleep(600)"})
    fresh.check("")
    before = {container["Id"] for container in client.api.containers(all=True)}

    def ours():
        return [each for each in client.api.containers(all=True) if each["Id"] not in before]

    with fresh.start(*fresh.arguments("images")) as process:
        wait_until(lambda: [each["State"] for each in ours()] == ["running", "running"])
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate(timeout=30)
    assert process.returncode == 130, stderr
    wait_until(lambda: not ours(), 15)


def test_clean_leaves_what_others_made(client, fresh, tmp_path):
    fresh.wheel("lib", "1.0")
    fresh.check("")
    (built,) = fresh.in_docker("images")["images"]
    DockerProject(tmp_path / "other").compat("clean")
    assert shell(client, built["name"], "python -c 'import lib; print(lib.__version__)'") == "1.0\n"
    theirs = client.containers.create(built["name"], network_mode="none")
    try:
        assert fresh.json("clean")["containers"] == 0
        theirs.reload()
    finally:
        theirs.remove()
    assert fresh.json("clean")["images"] == 1
    assert built["image"] not in [image.id for image in client.images.list(all=True)]
    assert client.images.get(os.environ["COMPAT_TEST_BASE"])


def test_a_build_asks_no_credential_helper(fresh):
    helpers = '{"credsStore": "absent", "credHelpers": {"registry.example.org": "expired"}}'
    settings = fresh.write("docker/config.json", helpers).parent
    fresh.write("docker/docker-credential-expired", "#!/bin/sh\necho Log in again; exit 1\n").chmod(0o755)
    fresh.variables |= {"DOCKER_CONFIG": str(settings), "PATH": f"{settings}:{fresh.variables['PATH']}"}
    fresh.wheel("lib", "1.0")
    fresh.check("import lib")
    assert [image["status"] for image in fresh.in_docker("images")["images"]] == ["built"]


def test_the_images_of_a_runner_reach_a_steady_size(client, fresh):
    fresh.variables["COMPAT_CACHE_LIMIT"] = "5MB"
    fresh.wheel("torch", "2.6.0")
    nights = []
    for night in range(3):
        fresh.wheel("lib", f"{night}.0.0", files={"lib.bin": random.Random(night).randbytes(2 << 20)})
        fresh.check("", axes=f'torch = ["2.6.0"]\nlib = ["{night}.0.0"]')
        result = fresh.compat(*fresh.arguments("images"), "--json")
        nights.append(json.loads(result.stdout)["images"][0]["image"])
        assert ("building the torch layer" in result.stderr) == (night == 0)
    present = {image.id for image in client.images.list(all=True)}
    assert [image in present for image in nights] == [False, True, True]
    assert fresh.json("clean", "--older-than", 1)["images"] == 0
    assert fresh.json("clean", "--older-than", 0)["images"] > 0
    assert not {image.id for image in client.images.list(all=True)}.intersection(nights)
