"""Resuming an interrupted search from its checkpoint file."""

from robustpool.attacks.search_checkpoint import open_search_checkpoint


def test_resume_discards_truncated_row_and_stale_checkpoint(tmp_path):
    path = tmp_path / "checkpoint"
    with open_search_checkpoint(path, "fingerprint") as checkpoint:
        for example_id in (4, 2, 7):
            checkpoint.append_row({"fold": 0, "id": example_id, "text": "\u2028\x85免"})
    path.write_bytes(path.read_bytes()[:-9])
    with open_search_checkpoint(path, "fingerprint") as checkpoint:
        assert (checkpoint.get_finished_ids(0), checkpoint.get_finished_ids(1)) == ({2, 4}, set())
        checkpoint.append_row({"fold": 0, "id": 7})
    with open_search_checkpoint(path, "fingerprint") as checkpoint:
        assert checkpoint.get_finished_ids(0) == {2, 4, 7}
    with open_search_checkpoint(path, "other fingerprint") as checkpoint:
        assert not checkpoint.rows
