"""What the kNN classifiers add to the search under them: in fitting, predicting, tuning and memory."""

import tracemalloc
from functools import cache, partial

import numpy as np
import pytest
from data import gaussian
from peers import libraries, one_at_a_time
from real_data import load
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.neighbors import KNeighborsClassifier

import fastprob as fp

K, SMOOTHING = 10, 0.01
# Each data set's bandwidth is near the one that soft-kNN chooses for it.
BANDWIDTHS = {"shuttle": 0.05, "letter": 0.5, "satellite": 0.7, "fashion": 1.4, "sentences": 0.3}
N_QUERIES = 2000
each_set = pytest.mark.parametrize("data", BANDWIDTHS)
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


def rows_of(data):
    X, y, Q, _ = load(data)
    return X, y, Q[:N_QUERIES]


def name_of(data, X, y, Q):
    return f"{data} {len(X)}x{X.shape[1]}, {y.max() + 1} classes, {len(Q)} queries"


@each_set
@libraries("fastprob", "fastprob-search", "sklearnex")
def test_knn(race, library, data):
    X, y, Q = rows_of(data)

    def call():
        if library == "fastprob-search":
            return fp.NeighborIndex(X).search(Q, K)
        if library == "fastprob":
            return fp.KNNClassifier(K, smoothing=SMOOTHING).fit(X, y).predict_proba(Q)
        peer = __import__(f"{library}.neighbors").neighbors.KNeighborsClassifier
        return peer(K, n_jobs=-1).fit(X, y).predict_proba(Q)

    race(f"kNN fit and predict: {name_of(data, X, y, Q)}", call, rounds=3, queries=len(Q))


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
        f"kNN fit and predict labels: {name_of('blobs', X, y, Q)}",
        lambda: model.fit(X, y).predict(Q),
        rounds=1,
        queries=len(Q),
    )


def soft_knn_in_pytorch(X, y, bandwidth, fused):
    """Return predict(Q): a softmax over the rows, by plain products or by the fused attention kernel."""
    import torch
    from torch.nn.functional import one_hot, pad, scaled_dot_product_attention

    rows, labels, n_classes, scale = torch.from_numpy(X), torch.from_numpy(y), y.max() + 1, 2 / bandwidth**2
    bias = (rows * rows).sum(1) * (-scale / 2)
    width = (
        max(X.shape[1], n_classes) if fused else n_classes
    )  # Attention needs keys and values of one width.
    votes = one_hot(labels, width).float() if n_classes < 500 else None
    keys = pad(rows, (0, width - X.shape[1])) if fused and width > X.shape[1] else rows

    def shares(queries):
        if fused:
            parts = pad(queries, (0, width - X.shape[1])), keys, votes, bias[None]
            return scaled_dot_product_attention(*(part[None, None] for part in parts), scale=scale)[0, 0]
        weights = torch.addmm(bias, queries, rows.T, alpha=scale).softmax(1)
        if votes is None:
            return torch.zeros(len(weights), n_classes).index_add_(1, labels, weights)
        return weights @ votes

    def predict(Q):
        torch.set_flush_denormal(True)
        found = torch.cat([shares(part) for part in torch.from_numpy(Q).split(len(Q) if fused else 128)])
        torch.set_flush_denormal(False)
        return (1 - SMOOTHING) * found[:, :n_classes].numpy() + SMOOTHING / n_classes

    return predict


def fit_soft_knn(library, X, y, bandwidth):
    if library != "fastprob":
        return soft_knn_in_pytorch(X, y, bandwidth, fused=library == "pytorch-attention")
    classes = None if np.bincount(y).all() else np.arange(y.max() + 1)
    return fp.SoftKNNClassifier(bandwidth, smoothing=SMOOTHING, classes=classes).fit(X, y).predict_proba


def race_soft_knn(race, library, data, X, y, Q, bandwidth):
    job = f"soft-kNN fit and predict: {name_of(data, X, y, Q)}"
    probs = race(job, lambda: fit_soft_knn(library, X, y, bandwidth)(Q), rounds=3, queries=len(Q))
    weights = softmax(-cdist(Q[:5], X, "sqeuclidean") / bandwidth**2, axis=1)
    want = np.array([np.bincount(y, row) for row in weights])
    np.testing.assert_allclose(probs[:5], (1 - SMOOTHING) * want + SMOOTHING / want.shape[1], rtol=1e-2)


@each_set
@libraries("fastprob", "pytorch", "pytorch-attention")
def test_soft_knn(race, library, data):
    race_soft_knn(race, library, data, *rows_of(data), BANDWIDTHS[data])


@pytest.mark.parametrize(("n_rows", "n_columns", "bandwidth"), [(30_000, 40, 3.0), (3000, 512, 5.0)])
@libraries("fastprob", "pytorch", "pytorch-attention")
def test_soft_knn_where_every_row_counts(race, library, n_rows, n_columns, bandwidth):
    """On the wide rows, the promised accuracy takes float64, and the peers stay in float32."""
    X, Q = gaussian(n_rows, n_columns, N_QUERIES)
    race_soft_knn(race, library, "gaussian", X, np.arange(len(X)) % 10, Q, bandwidth)


@pytest.mark.parametrize(
    "shape", [(30_000, 64, 3000, 1000), (30_000, 64, 20_000, 300), (30_000, 16, 10, 5)], ids=str
)
@libraries("fastprob", "pytorch")
def test_soft_knn_with_many_classes_or_few_queries(race, library, shape):
    race_soft_knn(race, library, "blobs", *blobs(*shape), 1.0)


@pytest.mark.parametrize("data", ["letter", "sentences"])
@libraries("fastprob", "pytorch")
def test_soft_knn_one_query_at_a_time(race, library, data):
    X, y, Q = rows_of(data)
    predict = fit_soft_knn(library, X, y, BANDWIDTHS[data])
    predict(Q[:200])
    race(f"soft-kNN, one query: {data} {len(X)}x{X.shape[1]}", one_at_a_time(predict, Q), queries=1)


@pytest.mark.parametrize("data", ["letter", "fashion", "sentences"])
@libraries("fastprob-search", "fastprob-knn", "fastprob-soft")
def test_tuning(race, library, data):
    """An "auto" fit should take at most three leave-one-out searches for the k that kNN chooses."""
    X, y = (part[:20_000] for part in load(data)[:2])
    k = fp.KNNClassifier().fit(X, y).n_neighbors_
    call = {
        "fastprob-search": lambda: fp.NeighborIndex(X).search(None, k),
        "fastprob-knn": partial(fp.KNNClassifier().fit, X, y),
        "fastprob-soft": partial(fp.SoftKNNClassifier().fit, X, y),
    }[library]
    race(
        f"auto fit beside one leave-one-out search: {data} {len(X)}x{X.shape[1]}", call, rounds=1, rows=len(X)
    )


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
