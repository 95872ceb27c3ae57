"""Corpora, models and measurement helpers that all speed benchmarks share."""

import multiprocessing
import os
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import pandas as pd
import torch
from transformers import AutoConfig, AutoTokenizer

from robustpool.data.download import download_source
from robustpool.data.examples import build_corpus_rows, build_examples
from robustpool.model.classifier import Classifier
from robustpool.model.device import Device, disable_heap_trimming
from robustpool.model.encoder import Encoder
from robustpool.model.kernels import install_cpu_kernels
from robustpool.model.packing import TokenIds
from robustpool.model.pretrained import fetch_encoder
from robustpool.settings import corpora
from robustpool.text.tokenizer import TextTokenizer

ENCODERS = {
    "BERT-tiny": "google/bert_uncased_L-2_H-128_A-2",
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
    "BERT-base": "google-bert/bert-base-uncased",
}
# Maps each corpus to whether its texts are long.
CORPORA = {"sms_spam": False, "ag_news": False, "enron_spam": True, "imdb": True}
MAX_LENGTH = 512
# Multiplies the number of texts on a GPU.
GPU_SIZE_FACTOR = 16

Row = dict[str, str]


class Measurement(NamedTuple):
    """The duration, peak memory and result of one workload."""

    seconds: float
    gigabytes: float
    result: Any

    def format_speedup(self, ours: "Measurement") -> str:
        return f"{self.seconds / ours.seconds:.1f}x"


@dataclass
class BenchmarkContext:
    """The command-line options for one device, with cached access to corpora and encoders."""

    device: str
    encoders: list[str]
    corpora: list[str]
    data_dir: Path
    cache_directory: Path
    textattack: Path | None
    threads: int
    size: float

    def iter_cases(
        self, allowed_corpora: Sequence[str] = tuple(CORPORA)
    ) -> Iterator[tuple[str, str]]:
        """Yield the selected (encoder, corpus) pairs whose corpus is in `allowed_corpora`."""
        return (
            (encoder, corpus)
            for encoder in self.encoders
            for corpus in self.corpora
            if corpus in allowed_corpora
        )

    def scale_count(self, base_count: int) -> int:
        return max(
            round(base_count * self.size * (GPU_SIZE_FACTOR if self.device == "cuda" else 1)), 1
        )

    def load_examples(self, name: str) -> pd.DataFrame:
        """Return the shuffled corpus `name`, with `text` and the class index as `gold`."""
        if not (cache_file := self.cache_directory / f"{name}.parquet").exists():
            corpus, rows = corpora.CORPORA[name], []
            for source in corpus.sources:
                download_source(source, path := self.data_dir / name / source.file)
                rows += resolve_name(corpus.reader)(path)
            table = build_examples(
                build_corpus_rows([("", rows)]), ascii_only=False, strip_html=False
            )
            table["gold"] = pd.factorize(table["label"], sort=True)[0]
            self.cache_directory.mkdir(parents=True, exist_ok=True)
            table[["text", "gold"]].sample(frac=1, random_state=1).to_parquet(
                cache_file, index=False
            )
        return pd.read_parquet(cache_file)

    def get_encoder_directory(self, name: str) -> Path:
        if not (encoder_directory := self.cache_directory / name).exists():
            AutoTokenizer.from_pretrained(ENCODERS[name]).save_pretrained(encoder_directory)
            fetch_encoder(ENCODERS[name], None, MAX_LENGTH, encoder_directory)
        return encoder_directory

    def tokenize_texts(self, encoder: str, texts: pd.Series) -> list[TokenIds]:
        tokenizer = TextTokenizer(self.get_encoder_directory(encoder), MAX_LENGTH)
        return list(tokenizer.tokenize_texts(texts.tolist())["input_ids"])

    def create_classifier(self, encoder_name: str, pooling: str, class_count: int) -> Classifier:
        """Create a classifier with the same allocator and device settings as a workflow job."""
        disable_heap_trimming()
        encoder = Encoder(self.get_encoder_directory(encoder_name))
        return Classifier(
            encoder, pooling, class_count, Device.from_name(self.device, encoder.hidden_size, None)
        )

    @property
    def environment(self) -> dict[str, str]:
        names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
        return dict.fromkeys(names, str(self.threads))

    def measure_workload(
        self, workload: Callable[..., tuple[float, Any]], *arguments: Any
    ) -> Measurement:
        """Run `workload` in a new process, to isolate its peak memory.

        It is called with this object and `arguments`, and returns (seconds, result).
        """
        os.environ.update(self.environment)
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["benchmarks.speed.training", "benchmarks.speed.predicting"])
        with ProcessPoolExecutor(1, context) as pool:
            return pool.submit(_run_workload, workload, self, *arguments).result()

    def read_clock(self) -> float:
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def format_peak_fraction(self, encoder: str, texts: Sequence[TokenIds], seconds: float) -> str:
        """Format the FLOP/s of a forward pass with `cls` pooling as a fraction of the peak.

        The last layer is not counted, since `cls` pooling skips most of it.
        """
        config = AutoConfig.from_pretrained(self.get_encoder_directory(encoder))
        hidden_size, intermediate_size = config.hidden_size, config.intermediate_size
        layer_operations = sum(
            len(ids) * hidden_size * (8 * hidden_size + 4 * intermediate_size + 4 * len(ids))
            for ids in texts
        )
        operations = layer_operations * (config.num_hidden_layers - 1)
        peak_flops = self.measure_workload(_measure_peak_flops).result
        return f"{operations / seconds / peak_flops:.0%} of {peak_flops / 1e9:,.0f}"


def format_memory(*measurements: Measurement) -> str:
    return ", ".join(f"{measurement.gigabytes:.1f}" for measurement in measurements)


def _run_workload(
    workload: Callable[..., tuple[float, Any]], bench: BenchmarkContext, *arguments: Any
) -> Measurement:
    torch.set_num_threads(bench.threads)
    # Redirect stdout to stderr, since stdout is reserved for the result tables.
    os.dup2(2, 1)
    seconds, result = workload(bench, *arguments)
    self_rss, child_rss = (
        resource.getrusage(target).ru_maxrss for target in (0, resource.RUSAGE_CHILDREN)
    )
    peak_bytes = torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0
    peak_bytes = peak_bytes or 1024 * max(self_rss, child_rss)
    return Measurement(seconds, peak_bytes / 1e9, result)


def _measure_peak_flops(bench: BenchmarkContext) -> tuple[float, float]:
    """Return (0, FLOP/s) for the fastest of several large matrix products, by either library."""
    size, dtype = (8192, torch.bfloat16) if bench.device == "cuda" else (1024, torch.float32)
    layer = torch.nn.Linear(size, size, device=bench.device, dtype=dtype).requires_grad_(False)
    seconds = []
    for _ in range(2):
        for _ in range(10):
            start = bench.read_clock()
            layer(layer.weight)
            seconds.append(bench.read_clock() - start)
        install_cpu_kernels(layer)
    return 0, 2 * size**3 / min(seconds)
