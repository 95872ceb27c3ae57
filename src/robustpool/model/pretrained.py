"""Downloading, validating and loading pretrained encoders. Later jobs use the copy offline."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_MASKED_LM_MAPPING_NAMES,
)

from robustpool.errors import UserError
from robustpool.files import compute_sha256
from robustpool.model.damaged_files import find_damaged_file

# Without these options, transformers downloads and runs kernels on a GPU, or if config.json names
# any.
NO_HUB_KERNEL_OPTIONS = {
    "use_kernels": False,
    "attn_implementation": None,
    "experts_implementation": None,
}
# Concurrent loads would restore each other's logging settings.
_LOGGING_LOCK = threading.RLock()


def fetch_encoder(
    source: str | Path,
    revision: str | None,
    max_length: int | None,
    output_directory: Path,
    auto_class: Any = AutoModel,
) -> str:
    """Validate a pretrained encoder, and save it with its tokenizer.

    Args:
        source: A model name on the Hugging Face hub, or a local directory as a `Path`.
        revision: The hub revision, or None for the default branch.
        max_length: If set, the number of tokens that the encoder must accept.
        output_directory: The directory to save to.
        auto_class: The transformers auto class, which determines the head that is included.

    Returns:
        The hub commit, or "sha256:" and the checksum of the local directory.
    """
    # For a model with only a .bin file, transformers would ask a service to convert it.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    directory = source if isinstance(source, Path) else _find_snapshot(source, revision)
    try:
        version = f"sha256:{compute_sha256(source)}" if isinstance(source, Path) else directory.name
        options = {"revision": revision, "trust_remote_code": False}
        config = _load_config(source, **options)
        tokenizer = AutoTokenizer.from_pretrained(source, **options)
        model, missing_weights = load_pretrained_model(source, auto_class, config=config, **options)
    except UserError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())
        if damaged_file := find_damaged_file(directory):
            # A file in the hub cache is a symlink, which would be recreated to the same blob.
            cache_remedy = f"Delete {damaged_file.resolve()} to download it again"
            remedy = "Replace it" if isinstance(source, Path) else cache_remedy
            cause = f"{damaged_file} is damaged. {remedy}"
        raise UserError(f"cannot load the encoder {str(source)!r}: {cause}") from error

    if missing_weights:
        head_hint = (
            "" if auto_class is AutoModel else ": it was not trained with the head that is needed"
        )
        raise UserError(
            f"the encoder {str(source)!r} lacks weights, such as {missing_weights[0]}{head_hint}"
        )
    if len(tokenizer) <= len(tokenizer.all_special_ids) or not tokenizer.is_fast:
        raise UserError(f"the encoder {str(source)!r} comes without a usable tokenizer")
    if model.config.is_encoder_decoder or getattr(model.config, "is_decoder", False):
        raise UserError(f"{str(source)!r} has a decoder; choose a BERT-style encoder")
    _check_vocabulary_size(source, tokenizer, model)
    if max_length and max_length > (limit := get_max_input_length(model.base_model) or max_length):
        raise UserError(
            f"max_length is {max_length}, but {source} reads at most {limit} tokens: lower it"
        )

    with suppress_transformers_logging():
        model.save_pretrained(output_directory)
    tokenizer_json = _disable_special_token_matching(tokenizer.backend_tokenizer.to_str())
    (output_directory / "tokenizer.json").write_text(tokenizer_json, encoding="utf-8")
    return version


def _find_snapshot(name: str, revision: str | None) -> Path:
    """Return the model's directory in the hub cache. Its name is the commit hash."""
    try:
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent
    except Exception as error:
        raise UserError(
            f"cannot load the encoder {name!r}: check its name and the network, or give a folder "
            f"that holds it. The cause: {' '.join(str(error).split())}"
        ) from error


def _load_config(source: str | Path, **options: Any) -> Any:
    config = AutoConfig.from_pretrained(source, **options)
    configs = (config, config.get_text_config(decoder=True))
    if any(getattr(candidate, "quantization_config", None) is not None for candidate in configs):
        raise UserError(
            f"the config.json of {source} has a quantization_config, with which transformers may "
            "download and run a kernel: use the model without quantisation"
        )
    return config


