"""Reading directories of text files or e-mails, and mbox files."""

import mailbox
import shutil
from email.message import EmailMessage

import pytest

from helpers.input_files import read_dropped_rows, read_examples, read_messages
from robustpool.data.cleaning import clean_text
from robustpool.data.reading.mail import _read_mail, html_to_text
from robustpool.errors import UserError

EXPECTED_MESSAGES = [
    ("Grüße Café at noon From now on, Tuesdays", "ham"),
    ("Привет Встреча завтра", "ham"),
    ("Plan plain wins", "ham"),
    ("Prize Viagra & more now", "spam"),
    ("Invoice see attached", "spam"),
    ("免费 奖品", "spam"),
]


def build_email(subject, body, **content_options):
    message = EmailMessage()
    message["Subject"], message["From"] = subject, f"Someone <{len(subject)}@example.org>"
    message["Date"], message["X-Spam-Flag"] = "Mon, 1 Jan 2001 10:00:00 +0100", "leak"
    message.set_content(body, **content_options)
    return message


def build_labelled_emails():
    multipart = build_email("Plan", "plain wins")
    with_attachments = build_email("Invoice", "see attached")
    multipart.add_alternative("<p>html loses</p>", subtype="html")
    with_attachments.add_attachment("leak", filename="leak.txt")
    with_attachments.add_attachment(b"leak", maintype="image", subtype="png")
    html = "<style>leak{}</style><p>Vi<b>ag</b>ra &amp; more</p>now<script>leak()</script>"
    latin1_options = {"charset": "iso-8859-1", "cte": "quoted-printable"}
    messages = [
        build_email("Grüße", "Café at noon\n\nFrom now on,\nTuesdays", **latin1_options),
        build_email("Привет", "Встреча завтра", charset="koi8-r", cte="base64"),
        multipart,
        build_email("Prize", html, subtype="html"),
        with_attachments,
        build_email("免费", "奖品", charset="gb2312", cte="base64"),
    ]
    return zip(messages, (label for _, label in EXPECTED_MESSAGES), strict=True)


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


@pytest.mark.parametrize(
    "path_template", ["{}/{}.eml", "{}/{}.3a7f", "{}/cur/{}:2,S", "{}/2001/{}.txt"]
)
def test_reads_one_email_directory_per_class(tmp_path, path_template):
    for index, (message, label) in enumerate(build_labelled_emails()):
        write_file(tmp_path / "mail" / path_template.format(label, index), bytes(message))
    write_file(tmp_path / "mail/.DS_Store", b"\0")
    assert read_messages(tmp_path / "mail") == EXPECTED_MESSAGES
    for archive_format in ("zip", "gztar"):
        archive_path = shutil.make_archive(tmp_path / "packed", archive_format, tmp_path, "mail")
        assert read_messages(archive_path) == EXPECTED_MESSAGES


def test_reads_one_mbox_per_class(tmp_path):
    for message, label in build_labelled_emails():
        mbox_file = mailbox.mbox(tmp_path / f"{label}.mbox")
        mbox_file.add(message)
        mbox_file.close()
    assert read_messages(tmp_path) == EXPECTED_MESSAGES
    paths_by_class = {"good": tmp_path / "ham.mbox", "junk": tmp_path / "spam.mbox"}
    examples = read_examples(paths_by_class, text="subject", group="sender", time="date")
    assert examples["label"].tolist() == ["good"] * 3 + ["junk"] * 3
    assert examples["text"][1] == "Привет"
    assert examples["user_group"].tolist() == [0, 1, 2, 0, 3, 4]
    assert set(examples["time"]) == {978339600}


def test_text_files_are_decoded_and_other_files_are_dropped(tmp_path):
    text = "Note: the café is closed, so we\u2019ll meet at Müller\u2019s"
    for label in ("a", "b"):
        for encoding in ("utf-8", "utf-16", "cp1252"):
            write_file(tmp_path / label / f"{encoding}.txt", text.encode(encoding))
    write_file(tmp_path / "a/logo.png", b"\x89PNG")
    write_file(tmp_path / "README.md", b"About")
    write_file(tmp_path / "Summary.txt", b"Counts")
    assert [message for message, _ in read_messages(tmp_path)] == [text] * 6
    assert {note for _, note in read_dropped_rows(tmp_path)} == {
        "not a text file",
        "a README or licence",
        "outside the folders of the classes",
    }


def test_nested_class_directories_require_positive_setting(tmp_path):
    for index, (message, label) in enumerate(build_labelled_emails()):
        write_file(tmp_path / f"user{index % 2}" / label / f"{index}.eml", bytes(message))
    with pytest.raises(UserError, match="the classes may be the folders"):
        read_messages(tmp_path)
    assert sorted(read_messages(tmp_path, positive="spam")) == sorted(EXPECTED_MESSAGES)


@pytest.mark.parametrize(
    "headers",
    [
        b"Content-Type: text/plain; charset=no-such-charset",
        b"Content-Type: text/plain; charset=base64",
        b"Content-Type: multipart/mixed; boundary=missing",
        b"Date: yesterday\nFrom: <<<>",
        b"X-Long: " + b"=?utf-8?q?a?= " * 50_000,
    ],
    ids=lambda headers: headers[:45].decode(),
)
def test_malformed_headers_do_not_lose_text(tmp_path, headers):
    for index in range(6):
        write_file(tmp_path / f"{index % 2}/{index}.eml", b"Subject: hi\n%s\n\nbuy now" % headers)
    assert {text for text, _ in read_messages(tmp_path)} == {"hi buy now"}


def test_deeply_nested_html_is_converted_to_text():
    assert clean_text(html_to_text("<div>" * 5000 + "a<br>b<!-- c -->")) == "a b"


RAW_EMAIL = b"X-Spam-Flag: YES\nSubject: hi\n\nbuy now"


@pytest.mark.parametrize(
    ("suffix", "content", "expected"),
    [
        (".emlx", b"%d\n%s<plist/>" % (len(RAW_EMAIL), RAW_EMAIL), "hi buy now"),
        (".eml", RAW_EMAIL.decode().encode("utf-16"), "hi buy now"),
        (".txt", b"\n" + RAW_EMAIL, "hi buy now"),
        (".txt", b"Date: Friday\n\nsee you", "Date: Friday see you"),
        (".txt", b"Subject: win\nCode: 12\n\nbye", "win Code: 12 bye"),
    ],
)
def test_headers_are_removed_and_header_like_text_is_kept(tmp_path, suffix, content, expected):
    for index in range(6):
        write_file(tmp_path / ("new", "used")[index % 2] / f"{index}{suffix}", content)
    assert set(read_messages(tmp_path)) == {(expected, "new"), (expected, "used")}


def test_long_subject_is_not_truncated():
    subject = "a " * 5000 + "=?utf-8?q?caf=C3=A9?= " + "b" * 9000 + " cash"
    mail = _read_mail(f"Subject: {subject}\n\nbody".encode(), None)
    assert mail.subject == subject.replace("=?utf-8?q?caf=C3=A9?=", "café")
