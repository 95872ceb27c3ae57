"""Rendering of tables as LaTeX."""

import pandas as pd

from robustpool.report.cells import DisplayTable
from robustpool.report.latex import to_latex


def test_latex_escapes_special_characters_and_sets_signs_in_math_mode():
    cells = pd.DataFrame({"Model": ["a_b-c & 5%"], "p": ["-1.5 (<1e-300)"]})
    assert r"a\_b-c \& 5\% & $-$1.5 ($<$1e-300) \\" in to_latex(DisplayTable("Caption", cells, 1))
