import pytest
from child import posix_only, run_child, unsanitized
from runtime.long_calls import CASES

pytestmark = posix_only


@unsanitized
@pytest.mark.parametrize("name", CASES)
def test_ctrl_c_ends_a_long_call_within_a_second_and_harms_nothing(name):
    assert float(run_child(f"from runtime.long_calls import main; main({name!r})")) < 1


def test_a_signal_handler_may_call_fastprob():
    run_child("""
        import signal, numpy as np, fastprob as fp
        fp.set_num_threads(3)
        X = np.random.default_rng(0).random((10_000, 100), np.float32)
        index = fp.NeighborIndex(X, metric="manhattan")
        expected, inner = index.search(X[:2000], 2)[1], []

        def search_too(*_):
            inner.append(index.search(X[:20], 2)[1])
            signal.setitimer(signal.ITIMER_PROF, 0.02)

        signal.signal(signal.SIGPROF, search_too)
        search_too()
        while len(inner) < 4:
            assert np.array_equal(index.search(X[:2000], 2)[1], expected)
        signal.signal(signal.SIGPROF, signal.SIG_IGN)
        assert all(np.array_equal(found, expected[:20]) for found in inner)
    """)
