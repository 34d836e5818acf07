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


@cache
def mixtures(n_rows, n_columns, n_queries=1200, n_topics=5000):
    """Unit rows and queries like embeddings of passages: a topic, 0.7 of another, and noise. Topics come in
    150 families, and the variance along the i-th principal axis falls like exp(-i / 80)."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.standard_normal((n_columns, n_columns)))[0]
    mixing = (np.exp(-np.arange(n_columns) / 160)[:, None] * rotation).astype(np.float32)
    families = rng.standard_normal((150, n_columns), np.float32)
    topics = families[rng.integers(150, size=n_topics)] + rng.standard_normal(
        (n_topics, n_columns), np.float32
    )
    X = np.empty((n_rows + n_queries, n_columns), np.float32)
    for block in np.array_split(X, len(X) // 20_000 + 1):
        first, second = topics[rng.integers(n_topics, size=(2, len(block)))]
        block[:] = (first + 0.7 * second + rng.standard_normal(block.shape, np.float32)) @ mixing
        block /= np.linalg.norm(block, axis=1, keepdims=True)
    return X[:n_rows], X[n_rows:]
