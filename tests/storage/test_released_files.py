"""The files in `tests/fixtures` are never rewritten. A new format gets a new folder."""

from pathlib import Path

import numpy as np
import pytest

import everlearn
from everlearn._core.events import event_from_json
from everlearn._storage import model_file
from tests.helpers import answers, bars, chain

FIXTURES = Path(__file__).parent.parent / "fixtures"
FILES = sorted(FIXTURES.glob("format-*/*.safetensors"))
IMAGES, LABELS = chain(bars(384, side=8), bars(384, (4, 6), side=8), bars(230, seed=1, side=8))
"""The stream that each was learning when it was saved."""
LEARN_OTHERWISE = {
    "format-1/cudos": 0.2,
    "format-3/cudos": 0.2,
    "format-4/cudos": 0.4,
    "format-4/cudos+vit": 0.2,
}
"""They go on with the present objective, and may miss by this share of their own way."""
OLD_VARIGROWS = [
    path for path in FILES if "varigrow" in path.stem and path.parent.name < "format-5"
]
"""They answer by the present head."""
ACCURACY = {
    "format-2/varigrow": 0.972,
    "format-3/varigrow": 0.967,
    # 0.622 then. Its mixture is now routed by its 24 stored images, as those of format 4 were.
    "format-3/varigrow+mixture+resnet": 0.6,
}
"""Of release 0.4.0 on that stream, where it was not 1."""
WITHOUT_STATISTICS = {f"format-{number}/varigrow" for number in (1, 2, 3)}
"""They have only ever counted the images that they hold."""


def name_of(path):
    return f"{path.parent.name}/{path.stem}"


def each(paths):
    cases = [pytest.param(path, marks=[pytest.mark.release] * is_repeat(path)) for path in paths]
    return pytest.mark.parametrize("saved", cases, ids=name_of, indirect=True)


def is_repeat(path):
    """CI opens each comparison method's file of format 1."""
    is_comparison = not path.stem.startswith(("varigrow", "cudos"))
    return is_comparison and path.parent.name >= "format-5" and "+" not in path.stem.rstrip("+")


@pytest.fixture
def saved(request, monkeypatch):
    backbone = FIXTURES / "backbones" / request.param.stem.rpartition("+")[2]
    if backbone.is_dir():
        pytest.importorskip("transformers")
        monkeypatch.setenv("EVERLEARN_BACKBONE", str(backbone))
    return request.param


def assert_answers(model, probe, expected):
    given = answers(model, probe)
    numbers = model.settings["latents"] if hasattr(model, "sample") else given.shape[1]
    np.testing.assert_allclose(given[:, :numbers], expected[:, :numbers], rtol=1e-3, atol=1e-2)
    # Drawn bytes may round the other way.
    np.testing.assert_allclose(given[:, numbers:], expected[:, numbers:], rtol=0, atol=1)


def test_the_present_format_has_every_method():
    folder = FIXTURES / f"format-{model_file.FORMAT_VERSION}"
    assert {path.stem for path in folder.glob("*.safetensors")} >= {*everlearn.methods()}


@each([path for path in FILES if path not in OLD_VARIGROWS])
def test_files_of_every_released_format_open_whole(saved, tmp_path):
    model, expected = everlearn.load(saved, device="cpu"), np.load(saved.with_suffix(".npz"))
    assert_answers(model, expected["probe"], expected["answers"])

    model.save(tmp_path / "again.safetensors")
    model = everlearn.load(tmp_path / "again.safetensors", device="cpu")
    assert_answers(model, expected["probe"], expected["answers"])

    if name_of(saved) in LEARN_OTHERWISE:  # their own had no pull to an old node
        assert model.settings["node_weight"] == (0 if "vit" in saved.stem else 3)
        model._settings = model._settings.model_copy(update={"node_weight": 0})
    model.partial_fit(expected["images"], expected["labels"]).flush()
    assert [event.kind for event in model.events_] == expected["events"].tolist()
    if "resumed" not in expected:  # the first fixtures got theirs later, from 0.4.0
        resumed = np.load(FIXTURES / "resumed.npz")[name_of(saved)]
    else:
        resumed = expected["resumed"]
    if name_of(saved) not in LEARN_OTHERWISE:
        assert_answers(model, expected["probe"][:5], resumed[:5])
        return
    codes = model.transform(expected["probe"][:5])
    before, after = (each[:5, : codes.shape[1]] for each in (expected["answers"], resumed))
    assert abs(codes - after).max() < LEARN_OTHERWISE[name_of(saved)] * abs(before - after).max()


@each(OLD_VARIGROWS)
def test_an_older_varigrow_opens_whole_answers_as_well_and_learns_on(saved, tmp_path):
    header, expected = model_file.read_header(saved), np.load(saved.with_suffix(".npz"))
    model, seen = everlearn.load(saved, device="cpu"), header["n_seen"]
    counts = np.unique(LABELS[:seen], return_counts=True)[1]
    if name_of(saved) in WITHOUT_STATISTICS:
        counts = np.array([50, 54, 6, 6])
    model.save(tmp_path / "again.safetensors")
    again = everlearn.load(tmp_path / "again.safetensors", device="cpu")
    np.testing.assert_array_equal(answers(again, IMAGES[::20]), answers(model, IMAGES[::20]))

    def assert_accurate():
        assert np.mean(again.predict(IMAGES) == LABELS) >= ACCURACY.get(name_of(saved), 1)

    for opened in (model, again):
        assert opened.classes_.tolist() == header["classes"] == [0, 1, 4, 6]
        assert opened.describe()["class_counts"] == counts.tolist()
        assert (opened.n_seen_, opened.n_contexts_) == (seen, header["n_contexts"])
        assert opened.events_ == [*map(event_from_json, header["events"])] != []
        assert opened.settings.items() >= header["settings"].items()
    assert_accurate()

    again.partial_fit(expected["images"], expected["labels"]).flush()
    assert [event.kind for event in again.events_] == expected["events"].tolist()
    counts[:2] += np.bincount(expected["labels"])
    assert (again.n_seen_, again.describe()["class_counts"]) == (len(IMAGES), counts.tolist())
    assert_accurate()
    if again.settings["prediction"] == "joint":
        new = bars(160, (3,), side=8)
        again.partial_fit(new[0][:128], new[1][:128]).flush()
        assert again.predict(new[0][128:]).tolist() == [3] * 32
