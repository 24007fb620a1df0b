"""Benchmarks of the release sidecar. Start them with tests/bench/run and tests/bench/limits."""
