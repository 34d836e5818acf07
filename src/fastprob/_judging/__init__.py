"""Predictions beside the truth: what `metrics`, `evaluate` and `plot` compute from."""
