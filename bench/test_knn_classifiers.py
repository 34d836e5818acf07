"""What the kNN classifiers add to the search under them: in fitting, predicting, tuning and memory."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
from peers import libraries
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.neighbors import KNeighborsClassifier

import fastprob as fp

K, SMOOTHING = 10, 0.01
# Rows, columns, classes and, if not 4,000, queries. Each shape comes again with ten times the rows.
SHAPES = [(16_000, 16, 26), (160_000, 16, 26), (10_000, 256, 100), (100_000, 256, 100)]
each_shape = pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: "x".join(map(str, shape)))
each_kind = pytest.mark.parametrize("kind", [fp.KNNClassifier, fp.SoftKNNClassifier], ids=["knn", "soft"])


@cache
def blobs(n_rows, n_columns, n_classes, n_queries=4000):
    """Overlapping classes near a subspace of 8 dimensions, as real features tend to lie."""
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows + n_queries)
    hidden = 2 * rng.standard_normal((n_classes, 8))[y] + rng.standard_normal((len(y), 8))
    X = 0.3 / n_columns**0.5 * rng.standard_normal((len(y), n_columns), np.float32)
    X += hidden @ np.linalg.qr(rng.standard_normal((n_columns, 8)))[0].T
    return X[:n_rows], y[:n_rows], X[n_rows:]


@each_shape
@libraries("fastprob", "fastprob-search", "sklearn", "sklearnex")
def test_knn(race, library, shape):
    X, y, Q = blobs(*shape)

    def call():
        if library == "fastprob-search":
            return fp.NeighborIndex(X).search(Q, K)
        if library == "fastprob":
            return fp.KNNClassifier(K, smoothing=SMOOTHING).fit(X, y).predict_proba(Q)
        peer = __import__(f"{library}.neighbors").neighbors.KNeighborsClassifier
        return peer(K, n_jobs=-1).fit(X, y).predict_proba(Q)

    race(f"kNN fit and predict {shape}", call, rounds=3, queries=len(Q))


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@libraries("fastprob", "sklearn")
def test_labels_among_very_many_classes(race, library):
    X, y, Q = blobs(500_000, 16, 250_000, 2000)
    model = (
        fp.KNNClassifier(K, smoothing=SMOOTHING)
        if library == "fastprob"
        else KNeighborsClassifier(K, n_jobs=-1)
    )
    race(
        "kNN fit and predict labels, 250,000 classes",
        lambda: model.fit(X, y).predict(Q),
        rounds=1,
        queries=len(Q),
    )


@pytest.mark.parametrize(
    "shape", [*SHAPES, (30_000, 64, 3000, 1000), (30_000, 64, 20_000, 300), (30_000, 16, 10, 5)], ids=str
)
@libraries("fastprob", "pytorch")
def test_soft_knn(race, library, shape):
    X, y, Q = blobs(*shape)
    classes = None if np.bincount(y, minlength=shape[2]).all() else np.arange(shape[2])

    def ours():
        return fp.SoftKNNClassifier(1.0, smoothing=SMOOTHING, classes=classes).fit(X, y).predict_proba(Q)

    def pytorch():
        import torch

        rows, labels = torch.from_numpy(X), torch.from_numpy(y)
        torch.set_flush_denormal(True)
        bias = -(rows * rows).sum(1)
        votes = torch.eye(shape[2])[labels] if shape[2] < 500 else None

        def add_up(weights):
            if votes is None:
                return torch.zeros(len(weights), shape[2]).index_add_(1, labels, weights)
            return weights @ votes

        shares = [
            add_up(torch.addmm(bias, part, rows.T, alpha=2).softmax(1)) for part in torch.tensor(Q).split(256)
        ]
        torch.set_flush_denormal(False)
        return (1 - SMOOTHING) * torch.cat(shares).numpy() + SMOOTHING / shape[2]

    probs = race(
        f"soft-kNN fit and predict {shape}",
        ours if library == "fastprob" else pytorch,
        rounds=3,
        queries=len(Q),
    )
    want = np.array(
        [np.bincount(y, row, shape[2]) for row in softmax(-cdist(Q[:5], X, "sqeuclidean"), axis=1)]
    )
    np.testing.assert_allclose(probs[:5], (1 - SMOOTHING) * want + SMOOTHING / shape[2], rtol=2e-3)


@each_shape
@libraries("fastprob-search", "fastprob-knn", "fastprob-soft")
def test_tuning(race, library, shape):
    """An "auto" fit should take at most three leave-one-out searches for the k that kNN chooses."""
    X, y, _ = blobs(*shape)
    k = fp.KNNClassifier().fit(X, y).n_neighbors_
    calls = {
        "fastprob-search": lambda: fp.NeighborIndex(X).search(None, k),
        "fastprob-knn": lambda: fp.KNNClassifier().fit(X, y),
        "fastprob-soft": lambda: fp.SoftKNNClassifier().fit(X, y),
    }
    race(f"auto fit beside one leave-one-out search {shape}", calls[library], rounds=3, rows=len(X))


@each_kind
@pytest.mark.parametrize("n_queries", [40_000, 400_000])
def test_memory_beyond_the_output_is_bounded(kind, n_queries, record_property):
    X, y, Q = blobs(2000, 16, 26, n_queries)
    model = kind(K if kind is fp.KNNClassifier else 1.0, smoothing=SMOOTHING).fit(X, y)
    tracemalloc.start()
    output = model.predict_proba(Q)
    extra = tracemalloc.get_traced_memory()[1] - output.nbytes
    tracemalloc.stop()
    record_property("extra_bytes", extra)
    assert extra < 64e6
