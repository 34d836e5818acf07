"""Store a small fitted model of each kind with its answers, for later versions to open.

Run `PYTHONPATH=tests python tools/write_stored_samples.py` after adding a model or raising the format number.
A sample that exists is never rewritten: it stands for the files that users hold.
"""

import pickle
from pathlib import Path

from catalog import MODELS, answers, blobs, fitted

from fastprob._stored import FORMAT

folder = Path(__file__).parents[1] / f"tests/stored/samples/format-{FORMAT}"
folder.mkdir(parents=True, exist_ok=True)
queries = blobs(6, seed=1)[0]
for name in ("index", *MODELS):
    path = folder / f"{name}.pickle"
    if not path.exists():
        model = fitted(name, *blobs(60))
        path.write_bytes(pickle.dumps((model, queries, answers(model, queries)), protocol=5))
        print("wrote", path)
