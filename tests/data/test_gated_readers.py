"""Readers of the corpora that users must download themselves."""

import zipfile

import pandas as pd
import pytest

from robustpool.data.gated_datasets import read_asap_aes, read_implicit_hate
from robustpool.errors import UserError

ESSAYS_TSV = (
    b"essay_id\tessay_set\tessay\tdomain1_score\r\n"
    b'1\t1\t"He said ""no"" \x93twice\x94\x9d."\t8\r\n'
    b'2\t6\t"Never closed\t1\r\n3\t6\tPlain\t3\r\n\r\n'
)


@pytest.mark.parametrize("is_zipped", [False, True])
def test_unclosed_quote_does_not_merge_essays(tmp_path, is_zipped):
    path = tmp_path / "training_set_rel3.tsv"
    path.write_bytes(ESSAYS_TSV)
    if is_zipped:
        with zipfile.ZipFile(path := tmp_path / "asap-aes.zip", "w") as archive:
            archive.writestr("training_set_rel3.tsv", ESSAYS_TSV)
    assert [tuple(row.values()) for row in read_asap_aes(path)] == [
        ('He said "no" “twice”.', "8", "1"),
        ("Never closed", "1", "6"),
        ("Plain", "3", "6"),
    ]


@pytest.mark.parametrize("read_corpus", [read_asap_aes, read_implicit_hate])
def test_file_with_wrong_format_is_rejected(tmp_path, read_corpus):
    (tmp_path / "a.tsv").write_text("post,class\nsome text,irony\n")
    with pytest.raises(UserError, match="line 2: expected"):
        list(read_corpus(tmp_path / "a.tsv"))


def test_real_gated_corpora_have_expected_counts(corpora_directory):
    essays = pd.DataFrame(read_asap_aes(corpora_directory / "asap_aes/training_set_rel3.tsv.zip"))
    scores = essays["label"].astype(int).groupby(essays["prompt"])
    assert scores.size().tolist() == [1783, 1800, 1726, 1772, 1805, 1800, 1569, 723]
    assert scores.max().tolist() == [12, 6, 3, 3, 4, 4, 24, 60]
    posts = pd.DataFrame(
        read_implicit_hate(corpora_directory / "implicit_hate/implicit-hate-corpus.zip")
    )
    assert posts["label"].value_counts().tolist() == [1538, 1269, 1133, 863, 797, 666]
