"""Downloads, tested against an HTTP server on the loopback interface."""

import gzip
import hashlib
import io
import os
import re
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pkgutil import resolve_name

import pandas as pd
import pytest

from helpers.archives import write_archive
from robustpool.data.benchmarks import GLUE_COLUMNS
from robustpool.data.digests import PUBLISHED_SPLITS, group_by_split, summarise_split
from robustpool.data.download import download_source
from robustpool.errors import UserError
from robustpool.settings.corpora import CORPORA, SourceFile, Wheel
from robustpool.settings.resources import DOWNLOADS

BODY = gzip.compress(bytes(range(256)) * 400)


@pytest.fixture
def server(monkeypatch):
    """`server.responses[path]` lists `(status, body, Content-Length)`; the last one repeats."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            responses = self.server.responses.get(self.path, [(404, b"", 0)])
            status, body, length = responses.pop(0) if len(responses) > 1 else responses[0]
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.send_header("Content-Type", "text/html" if self.path[-1] == "/" else "a/b")
            self.end_headers()
            self.wfile.write(body)

        def do_HEAD(self):
            status, body, length = self.server.responses.get(self.path, [(404, b"", 0)])[0]
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.send_header("ETag", hash_bytes(body))
            self.send_header("X-Repo-Commit", re.search(r"/resolve/(\w+)", self.path)[1])
            self.end_headers()

        def log_message(self, *_):
            pass

    monkeypatch.setattr("pooch.core.time.sleep", lambda _: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.responses, httpd.url = {}, f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield httpd
        httpd.shutdown()


def make_ok_response(body):
    return 200, body, len(body)


def hash_bytes(body):
    return hashlib.sha256(body).hexdigest()


def test_errors_and_broken_connections_are_retried(server, tmp_path):
    server.responses["/a.gz"] = [(503, b"", 0), (200, BODY[:50], len(BODY)), make_ok_response(BODY)]
    download_source(
        SourceFile("a.gz", (f"{server.url}/a.gz",), sha256=hash_bytes(BODY)), tmp_path / "c/a.gz"
    )
    assert [path.read_bytes() for path in (tmp_path / "c").iterdir()] == [BODY]


def test_failed_url_falls_back_to_next_url(server, tmp_path):
    server.responses["/mirror"] = [make_ok_response(BODY)]
    download_source(
        SourceFile("a.gz", (f"{server.url}/gone", f"{server.url}/mirror")), tmp_path / "a.gz"
    )
    assert (tmp_path / "a.gz").read_bytes() == BODY


@pytest.mark.parametrize(
    ("response", "checksum", "cause"),
    [
        ((404, b"", 0), None, "404"),
        (make_ok_response(b"<html>Please log in</html>"), None, "Not a gzipped file"),
        (make_ok_response(BODY[:-20]), None, "ended before"),
        (make_ok_response(b""), None, "empty"),
        (make_ok_response(BODY), hash_bytes(b"other"), "SHA256 hash"),
    ],
)
def test_failure_leaves_no_file_and_names_url_and_target_path(
    server, tmp_path, response, checksum, cause
):
    server.responses["/a.gz"] = [response]
    with pytest.raises(UserError, match=cause) as error:
        download_source(
            SourceFile("a.gz", (f"{server.url}/a.gz",), sha256=checksum), tmp_path / "a.gz"
        )
    assert f"Get {server.url}/a.gz and save it as {tmp_path / 'a.gz'}" in str(error.value)
    assert not list(tmp_path.iterdir())


def test_existing_file_is_not_overwritten(server, tmp_path):
    server.responses["/a.gz"] = [make_ok_response(BODY)]
    (tmp_path / "a.gz").write_text("mine")
    download_source(SourceFile("a.gz", (f"{server.url}/a.gz",)), tmp_path / "a.gz")
    assert (tmp_path / "a.gz").read_text() == "mine"


def test_file_is_extracted_from_pinned_wheel(server, tmp_path, monkeypatch):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as wheel:
        wheel.writestr("demo/spam.csv", "ham,hello")
        wheel.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1")
        wheel.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any")
    server.responses["/demo/"] = [make_ok_response(b'<a href="/demo-1-py3-none-any.whl">demo</a>')]
    server.responses["/demo-1-py3-none-any.whl"] = [make_ok_response(stream.getvalue())]
    for variable in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(variable)
    for variable, value in {"CONFIG_FILE": os.devnull, "INDEX_URL": server.url}.items():
        monkeypatch.setenv(f"PIP_{variable}", value)

    def download_from_wheel(checksum):
        source = SourceFile("demo.csv", wheel=Wheel("demo==1", checksum, "demo/spam.csv"))
        download_source(source, tmp_path / "spam.csv")

    with pytest.raises(UserError, match=r"from the wheel demo==1.*expected SHA-256"):
        download_from_wheel(hash_bytes(b"other"))
    download_from_wheel(hash_bytes(stream.getvalue()))
    assert (tmp_path / "spam.csv").read_text() == "ham,hello"


def register_published_rows(monkeypatch, file, rows):
    splits = {
        split: summarise_split(split_rows) for split, split_rows in group_by_split(rows).items()
    }
    monkeypatch.setitem(PUBLISHED_SPLITS, file, splits)


def test_archive_without_a_checksum_is_verified_by_its_rows(server, tmp_path, monkeypatch):
    register_published_rows(monkeypatch, "enron1.tar.gz", [("hello", "ham"), ("cash", "spam")])
    for name, text in (("altered", b"lunch"), ("repacked", b"Subject: cash\r\n")):
        path = write_archive(tmp_path / name, {"x/spam/1.txt": text, "x/ham/2.txt": b"hello"})
        server.responses[f"/{name}"] = [make_ok_response(path.read_bytes())]
    target = tmp_path / "enron1.tar.gz"
    with pytest.raises(UserError, match="cut or altered copy"):
        download_source(SourceFile(target.name, (f"{server.url}/altered",)), target)
    assert not target.exists()
    download_source(
        SourceFile(target.name, (f"{server.url}/altered", f"{server.url}/repacked")), target
    )
    assert target.read_bytes() == (tmp_path / "repacked").read_bytes()


@pytest.fixture
def download_from_hub(server, tmp_path, monkeypatch):
    """A function that downloads a source whose URL fails, from a hub copy served on loopback."""
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))

    def run_download(source, contents):
        hub_copy = source.hub_copy
        for split, file in hub_copy.files:
            path = f"/datasets/{hub_copy.repository}/resolve/{hub_copy.revision}/{file}"
            server.responses[path] = [make_ok_response(contents[split])]
        download_source(replace(source, urls=(f"{server.url}/gone",)), tmp_path / source.file)
        return tmp_path / source.file

    return run_download


@pytest.mark.parametrize("name", ["ag_news", "imdb", "yelp_polarity", *GLUE_COLUMNS])
def test_hub_copy_rebuilds_the_archive(download_from_hub, monkeypatch, name):
    corpus, columns = CORPORA[name], GLUE_COLUMNS.get(name, ["text"])
    contents, expected = {}, []
    for split in ("test", "train"):
        rows = [(f'"{split}", café {label}', label) for label in range(len(corpus.classes))]
        table = pd.DataFrame(rows, columns=[columns[0], "label"])
        contents[split] = table.assign(**dict.fromkeys(columns[1:], "second")).to_parquet()
        second_texts = ["second"] * len(columns[1:])
        expected += [(text, corpus.classes[label], split, *second_texts) for text, label in rows]
    register_published_rows(monkeypatch, corpus.sources[0].file, expected)
    path = download_from_hub(corpus.sources[0], contents)
    assert list(resolve_name(corpus.reader)(path)) == expected


def test_hub_copy_of_enron_is_split_into_original_archives(download_from_hub, monkeypatch):
    rows = [(f"subject {index}", "NA\ncaf\xe9\x00!", "ham") for index in range(7)]
    expected = [(f" {subject}\n{message}", label) for subject, message, label in rows]
    register_published_rows(monkeypatch, "enron1.tar.gz", expected[:2])
    register_published_rows(monkeypatch, "enron2.tar.gz", expected[2:5])
    table = pd.DataFrame(rows, columns=["Subject", "Message", "Spam/Ham"])
    contents = {"": table.to_csv(index_label="Message ID").encode()}
    corpus = CORPORA["enron_spam"]
    path = download_from_hub(corpus.sources[1], contents)
    assert list(resolve_name(corpus.reader)(path)) == expected[2:5]


def test_every_download_is_pinned():
    for source in DOWNLOADS.values():
        has_digest = all(split.digest for split in PUBLISHED_SPLITS.get(source.file, {}).values())
        has_commit_urls = all(re.search("/[0-9a-f]{40}/", url) for url in source.urls)
        assert source.sha256 or (has_digest if source.file in PUBLISHED_SPLITS else has_commit_urls)
        assert not source.hub_copy or re.fullmatch("[0-9a-f]{40}", source.hub_copy.revision)
