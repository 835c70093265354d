"""What the pytest suites and the benchmarks share."""
