"""The reduced copy of a config that `rehearsal: true` selects."""

import pytest
import yaml

from helpers.project import REPOSITORY_ROOT
from robustpool.settings.config import validate_config


@pytest.mark.parametrize("name", ["topk", "smaat"])
def test_rehearsal_is_small_and_uses_separate_results_directory(name):
    raw_config = yaml.safe_load((REPOSITORY_ROOT / f"config/paper/{name}.yaml").read_text())
    full_config, rehearsal_config = (
        validate_config(raw_config),
        validate_config(raw_config | {"rehearsal": True}),
    )
    assert rehearsal_config.results_dir == full_config.results_dir / "_rehearsal"
    assert validate_config(rehearsal_config.model_dump(mode="json")) == rehearsal_config
    for full_study, study in zip(full_config.studies, rehearsal_config.studies, strict=True):
        assert [model.name for model in study.models] == [model.name for model in full_study.models]
        assert (study.sample, study.seeds, "L-2" in study.encoder) == (400, [0], True)
