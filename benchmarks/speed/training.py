"""Speed of fine-tuning, compared with transformers' `Trainer`."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)

from benchmarks.speed.bench import CORPORA, BenchmarkContext, Row, format_memory
from robustpool.model.packing import TokenIds
from robustpool.settings.models import Train
from robustpool.training.embedding_subset import use_embedding_subset
from robustpool.training.loop import fit_model, make_shuffled_batches
from robustpool.training.objectives import compute_cross_entropy

# (batch size, timed steps on short texts, timed steps on long texts).
SIZES = {"BERT-tiny": (32, 30, 8), "MiniLM": (16, 10, 3), "BERT-base": (8, 5, 2)}
# Size of the training set that the timed batches represent. It determines the embedding subset.
TRAINING_SET_SIZE = 5000

Batches = Sequence[Sequence[TokenIds]]


def benchmark_training(bench: BenchmarkContext) -> Iterator[Row]:
    for encoder, corpus in bench.iter_cases():
        batch_size, *step_counts = SIZES[encoder]
        batch_size = 64 if bench.device == "cuda" else batch_size
        training_set = bench.tokenize_texts(
            encoder, bench.load_examples(corpus)["text"][:TRAINING_SET_SIZE]
        )
        sorted_batches, random_batches = _sample_batches(
            training_set, batch_size, bench.scale_count(step_counts[CORPORA[corpus]])
        )
        ours, mean_pooling = (
            bench.measure_workload(_time_robustpool, encoder, random_batches, training_set, pooling)
            for pooling in ("cls", "mean")
        )
        default = bench.measure_workload(
            _time_trainer, encoder, random_batches, {"optim": "adamw_torch"}
        )
        is_gpu = bench.device == "cuda"
        tuned_options = {"optim": "adamw_torch_fused", "bf16": is_gpu, "torch_compile": is_gpu}
        best = bench.measure_workload(_time_trainer, encoder, sorted_batches, tuned_options)
        best_bf16 = (
            best
            if is_gpu
            else bench.measure_workload(
                _time_trainer, encoder, sorted_batches, tuned_options | {"bf16": True}
            )
        )
        texts = [ids for batch in random_batches[1:] for ids in batch]
        yield {
            "Encoder": encoder,
            "Texts": corpus,
            "Texts/s": f"{len(texts) / ours.seconds:,.1f}",
            "Dynamic padding": default.format_speedup(ours),
            "At its best": best.format_speedup(ours),
            "The same, `mean` pooling": best.format_speedup(mean_pooling),
            "At its best in bf16": best_bf16.format_speedup(ours),
            "Of peak GFLOP/s": bench.format_peak_fraction(encoder, texts, ours.seconds / 3),
            "GB: ours, dynamic, best": format_memory(ours, default, best),
        }


def benchmark_whole_fold(bench: BenchmarkContext) -> Iterator[Row]:
    """Time two epochs on Enron's training rows under the Top-K paper's protocol."""
    if bench.device != "cuda":
        print("Not measured: it needs a GPU.")
        return
    texts = bench.load_examples("enron_spam")["text"]
    measurement = bench.measure_workload(
        _time_fold, bench.tokenize_texts("BERT-base", texts[: round(0.6 * len(texts))])
    )
    yield {
        "Seconds": f"{measurement.seconds:.0f}",
        "GB": format_memory(measurement),
        "GPU": measurement.result,
    }


def _sample_batches(
    training_set: list[TokenIds], batch_size: int, step_count: int
) -> tuple[Batches, Batches]:
    """Batch the same texts twice: grouped by length, as in a large training set, and at random.

    Both results start with a warm-up batch, which is not timed.
    """
    sorted_texts = sorted(training_set, key=len)
    starts = ((np.arange(step_count) + 0.5) / step_count * (len(training_set) - batch_size)).astype(
        int
    )
    grouped = [sorted_texts[start : start + batch_size] for start in starts]
    texts = [ids for batch in grouped for ids in batch]
    order = np.random.default_rng(0).permutation(len(texts)).reshape(step_count, batch_size)
    warmup_batch = sorted_texts[len(training_set) // 10 :][:batch_size]
    return [warmup_batch, *grouped], [
        warmup_batch,
        *([texts[row] for row in batch_indices] for batch_indices in order),
    ]


def _record_step_times(bench: BenchmarkContext) -> list[float]:
    times: list[float] = []
    register_optimizer_step_post_hook(lambda *_: times.append(bench.read_clock()))
    return times


def _time_robustpool(
    bench: BenchmarkContext,
    encoder: str,
    batches: Batches,
    training_set: list[TokenIds],
    pooling: str,
) -> tuple[float, None]:
    train_settings = Train(epochs=1, batch_size=len(batches[0]))
    batched_texts = [ids for batch in batches for ids in batch]
    # Apply the inverse of the training loop's shuffle, so that it reproduces `batches`.
    texts = [
        batched_texts[row]
        for row in np.concatenate(
            make_shuffled_batches(len(batched_texts), train_settings, 0, 0)
        ).argsort()
    ]
    model, times = bench.create_classifier(encoder, pooling, 2), _record_step_times(bench)
    with use_embedding_subset(model, training_set, train_settings):
        targets = torch.arange(len(texts)) % 2
        fit_model(
            model,
            compute_cross_entropy,
            texts,
            targets,
            train_settings,
            seed=0,
            fold=0,
            checkpoint=None,
        )
    return times[-1] - times[0], None


def _time_fold(bench: BenchmarkContext, texts: list[TokenIds]) -> tuple[float, str]:
    model, start = bench.create_classifier("BERT-base", "cls+top3", 2), bench.read_clock()
    with use_embedding_subset(model, texts, Train()):
        targets = torch.arange(len(texts)) % 2
        fit_model(
            model, compute_cross_entropy, texts, targets, Train(), seed=0, fold=0, checkpoint=None
        )
    return bench.read_clock() - start, torch.cuda.get_device_name()


class _SequentialTrainer(Trainer):
    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        return torch.utils.data.SequentialSampler(train_dataset)


def _time_trainer(
    bench: BenchmarkContext, encoder: str, batches: Batches, options: dict[str, Any]
) -> tuple[float, None]:
    encoder_directory, times = bench.get_encoder_directory(encoder), _record_step_times(bench)
    data = [
        {"input_ids": ids.tolist(), "label": row % 2}
        for batch in batches
        for row, ids in enumerate(batch)
    ]
    # Compilation takes a whole epoch, which is not timed.
    epoch_count = 2 if options.get("torch_compile") else 1
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = TrainingArguments(
            output_directory,
            per_device_train_batch_size=len(batches[0]),
            num_train_epochs=epoch_count,
            lr_scheduler_type="constant",
            max_grad_norm=0,
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
            use_cpu=bench.device == "cpu",
            **options,
        )
        model = AutoModelForSequenceClassification.from_pretrained(encoder_directory)
        tokenizer = AutoTokenizer.from_pretrained(encoder_directory)
        _SequentialTrainer(model, arguments, train_dataset=data, processing_class=tokenizer).train()
    return times[-1] - times[-len(batches)], None
