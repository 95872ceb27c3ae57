"""Atomic file writes."""

import pytest

from robustpool.files import write_atomically


def test_failed_write_keeps_old_file_and_removes_temporary_files(tmp_path):
    def write_and_fail():
        with write_atomically(tmp_path / "table.csv") as temporary_path:
            temporary_path.write_text("half")
            assert (tmp_path / "table.csv").read_text() == "old"
            raise OSError("No space left on device")

    (tmp_path / "table.csv").write_text("old")
    (tmp_path / ".partial-99-table.csv").write_text("from a killed job")
    with pytest.raises(OSError, match="No space"):
        write_and_fail()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
