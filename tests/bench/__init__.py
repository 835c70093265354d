"""Benchmarks. Each module has a `main` that measures both sides in one run, and prints their ratio."""
