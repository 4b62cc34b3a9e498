import os

import pytest

from foldwise.storage.atomic import write_text
from foldwise.storage.store import Store
from foldwise.storage.temporary_files import create_temporary_directory


@pytest.fixture
def flushes(tmp_path, monkeypatch):
    """For each flushed inode, the paths that had their final names at that time."""
    flushes = {}

    def record_flush(descriptor):
        flushes[os.fstat(descriptor).st_ino] = {path.name for path in tmp_path.rglob("*")}

    monkeypatch.setattr(os, "fsync", record_flush)
    return flushes


def test_write_text_flushes_content_before_rename(tmp_path, flushes):
    write_text(tmp_path / "final.txt", "text")
    assert "final.txt" not in flushes[(tmp_path / "final.txt").stat().st_ino]
    assert "final.txt" in flushes[tmp_path.stat().st_ino]


def test_result_is_flushed_before_it_counts_as_finished(tmp_path, flushes):
    directory = Store(tmp_path).get_or_create_result("results", "key", lambda path: (path / "oof").write_text("1"))
    assert "key.partial" in flushes[(directory / "oof").stat().st_ino]
    assert "key.partial" not in flushes[directory.parent.stat().st_ino]


def test_write_text_in_temporary_directory_is_not_flushed(tmp_path, flushes):
    with create_temporary_directory(tmp_path) as directory:
        write_text(directory / "fit", "text")
    assert flushes == {}
