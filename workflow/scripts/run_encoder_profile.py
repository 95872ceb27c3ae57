import numpy as np
import pandas as pd
from tokenizers import Tokenizer

from robustpool.model.classifier import Classifier
from robustpool.model.device import Device
from robustpool.model.encoder import Encoder
from robustpool.model.geometry import estimate_training_subspaces, resolve_token_selection
from robustpool.report.defense_figures import save_dimension_profile
from robustpool.runtime.task import running
from robustpool.text.tokenizer import read_truncation

with running("encoder_profile") as task:
    settings, folder = task.settings, task.input("encoder")
    examples = pd.read_parquet(task.input("examples"))
    if "split" in examples:
        examples = examples[examples["split"] == "train"]
    texts = examples["text"].sample(min(settings["texts"], len(examples)), random_state=0)
    # The tokenizer as it comes, since a decoder frames its texts with no [CLS] and [SEP].
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    max_length, side = read_truncation(folder, settings["max_length"])
    tokenizer.enable_truncation(max_length, direction=side)
    tokenizer.encode_special_tokens = True
    tokens = (tokenizer.encode(*text.split("\n")).ids for text in texts)
    input_ids = pd.Series([np.array(ids, np.int32) for ids in tokens if ids])

    encoder = Encoder(folder)
    device = Device.from_name(
        task.config.device, encoder.hidden_size, task.config.micro_batch_tokens
    )
    model = Classifier(encoder, "cls", 1, device)
    subspaces = estimate_training_subspaces(model, input_ids, settings, settings["sample_seed"], 0)
    title = f"{settings['encoder']}, tokens: {resolve_token_selection(model, settings['tokens'])}"
    save_dimension_profile([each.dimension for each in subspaces], title, task.outputs["profile"])
    task.facts |= device.get_record_fields()
