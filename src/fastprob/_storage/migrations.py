"""One function for each older format, which turns its state into that of the next.

The names and layouts here are those of the files that users hold. They must not follow the code.
"""

from itertools import pairwise
from typing import Any

import numpy as np

FORMAT = 2

Fields = dict[str, Any]

# Format 1 stored each object's attributes, under these names.
_PRIVATE_IN_FORMAT_1 = {
    "ConstantClassifier": {"_log_frequencies"},
    "KNNClassifier": {"_tally", "_class_totals", "_records", "_gaps", "_weighting"},
    "SoftKNNClassifier": {"_tally", "_class_totals", "_records", "_gaps"},
    "LogisticRegression": {"_mean", "_deviation"},
    "MLPClassifier": {"_class_totals", "_pseudo_count", "_arrays"},
    "TreeClassifier": {"_class_totals", "_pseudo_count", "_nodes", "_tallies"},
    "EmbeddingClassifier": {"_checks_features"},
    "NeighborIndex": {"_metric", "segments"},
    "Distribution": {"_classes", "_probs", "_log_probs"},
    "Report": {"_scores"},
    "Scores": {"_reliability"},
}
_UNNUMBERED_IN_FORMAT_1 = {"Distribution", "Report", "Scores"}


def format_number(kind: str, state: Any) -> Any:
    """Return what the state of an object of the public class `kind` gives as its format."""
    if isinstance(state, dict):
        return state.get("_format", 1 if kind in _UNNUMBERED_IN_FORMAT_1 else None)
    return None


def migrate(kind: str, state: dict[str, Any], number: int) -> dict[str, Any]:
    for step in (_from_format_1,)[number - 1 :]:
        state = step(kind, state)
    return state


def _from_format_1(kind: str, state: dict[str, Any]) -> dict[str, Any]:
    private = _PRIVATE_IN_FORMAT_1.get(kind, set())
    fields = {name.lstrip("_"): value for name, value in state.items() if name in private}
    if "records" in fields:
        records, (labels, totals) = vars(fields.pop("records")), fields.pop("tally")
        fields |= {name: records[name] for name in ("index", "labels", "class_factors", "sample_weights")}
        fields |= {"seen_labels": labels, "seen_totals": totals, "removed_rows": fields.pop("gaps")}
    if "arrays" in fields:
        sizes, parameters, centers, factors = fields.pop("arrays")
        fields |= {"layers": _unpadded(sizes, parameters), "centers": centers, "factors": factors}
        fields["knee"] = np.inf
    if "nodes" in fields:
        renamed = {"first_tally": "first_count", "n_tallies": "n_counts"}
        for old, new in ("nodes", "nodes"), ("tallies", "class_counts"):
            table = fields.pop(old)
            fields[new] = {renamed.get(name, name): table[name] for name in table.dtype.names}
        fields["nodes"]["subset"] = np.full(len(fields["nodes"]["left"]), -1, np.int64)
        fields["subsets"] = np.empty((0, 32), np.uint8)
    # Public attributes keep their names, so loading them as extras puts each in its place.
    public = {name: value for name, value in state.items() if name not in private and name != "_format"}
    return {"parameters": {}, "fields": fields, "extras": public}


def _unpadded(sizes: np.ndarray, parameters: np.ndarray) -> list[np.ndarray]:
    """Format 1 laid a network's layers end to end, with rows padded to an odd multiple of 16."""
    layers, start = [], 0
    for n_in, n_out in pairwise(sizes.tolist()):
        width = (-(-n_out // 16) | 1) * 16
        layers.append(parameters[start : start + (n_in + 1) * width].reshape(n_in + 1, width)[:, :n_out])
        start += (n_in + 1) * width
    return layers
