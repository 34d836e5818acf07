"""The blend's weights and the kernel member, against float64 references."""

import numpy as np
import pytest
from catalog import blobs
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

from fastprob._auto import kernel
from fastprob._auto.blend import Blender
from fastprob._estimator.training import training_set


def test_the_blend_recovers_true_weights_and_drops_noise():
    rng, log_prior = np.random.default_rng(0), np.log([0.5, 0.3, 0.2])
    first, second, noise = rng.normal(size=(3, 10_000, 3))
    labels = (log_prior + 1.5 * first + 0.5 * second + rng.gumbel(size=first.shape)).argmax(axis=1)
    blender = Blender(labels, None, log_prior, len(labels))
    blender.evidence = {"first": first, "second": second, "noise": noise}
    blend, gains = blender.select("first")
    assert blend.weights == pytest.approx({"first": 1.5, "second": 0.5}, abs=0.06)
    assert gains["first"] > 5 * gains["second"] > 0


def test_few_rows_without_a_miss_do_not_sharpen_the_blend():
    labels = np.arange(20) % 2
    blender = Blender(labels, None, np.log([0.5, 0.5]), len(labels))
    blender.evidence = {"sure": 3 * np.eye(2)[labels]}
    assert 1 < blender.select("sure")[0].weights["sure"] < 1.2


@pytest.mark.parametrize("n_classes", [2, 4])
def test_kernel_ridge_solves_its_equations(monkeypatch, tier, n_classes):
    monkeypatch.setattr(kernel, "_RIDGES", (0.1,))
    (X, y), queries = blobs(75, 4, n_classes, np.float32), blobs(9, 4, n_classes, np.float32, seed=1)[0]
    weights, rows = np.linspace(0.1, 1.9, 75), np.arange(75)
    model, held_out = kernel.fit_kernel_ridge(
        training_set(X, y, weights), [(rows[20:], rows[:20])], lambda: 0
    )

    def scores(queries, X, y, weights):
        own, other = ((1 + r) * np.exp(-r) for r in (cdist(Z, X) / model.bandwidth for Z in (X, queries)))
        Y = np.eye(n_classes)[y] - np.bincount(y, weights) / weights.sum()
        return other @ np.linalg.solve(own + np.diag(0.1 / weights), Y)

    expected = scores(queries, X, y, weights)
    temperature = np.diff(model.log_proba(queries) - model.intercepts)[0, 0] / np.diff(expected)[0, 0]
    for got, wanted in (
        (model.log_proba(queries), expected),
        (held_out, scores(X[:20], X[20:], y[20:], weights[20:])),
    ):
        assert_allclose(got, log_softmax(model.intercepts + temperature * wanted, axis=1), atol=5e-3)
    with pytest.raises(ValueError, match="the kernel's rows has shape"):
        model.checked(5, n_classes)
