"""Reconstruction of a corpus's archive from the Hugging Face hub, if its own host fails.

Each `convert_*` function takes one table of the hub copy, its split and the archive's file name,
and yields the archive's members in the layout that the corpus's reader expects.
"""

import csv
import io
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import pyarrow.csv
from huggingface_hub import hf_hub_download

from robustpool.data.benchmarks import GLUE_COLUMNS
from robustpool.data.digests import PUBLISHED_SPLITS
from robustpool.data.spam_corpora import ENCODING
from robustpool.settings.corpora import CORPORA, HubCopy

type ArchiveEntries = Iterator[tuple[str, bytes]]


def rebuild_archive(hub_copy: HubCopy, archive_path: Path) -> None:
    """Download the tables of `hub_copy` and write them to `archive_path` in the upstream layout."""
    convert = resolve_name(f"{__name__}:{hub_copy.converter}")
    members = []
    for split, file_name in hub_copy.files:
        try:
            table_path = hf_hub_download(
                hub_copy.repository, file_name, repo_type="dataset", revision=hub_copy.revision
            )
        # The hub's HTTP client exports no more specific base class for its errors.
        except Exception as error:
            raise OSError(f"{hub_copy.repository}: {error}") from error
        members += convert(_read_table(table_path), split, archive_path.name)
    _write_archive(archive_path, members)


def convert_enron(table: pd.DataFrame, _split: str, archive_name: str) -> ArchiveEntries:
    """Select the rows of `archive_name` from a table that concatenates all six archives."""
    row_counts = {
        name: splits[""].row_count for name, splits in PUBLISHED_SPLITS.items() if "enron" in name
    }
    start = sum(
        row_counts[name] for name in takewhile(lambda name: name != archive_name, row_counts)
    )
    rows = table[["Subject", "Message", "Spam/Ham"]][start : start + row_counts[archive_name]]
    for index, (subject, message, label) in enumerate(rows.itertuples(index=False)):
        content = f"Subject: {subject}\n{message}".encode(ENCODING, "replace")
        yield f"enron/{label}/{index:05}.txt", content


def convert_ag_news(table: pd.DataFrame, split: str, _archive_name: str) -> ArchiveEntries:
    rows = pd.concat([table["label"] + 1, table["text"]], axis=1)
    yield f"{split}.csv", rows.to_csv(header=False, index=False, quoting=csv.QUOTE_ALL).encode()


def convert_yelp_polarity(table: pd.DataFrame, split: str, archive_name: str) -> ArchiveEntries:
    """Unescape the doubled CSV quotes that the hub copy retains, then convert as for AG News."""
    return convert_ag_news(
        table.assign(text=table["text"].str.replace('""', '"')), split, archive_name
    )


def convert_imdb(table: pd.DataFrame, split: str, _archive_name: str) -> ArchiveEntries:
    review_numbers = table.groupby("label").cumcount()
    for text, label, review_number in zip(
        table["text"], table["label"], review_numbers, strict=True
    ):
        yield f"{split}/{('neg', 'pos')[label]}/{review_number}_0.txt", text.encode()


def convert_glue(table: pd.DataFrame, split: str, archive_name: str) -> ArchiveEntries:
    task = next(name for name in GLUE_COLUMNS if CORPORA[name].sources[0].file == archive_name)
    labels = table["label"].astype(str)
    if task in ("rte", "qnli"):
        labels = table["label"].map(dict(enumerate(CORPORA[task].classes)))
    rows = table[GLUE_COLUMNS[task]].assign(
        **{"is_duplicate" if task == "qqp" else "label": labels}
    )
    lines = ("\t".join(cells) + "\n" for cells in (rows.columns, *rows.itertuples(index=False)))
    yield f"{task}/{'dev' if split == 'test' else split}.tsv", "".join(lines).encode()


def _read_table(path: str) -> pd.DataFrame:
    if path.endswith(".parquet"):
        return pd.read_parquet(path)
    # The pandas parser would truncate a cell at a NUL character.
    options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    return pyarrow.csv.read_csv(path, parse_options=options).to_pandas()


def _write_archive(path: Path, members: Iterable[tuple[str, bytes]]) -> None:
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zip_file:
            for name, content in members:
                zip_file.writestr(name, content)
        return
    with tarfile.open(path, "w:gz", compresslevel=1) as tar_file:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar_file.addfile(member, io.BytesIO(content))
