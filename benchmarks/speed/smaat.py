"""Speed of SMAAT's ten epochs at the head, compared with one encoder pass per epoch."""

from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.speed.bench import CORPORA, MAX_LENGTH, BenchmarkContext, Row, format_memory
from robustpool.defenses.smaat import train_smaat
from robustpool.model.packing import TokenIds
from robustpool.settings.defenses import Smaat
from robustpool.text.tokenizer import TextTokenizer
from robustpool.training.checkpoint import Checkpoint
from robustpool.training.context import DatasetSplit, TrainingContext

# Numbers of texts: (short, long).
TEXT_COUNTS = {"BERT-tiny": (4000, 1000), "MiniLM": (512, 64), "BERT-base": (64, 16)}
SETTINGS = Smaat(kind="smaat", layer="head")


def benchmark_smaat(bench: BenchmarkContext) -> Iterator[Row]:
    for encoder, corpus in bench.iter_cases():
        text_count = bench.scale_count(TEXT_COUNTS[encoder][CORPORA[corpus]])
        ours = bench.measure_workload(
            _time_smaat,
            encoder,
            bench.tokenize_texts(encoder, bench.load_examples(corpus)["text"][:text_count]),
        )
        yield {
            "Encoder": encoder,
            "Texts": corpus,
            "Texts/s": f"{text_count / ours.seconds:,.1f}",
            "A pass per epoch": f"{SETTINGS.epochs * ours.result / ours.seconds:.1f}x",
            "GB": format_memory(ours),
        }


def _time_smaat(
    bench: BenchmarkContext, encoder: str, texts: list[TokenIds]
) -> tuple[float, float]:
    """Return the seconds of SMAAT training and of one encoder pass.

    The pass uses robustpool's own encoder, which makes it the stricter baseline.
    """
    model = bench.create_classifier(encoder, "cls", 2)
    split = DatasetSplit(texts, torch.arange(len(texts)) % 2)
    disabled_checkpoint = Checkpoint(Path(), "", 0)
    tokenizer = TextTokenizer(bench.get_encoder_directory(encoder), MAX_LENGTH)
    model.compute_logits(texts)
    start = bench.read_clock()
    model.compute_logits(texts)
    pass_end = bench.read_clock()
    train_smaat(
        model,
        TrainingContext({"defense": SETTINGS}, split, split, 0, 0, disabled_checkpoint, tokenizer),
    )
    return bench.read_clock() - pass_end, pass_end - start
