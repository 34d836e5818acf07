"""Draw docs/recall.png, recall against time on the data of test_recall.py: `python bench/plot_recall.py`."""

import timeit
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from test_recall import K, approximate_search, one_by_one, queries, recall_of, shape

import fastprob as fp

DATA = "sentences"
PROBES = [4, 8, 16, 32, 64, 128, 256]
KNOBS = {"fastprob": [0.8, 0.9, 0.95, 0.98, 0.99], "rabitqlib": PROBES, "faiss": PROBES}
NAMES = {"fastprob": "fastprob, with the recall asked for", "rabitqlib": "RaBitQ", "faiss": "FAISS FastScan"}
TICKS = [0.7, 0.9, 0.97, 0.99, 0.997, 0.999]
SINGLE_QUERIES = 200


def milliseconds_each(search: Callable[[np.ndarray], np.ndarray], Q: np.ndarray) -> float:
    return 1e3 * min(timeit.repeat(partial(search, Q), number=1, repeat=9)) / len(Q)


def main() -> None:
    Q, figure = queries(DATA), Figure((9, 3.8), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for library in filter(find_spec, KNOBS):
        built, points = approximate_search(library, DATA), []
        for knob in KNOBS[library]:
            search = partial(built, knob=knob)
            recall = min(recall_of(DATA, search(Q)), TICKS[-1])
            single = milliseconds_each(partial(one_by_one, search), Q[:SINGLE_QUERIES])
            points.append((recall, single, milliseconds_each(search, Q)))
            print(library, knob, *np.round(points[-1], 4), flush=True)
            if recall == TICKS[-1]:
                break
        recalls, *times = np.transpose(points)
        for panel, each in zip(panels, times, strict=True):
            panel.loglog(each, 1 - recalls, "o-", label=NAMES[library])
            for knob, point in zip(KNOBS[library], zip(each, 1 - recalls, strict=True), strict=False):
                if library == "fastprob":
                    panel.annotate(
                        str(knob), point, (-6, 4), textcoords="offset points", ha="right", color="C0"
                    )
    for panel, title in zip(panels, ["One query a call", f"{len(Q):,} queries a call"], strict=True):
        panel.set(title=title, xlabel="Milliseconds a query")
        panel.set_yticks([1 - tick for tick in TICKS], map(str, TICKS))
        panel.minorticks_off()
        panel.set_xticks(ticks := [0.01, 0.03, 0.1, 0.3, 1, 3], map(str, ticks))
        panel.autoscale(axis="x")
        panel.margins(x=0.15)
        panel.grid(alpha=0.3)
    panels[0].set(ylabel=f"Recall found, k = {K}", ylim=(0.35, 0.0008))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(KNOBS))
    figure.suptitle(f"{shape(DATA).capitalize()}, {fp.get_num_threads()} threads")
    figure.savefig(Path(__file__).parent.parent / "docs" / "recall.png", dpi=100)


if __name__ == "__main__":
    main()
