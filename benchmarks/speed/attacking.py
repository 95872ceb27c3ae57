"""Speed of TextFooler's greedy search over a table of neighbours, compared with TextAttack.

The same search with gradient ranking is also timed, under the same constraints.
"""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.speed.bench import CORPORA, BenchmarkContext, Measurement, Row, format_memory
from robustpool.attacks.search_runner import AttackContext, search_rows
from robustpool.attacks.substitution.recipes import build_textfooler
from robustpool.attacks.victim import Victim
from robustpool.data.download import download_source
from robustpool.model.device import Device, disable_heap_trimming
from robustpool.model.encoder import Encoder
from robustpool.model.hf_classifier import HfClassifier
from robustpool.settings.resources import DOWNLOADS, VECTORS, get_counter_fitted_path
from robustpool.settings.substitution import SynonymSwap
from robustpool.text.neighbours import load_neighbours
from robustpool.text.retokenizer import Retokenizer
from robustpool.text.stop_words import is_function_word
from robustpool.text.tokenizer import TextTokenizer
from robustpool.text.words import find_word_spans

# Numbers of texts: (short, long, short for unmodified TextAttack, which pads to 512 tokens).
TEXT_COUNTS = {"BERT-tiny": (100, 24, 24), "MiniLM": (24, 4, 4), "BERT-base": (6, 2, 1)}
# Texts are truncated to this many words, so that the model reads all of a text and both
# implementations search the same words.
MAX_WORDS = 160
VICTIM_TRAINING_ROWS = 256


def benchmark_attacks(bench: BenchmarkContext) -> Iterator[Row]:
    if not bench.textattack:
        print("Not measured: it needs --textattack.")
        return
    for encoder, corpus in bench.iter_cases():
        is_long, examples = CORPORA[corpus], bench.load_examples(corpus)[:5000]
        examples["text"] = examples["text"].str.lower().str.split().str[:MAX_WORDS].str.join(" ")
        victim_directory = bench.cache_directory / f"{encoder} on {corpus}"
        if not victim_directory.exists():
            bench.measure_workload(
                _fit_victim, encoder, examples[-VICTIM_TRAINING_ROWS:], victim_directory
            )
        texts = examples[: bench.scale_count(TEXT_COUNTS[encoder][is_long])]
        ours, peer = _measure_both(bench, victim_directory, texts, "longest")
        gradient_ranked = bench.measure_workload(
            _time_robustpool, victim_directory, bench.cache_directory / "task.json", "gradient"
        )
        unmodified_speedup = ""
        if not is_long:
            unmodified_pair = _measure_both(
                bench,
                victim_directory,
                texts[: bench.scale_count(TEXT_COUNTS[encoder][2])],
                "stock",
            )
            unmodified_speedup = unmodified_pair[1].format_speedup(unmodified_pair[0])
        match_count = sum(
            our_result == peer_result
            for our_result, peer_result in zip(ours.result, peer.result, strict=True)
        )
        success_counts = [
            sum(outcome == "success" for outcome, _ in measurement.result)
            for measurement in (gradient_ranked, peer)
        ]
        yield {
            "Encoder": encoder,
            "Texts": f"{len(texts)} of {corpus}",
            "Same outcome and queries": str(match_count),
            "As shipped": unmodified_speedup,
            "Dynamic padding": peer.format_speedup(ours),
            "The same, by gradient": peer.format_speedup(gradient_ranked),
            "Successes: by gradient, TextAttack": "{}, {}".format(*success_counts),
            "GB: ours, TextAttack": format_memory(ours, peer),
        }


