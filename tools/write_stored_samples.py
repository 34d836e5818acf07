"""Store each of tests/stored_cases.py with its answers, for later versions to open.

Run `PYTHONPATH=tests python tools/write_stored_samples.py` after adding a case or raising the format number.
A sample that exists is never rewritten: it stands for the files that users hold.
"""

import pickle
from pathlib import Path

from stored_cases import CASES, QUERIES, index_for_a_file, stored_answers

import fastprob as fp
from fastprob._storage.array_file import VERSION

number = fp.ConstantClassifier().__getstate__()["_format"]
folder = Path(__file__).parents[1] / f"tests/stored/samples/format-{number}"
folder.mkdir(parents=True, exist_ok=True)
for name, make in CASES.items():
    path = folder / f"{name}.pickle"
    if not path.exists():
        thing = make()
        path.write_bytes(pickle.dumps((thing, QUERIES, stored_answers(thing, QUERIES)), protocol=5))
        print("wrote", path)
if not (path := folder.with_name(f"index-file-{VERSION}")).exists():
    index_for_a_file().save(path)
    print("wrote", path)
