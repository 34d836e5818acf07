"""Rounds of boosting from summed histograms. csrc/boosting/shards.h says why the trees are one machine's.

One machine splits the best leaf, sums a child, and only then knows the next best leaf. Here each sum costs a
trip to the workers, so a trip looks ahead: it grows the tree best-first as far as the known gains allow, and
sums below every new split, for all the round's trees. A split may later lose its place to a better one. The
tree is finished when no gain is unknown, after about as many trips as it is deep.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed
from dask.sizeof import sizeof

from fastprob._estimator.training import TrainingSet
from fastprob._estimator.tuning import Split
from fastprob._models.boosting.local_rows import first_scores, new_booster
from fastprob._models.boosting.plan import Plan
from fastprob._models.boosting.training import Round
from fastprob._native import boosting as native
from fastprob._utils.lazy import lazy
from fastprob.dask._tasks import aligned, fetch_sum, keep, task

# For a histogram of each leaf of the trees that grow side by side. Further trees of a round wait their turn.
_MOST_HISTOGRAM_BYTES = 2**27
_SLOT_BYTES = 16


class _Request(NamedTuple):
    """The arguments of `Booster.sum_leaves`."""

    round: int
    tree: int
    splits: bytes
    sides: bytes


class _Finished(NamedTuple):
    """The arguments of `Booster.apply_tree`."""

    round: int
    tree: int
    splits: bytes
    values: list[float]


class _Node:
    """A leaf that may come to be split. Its gain counts as 0 until it has been searched."""

    def __init__(self, leaf: native.Leaf) -> None:
        self.leaf, self.gain = leaf, 0.0
        self.histogram: np.ndarray | None = None  # Held while its children wait for theirs.

    def search(self, histogram: np.ndarray) -> None:
        self.gain, self.split = self.leaf.search(histogram)
        if self.gain:
            left, right, self.smaller_side = self.leaf.divide()
            self.children = _Node(left), _Node(right)
            self.histogram = histogram if left.can_split or right.can_split else None

    def search_children(self, of_smaller: np.ndarray) -> None:
        smaller, larger = self.children[:: -1 if self.smaller_side == native.LIST_RIGHT else 1]
        smaller.search(of_smaller.copy())
        larger.search(self.histogram - of_smaller)
        self.histogram = None


class _GrowingTree:
    def __init__(self, problem: native.Problem, max_leaves: int, round: int, number: int) -> None:
        self._problem, self._max_leaves, self._place = problem, max_leaves, (round, number)
        self._waiting: list[_Node] = []  # Empty while the root waits.
        self.request: _Request | None = _Request(round, number, b"", b"")

    def take(self, histograms: np.ndarray) -> None:
        """Take the answer to `request`, and renew that, `finished` and `gains`."""
        if self._waiting:
            for node, histogram in zip(self._waiting, histograms, strict=True):
                node.search_children(histogram)
        else:
            histogram = histograms[0].copy()
            self._root = _Node(native.Leaf.root(self._problem, *self._place, histogram))
            self._root.search(histogram)
        self._grow()

    def _grow(self) -> None:
        leaves, divided, numbers = [self._root], [], []
        while len(leaves) < self._max_leaves:
            gains = [node.gain for node in leaves]
            number = gains.index(max(gains))
            if not gains[number]:
                break
            divided.append(leaves[number])
            numbers.append(number)
            leaves[number], right = leaves[number].children
            leaves.append(right)
        table = np.frombuffer(b"".join(node.split for node in divided), native.SPLIT).copy()
        table["leaf"] = numbers
        # The children of a full tree's last split stay leaves, whatever they could gain.
        open_to_splits = divided[: self._max_leaves - 2]
        self._waiting = [node for node in open_to_splits if node.histogram is not None]
        sides = [native.LIST_NONE if node.histogram is None else node.smaller_side for node in open_to_splits]
        splits = table[: len(sides)].tobytes()
        self.request = _Request(*self._place, splits, bytes(sides)) if self._waiting else None
        self.finished = _Finished(*self._place, table.tobytes(), [node.leaf.value for node in leaves])
        self.gains = [node.gain for node in divided]


@dataclass(frozen=True)
class Shard:
    """Training rows on a worker. Its booster is a cache, so it may be moved or recomputed."""

    plan: Plan
    first_row: int
    data: TrainingSet
    splits: Sequence[Split]

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self.plan, self.first_row, self.data, self.splits)

    @lazy
    def booster(self) -> native.Booster:
        data = replace(self.data, X=aligned(self.data.X))
        return new_booster(aligned(self.plan), data, self.splits, self.first_row)


class _State(NamedTuple):
    """A shard after some rounds. No task changes it, so Dask can replay the rounds for a lost worker."""

    scores: np.ndarray
    loss: float
    covers: np.ndarray  # Of the latest trees: (trees, max_leaves).


def sharded_rounds(plan: Plan, shards: Sequence[Delayed]) -> Iterator[tuple[float, Round]]:
    """Yield each round's held-out loss and its trees, without end."""
    problem, max_leaves = native.Problem(plan), plan.settings.max_leaves
    n_trees = len(plan.totals) * plan.summary.n_scores
    at_once = max(1, _MOST_HISTOGRAM_BYTES // (max_leaves * problem.n_slots * _SLOT_BYTES))
    states = keep([task(_first_state)(shard) for shard in shards])
    for round in itertools.count():
        finished, gains = [], np.zeros((n_trees, max_leaves))
        for first in range(0, n_trees, at_once):
            numbers = range(first, min(first + at_once, n_trees))
            trees = [_GrowingTree(problem, max_leaves, round, number) for number in numbers]
            _finish(trees, shards, states)
            for number, tree in zip(numbers, trees, strict=True):
                finished.append(tree.finished)
                gains[number, : len(tree.gains)] = tree.gains
        states = keep(list(map(task(_next_state, finished), shards, states)))
        loss, covers = fetch_sum(list(map(task(_loss_and_covers), states)))
        yield loss, _as_round(finished, gains, covers)


def _finish(trees: list[_GrowingTree], shards: Sequence[Delayed], states: Sequence[Delayed]) -> None:
    while growing := [tree for tree in trees if tree.request]:
        answers = fetch_sum(list(map(task(_histograms, [tree.request for tree in growing]), shards, states)))
        for tree, histograms in zip(growing, answers, strict=True):
            tree.take(histograms)


def _as_round(finished: list[_Finished], gains: np.ndarray, covers: np.ndarray) -> Round:
    n_splits = np.array([len(tree.values) - 1 for tree in finished])
    splits, values = np.zeros(gains.shape, native.SPLIT), np.zeros(gains.shape)
    for number, tree in enumerate(finished):
        splits[number, : n_splits[number]] = _as_splits(tree.splits)
        values[number, : len(tree.values)] = tree.values
    return Round.without_padding(n_splits, splits, gains, values, covers)


def _as_splits(splits: bytes) -> np.ndarray:
    return np.frombuffer(splits, native.SPLIT).copy()


def _first_state(shard: Shard) -> _State:
    return _State(first_scores(shard.plan, shard.data.n_rows), 0, np.empty(0))


def _histograms(requests: list[_Request], shard: Shard, state: _State) -> tuple[np.ndarray, ...]:
    shard.booster.evaluate(aligned(state.scores))
    return tuple(
        shard.booster.sum_leaves(round, tree, _as_splits(splits), np.frombuffer(sides, np.uint8))
        for round, tree, splits, sides in requests
    )


def _next_state(trees: list[_Finished], shard: Shard, state: _State) -> _State:
    booster, scores = shard.booster, state.scores.copy()
    covers = np.zeros((len(trees), shard.plan.settings.max_leaves))
    booster.evaluate(scores)
    for round, tree, splits, values in trees:
        covers[tree, : len(values)] = booster.apply_tree(
            round, tree, _as_splits(splits), np.array(values, np.float32)
        )
    return _State(scores, booster.evaluate(scores), covers)


def _loss_and_covers(state: _State) -> tuple[float, np.ndarray]:
    return state.loss, state.covers


@sizeof.register(Shard)
def _bytes_of_shard(shard: Shard) -> int:
    return sizeof(vars(shard.data)) + shard.data.X.size
