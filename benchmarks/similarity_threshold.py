"""How TextFooler's default `similarity` is set.

python benchmarks/similarity_threshold.py [--data-dir DIR] [--model NAME]

In windows of 15 words from AG News and IMDB training texts, the middle word is replaced once by a
synonym on which WordNet and the counter-fitted neighbours agree, and once by a random word that has
such synonyms. The threshold is the highest, to two decimals, that keeps 95% of the synonyms.
"""

import argparse
import math
import tempfile
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from robustpool.attacks.substitution.similarity import SIMILARITY_WINDOW_WORDS, SentenceEncoder
from robustpool.data.download import download_source
from robustpool.model.pretrained import fetch_encoder
from robustpool.settings.corpora import CORPORA
from robustpool.settings.resources import DOWNLOADS, WORDNET, get_counter_fitted_path
from robustpool.text.neighbours import load_neighbours
from robustpool.text.stop_words import is_function_word
from robustpool.text.wordnet import load_wordnet
from robustpool.text.words import find_word_spans

WINDOWS_PER_CORPUS = 1000
TARGET_RECALL = 0.95


def fetch_resource(data_dir: Path, name: str) -> Path:
    if not (data_dir / name).exists():
        download_source(DOWNLOADS[name], data_dir / name)
    return data_dir / name


def sample_synonym_swaps(
    data_dir: Path, rng: np.random.Generator
) -> list[tuple[str, str, str, str]]:
    """Return tuples of (text before a word, the word, its synonym, text after it)."""
    wordnet = load_wordnet(fetch_resource(data_dir, WORDNET))
    lexicon = fetch_resource(
        data_dir, get_counter_fitted_path(data_dir).relative_to(data_dir).as_posix()
    )
    neighbours = load_neighbours(lexicon, 0.5)
    samples: list[tuple[str, str, str, str]] = []
    for corpus_number, name in enumerate(("ag_news", "imdb"), start=1):
        corpus = CORPORA[name]
        rows = resolve_name(corpus.reader)(
            fetch_resource(data_dir, f"{name}/{corpus.sources[0].file}")
        )
        texts = [text for text, _, split in rows if split == "train"]
        while len(samples) < corpus_number * WINDOWS_PER_CORPUS:
            text = texts[rng.integers(len(texts))]
            if len(spans := find_word_spans(text)) < SIMILARITY_WINDOW_WORDS:
                continue
            window = spans[rng.integers(len(spans) - SIMILARITY_WINDOW_WORDS + 1) :][
                :SIMILARITY_WINDOW_WORDS
            ]
            start, end = window[SIMILARITY_WINDOW_WORDS // 2]
            word = text[start:end].lower()
            shared_synonyms = sorted(set(neighbours(word)) & set(wordnet.get_synonyms(word)))
            if shared_synonyms and not is_function_word(word):
                before, after = text[window[0][0] : start], text[end : window[-1][1]]
                samples.append((before, word, str(rng.choice(shared_synonyms)), after))
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, default=Path("resources/data"))
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    before, words, synonyms, after = zip(*sample_synonym_swaps(options.data_dir, rng), strict=True)
    with tempfile.TemporaryDirectory() as model_directory:
        fetch_encoder(options.model, None, 1, Path(model_directory))
        similarity = SentenceEncoder(Path(model_directory), "auto")
        original_embeddings, synonym_embeddings, random_embeddings = (
            similarity.embed_texts(
                list(map("".join, zip(before, middle_words, after, strict=True)))
            ).numpy()
            for middle_words in (words, synonyms, rng.permutation(synonyms))
        )
    synonym_similarities, random_similarities = (
        (original_embeddings * embeddings).sum(axis=1)
        for embeddings in (synonym_embeddings, random_embeddings)
    )
    threshold = math.floor(100 * np.quantile(synonym_similarities, 1 - TARGET_RECALL)) / 100
    print(f"threshold {threshold}")
    for candidate in sorted({0.8, 0.85, 0.9, 0.95, threshold}):
        synonyms_kept = np.mean(synonym_similarities >= candidate)
        random_kept = np.mean(random_similarities >= candidate)
        print(
            f"{candidate:.2f} keeps {synonyms_kept:.1%} of synonyms and {random_kept:.1%} of others"
        )


if __name__ == "__main__":
    main()
