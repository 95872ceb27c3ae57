"""Verification of known corpora by digests of parsed rows, which ignore the archive format."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from robustpool.data.cleaning import clean_text
from robustpool.data.examples import CorpusRow, to_named_cells
from robustpool.errors import UserError


class PublishedSplit(NamedTuple):
    """Reference values of one split of a published corpus file.

    Attributes:
        row_count: Number of rows.
        digest: SHA-256 over the row hashes; None if no complete copy was available to compute it.
        hash_prefixes: Hash prefixes of the first, middle and last rows, which identify a damaged
            copy.
    """

    row_count: int
    digest: str | None = None
    hash_prefixes: tuple[str, ...] = ()


class FileCheck(NamedTuple):
    """Result of comparing a local file with the published one.

    Attributes:
        row_count: Number of rows in the local file.
        published_row_count: Number of rows in the published file.
        differs: Whether a split's text differs from the published text, beyond missing rows.
    """

    row_count: int
    published_row_count: int
    differs: bool

    @property
    def is_complete(self) -> bool:
        return self.row_count == self.published_row_count and not self.differs


# Keyed by file name, then by split; "" is the key for a file without splits.
PUBLISHED_SPLITS: Mapping[str, Mapping[str, PublishedSplit]] = {
    "spam.csv": {
        "": PublishedSplit(
            5_572,
            "435e958a8de1899b66571fe9f318f46599088a6a931a9f611ed838e17baad0a4",
            ("40c70ab17057", "082a5a5b898b", "d3508c4b641a"),
        )
    },
    "enron1.tar.gz": {
        "": PublishedSplit(
            5_172,
            "c5045e7d157f0f983985e087678c24b4f45f36177bab67b983578a6a549c589c",
            ("3c8c39ee67c0", "19d34f7776fa", "a0a6235876ca"),
        )
    },
    "enron2.tar.gz": {
        "": PublishedSplit(
            5_857,
            "34ea9b9ef7b2bcf9cef8aaa0443edcdbf4c64035c1d64bca72dc8dccd253b418",
            ("9e0de89b7e89", "bef5c1fc06da", "8f35ab40d651"),
        )
    },
    "enron3.tar.gz": {
        "": PublishedSplit(
            5_512,
            "3ba6ad94f20e84d8265385d07c7af455499ca7d96c27e59a3ca88df05b4c078c",
            ("b3e151f3fa15", "cc256095496c", "8cef7fc3a967"),
        )
    },
    "enron4.tar.gz": {
        "": PublishedSplit(
            6_000,
            "24015da0ab08b3c31e13efa49a6002610a2e20931a2c17dff9aa16702432166a",
            ("7391146e3c9a", "3e7d9fd81fed", "1130901d60e1"),
        )
    },
    "enron5.tar.gz": {
        "": PublishedSplit(
            5_175,
            "e605c11263b628d5456c78b931e90817b11de0530b556b3847117fbcc55ee411",
            ("d96ed81ab05f", "cfd0e1aacaec", "74f568e3a98c"),
        )
    },
    "enron6.tar.gz": {
        "": PublishedSplit(
            6_000,
            "c549d513f6ae4d5618a5e304dd8994099eb52f161e3960181ee987ed8c729b4a",
            ("9e56d5a916f3", "48b0bc20b393", "2d7e9fd3da53"),
        )
    },
    "lingspam_public.tar.gz": {
        "": PublishedSplit(
            2_893,
            "21446e3c68c98d3caf9918df1bb6e7cb93bf2e62689894e504f0220ab12fd881",
            ("d160bac9ce7f", "3cd676838c2d", "3f655dfebeb7"),
        )
    },
    "implicit-hate-corpus.zip": {
        "": PublishedSplit(
            6_266,
            "c24324b0bd7c7bbf4e25caf689e9891de81b73740902ee1225c60bdf4eae6efc",
            ("79738f8cb7bf", "195b1594abc7", "8b798caaf57b"),
        )
    },
    "training_set_rel3.tsv": {
        "": PublishedSplit(
            12_978,
            "8634261c65ce41454ccf944436d990640850704ff9178f15b98cde1357866b37",
            ("f041575733be", "67911c4290a7", "63bfb0692aa5"),
        )
    },
    "ag_news_csv.tar.gz": {
        "test": PublishedSplit(
            7_600,
            "194706451dbdf4fdcecb8c264ca23c4d22e359adc1c26d9659a8c39eb5dc5d44",
            ("9d86b0eb3338", "365ebf2350fd", "a0c9aec000df"),
        ),
        "train": PublishedSplit(120_000),
    },
    "aclImdb_v1.tar.gz": {"test": PublishedSplit(25_000), "train": PublishedSplit(25_000)},
    "yelp_review_polarity_csv.tgz": {
        "test": PublishedSplit(38_000),
        "train": PublishedSplit(560_000),
    },
    "SST-2.zip": {
        "test": PublishedSplit(
            872,
            "a71e20db00c462e2a554c497f7bbf978484d77c25384110dde28979bfdda8bd6",
            ("e4d070574429", "85cf173da921", "10cef28d93ed"),
        ),
        "train": PublishedSplit(
            67_349,
            "15237f967091cc9b91e0bcd7e9604b19e475ed0adc227b6a3ba6b3a093a8a08c",
            ("bc84f172f33c", "622ba5dd407b", "3889cdc4e84b"),
        ),
    },
    "RTE.zip": {
        "test": PublishedSplit(
            277,
            "756d4513e4da17b33af054faba0cb6d32f75145f6d67f679f85e6f0b308a2fd8",
            ("fa3f14c3e1b0", "c9a10eade1bd", "f02b0087dc3e"),
        ),
        "train": PublishedSplit(
            2_490,
            "309b81ed6c2da231576eb9a5566ab3d11def6099ab03166480cb0cf34bc24edd",
            ("f49f2d6605b4", "c5052c4353b4", "a733ddf51be1"),
        ),
    },
    "QNLIv2.zip": {
        "test": PublishedSplit(
            5_463,
            "da62da3dc15dcfe2a89826195858345199b0fe0a1f637e469964eb521d5253eb",
            ("0db7a417ab01", "3233bb6783e4", "8acb387fa2e2"),
        ),
        "train": PublishedSplit(104_743),
    },
    "QQP-clean.zip": {"test": PublishedSplit(40_430), "train": PublishedSplit(363_846)},
}


def summarise_split(rows: list[Mapping[str, str]]) -> PublishedSplit:
    """Compute reference values. The digest ignores row order and what `clean_text` removes."""
    hashes = list(map(_hash_row, rows))
    digest = hashlib.sha256("".join(sorted(hashes)).encode()).hexdigest()
    hash_prefixes = tuple(hashes[index][:12] for index in (0, len(hashes) // 2, -1))
    return PublishedSplit(len(rows), digest, hash_prefixes)


def group_by_split(rows: Iterable[CorpusRow]) -> dict[str, list[Mapping[str, str]]]:
    """Group `rows` by their `split` cell, or under "" if they have none."""
    splits: dict[str, list[Mapping[str, str]]] = defaultdict(list)
    for cells in map(to_named_cells, rows):
        splits[cells.get("split", "")].append(cells)
    return splits


def check_file(file_name: str, path: Path, rows: Iterable[CorpusRow]) -> FileCheck:
    """Compare the `rows` read from `path` with the published file `file_name`.

    Raises:
        UserError: If the file is a truncated or altered copy of a split whose digest is known.
    """
    splits, differs = group_by_split(rows), False
    for split, published in PUBLISHED_SPLITS[file_name].items():
        split_rows = splits[split]
        if published.digest is None:
            differs |= len(split_rows) > published.row_count
        elif not split_rows or summarise_split(split_rows).digest != published.digest:
            differs = True
            if any(_hash_row(row).startswith(published.hash_prefixes) for row in split_rows):
                row_description = f"{split} rows".strip()
                raise UserError(
                    f"{path} is a cut or altered copy: its {len(split_rows):,} {row_description} "
                    f"do not have the digest of the published {published.row_count:,}. Delete it "
                    "and get it again. For a part of the corpus set `sample`, and read an edited "
                    "copy as your own data"
                )
    published_row_count = sum(split.row_count for split in PUBLISHED_SPLITS[file_name].values())
    return FileCheck(sum(map(len, splits.values())), published_row_count, differs)


def describe_checks(checks: list[FileCheck]) -> str:
    """Summarise how the files of one corpus compare with the published files."""
    row_count = sum(check.row_count for check in checks)
    published_row_count = sum(check.published_row_count for check in checks)
    if any(check.differs for check in checks):
        return f"not the published text: {row_count:,} rows in place of {published_row_count:,}"
    if row_count < published_row_count:
        return f"partial: {row_count:,} of {published_row_count:,} rows"
    return "complete"


def _hash_row(cells: Mapping[str, str]) -> str:
    content = "\n".join(
        clean_text(cells.get(name, "")) for name in ("text", "pair", "label", "prompt")
    )
    return hashlib.sha256(content.encode()).hexdigest()
