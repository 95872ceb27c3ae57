"""Times the product beside its peers, on the same texts, model, batch size and threads."""

import argparse
from pathlib import Path

import torch

from benchmarks.speed import attacking, predicting, quick_start, smaat, training
from benchmarks.speed.bench import CORPORA, ENCODERS, BenchmarkContext

BENCHMARKS = {
    "training": training.benchmark_training,
    "fold": training.benchmark_whole_fold,
    "attacks": attacking.benchmark_attacks,
    "smaat": smaat.benchmark_smaat,
    "predict": predicting.benchmark_predict,
    "command": predicting.benchmark_predict_command,
    "quick_start": quick_start.benchmark_quick_start,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--work", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
parser.add_argument("--encoders", nargs="+", choices=ENCODERS, default=list(ENCODERS))
parser.add_argument("--corpora", nargs="+", choices=CORPORA, default=list(CORPORA))
devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
parser.add_argument("--devices", nargs="+", choices=devices, default=devices)
parser.add_argument("--data-dir", type=Path, default="resources/data")
parser.add_argument(
    "--folder",
    dest="cache_directory",
    metavar="FOLDER",
    type=Path,
    default="results/_bench",
    help="keeps texts and models",
)
parser.add_argument("--textattack", type=Path, help="a Python that has TextAttack")
parser.add_argument("--threads", type=int, default=1)
parser.add_argument("--size", type=float, default=1, help="multiplies the number of texts")

if __name__ == "__main__":
    options = vars(parser.parse_args())
    benchmark_names = options.pop("work")
    for device in options.pop("devices"):
        bench = BenchmarkContext(device=device, **options)
        for name in benchmark_names:
            print(f"\n{name}, on {device} with {bench.threads} threads\n", flush=True)
            for row_index, row in enumerate(BENCHMARKS[name](bench)):
                if row_index == 0:
                    print("| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
                print("| " + " | ".join(row.values()) + " |", flush=True)
