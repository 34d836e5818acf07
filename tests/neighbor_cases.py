"""Hostile data for the neighbour tests, and the plain float64 scan that they are held to."""

import numpy as np
from numpy.testing import assert_array_equal

from fastprob._index import planner, transform


def _low_rank(rng, n, d):
    return rng.standard_normal((n, 4)) @ rng.standard_normal((4, d)) + 0.05 * rng.standard_normal((n, d))


def _outliers(rng, n, d):
    X = _low_rank(rng, n, d)
    X[::17] *= 10.0 ** rng.integers(2, 30, (len(X[::17]), 1))
    return X


def _with_zeros(rng, n, d):
    return rng.standard_normal((n, d)) * (rng.random((n, d)) < 2 / d) * (rng.random((n, 1)) < 0.9)


KINDS = {
    "gaussian": lambda rng, n, d: rng.standard_normal((n, d)),
    "low rank": _low_rank,
    "offset": lambda rng, n, d: _low_rank(rng, n, d) + 1e6,
    "far clusters": lambda rng, n, d: rng.standard_normal((n, d)) + 1e7 * rng.integers(3, size=(n, 1)),
    "outliers": _outliers,
    "uneven scales": lambda rng, n, d: rng.standard_normal((n, d)) * np.logspace(-6, 6, d),
    "duplicates": lambda rng, n, d: rng.standard_normal((7, d))[rng.integers(7, size=n)],
    "ties": lambda rng, n, d: rng.integers(3, size=(n, d)) / 3,
    "signs": lambda rng, n, d: rng.choice([-1.0, 1.0], (n, 1)) * (1 + 0.01 * rng.random((n, d))),
    "constant": lambda rng, n, d: np.full((n, d), 0.1),
    "sparse": _with_zeros,
    "tiny": lambda rng, n, d: _low_rank(rng, n, d) * 1e-40,
    "huge": lambda rng, n, d: _low_rank(rng, n, d) * 1e35,
}


def hostile(kind, seed, n, m, d, dtype):
    """Return rows and queries. Some queries are stored rows, and some lie far outside their range."""
    points = KINDS[kind](np.random.default_rng(seed), n + m, d)
    X, Q = points[:n], points[n:]
    Q[1::7] = X[0]
    if kind != "huge":
        Q[5::11] *= 50
    return X.astype(dtype), Q.astype(dtype)


def _primitive(X):
    """Divide each row by the greatest common divisor of its significands."""
    common = np.gcd.reduce((np.frexp(X)[0] * 2**53).astype(np.int64), axis=-1, keepdims=True)
    return X / np.where(common, 2 * np.frexp(common)[0], 1)


def _cosine_rdists(X, q):
    lengths, length = np.sqrt((X * X).sum(axis=1)), np.sqrt((q * q).sum())
    with np.errstate(invalid="ignore"):
        cosines = np.nan_to_num((X * q).sum(axis=1) / (lengths * length))
        chords = np.square(q / length - X / lengths[:, None]).sum(axis=1)
    return np.where(cosines > 0.999, chords * (chords >= 2.0**-94), 2 - 2 * np.maximum(cosines, -1))


def all_rdists(X, Q, metric):
    """NumPy sums a contiguous row in the order that the index documents."""
    rdists = {
        "euclidean": lambda X, q: np.square(X - q).sum(axis=1),
        "manhattan": lambda X, q: np.abs(X - q).sum(axis=1),
        "inner_product": lambda X, q: 0 - (X * q).sum(axis=1),
        "cosine": _cosine_rdists,
    }[metric]
    X, Q = np.ascontiguousarray(X, float), np.asarray(Q, float)
    if metric == "cosine":
        X, Q = _primitive(X), _primitive(Q)
    return np.array([rdists(X, q) for q in Q])


def plain_scan(X, Q, k, metric="euclidean"):
    rdists = all_rdists(X, X if Q is None else Q, metric)
    if Q is None:
        np.fill_diagonal(rdists, np.nan)
    ids = np.argsort(rdists, axis=1, kind="stable")[:, :k]
    rdists = np.take_along_axis(rdists, ids, axis=1)
    return np.sqrt(rdists) if metric == "euclidean" else rdists / 2 if metric == "cosine" else rdists, ids


def _principal_components(rows):
    fitted = TRANSFORMS["boxes"](rows)
    if fitted.axes is None or not any(fitted.quantized_widths):
        return fitted
    sample = transform.transformed_sample(rows, transform.plain_transform(rows), 256)
    return transform.with_quantized_projection(fitted, transform.principal_axes(sample, 32))


# For planner.force: each kind of transform, whether or not the planner would choose it.
TRANSFORMS = {
    "float tile": transform.plain_transform,
    "quantized": lambda rows: transform.with_quantized(transform.plain_transform(rows), rows),
    "boxes": lambda rows: transform.with_coords(transform.plain_transform(rows), rows, 1, 1),
    "principal components": _principal_components,
}


def plans_for(d):
    """Return the arguments of planner.force for each strategy that can search d columns."""
    plans = [{"strategy": "batched scan", "transform": make} for make in TRANSFORMS.values()]
    return [*plans, {"strategy": "brute force"}] + [{"strategy": "kd-tree"}] * (d <= planner.FEW_DIMENSIONS)


def assert_same(found, wanted):
    for got, want in zip(found[::-1], wanted[::-1], strict=True):
        assert_array_equal(got, want, strict=True)


def scan_among(X, numbers, Q, k, metric="euclidean"):
    distances, places = plain_scan(X[numbers], Q, k, metric)
    return distances, numbers[places]


def scan_within(X, numbers, Q, radius, metric="euclidean"):
    distances, found = scan_among(X, numbers, Q, len(numbers), metric)
    inside = distances <= radius
    return distances[inside], found[inside], np.append(0, inside.sum(axis=1).cumsum())
