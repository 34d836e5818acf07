import re
import runpy
from pathlib import Path

import pytest
from sklearn.datasets import load_iris

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *arguments])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__"), capsys.readouterr().out

    return run


def test_demo(run):
    names, output = run("demo.py")
    assert all(scores.accuracy > 0.75 for scores in names["report"].values())
    assert names["auto"].report_["blend"].accuracy > 0.9
    assert names["audit"].best == "repaired"
    assert "SIMD tier" in output
    assert re.search(r"Top three: (\d \(\S+%\),? ?){3}", output)


def test_rain_or_shine(run):
    names, output = run("rain_or_shine.py")
    assert "synthetic" in output
    assert names["report"].best == "logistic"
    by_mode, by_cost = map(float, re.findall(r"(\S+) by choosing", output))
    assert by_cost < by_mode
    assert re.search(r"[-+]\d\.\d\d by humidity = ", output)


def test_rain_or_shine_reads_a_file(run, tmp_path):
    load_iris(as_frame=True).frame.to_csv(tmp_path / "iris.csv", index_label="id")
    names, _ = run("rain_or_shine.py", str(tmp_path / "iris.csv"), "--target", "target", "--drop", "id")
    assert names["report"]["logistic"].accuracy > 0.9


def test_lists_and_sets(run):
    _, output = run("lists_and_sets.py")
    assert float(re.search(r"truth in (\S+)% of rows", output)[1]) > 90  # 95, less three standard errors.


def test_training_loop(run):
    names, _ = run("training_loop.py")
    assert names["test_loss"] < 0.25


def test_language_model(run):
    pytest.importorskip("torch")
    names, output = run("language_model.py")
    assert names["perplexity"] < 0.7 * names["unigram_perplexity"]
    assert "torch.bfloat16 logits on fastprob's kernel" in output
    assert len(names["tokens"]) == 33
    assert "<rare>" not in output


def test_intent_router(run):
    names, _ = run("intent_router.py")
    assert (names["tenants"][names["found"]] == 3).all()
    assert names["accuracy"] > 0.9
    assert names["lost"] < 0.12 < 0.6 < names["rejected"]


def test_audit(run, tmp_path):
    names, _ = run("audit.py", "--out", str(tmp_path / "audit.html"))
    assert names["report"]["repaired"].calibration_error < 0.02
    assert "recalibration would take its loss" in (tmp_path / "audit.html").read_text(encoding="utf-8")
