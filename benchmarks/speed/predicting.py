"""Speed of `predict`, in Python and on the command line, compared with transformers' `pipeline`."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from transformers import pipeline

import robustpool
from benchmarks.speed.bench import CORPORA, MAX_LENGTH, BenchmarkContext, Row, format_memory
from robustpool.export.saving import build_manifest, finalize_export, save_weights

# Numbers of texts: (short, long).
TEXT_COUNTS = {"BERT-tiny": (5000, 1000), "MiniLM": (600, 96), "BERT-base": (96, 16)}
SMALL_FILE_ROWS = 10
# The large file has this many times the rows of `TEXT_COUNTS`.
LARGE_FILE_FACTOR = 8
PIPELINE_SCRIPT = """
import csv, sys, pandas, transformers
texts = pandas.read_csv(sys.argv[2], keep_default_na=False)["text"].tolist()
classify = transformers.pipeline("text-classification", sys.argv[1], device=sys.argv[3])
order = sorted(range(len(texts)), key=lambda row: len(texts[row]))
answers = classify([texts[row] for row in order], batch_size=8, truncation=True, max_length=512)
csv.writer(sys.stdout).writerows(sorted((row, *a.values()) for row, a in zip(order, answers)))
"""


def benchmark_predict(bench: BenchmarkContext) -> Iterator[Row]:
    for encoder, corpus in bench.iter_cases():
        texts = bench.load_examples(corpus)["text"][
            : bench.scale_count(TEXT_COUNTS[encoder][CORPORA[corpus]])
        ]
        ours = bench.measure_workload(
            _time_robustpool, _export_model(bench, encoder), texts.tolist()
        )
        unsorted = bench.measure_workload(_time_pipeline, encoder, texts.tolist(), 16)
        sorted_texts = sorted(texts, key=len)
        cpu_batch_sizes = (1, 8) if CORPORA[corpus] else (8, 32)
        batch_sizes = (32, 128) if bench.device == "cuda" else cpu_batch_sizes
        best = min(
            bench.measure_workload(_time_pipeline, encoder, sorted_texts, batch_size)
            for batch_size in batch_sizes
        )
        yield {
            "Encoder": encoder,
            "Texts": corpus,
            "Texts/s": f"{len(texts) / ours.seconds:,.1f}",
            "Batches of 16": unsorted.format_speedup(ours),
            "Sorted, best batch size": best.format_speedup(ours),
            "Of peak GFLOP/s": bench.format_peak_fraction(
                encoder, bench.tokenize_texts(encoder, texts), ours.seconds
            ),
            "GB: ours, batched, sorted": format_memory(ours, unsorted, best),
        }


def benchmark_predict_command(bench: BenchmarkContext) -> Iterator[Row]:
    """Time whole processes, including their start-up."""
    for encoder, corpus in bench.iter_cases(("ag_news", "imdb")):
        export_directory = _export_model(bench, encoder)
        input_file = bench.cache_directory / "texts.csv"
        large_row_count = bench.scale_count(
            LARGE_FILE_FACTOR * TEXT_COUNTS[encoder][CORPORA[corpus]]
        )
        for row_count in (
            [large_row_count] if CORPORA[corpus] else [SMALL_FILE_ROWS, large_row_count]
        ):
            (texts := bench.load_examples(corpus)[["text"]][:row_count]).to_csv(
                input_file, index=False
            )
            command = Path(sys.executable).with_name("robustpool")
            ours = bench.measure_workload(
                _time_command,
                command,
                "predict",
                export_directory,
                input_file,
                "--device",
                bench.device,
            )
            peer = bench.measure_workload(
                _time_command,
                sys.executable,
                "-c",
                PIPELINE_SCRIPT,
                bench.get_encoder_directory(encoder),
                input_file,
                bench.device,
            )
            yield {
                "Encoder": encoder,
                "Texts": f"{len(texts):,} of {corpus}",
                "Seconds": f"{ours.seconds:.1f}",
                "A script, sorted": peer.format_speedup(ours),
                "GB: ours, script": format_memory(ours, peer),
            }


def _export_model(bench: BenchmarkContext, encoder: str) -> Path:
    if not (export_directory := bench.cache_directory / f"{encoder} exported").exists():
        settings = {"max_length": MAX_LENGTH, "ascii_only": False, "strip_html": False}
        manifest = build_manifest(
            settings | {"data": "imdb", "pooling": "cls"}, ["no", "yes"], None
        )
        save_weights(bench.create_classifier(encoder, "cls", 2), export_directory)
        finalize_export(manifest, bench.get_encoder_directory(encoder), export_directory)
    return export_directory


def _time_robustpool(
    bench: BenchmarkContext, export_directory: Path, texts: list[str]
) -> tuple[float, None]:
    model = robustpool.load(export_directory, bench.device)
    model.predict(texts[:2])
    start = bench.read_clock()
    model.predict(texts)
    return bench.read_clock() - start, None


def _time_pipeline(
    bench: BenchmarkContext, encoder: str, texts: list[str], batch_size: int
) -> tuple[float, None]:
    precision = "bfloat16" if bench.device == "cuda" else "float32"
    encoder_directory = str(bench.get_encoder_directory(encoder))
    classify = pipeline(
        "text-classification", encoder_directory, device=bench.device, dtype=precision
    )
    classify(texts[:2], truncation=True, max_length=MAX_LENGTH)
    start = bench.read_clock()
    classify(texts, batch_size=batch_size, truncation=True, max_length=MAX_LENGTH)
    return bench.read_clock() - start, None


def _time_command(bench: BenchmarkContext, *command: str | Path) -> tuple[float, None]:
    start = bench.read_clock()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return bench.read_clock() - start, None
