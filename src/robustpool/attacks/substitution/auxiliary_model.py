"""Loading of auxiliary models: encoders that an attack uses in addition to the victim."""

from pathlib import Path

from robustpool.model.classifier import Classifier
from robustpool.model.device import Device
from robustpool.model.encoder import Encoder
from robustpool.model.pretrained import get_max_input_length
from robustpool.text.tokenizer import TextTokenizer

# Auxiliary models process only a few dozen words per input.
MAX_LENGTH = 256


def load_auxiliary_model(
    model_directory: Path, device_name: str
) -> tuple[Classifier, TextTokenizer]:
    """Load an encoder and its tokenizer.

    The `Classifier` only provides batched execution of the encoder; its head is never used.
    """
    encoder = Encoder(model_directory)
    model = Classifier(encoder, "cls", 1, Device.from_name(device_name, encoder.hidden_size, None))
    max_length = min(get_max_input_length(encoder.model) or MAX_LENGTH, MAX_LENGTH)
    return model, TextTokenizer(model_directory, max_length)
