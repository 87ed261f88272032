"""Measurements of asyncjobs: see `python -m benchmarks --help`."""
