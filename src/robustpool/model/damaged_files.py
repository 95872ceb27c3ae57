"""Detection of the corrupt file that prevents a Hugging Face model from loading."""

import json
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import safe_open
from sentencepiece import SentencePieceProcessor

_READERS: dict[str, Callable[[Path], object]] = {
    "*.json": lambda path: json.loads(path.read_bytes()),
    "*.safetensors": lambda path: safe_open(path, "pt"),
    "pytorch_model*.bin": lambda path: torch.load(path, "meta", weights_only=True),
    "*.model": lambda path: SentencePieceProcessor().LoadFromFile(str(path)),
}


def find_damaged_file(directory: Path) -> Path | None:
    """Return the first file in `directory` that the reader for its format rejects, if any."""
    for pattern, read_file in _READERS.items():
        for path in sorted(directory.glob(pattern)):
            try:
                read_file(path)
            # The readers' exceptions share no more specific base class.
            except Exception:
                return path
    return None
