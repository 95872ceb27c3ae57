"""Folds of user data with near-duplicates, groups, fixed splits or timestamps; label leakage."""

import random
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from helpers.input_files import read_examples
from robustpool.analysis.label_leakage import find_leaking_words
from robustpool.data.duplicates import find_near_duplicates
from robustpool.data.folds import make_folds
from robustpool.data.times import parse_times
from robustpool.errors import UserError

WORDS = [f"w{index}" for index in range(5000)]


def generate_table(row_count=300, seed=0, **columns):
    rng = random.Random(seed)
    texts = [" ".join(rng.choices(WORDS, k=40)) for _ in range(row_count)]
    labels = ["ham" if index % 3 else "spam" for index in range(row_count)]
    return pd.DataFrame({"text": texts, "label": labels, **columns})


def load_examples(frame, directory, **settings):
    frame.to_csv(directory / "a.csv")
    examples = read_examples(directory / "a.csv", **settings)
    return examples.assign(group=find_near_duplicates(examples, 0.6))


def assign_folds(examples, seed=0, folds=3):
    roles = make_folds(
        examples, seed=seed, folds=folds, validation_fraction=0.1, group_duplicates=True
    )
    return roles.merge(examples, on="id")


def test_near_duplicate_groups_follow_exact_jaccard_similarity(tmp_path):
    originals, rng = generate_table(), random.Random(1)
    edited_texts, similarities = [], []
    for text in originals["text"]:
        words = text.split()
        for index in rng.sample(range(40), rng.randint(1, 14)):
            words[index] = rng.choice(WORDS)
        edited_bigrams, bigrams = set(pairwise(words)), set(pairwise(text.split()))
        edited_texts.append(" ".join(words))
        similarities.append(len(edited_bigrams & bigrams) / len(edited_bigrams | bigrams))
    frame = pd.concat([originals, originals.assign(text=edited_texts)])
    groups = load_examples(frame, tmp_path)["group"]
    is_grouped = groups[:300].to_numpy() == groups[300:].to_numpy()
    similarities = np.array(similarities)
    assert is_grouped[similarities > 0.75].all()
    assert not is_grouped[similarities < 0.45].any()
    assert groups[:300].is_unique


def test_templated_messages_share_one_role_and_folds_stay_balanced(tmp_path):
    frame = generate_table(600)
    frame.loc[:179:3, "text"] = [f"Dear user{index}, {frame['text'][0]}" for index in range(60)]
    folds = assign_folds(load_examples(frame, tmp_path))
    assert folds[folds["text"].str.startswith("Dear")].groupby("fold")["role"].nunique().max() == 1
    spam_counts = folds.query("role == 'test' and label == 'spam'").groupby("fold").size()
    assert spam_counts.between(60, 72).all()


@pytest.mark.parametrize("seed", range(5))
def test_each_sender_and_duplicate_group_has_one_role_per_fold(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame = generate_table(seed=seed, sender=rng.integers(40, size=300))
    frame.loc[270:, "text"] = frame["text"][:30].to_numpy()
    folds = assign_folds(load_examples(frame, tmp_path, group="sender"), seed)
    for column in ("user_group", "group"):
        assert folds.groupby(["fold", column])["role"].nunique().max() == 1
    assert sorted(folds.query("role == 'test'")["id"]) == list(range(300))


def test_fixed_split_is_kept_and_test_duplicates_are_removed_from_training(tmp_path):
    frame = generate_table(part=["Train"] * 240 + ["test "] * 60)
    frame.loc[0, "text"] = frame["text"][299]
    examples = load_examples(frame, tmp_path, split="part")
    roles = assign_folds(examples, folds=1).set_index("id")["role"]
    assert list(roles.index[roles == "test"]) == list(range(240, 300))
    assert list(roles.index) == list(range(1, 300))
    assert 20 <= (roles == "validation").sum() <= 28
    with pytest.raises(UserError, match="line 2: the split is 'tset'"):
        load_examples(frame.assign(part="tset"), tmp_path, split="part")


def test_temporal_folds_train_only_on_earlier_rows(tmp_path):
    days = pd.date_range("2020-01-01", periods=300).strftime("%d/%m/%Y")
    frame = generate_table(day=days).sample(frac=1, random_state=0)
    folds = assign_folds(load_examples(frame, tmp_path, time="day"))
    for _, rows in folds.groupby("fold"):
        is_test = rows["role"] == "test"
        assert rows.loc[~is_test, "time"].max() < rows.loc[is_test, "time"].min()
    assert folds.query("role == 'test'")["id"].is_unique


def test_ambiguous_dates_require_time_format():
    dates = pd.Series(["01/02/2020", "03/01/2020"])
    with pytest.raises(UserError, match="ambiguous: set `time_format`"):
        parse_times(dates, None)
    assert parse_times(dates, "%d/%m/%Y").diff()[1] == -29 * 86400
    for numeric_dates in (["01.2022", "9.202"], ["13012024", "1022023"]):
        with pytest.raises(UserError, match="ends with its year"):
            parse_times(pd.Series(numeric_dates), None)
    for date in ("2018-10-10 20:19:24 UTC", "Wed Oct 10 20:19:24 +0000 2018", "1539202764"):
        assert parse_times(pd.Series([date]), None)[0] == 1539202764
    with pytest.raises(UserError, match="the time 'soon' cannot be read"):
        parse_times(pd.Series(["2020-01-01", "soon"]), None)


def test_label_leakage_finds_word_exclusive_to_one_class(tmp_path):
    frame = generate_table(600)
    frame.loc[frame["label"] == "ham", "text"] += " acme"
    frame["text"] += " regards"
    words, has_leaking_word = find_leaking_words(load_examples(frame, tmp_path))
    assert words.to_numpy().tolist() == [["ham", "acme", 400, 1.0, 0, 0.0]]
    assert (has_leaking_word["ham"].mean(), has_leaking_word["spam"].mean()) == (1, 0)
