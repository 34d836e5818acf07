"""Seeded synthetic rows, for memory limits and for shapes that `real_data.py` lacks."""

from functools import cache

import numpy as np


@cache
def clustered(n_rows, n_columns, n_classes=10, n_queries=4000, dtype="float32"):
    """Rows, labels and queries from overlapping classes. As in real features, the variance along the i-th
    principal axis falls like i ** -1.4."""
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows + n_queries)
    hidden = rng.standard_normal((len(y), n_columns), np.float32)
    hidden += rng.standard_normal((n_classes, n_columns), np.float32)[y]
    rotation = np.linalg.qr(rng.standard_normal((n_columns, n_columns)))[0]
    X = hidden @ (np.arange(1, n_columns + 1)[:, None] ** -0.7 * rotation).astype(np.float32)
    return X[:n_rows].astype(dtype), y[:n_rows], X[n_rows:].astype(dtype)


@cache
def gaussian(n_rows, n_columns, n_queries=4000, dtype="float32"):
    """Rows and queries without any structure: the hardest case for every bound."""
    X = np.random.default_rng(0).standard_normal((n_rows + n_queries, n_columns), dtype)
    return X[:n_rows], X[n_rows:]
