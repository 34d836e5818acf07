"""One of each model and of each kind of call, for the tests that hold for all of them."""

from functools import partial

import numpy as np

import fastprob as fp

# Each is made on demand, so that a child process loads only what it uses.
PROBABILISTIC = {
    "constant": lambda: fp.ConstantClassifier(),
    "knn": lambda: fp.KNNClassifier(),
    "soft-knn": lambda: fp.SoftKNNClassifier(),
    "learned-metric": lambda: fp.SoftKNNClassifier(metric="learned"),
    "tree": lambda: fp.TreeClassifier(),
    "boosted": lambda: fp.BoostedTreesClassifier(12, learning_rate=0.3, min_samples_leaf=3),
    "logistic": lambda: fp.LogisticRegression(),
    "lasso": lambda: fp.LogisticRegression(0.01, l1_ratio=1.0),
    "mlp": lambda: fp.MLPClassifier((12,), max_epochs=4),
    "auto": lambda: fp.AutoClassifier(cv=2),
}
MODELS = {
    **PROBABILISTIC,
    "embedding": lambda: fp.EmbeddingClassifier(),
    "conformal": lambda: fp.ConformalClassifier(fp.LogisticRegression(0.01), coverage=0.5),
    "calibrated": lambda: fp.CalibratedClassifier(fp.LogisticRegression(0.01), method="temperature", cv=2),
}
# For the tests that would spend long on AutoClassifier, only to test its members again.
SINGLE_MODELS = [name for name in MODELS if name != "auto"]

# A few epochs are enough to test with, but not to converge.
UNCONVERGED = "ignore::sklearn.exceptions.ConvergenceWarning"


def blobs(n, d=5, n_classes=3, dtype=np.float64, seed=0):
    """Return overlapping clusters and their labels. The centres do not depend on the seed."""
    centres = np.random.default_rng(d).normal(size=(n_classes, d)) * 3 / np.sqrt(d)
    y = np.arange(n) % n_classes
    return (centres[y] + np.random.default_rng(seed).normal(size=(n, d))).astype(dtype), y


def fitted(name, X, y):
    return fp.NeighborIndex(X) if name == "index" else MODELS[name]().fit(X, y)


def answers(model, X):
    """Return all that a fitted model or an index says about X, as a list of arrays."""
    if hasattr(model, "soft_search"):
        return [*model.search(X, 3), *model.soft_search(X, 2, bandwidth=1.0)]
    methods = [name for name in ("predict", "predict_proba", "predict_set") if hasattr(model, name)]
    return [*(getattr(model, name)(X) for name in methods), model.predict_list(X, 2)]


def assert_identical(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def assert_close(actual, expected, rtol):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=rtol)


def calls(n):
    """Return, by name, calls without arguments that cover the library. Each gives a list of arrays."""
    X, y = blobs(n, 24, dtype=np.float32)
    logits, target = blobs(n, 100, 100, np.float32)
    return {
        "softmax": lambda: [fp.softmax(logits), fp.log_softmax(logits, axis=0), fp.logsumexp(logits, None)],
        "sigmoid": lambda: [fp.logit(fp.sigmoid(logits)), fp.log_sigmoid(logits)],
        "top_k": lambda: fp.top_k(logits, 5),
        "cross_entropy": lambda: fp.cross_entropy_grad(logits, target),
        "binary_cross_entropy": lambda: fp.binary_cross_entropy_grad(logits, logits > 0),
        **{name: partial(_fit_and_answer, name, X, y) for name in ("index", *SINGLE_MODELS)},
    }


def _fit_and_answer(name, X, y):
    return answers(fitted(name, X, y), X)
