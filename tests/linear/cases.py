"""Data and float64 references that the tests of logistic regression share."""

import numpy as np
from scipy import sparse, special


def make_rows(n=300, d=5, n_classes=3, *, correlation=0.0, density=1.0, signal=1.5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    for j in range(1, d if correlation else 0):
        X[:, j] = correlation * X[:, j - 1] + (1 - correlation**2) ** 0.5 * X[:, j]
    if density < 1:
        X *= rng.random((n, d)) < density
    scores = X @ rng.standard_normal((d, n_classes)) * signal / (d * density) ** 0.5
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    y[:n_classes] = np.arange(n_classes)
    return X, y


def as_layout(X, layout):
    return sparse.csr_array(X.astype(layout[-2:])) if layout.startswith("csr") else X.astype(layout)


def log_proba(scores):
    return special.log_softmax(np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores, axis=1)


def objective(model, X, y, lam, l1_ratio=0.0, weights=None):
    W = model.coef_.astype("f8")
    losses = -log_proba(X.astype("f8") @ W.T + model.intercept_)[np.arange(len(y)), y]
    return np.average(losses, weights=weights) + lam * (
        l1_ratio * abs(W).sum() + (1 - l1_ratio) / 2 * (W * W).sum()
    )
