"""Compare the adversarial robustness of poolings and defences for text classifiers."""

from os import PathLike
from typing import Any

__version__ = "0.5.0"


def load(
    folder: str | PathLike[str],
    device: str = "auto",
    seed: int | None = None,
    *,
    long_text: str | None = None,
) -> Any:
    """Load an exported model, without network access.

    Args:
        folder: The export directory.
        device: `auto`, `cpu` or `cuda`.
        seed: Seed for random inference. It is combined with each text to determine that text's
            random draws. Defaults to the export's secret seed.
        long_text: `windows` or `truncate`. Overrides the export's setting.

    Returns:
        An `ExportedClassifier`, or an `ExportedScorer` if the model predicts scores.
    """
    # Importing the package, or only its poolings, must not import transformers. Python 3.12 in GPU
    # images would ignore `__lazy_modules__`.
    from robustpool.export.inference import load_exported_model

    return load_exported_model(folder, device, seed, long_text)
