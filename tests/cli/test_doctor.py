import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from compat.cli.main import main
from tests.support import nvml


@pytest.fixture
def doctor(monkeypatch, tmp_path, capsys):
    nvml.install(monkeypatch, [], fault="Driver Not Loaded")
    monkeypatch.setenv("COMPAT_CACHE", str(tmp_path / "cache"))

    def call(*arguments):
        code = main(["doctor", *map(str, arguments)])
        out = capsys.readouterr().out
        return code, json.loads(out) if "--json" in arguments else out

    return call


def test_a_machine_without_gpus_or_tools_is_described_and_not_failed(doctor, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    code, text = doctor()
    assert code == 0
    assert "Driver Not Loaded" in text and "only --executor slurm" in text
    report = doctor("--json")[1]
    assert (report["device"], report["tools"]["containers"]["found"]) == ("cpu", False)
    assert doctor("--device", "cuda")[0] == 3


def test_it_says_why_not_the_rest(doctor, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    nvml.install(monkeypatch, nvml.cards(2, nvml.V100), driver="535.104.05")
    text = doctor()[1]
    assert "2 × Tesla V100-SXM2-16GB, compute capability 7.0, 16384 MiB each" in text
    assert "needs driver 580" in text and "needs 4 GPUs; this machine has 2" in text
    report = doctor("--json", "--params", "1M")[1]
    assert {"torch": "2.14.1", "cuda": "13.0"} in report["builds_without_code"]
    assert report["newest_build"].startswith("pip install torch==2.14.1+cu126 --index-url")
    assert report["model"]["ranks"] == 2
    assert not doctor("--json", "--params", "1M", "--ranks", 4)[1]["model"]["fits"]


@pytest.mark.parametrize("count", ["8B", "8b", " 8 B", "8e9", "8000M", "8,000,000,000", "8_000_000_000"])
def test_a_parameter_count_gives_checkpoint_sizes(doctor, count):
    for flag in ("--model", "--params"):
        checkpoints = doctor(flag, count, "--json")[1]["model"]["checkpoints"]
        assert [room["needs"] / 1e9 for room in checkpoints] == [96, 48, 112]


def test_the_verdict_follows_the_size(doctor):
    assert "1 rank fits" in doctor("--params", "1M")[1]
    assert "1 rank does not fit" in doctor("--params", "900T")[1]


def test_a_folders_model_is_sized_from_its_headers_or_its_files(doctor, tmp_path):
    (tmp_path / "config.json").write_text('{"torch_dtype": "bfloat16"}', encoding="utf-16")
    (tmp_path / "pytorch_model.bin").write_bytes(bytes(5000))
    assert doctor("--model", tmp_path, "--json")[1]["model"]["parameters"] == 2500
    header = json.dumps({"weight": {"shape": [300, 20]}, "__metadata__": {}}).encode()
    (tmp_path / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    assert doctor("--model", tmp_path, "--json")[1]["model"]["parameters"] == 6000


@pytest.mark.parametrize(
    "arguments",
    [
        ["--params", "8"],
        ["--params", "many"],
        ["--params", "1e99"],
        ["--model", ""],
        ["--model", "./missing"],
        ["--model", "."],
        ["--ranks", "0"],
    ],
)
def test_bad_input_is_refused(doctor, arguments, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    code, document = doctor(*arguments, "--json")
    assert (code, list(document)) == (2, ["error"])


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        body = json.dumps({"id": "org/model", "safetensors": {"parameters": {}, "total": 1234567}}).encode()
        self.send_response(200 if self.path.startswith("/api/models/org/model") else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def test_of_a_hub_model_only_metadata_is_read(tmp_path):
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.asked = []
        threading.Thread(target=hub.serve_forever, args=(0.02,)).start()
        env = {
            "PATH": os.defpath,
            "HOME": str(tmp_path),
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        }
        command = [sys.executable, "-m", "compat", "doctor", "--device=cpu", "--json", "--model"]
        try:
            known, unknown = (
                subprocess.run([*command, name], env=env, capture_output=True, check=False)
                for name in ("org/model", "org/other")
            )
        finally:
            hub.shutdown()
    assert json.loads(known.stdout)["model"]["parameters"] == 1234567
    assert unknown.returncode == 2
    assert all(path.startswith("/api/") for path in hub.asked)
