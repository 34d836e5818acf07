"""The settings of one fit, and their defaults for a table of a given size."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastprob._native import boosting as native
from fastprob._tables import Column

MAX_ROWS = 2**28  # Beyond, the packed sums of csrc/boosting/booster.h would keep too few bits.


class Settings(NamedTuple):
    n_rounds: int  # With held-out rows, the most.
    learning_rate: float
    max_leaves: int
    lam: float
    row_share: float = 1.0
    column_share: float = 1.0
    max_cuts: int = native.MAX_EDGES
    min_leaf: int = 20
    category_cost: float = 0.5
    category_lam: float = 10.0


def default_settings(
    n_rows: int, n_columns: int, n_classes: int, n_observations: float, stops_early: bool
) -> Settings:
    """docs/boosting.md lists the tables that these were chosen on."""
    if not stops_early:
        return Settings(100, 0.1, 31, 0.1)
    return Settings(
        n_rounds=5000,
        learning_rate=0.06 if n_observations * n_classes <= 200_000 else 0.12,
        max_leaves=63 if n_observations > 100_000 else round(min(max(n_observations / 100, 6), 31)),
        lam=1.0 if n_classes <= 2 else 0.1,
        # Where weights count observations, to leave out a row would be to leave out many at once.
        row_share=0.8 if n_observations <= n_rows else 1.0,
        column_share=max(0.4, 4 / n_columns),
        # Few cuts at random places smooth the scores, where the rows are too few to place a cut well.
        max_cuts=math.ceil(min(max((n_observations / n_classes / 200) ** 1.5, 2), native.MAX_EDGES)),
    )


def monotonic_signs(monotonic: Any, names: Sequence[str], columns: Sequence[Column]) -> np.ndarray:
    """Check the argument `monotonic`, which speaks of the user's columns, and return a sign for each of X."""
    if isinstance(monotonic, Mapping):
        if unknown := [key for key in monotonic if _position(key, names) is None]:
            raise ValueError(f"monotonic names {unknown}, which are not columns of X.")
        by_position = {_position(key, names): sign for key, sign in monotonic.items()}
        monotonic = [by_position.get(position, 0) for position in range(len(names))]
    signs = np.zeros(len(names)) if monotonic is None else np.asarray(monotonic, object)
    if signs.shape != (len(names),) or not all(np.isscalar(sign) and sign in (-1, 0, 1) for sign in signs):
        raise ValueError(
            f"monotonic must give 1, -1 or 0 for each of the {len(names)} columns, or be a dict by column."
        )
    for column in columns:
        if column.kind == "category" and signs[column.source]:
            raise ValueError(
                f"monotonic constrains {names[column.source]!r}, whose categories have no order."
            )
    return np.array(
        [signs[column.source] * (column.kind in ("number", "trend")) for column in columns], np.int8
    )


def _position(key: Any, names: Sequence[str]) -> int | None:
    """A key is a column's name, or else its position."""
    if str(key) in names:
        return names.index(str(key))
    return int(key) if isinstance(key, int | np.integer) and 0 <= key < len(names) else None