def _measure_both(
    bench: BenchmarkContext, victim_directory: Path, texts: pd.DataFrame, padding: str
) -> tuple[Measurement, Measurement]:
    if (lexicon := get_counter_fitted_path(bench.data_dir)) == bench.data_dir / VECTORS:
        download_source(DOWNLOADS[VECTORS], lexicon)
    get_neighbours = load_neighbours(lexicon, 0.5)
    words = {text[start:end] for text in texts["text"] for start, end in find_word_spans(text)}
    neighbour_table = {
        word: [neighbour for neighbour in get_neighbours(word)[:50] if neighbour.isalpha()]
        for word in words
    }
    task = {
        "rows": texts.to_numpy().tolist(),
        "stop_words": sorted(filter(is_function_word, words)),
        "neighbours": neighbour_table,
    }
    (task_file := bench.cache_directory / "task.json").write_text(json.dumps(task))
    task_file.with_name("neighbours.json").write_text(json.dumps(neighbour_table))
    ours = bench.measure_workload(_time_robustpool, victim_directory, task_file, "queries")
    return ours, bench.measure_workload(_time_textattack, victim_directory, task_file, padding)


@torch.no_grad()
def _fit_victim(
    bench: BenchmarkContext, encoder: str, examples: pd.DataFrame, victim_directory: Path
) -> tuple[float, None]:
    """Only the last layer is fitted, which a CPU can do for any encoder."""
    torch.manual_seed(0)
    class_count = examples["gold"].nunique()
    encoder_directory = bench.get_encoder_directory(encoder)
    model = AutoModelForSequenceClassification.from_pretrained(
        encoder_directory, num_labels=class_count
    )
    frozen = bench.create_classifier(encoder, "cls", class_count)
    cls_states = frozen.map_texts(
        bench.tokenize_texts(encoder, examples["text"]), frozen.compute_pooled
    )
    pooled = model.bert.pooler(cls_states[:, None])
    mean, std = pooled.mean(dim=0), pooled.std(dim=0)
    linear = LogisticRegression(C=0.05).fit((pooled - mean) / std, examples["gold"])
    weight = torch.tensor(linear.coef_).float() / std
    model.classifier.weight.zero_()[-len(weight) :] = weight
    model.classifier.bias.zero_()[-len(weight) :] = torch.tensor(linear.intercept_) - weight @ mean
    model.save_pretrained(victim_directory)
    AutoTokenizer.from_pretrained(encoder_directory).save_pretrained(victim_directory)
    return 0, None


def _time_robustpool(
    bench: BenchmarkContext, victim_directory: Path, task_file: Path, ranking: str
) -> tuple[float, Any]:
    disable_heap_trimming()
    task, encoder = json.loads(task_file.read_text()), Encoder(victim_directory)
    model = HfClassifier(
        encoder, victim_directory, Device.from_name(bench.device, encoder.hidden_size, None)
    )
    settings = SynonymSwap.model_validate(
        {"kind": "textfooler", "score": "probability", "stop_words": task["stop_words"]}
        | {"allow_antonyms": True, "part_of_speech": False, "similarity": None, "ranking": ranking}
    )
    examples = pd.DataFrame(task["rows"], columns=["text", "gold"])
    tokenizer = TextTokenizer(victim_directory, 512)
    trial_inputs = tokenizer.tokenize_texts(["a trial"])["input_ids"].tolist()
    victim = Victim(
        model,
        Retokenizer(tokenizer),
        None,
        score_type="probability",
        draws=1,
        sample_inputs=trial_inputs,
    )
    files = {"neighbours": task_file.with_name("neighbours.json")}
    context = AttackContext(settings, victim, model.device, files, examples[:0], False, 0)
    start = bench.read_clock()
    results = sorted(
        search_rows(context, build_textfooler(context), examples, "abcd"), key=lambda row: row["id"]
    )
    return bench.read_clock() - start, [[row["outcome"], row["queries"]] for row in results]


def _time_textattack(
    bench: BenchmarkContext, victim_directory: Path, task_file: Path, padding: str
) -> tuple[float, Any]:
    script = Path(__file__).with_name("textattack_peer.py")
    command = [
        str(argument)
        for argument in (
            bench.textattack,
            script,
            victim_directory,
            task_file,
            padding,
            bench.device,
        )
    ]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    seconds, outcomes = json.loads(output.splitlines()[-1])
    return seconds, outcomes
