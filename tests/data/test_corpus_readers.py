"""Readers of the spam corpora: SMS Spam, Enron-Spam and Ling-Spam."""

from collections import Counter
from pkgutil import resolve_name

import numpy as np
import pytest

from helpers.archives import write_archive
from robustpool.data.cleaning import clean_text
from robustpool.data.spam_corpora import read_enron_spam, read_lingspam, read_sms_spam
from robustpool.errors import UserError
from robustpool.settings.corpora import CORPORA


def test_sms_reader_handles_latin1_empty_rows_and_extra_columns(tmp_path):
    path = tmp_path / "spam.csv"
    path.write_bytes(b'v1,v2,,,\r\nham,NA,,,\r\n,,,,\r\n\r\nSpam,"Win \xa35, now", PO Box,,x\r\n')
    assert list(read_sms_spam(path)) == [("NA", "ham"), ("Win £5, now, PO Box,,x", "spam")]


def test_sms_reader_rejects_other_content(tmp_path):
    (tmp_path / "spam.csv").write_text("<html>Not found</html>")
    with pytest.raises(UserError, match="line 1: expected ham or spam"):
        list(read_sms_spam(tmp_path / "spam.csv"))


def test_enron_reader_skips_non_message_members(tmp_path):
    members = {
        "enron1/spam/2.spam.txt": b"Subject: caf\xe9\x00!",
        "enron1/Summary.txt": b"not a message",
        "enron1/ham/._1.ham.txt": b"left by macOS",
        "enron1/ham/1.ham.txt": b"Subject: hi\r\nthere",
    }
    rows = read_enron_spam(write_archive(tmp_path / "a.tar.gz", members))
    messages = [(clean_text(text), label) for text, label in rows]
    assert messages == [("hi there", "ham"), ("café !", "spam")]


def test_lingspam_reader_reads_only_bare_variant(tmp_path):
    names = ("bare/part1/3-1msg1.txt", "bare/part10/spmsga1.txt", "lemm/part1/3-1msg1.txt")
    path = write_archive(tmp_path / "a.tar.gz", {f"lingspam_public/{name}": b"x" for name in names})
    assert [label for _, label in read_lingspam(path)] == ["ham", "spam"]


def test_unrelated_and_truncated_archives_are_rejected(tmp_path):
    content = np.random.default_rng(0).bytes(50_000)
    path = write_archive(tmp_path / "a.tar.gz", {"enron1/ham/1.txt": content})
    with pytest.raises(UserError, match="none of the corpus's messages"):
        list(read_lingspam(path))
    path.write_bytes(path.read_bytes()[:30_000])
    with pytest.raises(UserError, match=r"a\.tar\.gz is damaged"):
        list(read_enron_spam(path))


@pytest.mark.parametrize(
    ("name", "ham_count", "spam_count"),
    [("sms_spam", 4825, 747), ("enron_spam", 16545, 17171), ("lingspam", 2412, 481)],
)
def test_real_corpora_have_published_class_counts(corpora_directory, name, ham_count, spam_count):
    read_corpus = resolve_name(CORPORA[name].reader)
    paths = [corpora_directory / name / source.file for source in CORPORA[name].sources]
    class_counts = Counter(label for path in paths for _, label in read_corpus(path))
    assert class_counts == {"ham": ham_count, "spam": spam_count}
