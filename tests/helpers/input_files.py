"""Reading user-supplied data files as the `preprocess` job does.

`path` is a file, directory or glob, or a mapping from class name to one. `settings` are the
other fields of a study's `data` section.
"""

from robustpool.data.examples import build_examples
from robustpool.data.input_files import find_files
from robustpool.data.user_data import read_user_data
from robustpool.settings.user_data import UserData


def read_rows(path, **settings):
    """Return the table of all input rows, including the dropped ones."""
    if isinstance(path, dict):
        path_setting = {label: str(class_path) for label, class_path in path.items()}
    else:
        path_setting = str(path)
    data_settings = UserData(path=path_setting, **settings)
    return read_user_data(find_files(data_settings.patterns), data_settings)


def read_examples(path, **settings):
    return build_examples(read_rows(path, **settings), ascii_only=False, strip_html=False)


def read_messages(path, **settings):
    """Return `(text, label)` for each example."""
    return list(read_examples(path, **settings)[["text", "label"]].itertuples(False, None))


def read_dropped_rows(path, **settings):
    """Return `(line number, reason)` for each dropped row."""
    rows = read_rows(path, **settings)
    return list(rows.loc[~rows["kept"], ["line", "note"]].itertuples(False, None))
