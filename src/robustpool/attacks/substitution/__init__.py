"""Word substitution attacks, each composed of a candidate source, constraints and a search."""
