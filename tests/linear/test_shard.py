"""The passes over the rows, against float64 formulas and finite differences."""

import functools
import operator

import numpy as np
import pytest
from linear.cases import as_layout, log_proba, make_rows
from numpy.testing import assert_allclose, assert_array_equal

from fastprob._estimator.training import TrainingSet
from fastprob._models.linear.curvature import Cholesky
from fastprob._models.linear.rows import Transform
from fastprob._models.linear.shard import Shard, padded_length

LAYOUTS = ["f4", "f8", "csr-f4", "csr-f8"]


class Case:
    def __init__(self, n, d, n_classes, layout="f8", dtype=np.float64, soft=False):
        rng = np.random.default_rng(1)
        X, y = make_rows(n, d, n_classes, density=0.6)
        X = X.astype("f4").astype("f8")
        weights = rng.uniform(0.5, 2, n)
        labels = rng.dirichlet(np.ones(n_classes), n) if soft else np.eye(n_classes)[y]
        center = np.zeros(d) if "csr" in layout else rng.integers(-4, 4, d) / 8
        scale, prior = rng.integers(4, 9, d) / 8, rng.uniform(0, 0.01, n_classes)
        self.transform = Transform(center, scale, 1.0, dtype, prior, weights.sum())
        data = TrainingSet(as_layout(X, layout), np.arange(n_classes), y, weights, labels if soft else None)
        self.shard, self.X, self.shares = Shard(data), X, weights / weights.sum()
        self.rows = self.shard.transformed(self.transform)
        self.Z, self.targets = np.c_[(X - center) * scale, np.ones(n)], (1 - prior.sum()) * labels + prior
        self.theta = (rng.standard_normal((d + 1, 1 if n_classes == 2 else n_classes)) / d**0.5).astype(dtype)

    def differences(self, function, step=1e-5):
        moves = step * np.eye(self.theta.size).reshape(-1, *self.theta.shape)
        return np.array([function(self.theta + move) - function(self.theta - move) for move in moves]) / (
            2 * step
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_loss_and_gradient_at_every_edge_of_the_tiles(tier, layout, dtype):
    shapes = [(2, 1, 2), (7, 3, 3), (33, 8, 2), (65, 15, 7), (100, 16, 10), (131, 70, 2), (90, 5, 77)]
    for i, shape in enumerate([*shapes, (40, 900, 3), (2500, 33, 4)]):
        case = Case(*shape, layout, dtype, soft=i % 2 == 1)
        log_p = log_proba(case.Z @ case.theta)
        residuals = (np.exp(log_p) - case.targets)[:, -case.theta.shape[1] :] * case.shares[:, None]
        for _ in range(2):  # The first pass also measures the rows.
            loss, gradient = case.rows.loss_and_gradient(case.theta)
            assert_allclose(loss, -case.shares @ (case.targets * log_p).sum(1), rtol=20 * np.finfo(dtype).eps)
            assert_allclose(gradient, case.Z.T @ residuals, atol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("layout", ["f8", "csr-f8"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_gradient_and_hessian_match_finite_differences(tier, layout, n_classes):
    case = Case(150, 18, n_classes, layout)
    theta, order = case.theta, case.theta.size
    assert_allclose(
        case.rows.loss_and_gradient(theta)[1].ravel(), case.differences(case.rows.loss), atol=1e-9
    )
    want = case.differences(lambda moved: case.rows.loss_and_gradient(moved)[1].ravel())
    # The last pass was at other parameters, so this also shows that the cache is keyed.
    got = case.rows.hessian(theta, 1, n_classes > 2)[0, :order, :order]
    assert_allclose(np.triu(got), np.triu(want), atol=1e-9)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_blocks_agree_with_the_diagonal_and_with_a_sample(tier, layout):
    case = Case(6000, 20, 3, layout, np.float32)
    whole, sampled = (np.triu(case.rows.hessian(case.theta, share, False)[:, :21, :21]) for share in (1, 0.3))
    first, second = case.rows.curvature_sums(case.theta)
    assert_allclose(first, whole[:, :, 20].T, atol=1e-5)
    assert_allclose(second, np.einsum("kjj->jk", whole), rtol=1e-4)
    assert_allclose(sampled, whole, atol=0.1 * whole.max())


@pytest.mark.parametrize("layout", ["f8", "csr-f8"])
def test_reports_add_over_shards_even_empty_ones(layout):
    case = Case(200, 6, 3, layout)
    parts = [case.shard.take(rows) for rows in np.split(np.arange(200), [0, 1, 70])]

    def total(reports):
        return functools.reduce(operator.add, reports)

    moments, mean = total(part.moments() for part in parts), case.shares @ case.X
    assert_allclose(moments.mean, mean)
    assert_allclose(moments.deviation**2, case.shares @ (case.X - mean) ** 2)
    assert_allclose(
        total(part.statistics() for part in parts).class_totals, case.shard.statistics().class_totals
    )
    for report in (
        lambda rows: rows.loss(case.theta),
        lambda rows: rows.loss_and_gradient(case.theta)[1],
        lambda rows: np.array(rows.curvature_sums(case.theta)),
        lambda rows: rows.hessian(case.theta, 1, True),
    ):
        assert_allclose(
            total(report(part.transformed(case.transform)) for part in parts), report(case.rows), atol=1e-14
        )


def test_folds_share_out_each_class():
    shard = Case(203, 20, 3).shard  # Wide enough that no row repeats.
    held_out = [test for _, test in shard.folds(5, 5)]
    assert_array_equal(np.sort(np.concatenate([part._selected for part in held_out])), np.arange(203))
    assert np.ptp([np.bincount(part._encoded) for part in held_out], axis=0).max() <= 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", [1, 7, 48, 49, 330])
def test_cholesky_solves_each_block(tier, order, dtype):
    rng = np.random.default_rng(0)
    roots, vectors = rng.standard_normal((2, order, 2 * order)), rng.standard_normal((order, 2))
    matrices = roots @ roots.transpose(0, 2, 1) / order
    blocks = np.zeros((2, padded_length(order), padded_length(order)), dtype)
    blocks[:, :order, :order] = np.triu(matrices)
    got = Cholesky(blocks, np.full(order, 0.5, dtype)).solve(vectors.astype(dtype))
    want = np.linalg.solve(matrices + 0.5 * np.eye(order), vectors.T[:, :, None])[:, :, 0].T
    assert_allclose(got, want, atol=1000 * np.finfo(dtype).eps)
