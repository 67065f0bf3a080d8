from compat.running import progress
from tests.support.project import wait_until


def test_piped_progress_says_what_is_running_when_nothing_has_been_said_for_a_while(monkeypatch):
    monkeypatch.setattr(progress, "_SILENCE", 0.05)
    shown, said = progress.Progress(), []
    monkeypatch.setattr(shown, "say", said.append)
    with shown.shown(), shown.doing("building torch 2.6.0"):
        wait_until(lambda: said)
    assert said[0].startswith("still running: building torch 2.6.0 (")
