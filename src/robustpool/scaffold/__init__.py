"""`robustpool init FILE`: generation of an initial config from the data and the hardware."""
