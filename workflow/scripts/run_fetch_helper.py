from transformers import AutoModel, AutoModelForMaskedLM

from robustpool.model.pretrained import fetch_encoder
from robustpool.runtime.task import running

with running("fetch_helper") as task:
    role, source = task.settings["role"], task.sources.get("model") or task.settings["model"]
    auto = AutoModelForMaskedLM if role == "masked_lm" else AutoModel
    revision = fetch_encoder(source, None, 1, task.outputs["helper"], auto)
    task.provenance[str(task.job.helper)] = revision
