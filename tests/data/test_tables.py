"""Reading tables in varied formats, encodings and dialects, and the errors for invalid ones."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import re
import tarfile
import zipfile

import openpyxl
import pandas as pd
import pytest

from helpers.input_files import read_dropped_rows, read_examples, read_messages, read_rows
from robustpool.data.cleaning import clean_text
from robustpool.data.reading import decoding
from robustpool.errors import UserError

MESSAGES = [
    ("Win £500 now, call us", "spam"),
    ("Café at noon; or später?", "ham"),
    ("NA", "ham"),
    ("null", "spam"),
    ('He said "hi" \u2013 it\u2019s fine', "ham"),
    ("007", "spam"),
]
HEADER = ("text", "label")
FRAME = pd.DataFrame(MESSAGES, columns=HEADER)


def format_csv(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return stream.getvalue()


CLEAN_CSV = format_csv([HEADER, *MESSAGES])
CSV_VARIANTS = {
    "bom": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "utf-16 without bom": CLEAN_CSV.encode("utf-16-le"),
    "windows-1252": CLEAN_CSV.encode("cp1252"),
    "semicolons": format_csv([HEADER, *MESSAGES], delimiter=";").encode(),
    "tabs": format_csv([HEADER, *MESSAGES], delimiter="\t").encode(),
    "crlf": CLEAN_CSV.replace("\n", "\r\n").encode(),
    "cr": CLEAN_CSV.replace("\n", "\r").encode(),
    "title": f"Export of 1 May, 9:00\n\n{CLEAN_CSV}".encode(),
    "empty rows": CLEAN_CSV.replace("\n", "\n\n,\n").encode(),
    "stray columns": CLEAN_CSV.replace("\n", ",,\n").encode(),
    "row numbers": FRAME.to_csv().encode(),
    "header in capitals": CLEAN_CSV.replace("text,label", " Text ,LABEL").encode(),
    "labels by case and spaces": CLEAN_CSV.replace(",spam", ", SPAM ", 1).encode(),
    "line breaks in cells": CLEAN_CSV.replace("now, call", "now,\r\n\r\ncall").encode(),
    "no last line end": CLEAN_CSV.rstrip().encode(),
}


def write_file(directory, content, name="mail.csv"):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_yield_same_messages(tmp_path, variant):
    assert read_messages(write_file(tmp_path, CSV_VARIANTS[variant])) == MESSAGES


@pytest.mark.parametrize(
    ("name", "write_table"),
    [
        ("a.jsonl", lambda path: FRAME.to_json(path, orient="records", lines=True)),
        ("a.json", lambda path: FRAME.to_json(path, orient="records", indent=1)),
        ("a.jsonl.gz", lambda path: FRAME.to_json(path, orient="records", lines=True)),
        ("a.parquet", FRAME.to_parquet),
        ("a.xlsx", lambda path: FRAME.to_excel(path, startrow=2, startcol=1)),
        ("A.TSV", lambda path: FRAME.to_csv(path, sep="\t", index=False)),
        ("a.csv.zip", FRAME.to_csv),
        ("a.csv.gz", lambda path: path.write_bytes(gzip.compress(CSV_VARIANTS["utf-16"]))),
        ("a.csv.bz2", lambda path: path.write_bytes(bz2.compress(CLEAN_CSV.encode()))),
        ("a.csv.xz", lambda path: path.write_bytes(lzma.compress(CLEAN_CSV.encode()))),
    ],
)
def test_file_formats_yield_same_messages(tmp_path, name, write_table):
    write_table(tmp_path / name)
    assert read_messages(tmp_path / name) == MESSAGES


def test_glob_combines_files_of_different_formats(tmp_path):
    FRAME[:3].to_csv(tmp_path / "part1.csv", sep=";")
    FRAME[3:][["label", "text"]].to_parquet(tmp_path / "part2.parquet")
    assert read_messages(tmp_path / "part*") == MESSAGES


@pytest.mark.parametrize("header", [[], [("v1", "v2")]])
def test_columns_are_selected_by_index(tmp_path, header):
    path = write_file(tmp_path, format_csv([*header, *((label, text) for text, label in MESSAGES)]))
    assert read_messages(path, text=1, label=0) == MESSAGES
    assert read_dropped_rows(path, text=1, label=0) == [(1, "header")] * len(header)


@pytest.mark.parametrize("seed", range(20))
def test_csv_module_output_round_trips(tmp_path, seed):
    rng = random.Random(seed)
    pieces = ["word", " ", ",", ";", "\t", '"', "'", "\n", "\r\n", "\\", "é", "免费", "\x85"]
    rows = [("".join(rng.choices(pieces, k=12)), "ab"[index % 2]) for index in range(40)]
    text = format_csv([HEADER, *rows], delimiter=rng.choice(",;\t|"), lineterminator="\r\n")
    assert read_messages(write_file(tmp_path, text)) == [
        (clean_text(text), label) for text, label in rows
    ]


def test_unclosed_quote_loses_no_rows(tmp_path):
    path = write_file(tmp_path, CLEAN_CSV.replace("NA,ham", '"NA,ham'))
    assert read_messages(path) == [*MESSAGES[:2], ('"NA', "ham"), *MESSAGES[3:]]


def test_rows_between_two_stray_quotes_are_ambiguous(tmp_path):
    path = write_file(
        tmp_path, 'label,text\nham,a\nham,"b\nspam,c\nham,5"\nspam,e\nspam,f\nspam,g\nham,h\n'
    )
    with pytest.raises(UserError, match=r"lines 3 to 5, may be one quoted message.*`quoting"):
        read_messages(path)
    assert len(read_messages(path, quoting=False)) == 8
    assert len(read_messages(path, quoting=True)) == 6


def test_unquoted_delimiters_are_kept_in_text(tmp_path):
    path = write_file(tmp_path, f"{CLEAN_CSV}one, two, three,spam\n")
    assert read_messages(path)[-1] == ("one, two, three", "spam")


def test_dropped_rows_record_line_number_and_reason(tmp_path):
    path = write_file(tmp_path, f"Title\n{CLEAN_CSV}\nunlabelled,\ntext,label\n")
    assert read_dropped_rows(path) == [
        (1, "above the header"),
        (9, "empty row"),
        (10, "no label"),
        (11, "repeated header"),
    ]


def test_equivalent_label_spellings_are_merged(tmp_path):
    labels = [1, 1.0, "1", " 1.0", 0, 0.0, "0", "é", "e\u0301", "É"]
    lines = [json.dumps({"text": str(index), "label": label}) for index, label in enumerate(labels)]
    path = write_file(tmp_path, "\n".join(lines), "a.jsonl")
    assert [label for _, label in read_messages(path)] == [*"1111000ééé"]


def test_text_columns_and_pair_column_are_joined(tmp_path):
    FRAME.assign(subject="Re:", reply="yes\nplease").to_csv(tmp_path / "a.csv")
    examples = read_examples(tmp_path / "a.csv", text=["subject", "text"], pair="reply")
    assert examples["text"][2] == "Re: NA\nyes please"


def test_long_cell_is_kept_and_cell_over_limit_is_rejected(tmp_path, monkeypatch):
    path = write_file(tmp_path, f"{CLEAN_CSV}{'x' * 500_000},spam\n")
    assert len(read_messages(path)[-1][0]) == 500_000
    monkeypatch.setattr(decoding, "MAX_CELL_CHARACTERS", 400_000)
    with pytest.raises(UserError, match="line 8 is over the limit of 400,000 characters"):
        read_messages(path)


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (CLEAN_CSV, {"text": "body"}, "has no column 'body'. Use one of 'text', 'label'"),
        (CLEAN_CSV, {"text": 0, "label": 5}, "has 2 columns, counted from 0, so none is 5"),
        (CLEAN_CSV.replace("spam", "ham"), {}, "at least two classes, but has only one, 'ham'"),
        (f"{CLEAN_CSV}x,spma\n", {}, "class 'spma' (FILE, line 8) has 1 of 7 messages"),
        ("text,text,label\na,b,c\n", {}, "2 columns named 'text'"),
        ("", {}, "FILE is empty"),
    ],
)
def test_invalid_table_raises_single_line_error(tmp_path, content, settings, message):
    path = write_file(tmp_path, content)
    with pytest.raises(UserError, match=re.escape(message.replace("FILE", str(path)))) as error:
        read_messages(path, **settings)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv.gz", "a.zip", "a.tgz", "a.jsonl"])
def test_error_names_damaged_file(tmp_path, name):
    with pytest.raises(UserError, match=re.escape(name)):
        read_messages(write_file(tmp_path, "<html>Please log in</html>", name))


def test_sheet_with_required_columns_is_selected(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    for sheet in (workbook.create_sheet("May"), workbook.create_sheet("June")):
        for row in (HEADER, *MESSAGES):
            sheet.append(row)
        workbook.save(tmp_path / f"{sheet.title}.xlsx")
    assert read_messages(tmp_path / "May.xlsx") == MESSAGES
    with pytest.raises(UserError, match="choose one with `sheet`"):
        read_messages(tmp_path / "June.xlsx")
    assert read_messages(tmp_path / "June.xlsx", sheet="june") == MESSAGES


def test_reading_archive_writes_no_files(tmp_path, monkeypatch):
    working_directory = tmp_path / "cwd"
    working_directory.mkdir()
    monkeypatch.chdir(working_directory)
    with tarfile.open(working_directory / "a.tar", "w") as tar:
        tar.add(write_file(tmp_path, CLEAN_CSV), "../escaped.csv")
        link = tarfile.TarInfo("link.csv")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "mail.csv")
        tar.addfile(link)
    paths_before = set(tmp_path.rglob("*"))
    assert read_messages(working_directory / "a.tar") == MESSAGES
    assert set(tmp_path.rglob("*")) == paths_before


def test_decompressed_size_over_limit_is_rejected(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(bytes(10**7)) * 27)
    with (
        zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("a.csv", "w") as member,
    ):
        member.writelines([bytes(10**7)] * 27)
    for name in ("a.csv.gz", "a.zip"):
        with pytest.raises(UserError, match="unpacks to more than the limit of 256 MB"):
            read_messages(tmp_path / name)


def test_real_asap_file_keeps_rows_after_unclosed_quote(corpora_directory):
    path = corpora_directory / "asap_aes/training_set_rel3.tsv.zip"
    assert len(read_examples(path, text="essay", label="essay_set")) == 12_978


def test_undecodable_byte_affects_only_one_message(tmp_path):
    rows = "text,label\n" + "привет друзья,1\nпривет,2\n" * 20
    path = write_file(tmp_path, rows.encode() + "при".encode()[:-1] + b",1\n")
    assert {text for text, _ in read_messages(path)} == {"привет друзья", "привет", "пр\ufffd"}
    assert read_rows(path)["note"].iloc[-1] == "undecodable bytes replaced"


@pytest.mark.parametrize("encoding", ["cp1251", "cp932", "gb18030", "cp949"])
def test_non_latin_windows_encodings_are_detected(tmp_path, encoding):
    text = {
        "cp1251": "Встреча переносится на завтра, приходите пораньше",
        "cp932": "明日の会議は午後に変更になりました",
        "gb18030": "明天的会议改到下午了请大家准时参加",
        "cp949": "내일 회의는 오후로 변경되었습니다",
    }[encoding]
    rows = [(text, label) for label in "ab" * 5]
    assert read_messages(write_file(tmp_path, format_csv([HEADER, *rows]).encode(encoding))) == rows


@pytest.mark.parametrize("header", ["label,text", "label,text,notes"])
def test_stray_quotes_around_unlabelled_or_short_rows_are_rejected(tmp_path, header):
    rows = "ham,a\nspam,b\n" * 3 + 'ham,"hello\n,not labelled\nspam,win\nham,he is 6"\n'
    with pytest.raises(UserError, match="stray quotes"):
        read_messages(write_file(tmp_path, f"{header}\n{rows}"))


@pytest.mark.parametrize("row_template", ["{1},{0},", "{0},{1},"])
def test_unquoted_comma_before_empty_last_cell_is_kept_in_text(tmp_path, row_template):
    rows = [*[("hi", "a"), ("ho", "b")] * 3, ("hello, dear friend", "a")]
    lines = [row_template.format(*HEADER) + "notes", *(row_template.format(*row) for row in rows)]
    assert read_messages(write_file(tmp_path, "\n".join(lines))) == rows
