"""Opens the models that earlier versions stored. tools/write_stored_samples.py adds to them."""

import pickle
from pathlib import Path

import pytest
from catalog import MODELS, answers, assert_close

from fastprob._stored import FORMAT

SAMPLES = Path(__file__).parent / "samples"


def test_the_current_format_has_a_sample_of_each_model():
    assert {path.stem for path in SAMPLES.glob(f"format-{FORMAT}/*.pickle")} == {"index", *MODELS}


# The regressor inside an EmbeddingClassifier is scikit-learn's, and warns if that has another version.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    "path", sorted(SAMPLES.glob("*/*.pickle")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_a_stored_model_gives_its_stored_answers(path, tier):
    model, queries, expected = pickle.loads(path.read_bytes())
    assert_close(answers(model, queries), expected, rtol=1e-5)
