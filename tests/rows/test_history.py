"""Old records go into packs, and the table is the one that the loose records would give."""

import json
import os
import random
import shutil
import zipfile
from dataclasses import replace
from datetime import date, timedelta

import pytest

from compat.cli.main import main
from compat.errors import InputError
from compat.files import write_atomic
from compat.locking.lockfile import Lock, Pin
from compat.records import packing
from compat.records.archive import PACK_LIST
from compat.records.model import CheckRecord, Slot, Suite, Superseded
from compat.records.store import Store
from compat.report.folder import publish, publish_folder
from compat.rows import history
from compat.rows.compiling import compile_rows
from compat.rows.links import linked_files
from compat.running.environments import stored_lock
from tests.rows.runs import imports, own, part
from tests.support.records import stack

PUBLISHED = ("table.json", "table.md", "index.html", "table.csv", "junit.xml")


@pytest.fixture(autouse=True)
def small_packs(store, monkeypatch):
    monkeypatch.setattr(packing, "FEWEST_RECORDS", 1)
    monkeypatch.setattr(packing, "_FULL_RECORDS", 15)


@pytest.fixture(autouse=True)
def only_table_json(monkeypatch):
    """The other formats take most of the time of publishing a small table, and link to no other file."""

    def write(table, out, *_, **__):
        write_atomic(out / "table.json", json.dumps(table))

    monkeypatch.setattr("compat.report.folder.publish", write)


class Nights:
    """Writes each record and file to every folder of `stores`."""

    def __init__(self, *folders, start=date(2025, 1, 20)):
        self.stores = list(map(Store, folders))
        self.day, self.ticks, self.checks = start, 0, []

    def add(self, draft):
        self.ticks += 1
        draft = replace(draft, time=f"{self.day}T01:00:00.{self.ticks:06}Z")
        record = [store.add(draft) for store in self.stores][-1]
        self.checks += [record] * isinstance(record, CheckRecord)
        return record

    def file(self, path, text):
        return [store.add_file(path, text) for store in self.stores][-1]

    def stack(self, toy, dep, slots, **fields):
        lock = Lock.of([Pin("toy", toy), Pin("dep", str(dep))], python="3.11", platform="linux")
        self.file(lock.path, lock.text)
        suite = Suite(tuple(dict.fromkeys(slot.check for slot in slots)), "tiny", "digest")
        about = {"stack": f"toy{toy}", "axes": {"toy": toy}, "versions": {"toy": toy}, "suite": suite}
        return self.add(stack(**about, lock=lock.name, slots=tuple(slots), **fields))

    def check(self, key, outcome, **fields):
        log = self.file(f"logs/{self.day}-{self.ticks}.log", f"{outcome} é\r\n")
        return self.add(CheckRecord("", "", key, outcome, reason=outcome, **{"log": log} | fields))

    def plain(self, dep, outcome="pass"):
        self.day += timedelta(1)
        record = self.stack("1", dep, [part("lora")])
        return self.check(record.key(part("lora")), outcome)

    def random(self, rng, toy, night):
        slots = [imports(), *rng.sample([part("lora"), part("full"), Slot("tune", "old")], rng.randint(0, 2))]
        slots += rng.choice([[], [own("mine")], [own("mine")], [own("mine", "second")]])
        retest = Superseded(str(self.day), "good", None) if rng.random() < 0.1 else None
        dep = night if rng.random() < 0.8 else rng.randint(0, night)  # an old lock comes back
        record = self.stack(toy, dep, slots, matrix=rng.choice("aab"), retest_of=retest)
        for slot in slots:
            runs = [each for each in self.checks if each.key.slot == slot and not each.reused_from]
            if runs and rng.random() < 0.5:
                donor = rng.choice(runs)
                self.check(record.key(slot), donor.outcome, reused_from=donor.id, log=donor.log)
            elif rng.random() < 0.9:
                self.check(record.key(slot), rng.choice(["pass"] * 6 + ["fail", "error"]))
        if self.checks and rng.random() < 0.6:  # news about the past
            old, other = rng.choice(self.checks), rng.choice(self.checks)
            key, fields = rng.choice(
                [
                    (old.key, {}),
                    (old.key, {"supersedes": (old.id,)}),
                    (record.key(slots[0]), {"contradicts": (old.id,)}),
                    (other.key, {"supersedes": (old.id,)}),
                ]
            )
            self.check(key, rng.choice(["pass", "fail", "error"]), **fields)


