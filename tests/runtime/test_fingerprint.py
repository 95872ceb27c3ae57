"""The code fingerprint: which source edits change it and which do not."""

import itertools

import pytest

from robustpool.runtime.fingerprint import fingerprint

SOURCE_FILES = {
    "script.py": "from demo.steps import step\nstep()",
    "demo/__init__.py": "",
    "demo/steps.py": '''
"""Steps."""
import numpy as np
from demo import whole
from demo.parts import Scale as Renamed

LIMIT = 3
np.seterr(all="raise")

def step(times: int = 1):
    """One step."""
    from demo.late import late
    return Renamed().apply(LIMIT) + late() + whole.first() + np.pi, f"{times:>{LIMIT}d} é"

def unused():
    return 1
''',
    "demo/parts.py": "class Scale:\n    def apply(self, x):\n        return x * 2\n\nSPARE = 5",
    "demo/late.py": "def late():\n    return 7",
    "demo/whole.py": "def first():\n    return 8",
}


@pytest.fixture
def hash_edited_package(tmp_path):
    """A function that returns the fingerprint of `SOURCE_FILES` with `old` replaced by `new`."""
    counter = itertools.count()

    def write_and_hash(old="", new="", variants=()):
        root = tmp_path / str(next(counter))
        (root / "demo").mkdir(parents=True)
        assert any(old in source for source in SOURCE_FILES.values())
        for relative_path, source in SOURCE_FILES.items():
            (root / relative_path).write_text(source.replace(old, new), encoding="utf-8")
        return fingerprint(root / "script.py", variants, root / "demo")

    return write_and_hash


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("step()", "step(2)"),
        ("LIMIT = 3", "LIMIT = 3.0"),
        ("= 1)", "= 2)"),
        ("x * 2", "x * 3"),
        ("return 7", "return 70"),
        ("return 8", "return 80"),
        ('"raise"', '"warn"'),
        ("import numpy as np", "import cupy as np"),
        ("def step", "@cache\ndef step"),
        ("LIMIT = 3", "LIMIT = 3\nLIMIT += 1"),
    ],
)
def test_reachable_code_changes_fingerprint(hash_edited_package, old, new):
    assert hash_edited_package(old, new) != hash_edited_package()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("One step.", "A step."),
        ('"""Steps."""', "# Steps"),
        ("x * 2", "(x*2)  # doubled"),
        ("times: int", "times: float"),
        ("return 1", "return 2"),
        ("SPARE = 5", "import os\nSPARE = os.sep"),
    ],
)
def test_comments_annotations_and_unreachable_code_keep_fingerprint(hash_edited_package, old, new):
    assert hash_edited_package(old, new) == hash_edited_package()


def test_selected_variant_changes_fingerprint(hash_edited_package):
    variants = ("demo.steps:unused",)
    assert hash_edited_package("return 1", "return 2", variants) != hash_edited_package(
        variants=variants
    )


def test_fingerprint_is_stable(hash_edited_package):
    """A different value would rerun every user's studies. It is equal on Python 3.11 to 3.15."""
    assert hash_edited_package()[:16] == "a204c6998b742c9e"
