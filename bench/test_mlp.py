"""Training a ReLU network with Adam, and predicting with it."""

from functools import partial
from itertools import pairwise

import pytest
from peers import libraries, one_at_a_time
from real_data import load
from sklearn import neural_network

import fastprob as fp

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

EPOCHS, BATCH_SIZE = 3, 200
# The data set, its first rows, and the hidden layers.
SHAPES = {
    "pixels": ("fashion", 20_000, (100,)),
    "embeddings": ("sentences", 20_000, (100,)),
    "deep": ("letter", 16_000, (256, 256, 256)),
    "small": ("letter", 16_000, (32,)),
}


def table(shape):
    data, n_rows, _ = SHAPES[shape]
    return load(data).X[:n_rows], load(data).y[:n_rows]


def name_of(shape):
    X, y = table(shape)
    data, _, hidden = SHAPES[shape]
    return f"{data}, layers {'-'.join(map(str, [X.shape[1], *hidden, y.max() + 1]))}"


def estimator(library, hidden):
    if library == "sklearn":
        return neural_network.MLPClassifier(hidden, batch_size=BATCH_SIZE, max_iter=EPOCHS)
    return fp.MLPClassifier(hidden, batch_size=BATCH_SIZE, max_epochs=EPOCHS, early_stopping=False)


def fit_pytorch(hidden, X, y):
    import torch

    X, y = torch.from_numpy(X), torch.from_numpy(y)
    layers = [torch.nn.Linear(*pair) for pair in pairwise([X.shape[1], *hidden, int(y.max()) + 1])]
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
    race(
        f"mlp fit: {name_of(shape)}, {EPOCHS} epochs of {len(X)} rows",
        partial(fit, X, y),
        rounds=3,
        rows=EPOCHS * len(X),
    )


@libraries("fastprob", "sklearn")
@pytest.mark.parametrize("n_rows", [1, 20_000])
def test_predict(race, library, n_rows):
    X, y = table("pixels")
    model = estimator(library, (100,)).fit(X[:1000], y[:1000])
    call = one_at_a_time(model.predict_proba, X) if n_rows == 1 else partial(model.predict_proba, X[:n_rows])
    race(f"mlp predict: {n_rows} rows of {name_of('pixels')}", call, rows=n_rows)