def _check_vocabulary_size(source: str | Path, tokenizer: Any, model: Any) -> None:
    """Raise `UserError` if a token id is outside the embedding matrix.

    Special tokens other than the template, unknown and mask tokens are exempt: no input has them.
    """
    required_ids = {getattr(tokenizer, f"{role}_token_id") for role in ("unk", "mask")}
    unused_ids = (
        set(tokenizer.all_special_ids) - required_ids - set(tokenizer("a", "a")["input_ids"])
    )
    highest_id = max(set(tokenizer.get_vocab().values()) - unused_ids)
    if highest_id >= (row_count := len(model.get_input_embeddings().weight)):
        raise UserError(
            f"the tokenizer of {str(source)!r} has token ids up to {highest_id:,}, but its "
            f"embedding matrix has only {row_count:,} rows: give it its own tokenizer, or call "
            "resize_token_embeddings and save it again"
        )


def _disable_special_token_matching(tokenizer_json: str) -> str:
    """Stop a Unigram model from matching special tokens, such as "</s>", in message text."""
    spec = json.loads(tokenizer_json)
    if spec["model"]["type"] == "Unigram":
        for token in spec["added_tokens"]:
            if token["special"] and token["id"] < len(spec["model"]["vocab"]):
                spec["model"]["vocab"][token["id"]][1] = -1000.0
    return json.dumps(spec, ensure_ascii=False)


def load_saved_model(directory: Path, auto_class: Any = AutoModel) -> Any:
    """Load a model that robustpool saved, without network access, custom code or pickle."""
    options = {"local_files_only": True, "trust_remote_code": False}
    config = _load_config(directory, **options)
    # This key could name a pickle file, which would be loaded despite `use_safetensors=True`.
    config.transformers_weights = "model.safetensors"
    model, missing_weights = load_pretrained_model(
        directory, auto_class, config=config, use_safetensors=True, **options
    )
    if missing_weights:
        raise UserError(f"{directory} lacks weights, such as {missing_weights[0]}: copy it again")
    return model


def load_pretrained_model(
    source: str | Path, auto_class: Any, **options: Any
) -> tuple[Any, list[str]]:
    """Return the model in float32, and the names of the weights missing from `source`."""
    with suppress_transformers_logging():
        model, loading_info = auto_class.from_pretrained(
            source,
            dtype=torch.float32,
            output_loading_info=True,
            **NO_HUB_KERNEL_OPTIONS,
            **options,
        )
    if auto_class is not AutoModel:
        return model, sorted(loading_info["missing_keys"])
    # The head reads the last hidden states, so BERT's tanh pooler is never used.
    if getattr(model, "pooler", None) is not None:
        model.pooler = None
    return model, sorted(
        key for key in loading_info["missing_keys"] if not key.startswith("pooler")
    )


@contextmanager
def suppress_transformers_logging() -> Iterator[None]:
    """Suppress progress bars, and the report on missing weights, which robustpool checks itself."""
    logging = transformers.logging
    with _LOGGING_LOCK, ExitStack() as restore_stack:
        restore_stack.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        restore_stack.callback(logging.set_tqdm_hook, logging.set_tqdm_hook(_make_hidden_bar))
        yield


def _make_hidden_bar(tqdm: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return tqdm(*args, **kwargs | {"disable": True})


def is_causal(model: Any) -> bool:
    """Detect a decoder by its model type: GPT-2, Llama and others do not set `is_decoder`."""
    model_type = model.config.model_type
    return (
        model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        and model_type not in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    )


def get_max_input_length(model: Any) -> int | None:
    """Return the maximum input length in tokens, or None if the config sets no limit."""
    position_count = getattr(model.config, "max_position_embeddings", 0)
    return position_count - get_first_position_id(model) if position_count > 0 else None


def get_first_position_id(model: Any) -> int:
    """Return the first token's position id. RoBERTa-style models start after `padding_idx`."""
    position_embeddings = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(position_embeddings, "padding_idx", None)
    return 0 if padding_index is None else int(padding_index) + 1
