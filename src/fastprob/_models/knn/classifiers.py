"""kNN and soft-kNN."""

from typing import Any

from numpy.typing import ArrayLike

from fastprob._index import check_bandwidth, check_recall
from fastprob._models.knn.base import RecordClassifier, Votes
from fastprob._models.knn.records import Records, prepare_approximate
from fastprob._models.knn.rules import NearestVote, SoftVote
from fastprob._models.knn.tuning import Trial, Tuner
from fastprob._storage.stored import Fields, fields
from fastprob._validation.checks import (
    Indices,
    check_auto_or_integer,
    check_auto_or_number,
    check_choice,
    check_integer,
)

_WEIGHTINGS = ("uniform", "distance", "soft")
# How many rows soft-kNN shows unless asked for another number.
_ROWS_SHOWN = 5


class KNNClassifier(RecordClassifier):
    """Predict the shares of the classes among the k nearest training rows.

    Parameters
    ----------
    n_neighbors : "auto" or int
        k. Rows that tie at the k-th distance share the remaining places. A row is one neighbour whatever its
        weight.
    metric : "euclidean", "cosine", "manhattan" or "learned"
        "learned" is euclidean after a `MetricLearner`'s map, so units and useless columns do not matter.
    weights : "uniform", "distance" or "soft"
        A neighbour's vote is its sample weight times 1, ``1 / d`` or ``exp(-d**2 / bandwidth**2)``.
        With "distance", neighbours at distance 0 share the whole vote.
    bandwidth : "auto" or float
        For ``weights="soft"`` only.
    smoothing : "auto" or float from 0 to 1
        Predict ``(1 - smoothing) * shares + smoothing / K``. 0 gives the textbook model.
    recall : float above 0, at most 1
        Below 1, the voters may be found approximately: this share of the true ones on average. Tuning,
        `kneighbors` and `familiarity` stay exact.
    cv : int, splitter or list of splits, optional
        "auto" settings are chosen by leave-one-out log-likelihood, on a seeded sample if rows are many.
        Copies of a row are left out with it. `cv` replaces leave-one-out, for time series and groups.
    classes : array, optional
        All the labels. One that the training rows lack gets ``smoothing / K``. With no smoothing, it counts
        as half a row among all the training rows.
    class_weight : dict or "balanced", optional
        Multiplies `sample_weight`.
    verbose : bool
        Show progress bars while tuning and predicting.

    Attributes
    ----------
    classes_ : array of shape (K,)
        The sorted labels.
    n_neighbors_, smoothing_, bandwidth_
        The settings in use. `bandwidth_` is set for ``weights="soft"`` only.
    metric_learner_ : MetricLearner
        For ``metric="learned"`` only. Distances and the bandwidth are those between its mapped rows.
    tuning_curve_ : dict of arrays
        If any setting is "auto": the values tried for each such setting, and the held-out "average_nll".
    """

    __module__ = "fastprob"
    _stored_as_is = fields("n_neighbors_", "bandwidth_", weighting="_weighting")

    n_neighbors_: int
    recall = 1.0  # For a stored model that has no such parameter.

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        metric: str = "euclidean",
        weights: str = "uniform",
        bandwidth: float | str = "auto",
        smoothing: float | str = "auto",
        recall: float = 1.0,
        cv: Any = None,
        classes: ArrayLike | None = None,
        class_weight: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.weights = weights
        self.bandwidth = bandwidth
        self.smoothing = smoothing
        self.recall = recall
        self.cv = cv
        self.classes = classes
        self.class_weight = class_weight
        self.verbose = verbose

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find each row's nearest training rows.

        Parameters
        ----------
        X : array or table of shape (n, d), optional
            By default, each training row of positive weight, which is not its own neighbour.
        n_neighbors : int, optional
            By default `n_neighbors_`.
        return_distance : bool
            If false, return the indices alone.

        Returns
        -------
        distances, indices : arrays of shape (n, n_neighbors)
            Nearest first. The indices count all rows given to `fit` and `partial_fit`, of any weight.
        """
        model = self._snapshot()
        model._check_fitted()
        return model._kneighbors(
            X, model.n_neighbors_ if n_neighbors is None else n_neighbors, return_distance
        )

    def explain(self, X: Any, n_neighbors: int | None = None) -> Votes:
        """Return the training rows nearest to each row of `X`, `n_neighbors_` by default, and their votes.

        Returns
        -------
        named tuple of arrays of shape (n, n_neighbors)
            `indices` as from `kneighbors`, their `labels` and `distances`, and their `shares` of the vote
            before smoothing. What the k shares lack of 1 went to more rows at the k-th distance: a larger
            `n_neighbors` shows those.
        """
        model = self._snapshot()
        model._check_fitted()
        count = model.n_neighbors_ if n_neighbors is None else n_neighbors
        return model._explain(X, check_integer(count, "n_neighbors", low=1, high=len(model._records)))

    def _settings(self, n_records: int) -> dict[str, Any]:
        k = check_auto_or_integer(self.n_neighbors, "n_neighbors", low=1)
        if k is not None and k > n_records:
            raise ValueError(
                f"n_neighbors is {k}, above the rows of positive weight (n_samples = {n_records})."
            )
        check_recall(self.recall)
        self._weighting = check_choice(self.weights, "weights", _WEIGHTINGS)
        bandwidth = _auto_or_bandwidth(self.bandwidth)
        soft = {"bandwidth": bandwidth} if self._weighting == "soft" else {}
        return {"n_neighbors": k, **soft, **super()._settings(n_records)}

    def _forget_rows(self, numbers: Indices) -> None:
        super()._forget_rows(numbers)
        self.n_neighbors_ = min(self.n_neighbors_, len(self._records))

    def _prepare(self) -> None:
        if isinstance(self._records, Records):
            prepare_approximate(self._records.index, self.recall)

    def _trials(self, tuner: Tuner, settings: dict[str, Any]) -> list[Trial]:
        return tuner.nearest_vote(settings["n_neighbors"], self._weighting, settings.get("bandwidth", 1.0))

    def _rule(self) -> NearestVote:
        k = check_integer(self.n_neighbors_, "n_neighbors_", low=1, high=len(self._records))
        bandwidth = getattr(self, "bandwidth_", 1.0)
        return NearestVote(
            *self._shared_rule_fields(), k, self._weighting, bandwidth, check_recall(self.recall)
        )

    def _restore_fitted(self, stored: Fields) -> None:
        super()._restore_fitted(stored)
        check_choice(self._weighting, "weights", _WEIGHTINGS)
        check_bandwidth(self._rule().bandwidth)
        self._prepare()


class SoftKNNClassifier(RecordClassifier):
    """Let every training row vote, with the weight ``exp(-d**2 / bandwidth**2)``: nearer is heavier.

    Log-probabilities are within 1e-4 (float32) or 1e-9 (float64) times ``max(1, |log p|)`` of the full sum.

    Parameters
    ----------
    bandwidth : "auto" or float
        In the units of the distance. A small one tends to the nearest neighbour's label, and a large one
        to the frequencies of the classes.
    metric : "euclidean", "cosine", "manhattan" or "learned"
        For cosine, ``d**2`` stands for ``2 * (1 - cos)``. "learned" is euclidean after a `MetricLearner`'s
        map, so units and useless columns do not matter.
    smoothing : "auto" or float from 0 to 1
        Predict ``(1 - smoothing) * shares + smoothing / K``. 0 gives the textbook model, and is slower,
        since no class's terms can be skipped.
    cv, classes, class_weight, verbose
        As for `KNNClassifier`.

    Attributes
    ----------
    classes_ : array of shape (K,)
        The sorted labels.
    bandwidth_, smoothing_ : float
        The settings in use.
    metric_learner_ : MetricLearner
        For ``metric="learned"`` only. Distances and the bandwidth are those between its mapped rows.
    tuning_curve_ : dict of arrays
        If any setting is "auto": the values tried for each such setting, and the held-out "average_nll".
        Far rows are sampled, so the losses of wide bandwidths are estimates.
    """

    __module__ = "fastprob"
    _stored_as_is = fields("bandwidth_")

    bandwidth_: float

    def __init__(
        self,
        bandwidth: float | str = "auto",
        *,
        metric: str = "euclidean",
        smoothing: float | str = "auto",
        cv: Any = None,
        classes: ArrayLike | None = None,
        class_weight: Any = None,
        verbose: bool = False,
    ) -> None:
        self.bandwidth = bandwidth
        self.metric = metric
        self.smoothing = smoothing
        self.cv = cv
        self.classes = classes
        self.class_weight = class_weight
        self.verbose = verbose

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find each row's nearest training rows, five by default. See `KNNClassifier.kneighbors`."""
        model = self._snapshot()
        return model._kneighbors(X, model._rows_to_show(n_neighbors, X is None), return_distance)

    def explain(self, X: Any, n_neighbors: int | None = None) -> Votes:
        """Return the training rows nearest to each row of `X`, five by default, and their part in its vote.

        Returns
        -------
        named tuple of arrays of shape (n, n_neighbors)
            `indices` as from `kneighbors`, their `labels` and `distances`, and their `shares` of the vote
            before smoothing. What the shares lack of 1 went to farther rows.
        """
        model = self._snapshot()
        return model._explain(X, model._rows_to_show(n_neighbors, False))

    def _rows_to_show(self, n_neighbors: int | None, leave_one_out: bool) -> int:
        self._check_fitted()
        most = len(self._records) - leave_one_out
        if n_neighbors is None:
            return min(_ROWS_SHOWN, most)
        return check_integer(n_neighbors, "n_neighbors", low=1, high=most)

    def _settings(self, n_records: int) -> dict[str, Any]:
        bandwidth = _auto_or_bandwidth(self.bandwidth)
        return {"bandwidth": bandwidth, **super()._settings(n_records)}

    def _trials(self, tuner: Tuner, settings: dict[str, Any]) -> list[Trial]:
        return tuner.soft_vote(settings["bandwidth"])

    def _rule(self) -> SoftVote:
        return SoftVote(*self._shared_rule_fields(), check_bandwidth(self.bandwidth_))

    def _restore_fitted(self, stored: Fields) -> None:
        super()._restore_fitted(stored)
        check_bandwidth(self.bandwidth_)


def _auto_or_bandwidth(value: Any) -> float | None:
    bandwidth = check_auto_or_number(value, "bandwidth", low=0, strict=True)
    return None if bandwidth is None else check_bandwidth(bandwidth)
