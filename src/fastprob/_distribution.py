"""Probabilities together with the classes that their columns stand for."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastprob._checks import Doubles, as_floats
from fastprob._labels import Labels, as_classes


class Distribution:
    """A probability distribution over classes for each row."""

    def __init__(self, probs: ArrayLike, classes: ArrayLike) -> None:
        self.classes = as_classes(classes)
        self.probs = np.array(as_floats(probs, "probs"), dtype=np.float64, order="C")
        if self.probs.shape[1:] != self.classes.shape:
            raise ValueError("probs must have a column for each of classes.")
        if not ((self.probs >= 0).all() and (abs(self.probs.sum(1) - 1) <= 1e-4).all()):
            raise ValueError("Each row of probs must be non-negative and sum to 1.")

    @classmethod
    def _from_log_probs(cls, log_probs: Doubles, classes: Labels) -> Self:
        self = cls.__new__(cls)
        self.classes, self.probs, self.log_probs = classes, np.exp(log_probs), log_probs
        return self

    @cached_property
    def log_probs(self) -> Any:
        with np.errstate(divide="ignore"):
            return np.log(self.probs)
