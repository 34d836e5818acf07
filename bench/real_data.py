"""Public data sets for the suites, each as a fixed split. The first use fetches one into build/data.

They come in Debian packages, which are unpacked and not installed. docs/performance.md credits their makers.
"""

import gzip
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np

FOLDER = Path(__file__).parent.parent / "build" / "data"
ENCODER = "Xenova/all-MiniLM-L6-v2"
GLOSSES_HELD_OUT = 7659  # of WordNet's 117,659, which leaves 110,000

_on_disk = joblib.Memory(FOLDER / "arrays", verbose=0).cache


class Split(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray


def _file(package, name):
    if not (FOLDER / package).exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as work:
            subprocess.run(["apt-get", "download", "-qq", package], cwd=work, check=True)
            subprocess.run(["dpkg-deb", "-x", *Path(work).glob("*.deb"), package], cwd=work, check=True)
            Path(work, package).rename(FOLDER / package)
    return next((FOLDER / package).rglob(name))


def _shuffled(X, labels, n_test):
    y = np.unique(np.asarray(labels, str), return_inverse=True)[1]
    test, train = np.split(np.random.default_rng(0).permutation(len(y)), [n_test])
    return Split(X[train], y[train], X[test], y[test])


def frame(package, name):
    """Return one of R's data frames as a pandas frame, with its categories and gaps."""
    import rdata

    return rdata.read_rda(_file(package, f"{name}.rda"), default_encoding="ascii")[name].rename(columns=str)


def _table(package, name, target, n_test):
    table = frame(package, name)
    X = table.drop(columns=target).to_numpy(np.float64)
    return _shuffled(np.ascontiguousarray((X - X.mean(0)) / X.std(0), np.float32), table[target], n_test)


def _fashion():
    def read(name, header):
        packed = _file("dataset-fashion-mnist", f"{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    arrays = []
    for part in "train", "t10k":
        arrays.append(read(f"{part}-images-idx3", 16).reshape(-1, 784) / np.float32(255))
        arrays.append(read(f"{part}-labels-idx1", 8).astype(np.int64))
    return Split(*arrays)


def _glosses():
    """Return WordNet's definitions, and for each the number of its lexicographer file, such as "animal"."""
    files = [_file("wordnet-base", f"data.{part}") for part in ("noun", "verb", "adj", "adv")]
    lines = [line for file in files for line in file.read_text().splitlines() if line[0] != " "]
    return [line.split("| ")[1].split('; "')[0].strip() for line in lines], [line[9:11] for line in lines]


@_on_disk
def _words():
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts, labels = _glosses()
    return _shuffled(TfidfVectorizer(min_df=3).fit_transform(texts), labels, GLOSSES_HELD_OUT)


@_on_disk
def _sentences():
    """Embed the definitions: the mean of MiniLM's token vectors, scaled to length 1."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    texts, labels = _glosses()
    tokenizer = Tokenizer.from_file(hf_hub_download(ENCODER, "tokenizer.json")).compile()
    model = InferenceSession(hf_hub_download(ENCODER, "onnx/model_quantized.onnx"))
    tokens = [encoding.ids for encoding in tokenizer.encode_batch(texts, padding=None)]
    lengths = np.array([len(ids) for ids in tokens])
    X = np.empty((len(texts), 384), np.float32)
    for length in np.unique(lengths):  # Texts of one length need no padding.
        rows = np.flatnonzero(lengths == length)
        for batch in np.array_split(rows, len(rows) // 64 + 1):
            ids = np.array([tokens[row] for row in batch])
            inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            X[batch] = model.run(None, inputs)[0].mean(axis=1)
    return _shuffled(X / np.linalg.norm(X, axis=1, keepdims=True), labels, GLOSSES_HELD_OUT)


# Training rows x columns, and classes. All are float32 but "words", and the tables are standardised.
LOADERS = {
    "letter": partial(_table, "r-cran-mlbench", "LetterRecognition", "lettr", 4000),  # 16,000 x 16, 26
    "shuttle": partial(_table, "r-cran-mlbench", "Shuttle", "Class", 14_500),  # 43,500 x 9, 7
    "satellite": partial(_table, "r-cran-mlbench", "Satellite", "classes", 2000),  # 4,435 x 36, 6
    "spam": partial(_table, "r-cran-kernlab", "spam", "type", 1601),  # 3,000 x 57, 2
    "fashion": _fashion,  # 60,000 x 784 pixels in [0, 1], 10
    "words": _words,  # 110,000 sparse rows of TF-IDF, 45
    "sentences": _sentences,  # 110,000 x 384 unit rows, 45
}


@cache
def load(name):
    return LOADERS[name]()
