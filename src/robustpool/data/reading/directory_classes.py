"""Inference of a message's class from the directory or mbox name in its path."""

import os
from collections.abc import Collection

from robustpool.data.labels import make_label_key
from robustpool.data.reading.streams import TAR_SUFFIXES, strip_compression_suffix
from robustpool.errors import UserError

MAILDIR_SUBDIRECTORIES = ("cur", "new", "tmp")


def infer_classes_from_paths(
    files: Collection[str], mbox_files: Collection[str], positive: str | None
) -> dict[str, str]:
    """Infer classes from the directory level at which paths differ, or else from mbox names.

    Args:
        files: Paths of the unlabelled message files.
        mbox_files: Those of `files` that are mboxes.
        positive: The setting `positive`. A level that contains this name takes precedence.

    Returns:
        The class of each file. Files above the chosen level, such as a README, are omitted.
    """
    directories_by_file = {file: _split_directories(file) for file in files}
    innermost_names = {path[-1] for path in directories_by_file.values() if path}
    if "cur" in innermost_names or innermost_names <= set(MAILDIR_SUBDIRECTORIES):
        directories_by_file = {
            file: path[:-1] if set(path[-1:]) & set(MAILDIR_SUBDIRECTORIES) else path
            for file, path in directories_by_file.items()
        }
    distinct_paths = set(directories_by_file.values())
    max_depth = max(map(len, distinct_paths), default=0)
    names_by_level = [
        {path[level] for path in distinct_paths if len(path) > level} for level in range(max_depth)
    ]
    varying_levels = [level for level, names in enumerate(names_by_level) if len(names) > 1]
    levels_with_positive = [
        level
        for level in varying_levels
        if make_label_key(positive or "") in map(make_label_key, names_by_level[level])
    ]
    if mbox_files and not levels_with_positive:
        stem_by_file = {file: _get_stem(os.path.basename(file)) for file in mbox_files}
        if not varying_levels or make_label_key(positive or "") in map(
            make_label_key, stem_by_file.values()
        ):
            return stem_by_file
    if len(varying_levels) > 1 and not levels_with_positive:
        first_names, second_names = (
            sorted(names_by_level[level])[:3] for level in varying_levels[:2]
        )
        raise UserError(
            f"the classes may be the folders {first_names} or {second_names}: set `positive` to "
            "one of them, or name them, as in `path: {spam: mail/*/spam, ham: mail/*/ham}`"
        )
    level = (levels_with_positive or varying_levels or [max_depth - 1])[0]
    return {
        file: path[level] for file, path in directories_by_file.items() if 0 <= level < len(path)
    }


def _split_directories(file: str) -> tuple[str, ...]:
    *names, _ = file.split("/")
    return tuple(
        _get_stem(name) if name.lower().endswith((".zip", ".mbox", *TAR_SUFFIXES)) else name
        for name in names
    )


def _get_stem(name: str) -> str:
    return os.path.splitext(strip_compression_suffix(name))[0]
