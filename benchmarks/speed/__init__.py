"""Speed comparisons with other libraries: `make bench`, or `python -m benchmarks.speed --help`."""
