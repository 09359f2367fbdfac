import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXPECTED = {
    "nearest_mean.py": "^$",  # tests/bench runs it through the bench
    "new_classes.py": r"new_context near image .*\naccuracy on all ten digits: 9\d",
    "watch_unlabelled.py": r"4000 frames: 2 context.*\nnew_context near frame (19|20)\d\d",
}


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_an_example_runs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script))
    assert re.search(EXPECTED[script.name], capsys.readouterr().out)


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))])
def test_the_links_of_a_page_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
