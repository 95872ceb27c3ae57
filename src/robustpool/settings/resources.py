"""External resources of attacks and defences: downloadable files and auxiliary models."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator

from robustpool.settings.corpora import CORPORA, SourceFile

WORDNET = "wordnet/wordnet.zip"
VECTORS = "counter_fitted/counter-fitted-vectors.txt.zip"
NEIGHBOUR_TABLE = "counter_fitted/counterfitted_neighbors.json.gz"
ADV_GLUE = "adv_glue/dev.zip"

_GITHUB = "https://raw.githubusercontent.com"
_NLTK_DATA = f"{_GITHUB}/nltk/nltk_data/550b6625bcef1f2abff2ff770a5a0d272c9c6b2a"
_COUNTER_FITTING = f"{_GITHUB}/nmrksic/counter-fitting/8cf3cf4db1074f2f80ecf728e6af68347c3b3d02"
# Every downloadable file, keyed by its path relative to `data_dir`.
DOWNLOADS = {
    WORDNET: SourceFile(
        "wordnet.zip",
        (f"{_NLTK_DATA}/packages/corpora/wordnet.zip",),
        sha256="cbda5ea6eef7f36a97a43d4a75f85e07fccbb4f23657d27b4ccbc93e2646ab59",
    ),
    VECTORS: SourceFile(
        "counter-fitted-vectors.txt.zip",
        (f"{_COUNTER_FITTING}/word_vectors/counter-fitted-vectors.txt.zip",),
    ),
    ADV_GLUE: SourceFile(
        "dev.zip",
        ("https://adversarialglue.github.io/dataset/dev.zip",),
        sha256="efb4cbd3aa4a87bfaffc310ae951981cc0a36c6c71c6425dd74e5b55f2f325c9",
    ),
    **{
        f"{corpus.folder or name}/{source.file}": source
        for name, corpus in CORPORA.items()
        for source in corpus.sources
        if not source.gate
    },
}


def get_counter_fitted_path(data_dir: Path) -> Path:
    """Return the path of the vectors, or of the neighbour table if only that file exists."""
    vectors_path, table_path = data_dir / VECTORS, data_dir / NEIGHBOUR_TABLE
    return table_path if table_path.exists() and not vectors_path.exists() else vectors_path


def _validate_lexicon(synonyms: str) -> str:
    if synonyms not in LEXICONS and not Path(synonyms).expanduser().is_file():
        raise ValueError(f"{synonyms!r} is no file, and neither {' nor '.join(LEXICONS)}")
    return synonyms


LEXICONS = ("wordnet", "counter_fitted")
Lexicon = Annotated[str, AfterValidator(_validate_lexicon)]


def get_lexicon_files(synonyms: str, data_dir: Path) -> dict[str, Path]:
    """Return the file of the lexicon `synonyms`, keyed by its role: `wordnet` or `neighbours`."""
    if synonyms == "wordnet":
        return {"wordnet": data_dir / WORDNET}
    custom_path = Path(synonyms).expanduser()
    return {
        "neighbours": get_counter_fitted_path(data_dir)
        if synonyms == "counter_fitted"
        else custom_path
    }


def _validate_model_source(model: str) -> str:
    if model.startswith((".", "/", "~")) and not Path(model).expanduser().is_dir():
        raise ValueError(f"there is no folder {model!r}")
    return model


# A name on the Hugging Face hub, or a local directory.
ModelSource = Annotated[str, AfterValidator(_validate_model_source)]


def get_local_directory(model: str) -> Path | None:
    directory = Path(model).expanduser()
    return directory if directory.is_dir() else None


@dataclass(frozen=True)
class AuxiliaryModel:
    """An auxiliary model of an attack. Attacks with equal `role` and `source` share one copy."""

    role: Literal["similarity", "masked_lm"]
    source: str

    @property
    def name(self) -> str:
        return f"{self.role}-{hashlib.sha256(self.source.encode()).hexdigest()[:8]}"
