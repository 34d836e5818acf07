"""Runs the Python blocks of each page in order, in one namespace."""

import re
from pathlib import Path

import pytest
from child import run_child

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The reader's own file, which the README opens.
CUSTOMERS = "plan,months,churned\n" + "".join(
    f"{'ABC'[row % 3]},{row % 17 or ''},{row % 17 < 6}\n" for row in range(60)
)


def code_of(page):
    return "\n".join(BLOCK.findall(page.read_text(encoding="utf-8")))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    code = code_of(page)
    for optional in ("torch", "jax"):
        if optional in " ".join(re.findall(r"^(?:import|from) .*", code, re.MULTILINE)):
            pytest.importorskip(optional)
    monkeypatch.chdir(tmp_path)
    Path("customers.csv").write_text(CUSTOMERS)
    run_child(code, MPLBACKEND="agg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
