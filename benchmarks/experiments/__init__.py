"""Experiments on sensing and theory. Run one as ``python -m benchmarks.experiments.NAME``."""
