"""The disk cache stays within its bound, and deletes nothing but its own entries."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tflo.native import cache, jit

SIZE = 1_000


def stored(root, version, used):
    """An entry of SIZE bytes that was last used at this second."""
    path = root / cache.digest(version) / cache.digest(used)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    code = bytes(SIZE - cache._CHECKSUM_SIZE)
    path.write_bytes(cache._checksum(path, code) + code)
    os.utime(path, (used, used))
    return path


def files(root):
    return {path for path in root.rglob("*") if path.is_file()}


def test_the_least_recently_used_entries_go_and_then_their_folder(tmp_path):
    old = [stored(tmp_path, "old", used) for used in (1, 4)]
    new = [stored(tmp_path, "new", used) for used in (2, 3, 5)]
    cache.trim(tmp_path, 5 * SIZE)
    assert files(tmp_path) == {*old, *new}
    cache.trim(tmp_path, 3 * SIZE)
    assert files(tmp_path) == {old[1], *new[1:]}
    cache.trim(tmp_path, SIZE)
    assert list(tmp_path.iterdir()) == [new[2].parent]


def test_a_draft_that_a_killed_process_left_goes_too(tmp_path):
    entry = stored(tmp_path, "version", 2)
    draft = entry.with_name("tflo-draft-abc")
    draft.write_bytes(b"half an entry")
    os.utime(draft, (1, 1))
    cache.trim(tmp_path, SIZE)
    assert files(tmp_path) == {entry}


def test_other_files_stay_even_if_they_are_named_like_entries(tmp_path):
    folder = stored(tmp_path, "version", 1).parent
    (tmp_path / "photos").mkdir()
    (tmp_path / cache.digest("empty")).mkdir()
    others = {
        tmp_path / cache.digest("file"),
        tmp_path / "photos" / cache.digest("photo"),
        folder / "notes.txt",
        folder / cache.digest("stranger"),
    }
    for path in others:
        path.write_bytes(b"not an entry" * 10)
    cache.trim(tmp_path, 0)
    assert files(tmp_path) == others
    assert (tmp_path / cache.digest("empty")).is_dir()


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_a_link_is_not_followed(tmp_path):
    root, elsewhere = tmp_path / "root", tmp_path / "elsewhere"
    root.mkdir(), elsewhere.mkdir()
    entry = stored(elsewhere, "version", 1)
    (root / entry.parent.name).symlink_to(entry.parent)
    cache.trim(root, 0)
    assert entry.exists()


def test_several_trims_at_once_leave_the_newest(tmp_path):
    entries = [stored(tmp_path, used // 10, used) for used in range(200)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(cache.trim, [tmp_path] * 4, [20 * SIZE] * 4))
    assert files(tmp_path) == set(entries[-20:])


def double(x: int) -> int:
    return 2 * x


def test_storing_an_entry_trims_the_cache_and_loading_one_counts_as_a_use(tmp_path, monkeypatch):
    monkeypatch.setenv("TFLO_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit, "identity_of", lambda function: ("double",))
    monkeypatch.setattr(cache, "MOST_BYTES", 100 * SIZE)
    monkeypatch.setattr(cache.DiskCache, "_until_trim", 0)
    old = {stored(tmp_path, "old", used) for used in range(100)}
    assert jit.entry(double)(2) == 4
    (new,) = files(tmp_path) - old
    assert 0 < sum(path.stat().st_size for path in files(tmp_path)) <= 100 * SIZE

    os.utime(new, (0, 0))
    assert jit.entry(double)(3) == 6
    cache.trim(tmp_path, new.stat().st_size)
    assert files(tmp_path) == {new}
