"""An index beside threads, interrupts, copies and forks."""

import copy
import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from neighbor_cases import hostile, plain_scan
from numpy.testing import assert_array_equal

import fastprob as fp
from fastprob._index import block, cache, nearest, planner, segment, segments


def test_adding_to_a_copy_spares_the_original():
    index = fp.NeighborIndex([[0.0], [1.0]])
    twin = copy.copy(index)
    assert twin._segments is index._segments
    twin.add([[5.0]])
    index.add([[-5.0], [9.0]])
    assert twin.search([[9.0]], 3)[1].tolist() == [[2, 1, 0]]
    assert index.search([[9.0]], 4)[1].tolist() == [[3, 1, 0, 2]]


def test_concurrent_adds_lose_nothing_and_readers_see_whole_ones():
    index = fp.NeighborIndex(np.full((2, 64), -1.0))

    def add_a_pair_and_search(value):
        index.add(np.full((2, 64), float(value)))
        distances, ids = index.search(None, 1)
        assert not distances.any()
        assert_array_equal(ids[:, 0], np.arange(len(ids)) ^ 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_a_pair_and_search, range(150)))
    assert_array_equal(np.sort(index._segments.take(np.arange(0, 302, 2))[:, 0]), np.arange(-1, 150))


def interrupted(call, line, error):
    """Raise `error` before the call's `line`-th line in the index. Return whether it got so far."""
    lines, before = itertools.count(), sys.gettrace()

    def trace(frame, event, arg):
        if event == "line" and next(lines) == line:
            raise error
        return trace

    sys.settrace(lambda frame, *_: trace if frame.f_code.co_filename in WATCHED else None)
    try:
        call()
    except error:
        return True
    finally:
        sys.settrace(before)
    return False


WATCHED = {module.__file__ for module in (block, cache, nearest, segment, segments)}


CHANGES = {
    "add": lambda index, Q: index.add(Q),
    "build": lambda index, Q: index.search(Q, 2),
    "remove": lambda index, Q: index.remove(np.arange(0, 800, 9)),
    "remove and compact": lambda index, Q: index.remove(np.arange(500)),
}


@pytest.mark.parametrize(("d", "error"), [(3, KeyboardInterrupt), (30, MemoryError)])
@pytest.mark.parametrize("change", CHANGES)
def test_an_interrupt_or_a_failed_allocation_at_any_line_changes_nothing(change, d, error):
    X, Q = hostile("gaussian", 0, 800, 200, d, "f4")
    wanted = plain_scan(X, Q, 2)[1]
    for line in itertools.count():
        index = fp.NeighborIndex(X)
        if not interrupted(lambda i=index: CHANGES[change](i, Q), line, error):
            break
        assert_array_equal(index.search(Q, 2)[1], wanted)
        assert index.add(Q)[0] == 800
        assert len(index) == 1000
    assert line > 10


def test_a_prepare_that_fails_at_any_line_can_be_repeated():
    X, Q = hostile("gaussian", 0, 300, 5, 3, "f4")
    wanted = plain_scan(X, Q, 2)[1]
    with planner.force(strategy="kd-tree"):
        for line in itertools.count():
            index = fp.NeighborIndex(X)
            if not interrupted(index.prepare, line, MemoryError):
                break
            index.prepare()
            assert "tree" in vars(index._segments.parts[0].cache)
            assert_array_equal(index.search(Q, 2)[1], wanted)
    assert line > 10


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("module", "step"), [(cache, "build_tree"), (segments, "Segment")])
def test_a_child_forked_during_a_build_or_an_add_can_do_both(module, step, monkeypatch):
    X = hostile("gaussian", 0, 2000, 1, 3, "f4")[0]
    index, inside, go_on = fp.NeighborIndex(X), threading.Event(), threading.Event()
    original = getattr(module, step)

    def paused(*args):
        if not inside.is_set():
            inside.set()
            go_on.wait()
        return original(*args)

    def work():
        found = index.search(X, 1)[1]
        index.add(X)
        return np.array_equal(found[:, 0], np.arange(2000)) and len(index) == 4000

    monkeypatch.setattr(module, step, paused)
    with ThreadPoolExecutor(1) as pool:
        in_parent = pool.submit(work)
        assert inside.wait(60)
        if not (child := os.fork()):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            try:
                os._exit(0 if work() else 1)
            finally:
                os._exit(2)
        go_on.set()
        assert os.waitpid(child, 0)[1] == 0
        assert in_parent.result()
