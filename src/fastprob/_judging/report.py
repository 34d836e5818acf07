"""What `evaluate` returns, and how it is shown."""

import html
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any

from fastprob._judging.outcomes import Reliability
from fastprob._storage import stored as storage
from fastprob._validation.checks import Doubles

_HEADER = (
    "model",
    "NLL",
    "vs best",
    "gain",
    "perplexity",
    "Brier",
    "calib.",
    "accuracy",
    "top 3",
    "list",
    "time",
)


@dataclass(frozen=True, eq=False)
class Scores(storage.Stored):
    """One model's results. For a model that gives no probabilities, those that need them are NaN.

    Attributes
    ----------
    accuracy : float
        The share of rows where `predict` is right.
    rank_accuracy : array
        The share with the truth in the top 1, 2, ... of the list.
    list_score : float
        The mean points that the lists earn.
    predict_seconds : float
        The time of one prediction for all the rows.
    average_nll, standard_error : float
        The average negative log-likelihood, and its standard error over the test rows.
    gain : float
        How far the loss is below that of the best constant guess, the test labels' own frequencies.
    perplexity, brier_score, calibration_error : float
        As in `fastprob.metrics`.
    behind_best, behind_best_error : float
        How far the loss is above the best model's, and the standard error of that, paired row by row.
    """

    __module__ = "fastprob"
    _derived = ("_reliability",)

    accuracy: float
    rank_accuracy: Doubles
    list_score: float
    predict_seconds: float
    average_nll: float = math.nan
    standard_error: float = math.nan
    gain: float = math.nan
    perplexity: float = math.nan
    brier_score: float = math.nan
    calibration_error: float = math.nan
    behind_best: float = math.nan
    behind_best_error: float = math.nan
    _reliability: Reliability | None = field(default=None, repr=False)

    def _converted_fields(self) -> storage.Fields:
        return {"reliability": self._reliability and tuple(self._reliability)}

    def _restore(self, stored: storage.Fields) -> None:
        vars(self)["_reliability"] = stored["reliability"] and Reliability(*stored["reliability"])


Scores._stored_as_is = storage.fields(*(item.name for item in fields(Scores) if item.repr))


class Report(storage.Stored, Mapping[Any, Scores]):
    """A mapping from each model's name to its `Scores`. It prints as a table, best model first.

    Attributes
    ----------
    best : name or None
        The model of lowest average negative log-likelihood. None if no model's is finite.
    n_rows : int
        The number of test rows.
    constant_nll : float
        The loss of the best constant guess: the entropy of the test labels.
    notes : dict of name to text
        Remarks that are shown under the table, such as what each member adds to an `AutoClassifier`.
    """

    __module__ = "fastprob"
    notes: Mapping[Any, str] = MappingProxyType({})
    _stored_as_is = storage.fields("best", "n_rows", "constant_nll", "notes", scores="_scores")

    def __init__(self, scores: dict[Any, Scores], *, best: Any, n_rows: int, constant_nll: float) -> None:
        self._scores = scores
        self.best = best
        self.n_rows = n_rows
        self.constant_nll = constant_nll

    def __getitem__(self, name: Any) -> Scores:
        return self._scores[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    def to_frame(self) -> Any:
        """Return a pandas table with a row for each model. `rank_accuracy` becomes `top_1`, `top_2`, ..."""
        import pandas as pd

        names = [item.name for item in fields(Scores) if item.type is float]
        rows = [
            {name: getattr(scores, name) for name in names}
            | {f"top_{rank}": share for rank, share in enumerate(scores.rank_accuracy, 1)}
            for scores in self.values()
        ]
        return pd.DataFrame(rows, index=pd.Index(list(self), name="model", tupleize_cols=False))

    def __repr__(self) -> str:
        rows = self._table()
        first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, others)]) for name, *cells in rows]
        return "\n".join([*lines, self._caption(), *self._note_lines()])

    def _repr_html_(self) -> str:
        header, *body = self._table()
        rows = "".join(_html_row(row, "td") for row in body)
        caption = "<br>".join(map(html.escape, [self._caption(), *self._note_lines()]))
        # The classes stop a notebook from reading "$...$" in a name as mathematics.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f'<caption style="caption-side: bottom">{caption}</caption>'
            f"<thead>{_html_row(header, 'th')}</thead><tbody>{rows}</tbody></table>"
        )

    def _note_lines(self) -> list[str]:
        width = max((len(str(name)) for name in self.notes), default=0)
        return [f"{f'{name}:':{width + 1}} {note}" for name, note in self.notes.items()]

    def _caption(self) -> str:
        return (
            f"{self.n_rows:,} rows. NLL: average negative log-likelihood (standard error). "
            f"Gain: over the best constant guess, {self.constant_nll:.4f}."
        )

    def _table(self) -> list[tuple[str, ...]]:
        def standing(name: Any) -> tuple[bool, float]:
            loss = self[name].average_nll
            return (True, -self[name].accuracy) if math.isnan(loss) else (False, loss)

        rows = [_HEADER, *(self._cells(name) for name in sorted(self, key=standing))]
        # With two classes the top 3 says nothing, and with one model neither does the comparison.
        shown = [
            column
            for column in zip(*rows, strict=True)
            if set(column[1:]) - {"-", "best"} or column[0] == "model"
        ]
        return list(zip(*shown, strict=True))

    def _cells(self, name: Any) -> tuple[str, ...]:
        scores = self[name]
        is_best = self.best is not None and name == self.best
        return (
            " ".join(str(name).splitlines()),
            _with_error(scores.average_nll, scores.standard_error, ".4f"),
            "best" if is_best else _with_error(scores.behind_best, scores.behind_best_error, "+.4f"),
            _number(scores.gain, "z.4f"),
            _number(scores.perplexity, "#.4g"),
            _number(scores.brier_score, ".4f"),
            _number(scores.calibration_error, ".3f"),
            _number(scores.accuracy, ".1%"),
            _number(scores.rank_accuracy[2] if len(scores.rank_accuracy) > 2 else math.nan, ".1%"),
            _number(scores.list_score, ".2f"),
            "-" if math.isnan(scores.predict_seconds) else f"{scores.predict_seconds * 1000:,.1f} ms",
        )


def _number(value: float, spec: str) -> str:
    return "-" if math.isnan(value) else format(value, spec)


def _with_error(value: float, error: float, spec: str) -> str:
    return _number(value, spec) + ("" if math.isnan(error) else f" ({error:.4f})")


def _html_row(cells: tuple[str, ...], tag: str) -> str:
    name, *figures = map(html.escape, cells)
    others = "".join(f'<{tag} style="text-align: right">{figure}</{tag}>' for figure in figures)
    return f'<tr><th style="text-align: left">{name}</th>{others}</tr>'
