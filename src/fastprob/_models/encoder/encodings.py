"""How each column of a table's matrix becomes finite numbers on a common scale."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

from fastprob._models.encoder.targets import Targets, folds_of, out_of_fold, target_table, targets_of
from fastprob._storage.stored import Fields, require, stored_array
from fastprob._tables import Column
from fastprob._validation.checks import Doubles, Floats, Indices

_PERIODS = {"day of year": 365.25, "hour": 24.0}


class Encoding(NamedTuple):
    """The outputs of one column. `values` depends on the method.

    - "scaled": the value for a gap, the mean and the scale. A second output, if any, marks gaps.
    - "cycle": the period. The outputs are a sine and a cosine, which are both 0 for a gap.
    - "one-hot": the slot of each output (see `slots_of`).
    - "target": a row of outputs for each slot.
    """

    method: str
    column: int  # Of the matrix.
    suffixes: list[str]  # Each output's name, after that of the user's column.
    values: Doubles

    def apply(self, x: Doubles, column: Column) -> np.ndarray:
        if self.method == "scaled":
            fill, mean, scale = self.values
            outputs = [np.where(np.isnan(x), fill, x) / scale - mean / scale, np.isnan(x)]
            return np.column_stack(outputs[: len(self.suffixes)])
        if self.method == "cycle":
            angles = x * (2 * np.pi / self.values[0])
            return np.nan_to_num(np.column_stack([np.sin(angles), np.cos(angles)]))
        slots = slots_of(x, column)
        return slots[:, None] == self.values if self.method == "one-hot" else self.values[slots]


def slots_of(x: Doubles, column: Column) -> Indices:
    """Return each row's category code, or for a gap the number after the last."""
    return np.nan_to_num(x, nan=column.n_categories).astype(np.int64)


def ordered_encoding(position: int, x: Doubles, column: Column) -> Encoding:
    part = "" if column.kind == "number" else f" ({column.kind})"
    if column.kind in _PERIODS:
        return Encoding("cycle", position, [f"{part} sin", f"{part} cos"], np.array([_PERIODS[column.kind]]))
    # In units of a power of two, so that squares neither overflow nor underflow.
    unit = np.ldexp(1.0, np.frexp(np.fmax.reduce(abs(x), initial=0))[1] - 1)
    imputer = SimpleImputer(strategy="median", keep_empty_features=True).set_output(transform="default")
    scaler = StandardScaler().fit(imputer.fit_transform(x[:, None] / unit))
    values = unit * np.r_[imputer.statistics_, scaler.mean_, scaler.scale_]
    return Encoding("scaled", position, [part, " is missing"] if np.isnan(x).any() else [part], values)


def one_hot_encoding(position: int, slots: Indices, column: Column, most: int) -> Encoding:
    """Give an output to each of the commonest slots, or to none if all the rows share one."""
    counts = np.bincount(slots)
    kept = np.sort(np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts))])
    kept = kept[counts[kept] < len(slots)]
    if column.kind == "weekday":
        kept = kept[kept < column.n_categories]  # The date's trend marks its gaps.
    part = " (weekday)" if column.kind == "weekday" else ""
    names = [*(f"{part}={word}" for word in column.categories), " is rare", " is missing"]
    return Encoding("one-hot", position, [names[slot] for slot in kept], kept.astype(np.float64))


def learn_encodings(
    matrix: Floats, columns: Sequence[Column], positions: Sequence[int], y: Any, most: int
) -> tuple[list[Encoding], Targets | None]:
    """Return the encodings of the columns at `positions`, and the targets if one of them looks at `y`."""
    wide = {i for i in positions if columns[i].kind == "category" and len(columns[i].categories) > most}
    targets = targets_of(y, len(matrix), most) if y is not None and wide else None
    encodings = []
    for position in positions:
        x, column = matrix[:, position].astype(np.float64), columns[position]
        if not column.n_categories:
            encodings.append(ordered_encoding(position, x, column))
        elif targets and position in wide:
            table = target_table(slots_of(x, column), column.n_categories + 1, targets.values)
            encodings.append(Encoding("target", position, targets.suffixes, table))
        else:
            width = most if position in wide else column.n_categories + 1
            encodings.append(one_hot_encoding(position, slots_of(x, column), column, width))
    return encodings, targets


def encode(
    encodings: Sequence[Encoding],
    matrix: Floats,
    columns: Sequence[Column],
    targets: Targets | None,
    dtype: type,
) -> np.ndarray:
    """Return the outputs. With the training rows' `targets`, target encodings are made out of fold."""
    folds = folds_of(matrix, targets.labels) if targets else []
    starts = np.cumsum([0, *(len(encoding.suffixes) for encoding in encodings)])
    outputs: np.ndarray = np.empty((len(matrix), starts[-1]), dtype)
    for encoding, start, end in zip(encodings, starts, starts[1:], strict=False):
        x, column = matrix[:, encoding.column].astype(np.float64), columns[encoding.column]
        if targets and encoding.method == "target":
            outputs[:, start:end] = out_of_fold(
                slots_of(x, column), len(encoding.values), targets.values, folds
            )
        else:
            outputs[:, start:end] = encoding.apply(x, column)
    return outputs


def stored_encoding(stored: Fields, columns: tuple[Column, ...]) -> Encoding:
    encoding = Encoding(**stored)
    require(0 <= encoding.column < len(columns), "a column is out of range.")
    width, n_slots = len(encoding.suffixes), columns[encoding.column].n_categories + 1
    shapes: dict[str, Any] = {"scaled": (3,), "cycle": (1,), "one-hot": (width,), "target": (n_slots, width)}
    values = stored_array(encoding.values, "an encoding", np.float64, shapes[encoding.method], finite=True)
    return encoding._replace(values=values)
