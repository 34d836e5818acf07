"""What `evaluate` returns, and how it is shown."""

import html
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any

from fastprob._judging.reliability import Reliability
from fastprob._storage import stored as storage
from fastprob._validation.checks import Doubles

_HEADER = (
    "model",
    "NLL",
    "vs best",
    "fixable",
    "gain",
    "perplexity",
    "Brier",
    "calib.",
    "AUC",
    "accuracy",
    "top 3",
    "list",
    "time",
)
_CLASSES_IN_A_NOTE = 6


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
        The time of one prediction for all the rows. NaN for stored predictions.
    average_nll, standard_error : float
        The average negative log-likelihood, and its standard error over the test rows.
    gain : float
        How far the loss is below that of the best constant guess, the test labels' own frequencies.
    perplexity, brier_score, calibration_error, roc_auc : float
        As in `fastprob.metrics`, the last two for `label`. Without one, `roc_auc` is NaN.
    label : label or None
        The label whose calibration is judged. None stands for each row's top label.
    calibration_loss, refinement_loss : float
        They add up to `average_nll`: what a temperature, a floor and a shift for each class would win, and
        what would be left. The first is printed as "fixable".
    n_impossible, n_unknown : int
        The rows whose loss is infinite: the model gave their label probability 0, or it lacks their label.
    coverage, promised_coverage, set_size : float
        For a conformal model, the share of sets that hold the truth, its `coverage`, and the mean size.
    coverage_by_class : dict of label to float, or None
        The same share among the rows of each label.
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
    roc_auc: float = math.nan
    label: Any = None
    calibration_loss: float = math.nan
    refinement_loss: float = math.nan
    n_impossible: int = 0
    n_unknown: int = 0
    coverage: float = math.nan
    promised_coverage: float = math.nan
    set_size: float = math.nan
    coverage_by_class: dict[Any, float] | None = None
    _class_sizes: Doubles | None = field(default=None, repr=False)  # Effective rows of each of those labels.
    _reliability: Reliability | None = field(default=None, repr=False)

    def _converted_fields(self) -> storage.Fields:
        return {"reliability": self._reliability and tuple(self._reliability)}

    def _restore(self, stored: storage.Fields) -> None:
        vars(self)["_reliability"] = stored["reliability"] and Reliability(*stored["reliability"])


Scores._stored_as_is = storage.fields(
    *(item.name for item in fields(Scores) if item.repr), class_sizes="_class_sizes"
)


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

        names = [item.name for item in fields(Scores) if item.type in (float, int)]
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
        return "\n".join([*lines, self._caption(), *self._remarks()])

    def _repr_html_(self) -> str:
        return html_table(self._table(), [self._caption(), *self._remarks()])

    def _caption(self) -> str:
        labels = {scores.label for scores in self.values() if scores._reliability}
        judged = (
            f" Calib. and AUC: of {next(iter(labels))!r}." if len(labels) == 1 and labels != {None} else ""
        )
        return (
            f"{self.n_rows:,} rows. NLL: average negative log-likelihood (standard error). Fixable: by "
            f"recalibration. Gain: over the best constant guess, {self.constant_nll:.4f}.{judged}"
        )

    def _remarks(self) -> list[str]:
        """Return a sentence for each infinite loss and for each conformal model, and then the `notes`."""
        notes = []
        for name in self._ranked():
            scores, of_all = self[name], f"of {self.n_rows:,} rows"
            if count := scores.n_impossible:
                notes.append(
                    f"{one_line(name)}: {count:,} {of_all} gave {'its' if count == 1 else 'their'} label "
                    "probability 0, so the loss is infinite. fastprob.Calibrator mends that."
                )
            if count := scores.n_unknown:
                notes.append(
                    f"{one_line(name)}: {count:,} {of_all} had a label that the model lacks, so the loss is "
                    "infinite. Mend its spelling, or declare it with classes= when you fit."
                )
            if scores.coverage_by_class:
                notes.append(f"{one_line(name)}: {_coverage_note(scores, scores.coverage_by_class)}")
        width = max((len(str(name)) for name in self.notes), default=0)
        return notes + [f"{f'{name}:':{width + 1}} {note}" for name, note in self.notes.items()]

    def _ranked(self) -> list[Any]:
        def standing(name: Any) -> tuple[bool, float]:
            loss = self[name].average_nll
            return (True, -self[name].accuracy) if math.isnan(loss) else (False, loss)

        return sorted(self, key=standing)

    def _table(self) -> list[tuple[str, ...]]:
        rows = [_HEADER, *map(self._cells, self._ranked())]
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
            one_line(name),
            _with_error(scores.average_nll, scores.standard_error, ".4f"),
            "best" if is_best else _with_error(scores.behind_best, scores.behind_best_error, "+.4f"),
            _number(scores.calibration_loss, ".4f"),
            _number(scores.gain, "z.4f"),
            _number(scores.perplexity, "#.4g"),
            _number(scores.brier_score, ".4f"),
            _number(scores.calibration_error, ".3f"),
            _number(scores.roc_auc, ".4f"),
            _number(scores.accuracy, ".1%"),
            _number(scores.rank_accuracy[2] if len(scores.rank_accuracy) > 2 else math.nan, ".1%"),
            _number(scores.list_score, ".2f"),
            "-" if math.isnan(scores.predict_seconds) else f"{scores.predict_seconds * 1000:,.1f} ms",
        )


def one_line(name: Any) -> str:
    return " ".join(str(name).splitlines())


def _coverage_note(scores: Scores, by_class: dict[Any, float]) -> str:
    lowest = sorted(by_class, key=by_class.__getitem__)[:_CLASSES_IN_A_NOTE]
    return (
        f"sets of {scores.set_size:.2f} labels on average hold the truth in {scores.coverage:.1%} of rows "
        f"({100 * scores.promised_coverage:g}% promised). "
        f"{'By class' if len(lowest) == len(by_class) else 'Lowest classes'}: "
        f"{', '.join(f'{label!r} {by_class[label]:.1%}' for label in lowest)}."
    )


def _number(value: float, spec: str) -> str:
    return "-" if math.isnan(value) else format(value, spec)


def _with_error(value: float, error: float, spec: str) -> str:
    return _number(value, spec) + ("" if math.isnan(error) else f" ({error:.4f})")


def html_table(rows: list[tuple[str, ...]], caption: list[str]) -> str:
    """Return a table of text, whose first row is the header."""
    header, *body = rows
    # The classes stop a notebook from reading "$...$" in a name as mathematics.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        '<caption style="caption-side: bottom; text-align: left">'
        f"{'<br>'.join(map(html.escape, caption))}</caption><thead>{_html_row(header, 'th')}</thead>"
        f"<tbody>{''.join(_html_row(row, 'td') for row in body)}</tbody></table>"
    )


def _html_row(cells: tuple[str, ...], tag: str) -> str:
    name, *figures = map(html.escape, cells)
    others = "".join(f'<{tag} style="text-align: right">{figure}</{tag}>' for figure in figures)
    return f'<tr><th style="text-align: left">{name}</th>{others}</tr>'
