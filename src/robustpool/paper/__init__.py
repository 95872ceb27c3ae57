"""A paper's tables, figures and claim verdicts, built from the studies that reproduce it."""
