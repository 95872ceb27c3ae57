"""Verifying known corpora against the digests of their published rows."""

from pkgutil import resolve_name

import pytest

from robustpool.data.digests import PUBLISHED_SPLITS, check_file, describe_checks, summarise_split
from robustpool.data.spam_corpora import read_sms_spam
from robustpool.errors import UserError
from robustpool.settings.corpora import CORPORA

ROWS = [{"text": f"message {index}", "label": "ham"} for index in range(50)]
PARTIAL_COPIES = {
    "ag_news": "partial: 23,417 of 127,600 rows",
    "imdb": "partial: 12,000 of 50,000 rows",
    "yelp_polarity": "partial: 3,784 of 598,000 rows",
    "qnli": "partial: 14,462 of 110,206 rows",
    "qqp": "partial: 9,999 of 404,276 rows",
}


def test_every_corpus_file_has_published_digests():
    assert set(PUBLISHED_SPLITS) == {
        source.file for corpus in CORPORA.values() for source in corpus.sources
    }


def test_digest_ignores_order_and_whitespace_and_detects_changed_rows(monkeypatch, tmp_path):
    monkeypatch.setitem(PUBLISHED_SPLITS, "file", {"": summarise_split(ROWS)})
    repacked = [row | {"text": f" {row['text']}\r\n"} for row in reversed(ROWS)]
    assert check_file("file", tmp_path, repacked).is_complete
    relabelled = [*ROWS[:7], ROWS[7] | {"label": "spam"}, *ROWS[8:]]
    for rows in (ROWS[:10], ROWS[40:], [*ROWS, ROWS[3]], relabelled):
        with pytest.raises(UserError, match="cut or altered copy"):
            check_file("file", tmp_path, rows)


def test_report_flags_file_that_differs_from_corpus(completed_project):
    expected = "SMS Spam Collection (not the published text: 240 rows in place of 5,572)"
    assert expected in (completed_project.results_directory / "report.html").read_text()


@pytest.mark.parametrize("name", CORPORA)
def test_real_copies_are_complete_or_partial(corpora_directory, name):
    corpus, checks = CORPORA[name], []
    for source in corpus.sources:
        path = source.resolve_path(corpora_directory / (corpus.folder or name))
        checks.append(check_file(source.file, path, resolve_name(corpus.reader)(path)))
    assert describe_checks(checks) == PARTIAL_COPIES.get(name, "complete")


def test_truncated_sms_file_is_rejected(corpora_directory, tmp_path):
    path = tmp_path / "spam.csv"
    path.write_bytes((corpora_directory / "sms_spam/spam.csv").read_bytes()[:100_000])
    with pytest.raises(
        UserError, match=r"its 1,\d+ rows do not have the digest of the published 5,572"
    ):
        check_file("spam.csv", path, read_sms_spam(path))
