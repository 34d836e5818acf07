"""fastprob beside other threads and processes."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import joblib
import numpy as np
import pytest
from catalog import (
    MODELS,
    SINGLE_MODELS,
    UNCONVERGED,
    answers,
    assert_close,
    assert_identical,
    blobs,
    calls,
    fitted,
)
from child import posix_only, run_child
from sklearn.model_selection import GridSearchCV

import fastprob as fp

pytestmark = pytest.mark.filterwarnings(UNCONVERGED)
CALLS = calls(3000)


@pytest.mark.parametrize("name", CALLS)
def test_the_number_of_threads_changes_no_bit(name):
    fp.set_num_threads(1)
    expected = CALLS[name]()
    fp.set_num_threads(5)
    assert_identical(CALLS[name](), expected)


@pytest.mark.parametrize("name", ["index", *SINGLE_MODELS])
def test_many_threads_predict_on_one_model(name):
    fp.set_num_threads(3)
    model = fitted(name, *blobs(1500, 20))
    batches = [blobs(n, 20, seed=n)[0] for n in (1, 2, 7, 60, 300, 1000)]
    expected = [answers(model, X) for X in batches]
    # A loaded model has yet to build its caches, and the threads race to do that.
    model, start = pickle.loads(pickle.dumps(model)), Barrier(len(batches))

    def predict(X, wanted):
        start.wait()
        for _ in range(3):
            assert_close(answers(model, X), wanted, rtol=1e-8)

    with ThreadPoolExecutor(len(batches)) as threads:
        list(threads.map(predict, batches, expected))


READERS = [
    "predict",
    "predict_proba",
    "predict_log_proba",
    "predict_distribution",
    "predict_list",
    "predict_set",
    "predict_set_lists",
    "decision_function",
    "apply",
    "kneighbors",
    "explain",
]


@pytest.mark.parametrize("name", MODELS)
def test_a_call_reads_one_state_wherever_a_fit_lands(name):
    X, y = blobs(120)
    model, other = fitted(name, X, y), fitted(name, X[:70, :-1], np.arange(70) % 2 + 100)
    state = vars(model)

    def swap(frame, event, arg):
        if event == "return" and frame.f_code.co_name == "_snapshot":
            model.__dict__ = vars(other)  # The last step of a fit.

    for method in filter(partial(hasattr, model), READERS):
        model.__dict__ = state
        call = partial(getattr(model, method), X[:5], *[2] * (method == "predict_list"))
        expected = repr(call())
        sys.setprofile(swap)
        try:
            answer = call()
        finally:
            sys.setprofile(None)
        assert vars(model) is vars(other)
        assert repr(answer) == expected


@pytest.mark.parametrize("kind", [fp.KNNClassifier, fp.SoftKNNClassifier])
def test_threads_add_labels_while_others_predict(kind):
    X = np.random.default_rng(0).standard_normal((2000, 8))
    model = kind(1, smoothing=0).fit(X, ["z"] * len(X))

    def add(thread):
        for i in range(25):
            model.partial_fit(X[:1] + 100, [f"{thread}-{i}"])

    with ThreadPoolExecutor(3) as threads:
        writers = [threads.submit(add, thread) for thread in range(3)]
        while not all(writer.done() for writer in writers):
            assert (model.predict(X[:20]) == "z").all()
    assert len(model.classes_) == 76
    assert len(model.kneighbors(n_neighbors=1)[1]) == 2075


def test_a_wrapper_notices_a_label_that_its_prefitted_model_has_gained():
    X, y = blobs(120)
    inner = fp.KNNClassifier(3).fit(X[:60], y[:60].astype(str))
    wrapper = fp.ConformalClassifier(inner, prefit=True).fit(X[60:], y[60:].astype(str))
    inner.partial_fit(X[:1], ["new"])
    with pytest.raises(ValueError, match="'new' since the calibration"):
        wrapper.predict_set(X)


@posix_only
def test_a_child_forked_during_partial_fit_can_add_rows():
    run_child("""
        import os, signal, threading, fastprob as fp
        model = fp.KNNClassifier(1, smoothing=0).fit([[0.0]], [0])
        inside = threading.Event()

        class Stuck:
            def __array__(self, *args, **kwargs):
                inside.set()
                threading.Event().wait()

        threading.Thread(target=model.partial_fit, args=(Stuck(), [1]), daemon=True).start()
        inside.wait()
        if not os.fork():
            signal.alarm(10)
            os._exit(int(model.partial_fit([[5.0]], [2]).predict([[4.0]])[0]))
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 2
    """)


@posix_only
def test_fork_after_use():
    run_child("""
        import os, fastprob as fp
        from catalog import assert_identical, calls
        fp.set_num_threads(3)
        results = {call: call() for call in calls(1500).values()}
        if os.fork():
            assert os.wait()[1] == 0
        else:
            for call, expected in results.items():
                assert_identical(call(), expected)
    """)


@posix_only
def test_fork_while_another_thread_has_the_pool():
    run_child("""
        import os, threading, numpy as np, fastprob as fp
        fp.set_num_threads(3)
        x = np.random.default_rng(0).normal(size=(2000, 500))
        expected, done = fp.logsumexp(x), threading.Event()

        def keep_busy():
            while not done.is_set():
                fp.logsumexp(x)

        threading.Thread(target=keep_busy, daemon=True).start()
        for _ in range(20):
            if not os.fork():
                os._exit(not np.array_equal(fp.logsumexp(x), expected))
            assert os.wait()[1] == 0
        done.set()
    """)


@posix_only
def test_fork_from_a_signal_handler_fails_the_call_in_the_child_only():
    code = """
        import os, signal, numpy as np, fastprob as fp
        fp.set_num_threads(3)
        X = np.random.default_rng(0).random((60_000, 100), np.float32)
        index = fp.NeighborIndex(X, metric="manhattan")
        expected = index.search(X[:100], 2)[1]

        def fork(*_):
            if os.fork():
                assert os.wait()[1] == 0
                raise KeyboardInterrupt

        signal.signal(signal.SIGPROF, fork)
        signal.setitimer(signal.ITIMER_PROF, 0.3)
        try:
            index.search(X, 2)
        except (RuntimeError, KeyboardInterrupt) as error:
            print(type(error).__name__)
        assert np.array_equal(index.search(X[:100], 2)[1], expected)
    """
    assert run_child(code).split() == ["RuntimeError", "KeyboardInterrupt"]


def test_exit_while_a_daemon_thread_is_inside_a_call():
    run_child("""
        import threading, time, numpy as np, fastprob as fp
        fp.set_num_threads(3)
        X = np.random.default_rng(0).random((60_000, 100), np.float32)
        index = fp.NeighborIndex(X, metric="manhattan")

        class SlowToDelete:  # Keeps the interpreter half shut down for several polls of the pool.
            def __del__(self, sleep=time.sleep):
                sleep(0.3)

        last = SlowToDelete()
        threading.Thread(target=index.search, args=(X, 2), daemon=True).start()
        time.sleep(0.1)
    """)


def test_parallel_search_shares_out_the_cpus(monkeypatch):
    for variable in ("FASTPROB_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(variable, raising=False)
    scoring = {"accuracy": "accuracy", "threads": lambda model, X, y: fp.get_num_threads()}
    search = GridSearchCV(fp.KNNClassifier(), {"n_neighbors": [1, 9]}, scoring=scoring, refit=False, cv=2)
    serial = search.fit(*blobs(200)).cv_results_
    parallel = search.set_params(n_jobs=2).fit(*blobs(200)).cv_results_
    np.testing.assert_array_equal(parallel["mean_test_accuracy"], serial["mean_test_accuracy"])
    np.testing.assert_array_equal(parallel["mean_test_threads"], max(1, joblib.cpu_count() // 2))
