"""Training a ReLU network with Adam, and predicting with it."""

from functools import cache, partial
from itertools import pairwise

import numpy as np
import pytest
from peers import libraries
from sklearn import neural_network

import fastprob as fp

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

EPOCHS, BATCH_SIZE, CLASSES = 3, 200, 10
# rows, columns, share of zeros, hidden layers
SHAPES = {
    "half-blank": (20_000, 784, 0.5, (100,)),
    "full": (20_000, 784, 0, (100,)),
    "deep": (10_000, 128, 0, (256, 256, 256)),
    "small": (20_000, 16, 0, (32,)),
}


@cache
def table(shape):
    n_rows, n_columns, zeros, _ = SHAPES[shape]
    rng = np.random.default_rng(0)
    X = np.maximum(rng.random((n_rows, n_columns), "f4") - np.float32(zeros), 0)
    return X, X[:, :CLASSES].argmax(axis=1)


def estimator(library, hidden):
    if library == "sklearn":
        return neural_network.MLPClassifier(hidden, batch_size=BATCH_SIZE, max_iter=EPOCHS)
    return fp.MLPClassifier(hidden, batch_size=BATCH_SIZE, max_epochs=EPOCHS, early_stopping=False)


def fit_pytorch(hidden, X, y):
    import torch

    X, y = torch.from_numpy(X), torch.from_numpy(y)
    layers = [torch.nn.Linear(*pair) for pair in pairwise([X.shape[1], *hidden, CLASSES])]
    network = torch.nn.Sequential(*[part for layer in layers for part in (torch.nn.ReLU(), layer)][1:])
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(X)).split(BATCH_SIZE):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(X[batch]), y[batch]).backward()
            optimizer.step()


@libraries("fastprob", "pytorch", "sklearn")
@pytest.mark.parametrize("shape", SHAPES)
def test_fit(race, library, shape):
    X, y = table(shape)
    hidden = SHAPES[shape][-1]
    fit = partial(fit_pytorch, hidden) if library == "pytorch" else estimator(library, hidden).fit
    race(f"mlp fit {shape}", partial(fit, X, y), rounds=3, rows=EPOCHS * len(X))


@libraries("fastprob", "sklearn")
@pytest.mark.parametrize("n_rows", [1, 20_000])
def test_predict(race, library, n_rows):
    X, y = table("full")
    model = estimator(library, (100,)).fit(X[:1000], y[:1000])
    race(f"mlp predict {n_rows} rows", partial(model.predict_proba, X[:n_rows]), rows=n_rows)
