import re
import runpy
from pathlib import Path

import pytest

from tests.helpers import bars

ROOT = Path(__file__).parent.parent
EXPECTED = {
    "new_classes.py": r"new_context near image .*\naccuracy on all ten digits: 9\d",
    "watch_unlabelled.py": r"4000 frames: 2 context.*\nnew_context near frame (19|20)\d\d",
}
TESTED_APART = ("nearest_mean", "log_to_tensorboard")
SCRIPTS = [path for path in sorted(ROOT.glob("examples/*.py")) if path.stem not in TESTED_APART]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_an_example_runs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script))
    assert re.search(EXPECTED[script.name], capsys.readouterr().out)


def test_tensorboard_reads_what_its_example_logs(tmp_path, monkeypatch):
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/log_to_tensorboard.py"))
    log = reading.EventAccumulator("runs").Reload()
    losses, (change,) = log.Scalars("loss"), log.Tensors("changes/text_summary")
    assert losses[0].step == 64
    assert losses[0].value > losses[-1].value
    assert change.tensor_proto.string_val[0].startswith(b"new_context near image")


def test_the_example_learner_learns():
    model = runpy.run_path(str(ROOT / "examples/nearest_mean.py"))["NearestMean"]()
    model.partial_fit(*bars(40))
    model.partial_fit(*bars(40, (4, 6)))
    images, labels = bars(40, (0, 1, 4, 6))
    assert model.predict(images).tolist() == labels.tolist()


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


PAGES = sorted(p for where in ("*", "docs/**/*", "benchmarks/*") for p in ROOT.glob(f"{where}.md"))


@pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_the_links_of_a_page_lead_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []
