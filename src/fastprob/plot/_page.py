"""A report as one HTML page that needs no other file and no explanation."""

import base64
import io
import math
import os
from collections.abc import Callable, Iterator
from html import escape
from pathlib import Path
from typing import Any

from fastprob._judging.report import Report, Scores, html_table, one_line
from fastprob.plot._canvas import clipped, size_for_rows
from fastprob.plot._reports import MOST_CLASSES, checked, coverage, loss_split, reliability

_DPI = 160
# A fixable part is worth a sentence if it is this share of the loss.
_NOTABLE_SHARE = 0.02

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 72rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
p, li, dd { max-width: 48rem; }
h2 { margin-top: 2rem; }
img { max-width: 100%; }
.table { overflow-x: auto; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: 0.3rem 0.5rem; border-bottom: 1px solid #ddd; white-space: nowrap; }
tbody th { white-space: normal; min-width: 7rem; }
caption { padding-top: 0.5rem; color: #555; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0.2rem 1rem; font-size: 14px; }
dt { font-weight: bold; }
dd { margin: 0; }
"""

_MEANINGS = {
    "NLL": "The loss: the mean of minus the natural logarithm of the probability that the model gave to what "
    "happened. Lower is better. Its standard error is in brackets.",
    "vs best": "The loss minus the best model's. A gap under twice the error in brackets could be chance.",
    "fixable": "The part of the loss that rescaling the probabilities would remove, with no new training.",
    "gain": "How far the loss is below that of always guessing the labels' frequencies. Higher is better.",
    "perplexity": "The model is as unsure as an even guess among this many classes.",
    "Brier": "The mean squared error of the probabilities, summed over the classes: 0 to 2. Lower is better.",
    "calib.": "The mean gap between a probability and how often it came true. 0.02 is two percentage points.",
    "AUC": "The chance that a row with the label gets more probability than one without. 0.5 is guessing.",
    "accuracy": "The share of rows where the model's first choice is right.",
    "top 3": "The share of rows where one of its first three choices is right.",
    "list": "The mean points for the place of the truth among its choices. Higher is better.",
    "time": "The time to predict all the rows.",
}


def html_report(
    report: Report,
    path: str | os.PathLike[str] | None = None,
    *,
    title: str = "Audit of predicted probabilities",
    description: str = "",
) -> str:
    """Make one HTML page of a report: its findings in words, its table, its plots, and how to read them.

    The page holds its own pictures, and no script. Names, labels and the two texts are never read as markup.

    Parameters
    ----------
    report : Report
        From `evaluate`.
    path : str or path, optional
        A file to write the page to.
    title : str
    description : str
        What a reader needs to know of the data and the models. A blank line starts a paragraph.

    Returns
    -------
    str
        The page.
    """
    table = checked(report)._table()
    meanings = "".join(f"<dt>{name}</dt><dd>{escape(_MEANINGS[name])}</dd>" for name in table[0][1:])
    parts = [
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(str(title))}</title><style>{_STYLE}</style></head><body>",
        f"<h1>{escape(str(title))}</h1>",
        *(f"<p>{escape(text)}</p>" for text in str(description).split("\n\n") if text.strip()),
        f"<h2>Findings</h2><ul>{''.join(f'<li>{escape(text)}</li>' for text in _findings(report))}</ul>",
        f'<h2>Scores</h2><div class="table">{html_table(table, [report._caption()])}</div>',
        f"<dl>{meanings}</dl>",
        *_figures(report),
        "</body></html>\n",
    ]
    page = "\n".join(parts)
    if path is not None:
        Path(path).write_text(page, encoding="utf-8")
    return page


def _findings(report: Report) -> Iterator[str]:
    if report.best is None:
        yield "No model has a finite loss, so none is called the best."
    else:
        yield _verdict(report)
    for name in report._ranked():
        if faults := "; ".join(_faults(report[name], report.n_rows)):
            yield f"{one_line(name)}: {faults}."
    yield from report._remarks()


def _verdict(report: Report) -> str:
    best = report[report.best]
    text = (
        f"On {report.n_rows:,} test rows, the lowest loss is that of {one_line(report.best)!r}: "
        f"{best.average_nll:.4f}. Always guessing the labels' frequencies would lose "
        f"{report.constant_nll:.4f}."
    )
    others = [name for name in report._ranked() if name != report.best]
    if close := [
        repr(one_line(name))
        for name in others
        if report[name].behind_best <= 2 * report[name].behind_best_error
    ]:
        text += f" Within chance of it: {'; '.join(close)}."
    return text


def _faults(scores: Scores, n_rows: int) -> Iterator[str]:
    if scores._reliability:
        said, seen = scores._reliability.means()
        if abs(said - seen) > 3 * math.sqrt(max(said * (1 - said), 1 / n_rows) / n_rows):
            said, seen = 100 * said, 100 * seen
            subject = "its top label" if scores.label is None else repr(scores.label)
            yield f"it gives {subject} {said:.3g}% on average, and that is the truth in {seen:.3g}% of rows"
    if scores.calibration_loss > _NOTABLE_SHARE * scores.refinement_loss:
        start = f"from {scores.average_nll:.4f} " if scores.average_nll < math.inf else ""
        yield f"recalibration would take its loss {start}to about {scores.refinement_loss:.4f}"


def _figures(report: Report) -> Iterator[str]:
    if names := [clipped(name) for name, scores in report.items() if math.isfinite(scores.refinement_loss)]:
        yield _figure(
            "What recalibration would win",
            "Each bar is a model's loss. The orange part comes from probabilities that are too bold, too "
            "timid or biased, and rescaling them removes it. The blue part takes a better model.",
            lambda ax: loss_split(report, ax=ax),
            size_for_rows(names),
        )
    if len({scores.label for scores in report.values() if scores._reliability}) == 1:
        yield _figure(
            "Do the probabilities come true?",
            "Each point is a group of rows that got similar probabilities, and its bar is a 95% interval. A "
            "model that means what it says lies on the dashed line. Below it, they are too high.",
            lambda ax: reliability(report, ax=ax),
            (6, 5.6 + 0.12 * len(report)),
        )
    if by_class := next(filter(None, (scores.coverage_by_class for scores in report.values())), None):
        width, height = size_for_rows(list(map(clipped, by_class))[:MOST_CLASSES])
        yield _figure(
            "Do the sets hold the truth in every class?",
            "These models answer with a set of labels, and promise that it holds the truth in a given "
            "share of rows. A class whose 95% interval lies left of the dashed line gets less than that.",
            lambda ax: coverage(report, ax=ax),
            (width, height + 0.4),
        )


def _figure(heading: str, reading: str, draw: Callable[[Any], Any], size: tuple[float, float]) -> str:
    from matplotlib.figure import Figure

    figure, file = Figure(size, layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(file, format="png", dpi=_DPI)
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    image = f'<img alt="{heading}" width="{100 * size[0]:.0f}" src="{source}">'
    return f"<h2>{heading}</h2><p>{escape(reading)}</p>{image}"
