"""Interrupts calls that would take many seconds. test_interrupts.py runs this in a process of its own."""

import signal
import time

import numpy as np
from catalog import answers, assert_close, assert_identical, blobs

import fastprob as fp

# The clock is the process's CPU time, which a busy machine does not stretch.
N_THREADS = 2


def seconds_to_stop(call, after):
    """Send Ctrl-C once `call` has used `after` seconds, and return how long it then went on."""
    signal.signal(signal.SIGPROF, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    start = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, after)
    try:
        while True:
            call()
    except KeyboardInterrupt:
        return (time.process_time() - start - after) / N_THREADS


def noise(n, d, n_classes):
    rng = np.random.default_rng(0)
    return rng.random((n, d), np.float32), rng.integers(n_classes, size=n)


def interrupt_fit(model, *shape):
    small = blobs(100)
    expected = answers(model.fit(*small), small[0])
    X, y = noise(*shape)
    delay = seconds_to_stop(lambda: model.fit(X, y).fit(*small), after=0.5)
    if model.n_features_in_ == small[0].shape[1]:  # A fast machine may finish the large fit.
        assert_identical(answers(model, small[0]), expected)
    assert_identical(answers(model.fit(*small), small[0]), expected)
    return delay


def interrupt_queries(make, ask):
    X, y = noise(150_000, 100, 10)
    model = make(X, y)
    expected = answers(model, X[:3])
    delay = seconds_to_stop(lambda: ask(model, X), after=0.5)
    assert_close(answers(model, X[:3]), expected, rtol=1e-3)
    return delay


def interrupt_kernel():
    x = np.zeros((2**18, 2**12), np.float32)  # Never written, so it takes no memory.
    delay = seconds_to_stop(lambda: fp.logsumexp(x), after=0.05)
    np.testing.assert_allclose(fp.logsumexp(x[:100]), np.log(2**12), rtol=1e-6)
    return delay


def interrupt_top_k():
    """One row is one task, so only the checkpoints inside it can end the call."""
    x = np.random.default_rng(0).random(2**26, np.float32)
    delay = seconds_to_stop(lambda: fp.top_k(x, len(x) // 2), after=0.05)
    assert fp.top_k(x, 1)[1] == x.argmax()
    return delay * N_THREADS


def interrupt_head():
    hidden, weight = np.zeros((2**12, 2**8), np.float32), np.zeros((2**18, 2**8), np.float32)
    labels = np.zeros(len(hidden), int)
    delay = seconds_to_stop(lambda: fp.linear_cross_entropy_grad(hidden, weight, labels), after=0.2)
    np.testing.assert_allclose(fp.linear_cross_entropy_loss(hidden, weight[:2], labels), np.log(2), rtol=1e-6)
    return delay


def _index(X, y):
    return fp.NeighborIndex(X)


CASES = {
    "logsumexp": interrupt_kernel,
    "top_k": interrupt_top_k,
    "head": interrupt_head,
    "search": lambda: interrupt_queries(_index, lambda index, X: index.search(X, 5)),
    "soft_search": lambda: interrupt_queries(_index, lambda index, X: index.soft_search(X, 5, bandwidth=2.0)),
    "soft-knn predict": lambda: interrupt_queries(
        fp.SoftKNNClassifier(2.0, smoothing=0.01).fit, fp.SoftKNNClassifier.predict
    ),
    "knn fit": lambda: interrupt_fit(fp.KNNClassifier(), 150_000, 100, 10),
    "soft-knn fit": lambda: interrupt_fit(fp.SoftKNNClassifier(), 150_000, 100, 10),
    "tree fit": lambda: interrupt_fit(fp.TreeClassifier(), 1_000_000, 20, 10),
    "boosted fit": lambda: interrupt_fit(fp.BoostedTreesClassifier(), 300_000, 20, 10),
    "logistic fit": lambda: interrupt_fit(fp.LogisticRegression(), 100_000, 200, 100),
    "auto fit": lambda: interrupt_fit(fp.AutoClassifier(), 100_000, 50, 10),
    "mlp fit": lambda: interrupt_fit(fp.MLPClassifier((300, 300), max_epochs=10), 150_000, 100, 10),
}


def main(name):
    fp.set_num_threads(N_THREADS)
    print(CASES[name]())
