"""Opens the models that earlier versions stored. tools/write_stored_samples.py adds to them."""

import copy
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
from child import run_child
from stored_cases import CASES, QUERIES, stored_answers

import fastprob as fp
from fastprob._storage.stored import FORMAT

SAMPLES = Path(__file__).parent / "samples"


def test_the_current_format_has_a_sample_of_each_case():
    assert {path.stem for path in SAMPLES.glob(f"format-{FORMAT}/*.pickle")} == set(CASES)


# The regressor inside an EmbeddingClassifier is scikit-learn's, and warns if that has another version.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    "path", sorted(SAMPLES.glob("*/*.pickle")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_a_stored_model_gives_its_stored_answers(path, tier):
    thing, queries, expected = pickle.loads(path.read_bytes())
    for each in thing, pickle.loads(pickle.dumps(thing)):
        for got, wanted in zip(stored_answers(each, queries), expected, strict=True):
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, rtol=1e-5)
            else:
                np.testing.assert_array_equal(got, wanted)
    if hasattr(thing, "_stored_as_is"):
        assert thing.__getstate__()["extras"] == {}


def test_format_1_opens_without_an_import_of_fastprob():
    path = str(SAMPLES / "format-1/knn-streamed.pickle")
    code = f"import pickle; print(pickle.load(open({path!r}, 'rb'))[0].classes_.tolist())"
    assert run_child(code) == "['cat', 'dog', 'eel', 'fox']"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_a_pickle_has_only_public_classes_and_declared_fields(name):
    thing = CASES[name]()
    stored_answers(thing, QUERIES)  # Builds what is lazy.
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(thing)) if isinstance(text, str)]
    assert {text for text in texts if text.startswith("fastprob")} == {"fastprob"}
    if hasattr(thing, "_stored_as_is"):
        assert thing.__getstate__()["extras"] == {}


class Annotated(fp.ConstantClassifier):
    def __init__(self, lambda_=1):
        super().__init__()
        self.lambda_ = lambda_


def test_a_subclass_keeps_its_own_attributes():
    model = Annotated(2).fit(QUERIES, [0, 1] * 3)
    model.note_, model._secret = "tuned on Monday", 7
    assert vars(copy.deepcopy(model)).keys() == vars(model).keys()


@pytest.mark.parametrize("request_", [True, "alias"])
def test_the_scorer_is_stored_by_its_public_name(request_):
    scorer = fp.metrics.nll_scorer
    scorer = scorer if request_ is True else scorer.set_score_request(sample_weight=request_)
    assert b"fastprob._" not in pickle.dumps(scorer)
    assert repr(pickle.loads(pickle.dumps(scorer))) == repr(scorer)
