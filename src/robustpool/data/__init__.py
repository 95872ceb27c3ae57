"""Corpora: downloading, reading, cleaning, duplicates and folds."""
