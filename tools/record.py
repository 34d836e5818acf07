"""Record the exact answers and the time of every public path, and compare two records.

    python tools/record.py record before.npz     with one build installed
    python tools/record.py record after.npz      with another
    python tools/record.py compare before.npz after.npz

`compare` lists each path whose bits changed or whose time moved, and fails on a change beyond rounding.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

import fastprob as fp

Path = tuple[str, Callable[[], Any]]
TIMED_SECONDS = 0.05
NOTABLE_RATIO = 1.3
ROUNDING = 1e-3  # Of the largest answer. An iterative float32 fit amplifies a moved sum this far.


def clusters(n: int, d: int, n_classes: int, dtype: str, rank: int | None = None) -> tuple[Any, Any]:
    rng, y = np.random.default_rng(d), np.arange(n) % n_classes
    X = rng.normal(size=(n_classes, rank or d))[y] * 2 / np.sqrt(rank or d) + rng.normal(size=(n, rank or d))
    return (X @ rng.normal(size=(rank, d)) + rng.normal(size=(n, d)) if rank else X).astype(dtype), y


def kernel_paths(dtype: str) -> Iterator[Path]:
    for shape in (20_000, 10), (300, 1000), (4, 100_000):
        x = 3 * np.random.default_rng(0).normal(size=shape).astype(dtype)
        y, weights = np.arange(len(x)) % 4, np.linspace(0, 2, len(x))
        for function in fp.softmax, fp.log_softmax, fp.logsumexp:
            for axis in -1, 0:
                yield f"{function.__name__} {shape} axis {axis}", partial(function, x, axis)
        yield f"top_k {shape}", partial(fp.top_k, x, 5)
        yield f"loss {shape}", partial(fp.cross_entropy_loss, x, y, reduction="none")
        yield f"gradient {shape}", partial(fp.cross_entropy_grad, x, y, sample_weight=weights)
        yield f"smoothed {shape}", partial(fp.cross_entropy_grad, x, y, label_smoothing=0.1)
        yield f"soft labels {shape}", partial(fp.cross_entropy_grad, x, fp.softmax(x[::-1]))
    yield "sigmoids", lambda: [fp.log_sigmoid(x), fp.logit(fp.sigmoid(x))]
    yield "binary loss", partial(fp.binary_cross_entropy_grad, x, x[::-1] > 0)


def search_paths(dtype: str) -> Iterator[Path]:
    def search(X: Any, metric: str, n_queries: int) -> Any:
        index, queries = fp.NeighborIndex(X[n_queries:], metric=metric), X[:n_queries]
        return [*index.search(queries, 8), *index.soft_search(queries[:20], 2, bandwidth=float(X.std()))]

    for n, d, rank in (30_000, 3, None), (8000, 24, None), (8000, 128, None), (6000, 400, 20):
        X = clusters(n, d, 5, dtype, rank)[0]
        for metric in "euclidean", "cosine", "manhattan":
            for n_queries in 1, 600:
                yield f"search {X.shape} {metric} {n_queries}", partial(search, X, metric, n_queries)


def model_paths(dtype: str) -> Iterator[Path]:
    def fit(make: Callable[[], Any], X: Any, y: Any, weights: Any = None) -> Any:
        model = make().fit(X[300:], y[300:], None if weights is None else weights[300:])
        return [model.predict_proba(X[:300]), fp.evaluate({"": model}, X[:300], y[:300])[""].average_nll]

    linear = {
        "logistic": fp.LogisticRegression,
        "lasso": partial(fp.LogisticRegression, 0.01, l1_ratio=1.0),
        "network": partial(fp.MLPClassifier, (100, 20), max_epochs=3),
    }
    others = {
        "knn": fp.KNNClassifier,
        "soft-knn": fp.SoftKNNClassifier,
        "tree": fp.TreeClassifier,
        "constant": fp.ConstantClassifier,
    }
    for n, d, n_classes in (4000, 12, 2), (2500, 100, 10):
        X, y = clusters(n, d, n_classes, dtype)
        for name, make in (linear | others).items():
            yield f"{name} {X.shape}", partial(fit, make, X, y)
            yield f"{name} {X.shape} weighted, rounded", partial(fit, make, X.round(), y, np.arange(n) % 3.0)
    for name, make in linear.items():
        yield f"{name} sparse", partial(fit, make, sparse.csr_array(X * (X > 1)), y)
    yield "logistic wide", partial(fit, partial(fp.LogisticRegression, 0.1), *clusters(500, 3000, 3, dtype))
    yield "conformal", lambda: fp.ConformalClassifier(fp.KNNClassifier(5)).fit(X, y).predict_set(X[:300])
    yield "embedding", lambda: fp.EmbeddingClassifier().fit(X, y).predict_list(X[:300], 3)


def record(path: str, only: str) -> None:
    warnings.simplefilter("ignore")
    arrays = {}
    for dtype in "float32", "float64":
        for paths in kernel_paths, search_paths, model_paths:
            for name, call in paths(dtype):
                times: list[float] = []
                while only in name and sum(times) < TIMED_SECONDS:
                    start = time.process_time()
                    result = call()
                    times.append(time.process_time() - start)
                if times:
                    parts = result if isinstance(result, list | tuple) else [result]
                    arrays[f"{name} {dtype}"] = np.concatenate([[min(times)], *map(np.ravel, parts)])
    np.savez(path, **arrays)


def compare(first: str, second: str) -> bool:
    before, after, is_same = np.load(first), np.load(second), True
    for name in after:
        old, new = before[name], after[name]
        ratio, change = new[0] / old[0], abs(new[1:] - old[1:]).max() / abs(old[1:]).max()
        is_same &= change <= ROUNDING
        if change or not 1 / NOTABLE_RATIO < ratio < NOTABLE_RATIO:
            print(f"{name:60} CPU time x {ratio:.2f}, answers off by {change:.1e}")
    print(f"{len(after)} paths, and", "none" if is_same else "some", "changed beyond rounding")
    return is_same


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("files", nargs="+")
    parser.add_argument("--only", default="", help="record only the paths whose names contain this")
    args = parser.parse_args()
    if args.action == "record":
        record(args.files[0], args.only)
    else:
        sys.exit(not compare(*args.files))
