"""The exported models in `tests/stored/`, and predictions on files."""

import csv
import io

from helpers.project import REPOSITORY_ROOT
from robustpool.export.predict_file import predict_file
from robustpool.settings.user_data import FileFormat

STORED_DIRECTORY = REPOSITORY_ROOT / "tests/stored"
FORMAT_1_EXPORT = STORED_DIRECTORY / "export-1"


def predict_rows(input_path, model_directory=FORMAT_1_EXPORT, **options):
    """Run `predict_file` with `options` on the CPU, and return its CSV rows as dictionaries."""
    output = io.StringIO()
    defaults = {"text": [], "pair": [], "keep": [], "lines": None, "file_format": FileFormat()}
    predict_file(
        str(model_directory), str(input_path), output, **defaults | options, prompt=[], device="cpu"
    )
    return list(csv.DictReader(io.StringIO(output.getvalue())))
