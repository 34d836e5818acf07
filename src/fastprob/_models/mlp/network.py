"""A ReLU network as plain arrays."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastprob._estimator.scaling import Scaling, with_centred_columns
from fastprob._kernels.normalize import log_softmax
from fastprob._native import mlp as native
from fastprob._storage.stored import Fields, require, stored_array
from fastprob._utils.memory import aligned_zeros
from fastprob._validation.checks import Doubles, Indices
from fastprob._validation.features import as_features

_BLOCK_ENTRIES = 2**20
MAX_PARAMETERS = 2**32  # Training holds five float32 copies of each: 86 GB.


class Network(NamedTuple):
    """The layers of csrc/mlp/mlp.h. They see ``(X - centers) * factors``, compressed beyond the knee."""

    sizes: Indices
    parameters: np.ndarray
    centers: Doubles
    factors: Doubles
    knee: float

    def layers(self) -> list[np.ndarray]:
        """Return a view of each layer: a row of weights for each input, and then the biases."""
        views, start = [], 0
        for (n_rows, width), n_out in zip(_padded_shapes(self.sizes), self.sizes[1:], strict=True):
            views.append(self.parameters[start : start + n_rows * width].reshape(n_rows, width)[:, :n_out])
            start += n_rows * width
        return views

    def log_proba(self, X: Any, rows: Indices | None = None) -> Doubles:
        """Sparse X must store every entry of the centred columns: see `scaling.with_centred_columns`."""
        logits, _ = native.logits(self, X, rows)
        return log_softmax(logits, out=logits)

    def logits(self, X: Any) -> Doubles:
        """For any rows. Dense ones are checked here, and sparse ones get their missing entries in blocks."""
        if isinstance(X, np.ndarray) or not (X.shape[0] and self.centers.any()):
            logits, finite = native.logits(self, X)
            if not finite:
                as_features(X, allow_sparse=False, allow_nan=False)  # It passes values that are merely huge.
            return logits
        size = math.ceil(_BLOCK_ENTRIES / np.count_nonzero(self.centers))
        blocks = (with_centred_columns(X[i : i + size], self.centers) for i in range(0, X.shape[0], size))
        return np.concatenate([native.logits(self, block)[0] for block in blocks])

    def fields(self) -> Fields:
        return {"layers": self.layers(), "centers": self.centers, "factors": self.factors, "knee": self.knee}

    def copy(self) -> "Network":
        parameters = aligned_zeros(len(self.parameters))
        parameters[:] = self.parameters
        return self._replace(parameters=parameters)


def _padded_shapes(sizes: Indices) -> list[tuple[int, int]]:
    return [(n_in + 1, native.padded_width(n_out)) for n_in, n_out in pairwise(sizes.tolist())]


def _count_parameters(sizes: Indices) -> int:
    return sum(map(math.prod, _padded_shapes(sizes)))


def initial_network(
    hidden: Sequence[int], scaling: Scaling, class_totals: Doubles, rng: np.random.Generator
) -> Network:
    """Return Glorot's uniform weights, with biases that start the outputs near the class frequencies."""
    sizes = np.array([len(scaling.centers), *hidden, len(class_totals)], np.int64)
    if (count := _count_parameters(sizes)) > MAX_PARAMETERS:
        raise ValueError(
            f"hidden_layer_sizes={tuple(hidden)} asks for {count:,} weights, padding included, and at most "
            f"{MAX_PARAMETERS:,} are allowed. Use narrower layers."
        )
    network = Network(sizes, aligned_zeros(count), *scaling)
    for layer in network.layers():
        layer[:] = (2 * rng.random(layer.shape, np.float32) - 1) * math.sqrt(6 / sum(layer.shape))
    layer[-1] = np.log(class_totals) - np.log(class_totals.max())
    return network


def stored_network(stored: Fields, n_features: int, n_outputs: int) -> Network:
    require(1 <= len(stored["layers"]) <= native.MAX_LAYERS, "the number of layers is out of range.")
    sizes, layers = [n_features], []
    for layer in stored["layers"]:
        layers.append(stored_array(layer, "a layer", np.float32, (sizes[-1] + 1, None), finite=True))
        sizes.append(layers[-1].shape[1])
    require(min(sizes) > 0 and sizes[-1] == n_outputs, "the layers do not fit the classes.")
    network = Network(
        np.array(sizes, np.int64),
        aligned_zeros(_count_parameters(np.array(sizes))),
        stored_array(stored["centers"], "the centers", np.float64, (n_features,), finite=True),
        stored_array(stored["factors"], "the scales", np.float64, (n_features,), finite=True),
        float(stored["knee"]),
    )
    require(network.knee > 0, "the knee is out of range.")
    for view, layer in zip(network.layers(), layers, strict=True):
        view[:] = layer
    return network
