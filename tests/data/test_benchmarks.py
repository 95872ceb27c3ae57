"""Readers of the benchmark corpora, which have a fixed test split."""

from collections import Counter
from pkgutil import resolve_name

import pytest

from helpers.archives import write_archive
from robustpool.data import benchmarks
from robustpool.data.examples import build_corpus_rows, build_examples, sample_each_split
from robustpool.errors import UserError
from robustpool.settings.corpora import CORPORA
from robustpool.settings.resources import ADV_GLUE


def test_glue_reader_ignores_quotes_and_yields_dev_rows_first(tmp_path):
    header = "index\tquestion\tsentence\tlabel\r\n"
    files = {
        "QNLI/train.tsv": f'{header}0\t"Who\tNo\u2028one\tnot_entailment\r\n'
        '1\ta\tb"\tentailment\r\n',
        "QNLI/dev.tsv": f"{header}0\tc\td\tentailment\n",
        "QNLI/test.tsv": "index\tquestion\tsentence\n",
        "QNLI/original/dev.tsv": "other",
    }
    assert list(benchmarks.read_qnli(write_archive(tmp_path / "q.zip", files))) == [
        ("c", "entailment", "test", "d"),
        ('"Who', "not_entailment", "train", "No\u2028one"),
        ("a", "entailment", "train", 'b"'),
    ]
    with pytest.raises(UserError, match=r"line 2 of QNLI/dev\.tsv"):
        list(
            benchmarks.read_qnli(
                write_archive(tmp_path / "b.zip", {"QNLI/dev.tsv": f"{header}0\tc\n"})
            )
        )


def test_readers_decode_escapes_and_markup(tmp_path):
    def read_archive(reader, files):
        return list(reader(write_archive(tmp_path / "a.tgz", files)))

    news = {"ag/test.csv": '"4","Title","one\\two ""x"""\n'}
    assert read_archive(benchmarks.read_ag_news, news) == [
        ('Title one two "x"', "Sci/Tech", "test")
    ]
    yelp = {"y/train.csv": '"1","a\\nb \\""c\\"""\n'}
    assert read_archive(benchmarks.read_yelp_polarity, yelp) == [('a b "c"', "negative", "train")]
    imdb = {"i/train/pos/1_9.txt": "é<br />b", "i/train/unsup/2_0.txt": "c"}
    assert read_archive(benchmarks.read_imdb, imdb) == [("é b", "positive", "train")]


def test_subsample_limits_each_split_separately():
    rows = [
        (f"t{index}", "ab"[index % 2], "test" if index < 10 else "train") for index in range(500)
    ]
    examples = build_examples(build_corpus_rows([("", rows)]), ascii_only=False, strip_html=False)
    assert Counter(sample_each_split(examples, 40, 0)["split"]) == {"test": 10, "train": 40}


@pytest.mark.parametrize(
    ("name", "test_count", "train_count", "first_class_count"),
    [
        ("ag_news", 7600, 15817, 1900),
        ("imdb", 4000, 8000, 2000),
        ("yelp_polarity", 1989, 1795, 946),
        ("sst2", 872, 67349, 428),
        ("rte", 277, 2490, 146),
        ("qnli", 5463, 8999, 2702),
        ("qqp", 1000, 8999, 623),
    ],
)
def test_real_corpora_have_expected_splits_and_classes(
    corpora_directory, name, test_count, train_count, first_class_count
):
    corpus = CORPORA[name]
    path = corpora_directory / (corpus.folder or name) / corpus.sources[0].file
    rows = list(resolve_name(corpus.reader)(path))
    assert [row[2] for row in rows] == ["test"] * test_count + ["train"] * train_count
    assert {row[1] for row in rows} == set(corpus.classes)
    assert sum(row[1] == corpus.classes[0] for row in rows[:test_count]) == first_class_count


def test_real_adv_glue_has_expected_sizes_and_labels(corpora_directory):
    sizes = {"sst2": (148, 1), "rte": (81, 2), "qnli": (148, 2), "qqp": (78, 2)}
    for task, (row_count, texts_per_row) in sizes.items():
        rows = list(
            benchmarks.read_adv_glue(corpora_directory / ADV_GLUE, task, CORPORA[task].classes)
        )
        assert Counter(len(texts) for texts, _ in rows) == {texts_per_row: row_count}
    texts, label = next(
        benchmarks.read_adv_glue(corpora_directory / ADV_GLUE, "rte", CORPORA["rte"].classes)
    )
    assert ("aid organization" in texts[1], label) == (True, "entailment")
