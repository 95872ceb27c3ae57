"""Times TextAttack, in its own environment, and prints [seconds, outcomes] as JSON.

Arguments: VICTIM_DIRECTORY TASK_FILE stock|longest DEVICE
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

victim_directory, task_file, padding, device = sys.argv[1:]
# Empty stubs keep TextAttack from downloading language data, none of which is used here.
cache_directory = Path(task_file).with_name("textattack").absolute()
(cache_directory / "corpora/stopwords").mkdir(parents=True, exist_ok=True)
for name in ("post_install_check_3", "corpora/stopwords/english"):
    (cache_directory / name).touch()
os.environ |= {
    "TA_CACHE_DIR": str(cache_directory),
    "NLTK_DATA": str(cache_directory),
    "TA_DEVICE": device,
}

import textattack  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402

OUTCOMES = {"Successful": "success", "Failed": "fail", "Skipped": "skipped"}
task = json.loads(Path(task_file).read_text())


class NeighbourSwap(textattack.transformations.WordSwap):  # type: ignore[misc]
    def _get_replacement_words(self, word: str) -> Any:
        return task["neighbours"].get(word, [])


class DynamicPaddingWrapper(textattack.models.wrappers.HuggingFaceModelWrapper):  # type: ignore[misc]
    @torch.inference_mode()
    def __call__(self, texts: list[str]) -> Any:
        inputs = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        return self.model(**inputs.to(device)).logits


model = transformers.AutoModelForSequenceClassification.from_pretrained(victim_directory).to(device)
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_file=f"{victim_directory}/tokenizer.json", pad_token="[PAD]", model_max_length=512
)
wrapper_class = (
    DynamicPaddingWrapper
    if padding == "longest"
    else textattack.models.wrappers.HuggingFaceModelWrapper
)
constraints = textattack.constraints.pre_transformation
attack = textattack.Attack(
    textattack.goal_functions.UntargetedClassification(wrapper_class(model, tokenizer)),
    [constraints.RepeatModification(), constraints.StopwordModification(set(task["stop_words"]))],
    NeighbourSwap(),
    textattack.search_methods.GreedyWordSwapWIR("delete"),
)
start = time.perf_counter()
results = [attack.attack(text, gold) for text, gold in task["rows"]]
outcomes = [
    [OUTCOMES[type(result).__name__.removesuffix("AttackResult")], result.num_queries]
    for result in results
]
print(json.dumps([time.perf_counter() - start, outcomes]))