def published(folder, drop_logs_before=None):
    table = publish_folder(Store(folder), drop_logs_before)
    assert_links_hold(folder)
    return table["rows"]


def assert_links_hold(folder):
    rows = json.loads((folder / "table.json").read_text())["rows"]
    assert [path for path in linked_files(rows) if not (folder / path).is_file()] == []


def files(folder, *names):
    paths = (path for name in names for path in folder.glob(f"{name}/[!.]*") if path != folder / PACK_LIST)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def assert_nothing_lost(folder, loose):
    expected = files(loose, "records", "locks", "logs", "traces")
    assert packing.unpack(Store(folder), expected) == set()
    assert files(folder, "records", "locks", "logs", "traces") == expected


@pytest.mark.parametrize("seed", range(6))
def test_packed_merged_and_indexed_in_any_way_the_table_is_that_of_a_full_read(tmp_path, seed, monkeypatch):
    rng, loose, out = random.Random(seed), tmp_path / "loose", tmp_path / "out"
    nights = Nights(loose)
    out.mkdir()
    for night in range(12):
        nights.day += timedelta(rng.randint(1, 3))
        shards = [shutil.copytree(out, tmp_path / f"{night}-{toy}") for toy in "12"]
        for toy, shard in zip("12", shards, strict=True):
            nights.stores[1:] = [Store(shard)]
            nights.random(rng, toy, night)
            if rng.random() < 0.5:
                monkeypatch.setattr(packing, "_FULL_RECORDS", rng.randint(5, 30))  # so that packs overlap
                publish_folder(nights.stores[1])
        stale = [tmp_path / f"{rng.randint(0, night)}-1", loose]
        for source in (*rng.sample(shards, 2), *(each for each in stale if rng.random() < 0.2)):
            if rng.random() < 0.5:
                shutil.copytree(source, out, dirs_exist_ok=True)
            else:
                (store := Store(out)).merge(Store(source, store))
        for index in out.glob("index/*") if rng.random() < 0.2 else ():
            index.write_bytes(index.read_bytes().replace(b"good", b"flaky"))
        assert published(out) == compile_rows(Store(loose)).rows, night
    assert len(files(out, "records")) < len(files(loose, "records")) / 2
    monkeypatch.setattr(packing, "FEWEST_RECORDS", 10**9)
    monkeypatch.setattr("compat.report.folder.publish", publish)
    assert published(loose) == published(out)
    for name in PUBLISHED:
        assert (out / name).read_bytes() == (loose / name).read_bytes()
    assert_nothing_lost(out, loose)


def test_publishing_reads_no_older_lock_twice(tmp_path, monkeypatch):
    nights = Nights(tmp_path)
    for night in range(20):
        nights.plain(night)
    published(tmp_path)
    before, read, original = files(tmp_path, "packs"), [], history.row_of
    monkeypatch.setattr(history, "row_of", lambda *a: read.append(a[0][-1].time[:10]) or original(*a))
    nights.plain(20)
    published(tmp_path)
    assert sorted(read) == [str(nights.day - timedelta(1)), str(nights.day)]
    assert before.items() < files(tmp_path, "packs").items()  # git has none of them to store again


def test_a_run_starts_from_the_latest_locks_and_can_still_find_an_older_pass(tmp_path):
    nights = Nights(tmp_path)
    checks = [nights.plain(night, "fail" if night else "pass") for night in range(10)]
    record = nights.stack("1", 10, [part("lora")])
    nights.check(record.key(part("lora")), "fail", reused_from=checks[2].id)
    published(tmp_path)
    store = Store(tmp_path)
    assert store.recent_checks() == [checks[2], *checks[6:]]
    assert list(store.keys_like(checks[9].key))[1:] == [check.key for check in reversed(checks)]
    assert list(store.keys_like(replace(checks[9].key, workload="other"))) == []


def test_a_long_history_shows_each_change_of_status_and_every_lock_can_be_had(tmp_path):
    nights = Nights(tmp_path)
    checks = [nights.plain(night, "fail" if 5 <= night < 10 else "pass") for night in range(20)]
    (row,) = published(tmp_path)
    night_of = {f"locks/{check.key.lock}.txt": night for night, check in enumerate(checks)}
    assert [(night_of[past["lock"]], past["status"], past.get("omitted")) for past in row["history"][4:]] == [
        (14, "good", 3),
        (10, "good", None),
        (9, "broken", 3),
        (5, "broken", None),
        (4, "good", 3),
        (0, "good", None),
    ]
    assert len(files(tmp_path, "locks")) == 11
    # The second store was opened before the packs were written.
    for store in (Store(tmp_path), nights.stores[0]):
        assert [stored_lock(store, check.key.lock).versions["dep"] for check in checks] == [
            str(night) for night in range(20)
        ]


