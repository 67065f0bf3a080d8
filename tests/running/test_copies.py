"""What a check writes in its copy of the project, or beside it, stays there."""

from compat.running import copies


def test_neighbours_are_copied_or_left_out_and_never_shared(tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "_MOST_BYTES", 100)
    top = tmp_path / "home/work/project"
    small = ("../outputs/model", "../../far/model", "../behind/model", "../other/model")
    files = dict.fromkeys(small, "mine") | {"../outputs/large": "x" * 200, "a.py": '../outputs root / "far"'}
    top.mkdir(parents=True)
    for name, text in files.items():
        (top / name).parent.mkdir(exist_ok=True)
        (top / name).write_text(text)
    (top / "link").symlink_to("../behind")
    (top / "../outputs/latest").symlink_to("model")
    (within := tmp_path / "cache/scratch").mkdir(parents=True)
    for _ in ("base", "candidate"):
        with copies.ProjectCode(top).copied(top, within) as copy:
            for name in ("../outputs/latest", "../../far/model", "link/model"):
                assert (copy / name).read_text() == "mine"
                (copy / name).write_text("changed")
            assert not (copy / "../other").exists() and not (copy / "../outputs/large").exists()
    assert {name: (top / name).read_text() for name in files} == files
