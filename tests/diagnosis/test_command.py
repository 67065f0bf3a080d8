"""`compat diagnose` on whatever a user hands it."""

import bz2
import gzip
import json
import lzma
import random
import subprocess
import sys

import pytest

from compat.cli.main import main

LOG = "step 1 loss 2.0\n\n[rank3]: OSError: [Errno 28] No space left on device\n"


def diagnose(capsys, *paths):
    code = main(["diagnose", "--json", *map(str, paths)])
    return code, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    "content",
    [
        LOG.encode("utf-8-sig"),
        LOG.encode("utf-16"),
        LOG.encode("utf-16-be"),
        LOG.encode("utf-32"),
        ("é" + LOG).encode("cp1252"),
        LOG.replace("\n", "\r\n").encode(),
        LOG.upper().replace("RANK", "rank").encode(),
        ("1%\r2%\r" + LOG).encode(),
        gzip.compress(LOG.encode("utf-16")),
        gzip.compress(LOG.encode())[:-6],
        bz2.compress(LOG.encode()),
        lzma.compress(LOG.encode()),
        "".join(json.dumps({"log": line}) + "\n" for line in LOG.splitlines(keepends=True)).encode(),
    ],
    ids=range(13),
)
def test_every_encoding_reads_like_plain_text(tmp_path, capsys, content):
    (tmp_path / "log").write_bytes(content)
    code, result = diagnose(capsys, tmp_path / "log")
    assert (code, result["cause"], result["confidence"]) == (0, "disk-full", "high")
    assert (result["evidence"][0]["line"], result["evidence"][0]["rank"]) == (3, 3)


def test_hard_spaces_read_like_spaces(tmp_path, capsys):
    (tmp_path / "log").write_text("ImportError: No module named 'einops'".replace(" ", "\xa0"), "utf-8")
    assert diagnose(capsys, tmp_path / "log")[1]["packages"] == ["einops"]


def test_line_numbers_hold_across_blocks(tmp_path, capsys):
    (tmp_path / "log").write_bytes(b"10%\r20%\r\n" * 100_000 + LOG.encode() + b"bye\n" * 200_000)
    assert diagnose(capsys, tmp_path / "log")[1]["evidence"][0]["line"] == 100_003


@pytest.mark.parametrize("before", [262_130, 1_000_000])
def test_a_cause_inside_an_endless_line_is_found(tmp_path, capsys, before):
    (tmp_path / "log").write_bytes(b"x" * before + b" CUDA out of memory " + b"y" * 1_000_000)
    result = diagnose(capsys, tmp_path / "log")[1]
    assert result["cause"] == "gpu-oom"
    assert "CUDA out of memory" in result["evidence"][0]["text"]


@pytest.mark.parametrize("head", [b"", b"\x1f\x8b", b"BZh", b"\xff\xfe", b'{"log": '])
def test_junk_is_unknown(tmp_path, capsys, head):
    (tmp_path / "log").write_bytes(head + random.Random(0).randbytes(50_000))
    code, result = diagnose(capsys, tmp_path / "log")
    assert (code, result["cause"]) == (3, "unknown")


def test_a_folder_of_ranks_is_one_run(tmp_path, capsys):
    for rank, text in enumerate(["RuntimeError: Connection closed by peer", "MemoryError"]):
        (tmp_path / "attempt_0" / str(rank)).mkdir(parents=True)
        (tmp_path / "attempt_0" / str(rank) / "stderr.log").write_text(text)
    (tmp_path / "train.py").write_text("print('No space left on device')")
    result = diagnose(capsys, tmp_path)[1]
    assert result["cause"] == "host-oom"
    assert (result["evidence"][0]["rank"], result["consequences"][0]["rank"]) == (1, 0)


def test_a_missing_file_or_an_empty_folder_is_bad_input(tmp_path, capsys):
    for path in (tmp_path / "gone.log", tmp_path):
        assert main(["diagnose", str(path)]) == 2
        assert str(path) in capsys.readouterr().err


def test_a_pipe_gives_a_report_with_no_control_characters():
    log = gzip.compress(LOG.replace("device", "device \x1b\x07\x9b").encode())
    run = subprocess.run([sys.executable, "-m", "compat", "diagnose", "-"], input=log, capture_output=True)
    report = run.stdout.decode()
    assert report.startswith("disk-full: ")
    assert "-:3 (rank 3)" in report
    assert "df -h" in report
    assert report.replace("\n", "").isprintable()


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_secrets_are_masked_before_a_line_is_cut(tmp_path, capsys, monkeypatch, options):
    monkeypatch.setenv("our_key", secret := "LEAK" + "abcdefghij" * 80)
    (tmp_path / "log").write_text(
        f"ValueError: https://bob:LEAK@example.org/x hf_LEAK{'a1' * 15} {secret} end"
    )
    main(["diagnose", str(tmp_path / "log"), *options])
    printed = capsys.readouterr().out
    assert "LEAK" not in printed
    assert "https://example.org/x <secret> <secret> end" in printed