@pytest.mark.parametrize("fewest", [1, 10**9], ids=["packed", "loose"])
def test_dropping_logs_keeps_the_history_and_leaves_no_dead_link(tmp_path, monkeypatch, fewest):
    monkeypatch.setattr(packing, "FEWEST_RECORDS", fewest)
    nights = Nights(tmp_path, start=date.today() - timedelta(30))
    checks = []
    for night in range(6):
        checks.append(nights.plain(night, "fail" if night == 2 else "pass"))
        nights.day += timedelta(4)
        before = published(tmp_path)

    def kept(days, command=("table", "--keep-logs")):
        assert main([*command, str(days), "--out", str(tmp_path)]) == 0
        assert json.loads((tmp_path / "table.json").read_text())["rows"] == before
        assert_links_hold(tmp_path)
        missing = packing.unpack(Store(tmp_path), [check.log for check in checks])
        return [night for night, check in enumerate(checks) if check.log not in missing]

    assert kept(16) == [3, 4, 5]
    monkeypatch.setenv("COMPAT_CACHE", str(tmp_path / "cache"))
    assert kept(0, ("clean", "--older-than")) == [5]
    record = nights.stack("1", 6, [part("lora")])
    nights.check(record.key(part("lora")), "pass", reused_from=checks[0].id, log=checks[0].log)
    (row,) = published(tmp_path)
    assert (row["status"], row["results"][0]["log"]) == ("good", None)


def test_a_kill_at_any_moment_loses_nothing_and_breaks_no_link(tmp_path, monkeypatch):
    loose, start = tmp_path / "loose", tmp_path / "start"
    nights = Nights(loose, start)
    for night in range(8):
        nights.plain(night)
        if night == 6:
            published(start)
    expected = compile_rows(Store(loose)).rows

    class Killed(BaseException):
        pass

    def doomed(original):
        def step(*arguments):
            if next(steps, None) is None:
                raise Killed
            original(*arguments)

        return step

    for allowed in range(100):
        steps, out = iter(range(allowed)), shutil.copytree(start, tmp_path / str(allowed))
        try:
            with monkeypatch.context() as patch:
                patch.setattr("compat.report.folder.publish", publish)
                patch.setattr(os, "replace", doomed(os.replace))
                patch.setattr(os, "unlink", doomed(os.unlink))
                publish_folder(Store(out))
            break
        except Killed:
            assert_links_hold(out)
            assert published(out) == expected
            assert_nothing_lost(out, loose)
    assert 10 < allowed < 99


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-30])


def rot(path):
    data = bytearray(path.read_bytes())
    data[zipfile.ZipFile(path).getinfo("records.jsonl.xz").header_offset + 80] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [cut_short, rot, lambda path: path.write_text("")])
def test_a_damaged_pack_is_named_and_costs_no_loose_record(tmp_path, damage):
    loose, out = tmp_path / "loose", tmp_path / "out"
    nights = Nights(loose, out)
    for night in range(3):
        nights.plain(night)
    published(out)
    (pack,) = out.glob("packs/*[0-9a-f].zip")
    damage(pack)
    shutil.copytree(loose, out, dirs_exist_ok=True)
    for action in (lambda: published(out), lambda: Store(out, Store(tmp_path / "merged"))):
        with pytest.raises(InputError, match=f"{pack.name}: this pack cannot be read"):
            action()
    assert files(out, "records") == files(loose, "records")


def test_packing_follows_no_link_and_no_path_out_of_the_folder(tmp_path):
    nights = Nights(tmp_path / "out")
    (tmp_path / "private").write_text("private")
    first = nights.plain(0)
    (tmp_path / "out/logs/link.log").symlink_to(tmp_path / "private")
    for log in ("logs/link.log", "logs/../../private"):
        nights.check(first.key, "pass", log=log)
    nights.plain(1)
    published(tmp_path / "out")
    (pack,) = Store(tmp_path / "out").archive.packs.values()
    assert pack.logs == {first.log}
    published(tmp_path / "out", "9999")
    assert (tmp_path / "private").exists()
