import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import everlearn
from everlearn._learner.internals import record_score
from everlearn._storage import model_file
from everlearn._storage.header import SUMMARY_FIELDS
from tests.helpers import bars, chain, small, write_classes


@pytest.mark.parametrize("method", ["varigrow", "cudos", "slda", "vae"])
@pytest.mark.parametrize("count", [0, 1, 100])
def test_it_is_json_and_begins_with_the_files_summary(method, count, tmp_path):
    model = small(method).partial_fit(*bars(count))
    model.save(tmp_path / "m")
    facts, header = model.describe(), model_file.read_header(tmp_path / "m")
    assert json.loads(json.dumps(facts, allow_nan=False)) == facts
    assert all(facts[name] == header[name] for name in SUMMARY_FIELDS)
    assert everlearn.load(tmp_path / "m").describe() == facts


def test_counts_take_in_the_images_that_still_wait():
    images, labels = chain(bars(130, (4, 6)), bars(3, (0,)))
    facts = small("varigrow").partial_fit(images, labels).describe()
    classes, firsts, counts = np.unique(labels, return_index=True, return_counts=True)
    assert facts["classes"] == classes.tolist()
    assert (facts["class_counts"], facts["first_seen"]) == (counts.tolist(), firsts.tolist())
    assert (facts["n_waiting"], facts["contexts"][0]["n_images"]) == (5, 128)


def test_merged_classes_are_summed_and_forgotten_ones_left_out():
    images, labels = bars(90, (0, 1, 4))
    model = small("varigrow").partial_fit(images, labels).flush()
    record_score(model, images, labels)
    model.merge([4], into=1).forget(0)
    facts, kept = model.describe(pictures=100), int((labels != 0).sum())
    assert (facts["classes"], facts["class_counts"]) == ([1], [kept])
    assert facts["scores"][0]["asked"] == facts["contexts"][0]["class_counts"] == [kept]
    assert [entry["label"] for entry in facts["pictures"]] == [1] * kept
    assert model.partial_fit(*bars(2, (6,))).flush().describe()["first_seen"][1] == 90


def test_pictures_are_the_stored_files_and_cannot_alter_the_model(tmp_path):
    data = everlearn.datasets.load(write_classes(tmp_path, bars(20)))
    model = small("varigrow").partial_fit(data.images, data.labels).flush()
    model.describe(pictures=3)["pictures"][0]["picture"][:] = 0
    entries = model.describe(pictures=3)["pictures"]
    assert len({entry["id"] for entry in entries}) == 6
    for entry in entries:
        assert entry["label"] == Path(entry["source"]).parent.name
        np.testing.assert_array_equal(entry["picture"][..., 0], Image.open(entry["source"]))
    with pytest.raises(everlearn.InputError, match="pictures must be"):
        model.describe(pictures=-1)


def test_each_expert_has_the_lowest_calibrated_energy_on_its_own_context():
    model = small("varigrow").partial_fit(*chain(bars(448), bars(448, (4, 6)))).flush()
    images = chain(bars(50, seed=2), bars(50, (4, 6), seed=2))[0]
    assert model.energies(images).shape == (100, 2)
    homes = model.energies(images, calibrated=True).argmin(1)
    assert np.mean(homes == np.repeat([0, 1], 50)) > 0.95
