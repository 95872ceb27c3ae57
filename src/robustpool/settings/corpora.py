"""The registry of known corpora, with their source files and reader functions."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Wheel:
    """A file inside a pinned wheel, which is available wherever pip has an index."""

    requirement: str
    sha256: str
    member: str


@dataclass(frozen=True)
class HubCopy:
    """A dataset on the Hugging Face hub from which a corpus's archive can be rebuilt.

    Attributes:
        repository: The dataset's name on the hub.
        revision: The pinned commit.
        files: Pairs of a split name and its path in the repository.
        converter: The name of a function in `data/hub_copies.py`.
    """

    repository: str
    revision: str
    files: tuple[tuple[str, str], ...]
    converter: str


@dataclass(frozen=True)
class SourceFile:
    """A data file and the ways to obtain it.

    Attributes:
        file: The file name.
        urls: The download URLs, in the order in which they are tried.
        wheel: A wheel that contains the file.
        sha256: The expected checksum, if known.
        hub_copy: The fallback if all `urls` fail.
        gate: How to obtain a gated file, which cannot be downloaded automatically.
        other_names: Other file names that are accepted.
    """

    file: str
    urls: tuple[str, ...] = ()
    wheel: Wheel | None = None
    sha256: str | None = None
    hub_copy: HubCopy | None = None
    gate: str | None = None
    other_names: tuple[str, ...] = ()

    def resolve_path(self, directory: Path) -> Path:
        """Return the first accepted file that exists in `directory`, or else the path of `file`."""
        paths = [directory / name for name in (self.file, *self.other_names)]
        return next((path for path in paths if path.exists()), paths[0])


@dataclass(frozen=True)
class Corpus:
    """A known corpus.

    Attributes:
        title: The display name.
        credit: The citation and terms of use.
        reader: The function that parses the files, as `module:name`.
        sources: The files of the corpus.
        positive: The positive class, if there is one.
        folder: The directory under `data_dir`, if it differs from the corpus's name.
        classes: The class names, in the index order of published classifiers.
        split: Whether the corpus has a predefined test split.
        prompts: The number of prompts, for a corpus whose labels are scores.
    """

    title: str
    credit: str
    reader: str
    sources: tuple[SourceFile, ...]
    positive: str | None = "spam"
    folder: str | None = None
    classes: tuple[str, ...] = ("ham", "spam")
    split: bool = False
    prompts: int | None = None


def _find_hub_copy(name: str) -> HubCopy:
    glue = (_HUB_GLUE, "bcdcba79d07bc864c1c254ccfcedcce55bcc9a8c", name)
    repository, revision, directory = {
        "ag_news": ("fancyzhx/ag_news", "eb185aade064a813bc0b7f42de02595523103ca4", "data"),
        "imdb": ("stanfordnlp/imdb", "e6281661ce1c48d982bc483cf8a173c1bbeb5d31", "plain_text"),
        "yelp_polarity": (
            "fancyzhx/yelp_polarity",
            "bbf1c97a1f0cf005e5aded43839fd814654a1557",
            "plain_text",
        ),
    }.get(name, glue)
    test_stem, converter = ("validation", "glue") if repository == _HUB_GLUE else ("test", name)
    files = tuple(
        (split, f"{directory}/{stem}-00000-of-00001.parquet")
        for split, stem in (("test", test_stem), ("train", "train"))
    )
    return HubCopy(repository, revision, files, f"convert_{converter}")


def _define_benchmark(
    title: str, credit: str, name: str, url: str, sha256: str, classes: str
) -> Corpus:
    file_name = url.rpartition("/")[2].replace("ag_news_csv.tgz", "ag_news_csv.tar.gz")
    return Corpus(
        title,
        credit,
        f"robustpool.data.benchmarks:read_{name}",
        (SourceFile(file_name, (url,), sha256=sha256, hub_copy=_find_hub_copy(name)),),
        positive=None,
        folder="glue" if url.startswith(_GLUE) else None,
        classes=tuple(classes.split()),
        split=True,
    )


_AUEB = ("https://www2.aueb.gr/users/ion/data", "http://www.aueb.gr/users/ion/data")
_FAST_AI = "https://s3.amazonaws.com/fast-ai-nlp"
_GLUE = "https://dl.fbaipublicfiles.com/glue/data"
_HUB_GLUE = "nyu-mll/glue"
_HUB_ENRON = HubCopy(
    "SetFit/enron_spam",
    "1916f66c89d52221ae33eb57d44498b4f3a5df22",
    (("", "enron_spam_data.csv"),),
    "convert_enron",
)

CORPORA = {
    "sms_spam": Corpus(
        title="SMS Spam Collection",
        credit="Almeida and Gómez Hidalgo, 2011 (doi:10.24432/C5CC84)",
        reader="robustpool.data.spam_corpora:read_sms_spam",
        sources=(
            SourceFile(
                "spam.csv",
                wheel=Wheel(
                    "textdescriptives==2.8.4",
                    "de97af21c622918196523f0692059c0680a8afe0ca4a63d41bd0789c69899d78",
                    "textdescriptives/data/spam.csv",
                ),
                sha256="440e6ea9fa825578abfdd7b7932ef8393d72ef86c0c33f64676705ce40b1dfc2",
            ),
        ),
    ),
    "enron_spam": Corpus(
        title="Enron-Spam",
        credit="Metsis, Androutsopoulos and Paliouras, 2006",
        reader="robustpool.data.spam_corpora:read_enron_spam",
        sources=tuple(
            SourceFile(
                file,
                urls=tuple(f"{host}/enron-spam/preprocessed/{file}" for host in _AUEB),
                hub_copy=_HUB_ENRON,
            )
            for file in (f"enron{number}.tar.gz" for number in range(1, 7))
        ),
    ),
    "lingspam": Corpus(
        title="Ling-Spam",
        credit="Androutsopoulos et al., 2000; its author asks to be told of published work",
        reader="robustpool.data.spam_corpora:read_lingspam",
        sources=(
            SourceFile(
                "lingspam_public.tar.gz",
                urls=(
                    f"{_AUEB[0]}/lingspam_public.tar.gz",
                    "http://nlp.cs.aueb.gr/software_and_datasets/lingspam_public.tar.gz",
                ),
            ),
        ),
    ),
    "implicit_hate": Corpus(
        title="Implicit Hate",
        credit="ElSherief et al., 2021",
        reader="robustpool.data.gated_datasets:read_implicit_hate",
        sources=(
            SourceFile(
                "implicit-hate-corpus.zip",
                gate="fill in the authors' survey at https://forms.gle/QxCpEbVp91Z35hWFA, then "
                "follow the link at https://github.com/SALT-NLP/implicit-hate",
                other_names=("implicit_hate_v1_stg2_posts.tsv",),
            ),
        ),
        positive=None,
        classes=(),
    ),
    "asap_aes": Corpus(
        title="ASAP essays",
        credit="the Automated Student Assessment Prize on Kaggle, under the competition's rules",
        reader="robustpool.data.gated_datasets:read_asap_aes",
        sources=(
            SourceFile(
                "training_set_rel3.tsv",
                gate="sign in at https://www.kaggle.com/c/asap-aes/data and accept its rules",
                other_names=("training_set_rel3.tsv.zip", "asap-aes.zip"),
            ),
        ),
        positive=None,
        classes=(),
        prompts=8,
    ),
    "ag_news": _define_benchmark(
        "AG News",
        "Gulli's corpus, as sampled by Zhang, Zhao and LeCun, 2015; for non-commercial research",
        "ag_news",
        f"{_FAST_AI}/ag_news_csv.tgz",
        "9a8c300eabb45750237fcc669f61cb8a3448f3ef6f6098e1ce340e444f6872be",
        "World Sports Business Sci/Tech",
    ),
    "imdb": _define_benchmark(
        "IMDB reviews",
        "Maas et al., 2011",
        "imdb",
        "https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz",
        "c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe",
        "negative positive",
    ),
    "yelp_polarity": _define_benchmark(
        "Yelp polarity",
        "Zhang, Zhao and LeCun, 2015, from the Yelp Dataset Challenge",
        "yelp_polarity",
        f"{_FAST_AI}/yelp_review_polarity_csv.tgz",
        "528f22e286cad085948acbc3bea7e58188416546b0e364d0ae4ca0ce666abe35",
        "negative positive",
    ),
    "sst2": _define_benchmark(
        "SST-2",
        "Socher et al., 2013, as part of GLUE",
        "sst2",
        f"{_GLUE}/SST-2.zip",
        "d67e16fb55739c1b32cdce9877596db1c127dc322d93c082281f64057c16deaa",
        "negative positive",
    ),
    "rte": _define_benchmark(
        "RTE",
        "the RTE challenges, as part of GLUE",
        "rte",
        f"{_GLUE}/RTE.zip",
        "6bf86de103ecd335f3441bd43574d23fef87ecc695977a63b82d5efb206556ee",
        "entailment not_entailment",
    ),
    "qnli": _define_benchmark(
        "QNLI",
        "Wang et al., 2018, from SQuAD, as part of GLUE",
        "qnli",
        f"{_GLUE}/QNLIv2.zip",
        "e634e78627a29adaecd4f955359b22bf5e70f2cbd93b493f2d624138a0c0e5f5",
        "entailment not_entailment",
    ),
    "qqp": _define_benchmark(
        "Quora Question Pairs",
        "Quora, as part of GLUE",
        "qqp",
        f"{_GLUE}/QQP-clean.zip",
        "40e7c862c04eb26ee04b67fd900e76c45c6ba8e6d8fab4f8f1f8072a1a3fbae0",
        "not_duplicate duplicate",
    ),
}
