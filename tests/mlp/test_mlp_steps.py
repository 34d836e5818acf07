"""The C steps against float64 NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import log_softmax

import fastprob as fp
from fastprob._estimator.scaling import standardization
from fastprob._estimator.training import training_set
from fastprob._models.mlp.network import initial_network
from fastprob._models.mlp.trainer import Trainer
from fastprob._native import mlp as native


def make_trainer(n_rows, sizes, *, density=1.0, csr=False, soft=False, batch_size=None):
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, sizes[0])) * (rng.random((n_rows, sizes[0])) < density)
    classes = np.arange(sizes[-1])
    y = (
        fp.Distribution(rng.dirichlet(classes + 1.0, n_rows), classes)
        if soft
        else np.arange(n_rows) % sizes[-1]
    )
    data = training_set(sparse.csr_array(X) if csr else X, y, rng.random(n_rows) + 0.5)
    network = initial_network(sizes[1:-1], standardization(data.X), data.class_totals, rng)
    trainer = Trainer(
        network, data, np.arange(n_rows), batch_size=batch_size or n_rows, learning_rate=0.01, lam=0.01
    )
    targets = (data.soft_labels if soft else np.eye(sizes[-1])[y]) * trainer.weights[:, None]
    return trainer, (X - network.centers) * network.factors, targets


def layers_of(trainer, values):
    return [layer.astype(float) for layer in trainer.network._replace(parameters=values).layers()]


def forward(layers, X):
    inputs = []
    for layer in layers:
        inputs.append(np.column_stack([np.maximum(X, 0) if inputs else X, np.ones(len(X))]))
        X = inputs[-1] @ layer
    return inputs, log_softmax(X, axis=1)


def gradients(layers, X, targets, batch_size, lam):
    inputs, log_probs = forward(layers, X)
    errors, found = (np.exp(log_probs) * targets.sum(axis=1, keepdims=True) - targets) / batch_size, []
    for layer, rows in zip(layers[::-1], inputs[::-1], strict=True):
        found.insert(0, rows.T @ errors)
        found[0][:-1] += lam * layer[:-1]
        errors = (errors @ layer.T * (rows > 0))[:, :-1]
    return found


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("csr", [False, True])
def test_gradient_matches_finite_differences(tier, soft, csr):
    trainer, X, targets = make_trainer(30, [4, 6, 5, 3], density=0.7, csr=csr, soft=soft)
    layers = layers_of(trainer, trainer.network.parameters)

    def objective():
        penalty = trainer.lam / 2 * sum((layer[:-1] ** 2).sum() for layer in layers)
        return penalty - (targets * forward(layers, X)[1]).sum() / len(X)

    native.train(trainer, trainer.rows)
    # After one step, Adam's mean is a tenth of the gradient.
    for layer, found in zip(layers, layers_of(trainer, 10 * trainer.means), strict=True):
        for index in np.ndindex(layer.shape):
            before = objective()
            layer[index] += 1e-7
            assert_allclose(found[index], (objective() - before) / 1e-7, atol=1e-6)


@pytest.mark.parametrize(
    ("n_rows", "sizes", "density", "csr"),
    [
        (3, [1, 1, 2], 1, False),
        (50, [7, 3], 1, False),
        (201, [300, 100, 10], 0.3, False),
        (201, [300, 100, 10], 1, False),
        (130, [96, 128, 129, 33], 0.5, False),
        (333, [47, 260, 16, 64, 130], 0.1, False),
        (100, [500, 150, 4], 0.2, True),
        (100, [200, 5], 0.2, True),
    ],
)
def test_forward_and_backward_at_every_edge(tier, n_rows, sizes, density, csr):
    trainer, X, targets = make_trainer(n_rows, sizes, density=density, csr=csr)
    layers = layers_of(trainer, trainer.network.parameters)
    log_probs = forward(layers, X)[1]
    assert_allclose(trainer.network.log_proba(trainer.X), log_probs, atol=1e-5)
    assert_allclose(native.train(trainer, trainer.rows), -(targets * log_probs).sum(), rtol=1e-5)
    expected = gradients(layers, X, targets, n_rows, trainer.lam)
    for found, gradient in zip(layers_of(trainer, 10 * trainer.means), expected, strict=True):
        assert_allclose(found, gradient, atol=1e-6)


@pytest.mark.parametrize("csr", [False, True])
def test_steps_are_adam(tier, csr):
    trainer, X, targets = make_trainer(100, [9, 20, 7, 3], csr=csr, batch_size=30)
    layers = layers_of(trainer, trainer.network.parameters)
    means, squares = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    for step, rows in enumerate(np.split(trainer.rows, [30, 60, 90]), 1):
        slopes = gradients(layers, X[rows], targets[rows], 30, trainer.lam)
        for layer, mean, square, slope in zip(layers, means, squares, slopes, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.001 * (slope**2 - square)
            layer -= 0.01 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    trainer.run_epoch(type("InOrder", (), {"permutation": staticmethod(np.copy)}))
    for found, layer in zip(layers_of(trainer, trainer.network.parameters), layers, strict=True):
        assert_allclose(found, layer, atol=2e-5)


def test_a_row_gives_the_same_logits_in_any_batch(tier):
    trainer, _, _ = make_trainer(120, [150, 100, 70, 5], density=0.6)
    together = native.logits(trainer.network, trainer.X)[0]
    assert_array_equal(together, [native.logits(trainer.network, row[None])[0][0] for row in trainer.X])
