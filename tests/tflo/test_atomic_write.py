"""The output's new name is on disk before the state takes its own."""

import os
import stat

from tflo import atomic_write


def test_each_name_is_synced_before_the_next(tmp_path, monkeypatch):
    paths, seen = [tmp_path / "output", tmp_path / "state"], []

    def note(handle):
        if stat.S_ISDIR(os.fstat(handle).st_mode):
            seen.append([path.exists() for path in paths])

    monkeypatch.setattr(os, "fsync", note)
    with (
        atomic_write.draft_of(paths[0], atomic_write.USUAL) as first,
        atomic_write.draft_of(paths[1], atomic_write.PRIVATE) as second,
    ):
        atomic_write.publish(dict(zip(paths, (first, second), strict=True)))
    assert seen == [[True, False], [True, True]]
    assert stat.S_IMODE(paths[1].stat().st_mode) == 0o600
