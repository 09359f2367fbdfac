"""The bank of known patches, on a tiny backbone."""

from pathlib import Path

import numpy as np
import pytest

import everlearn
from everlearn._local import bank
from everlearn._storage.stored import learner_of
from tests.local.parts import good, parts, peaks

RUST, PLACES = parts(40, "rust", seed=1)
FRESH = good(300, seed=1)[0]


def cells_of(model):
    return learner_of(model)._current().inspection.detector.gauge.bank.cells


def test_eight_good_parts_make_a_detector_that_says_what_rate_it_can_keep(new):
    model = new().partial_fit(*good(8))
    maps, answers = model.novelty_map(RUST), model.predictor().answer([*RUST, *FRESH])
    assert (maps.shape, maps.dtype) == ((40, 8, 8), np.float32)
    np.testing.assert_array_equal(peaks(maps), PLACES)
    assert maps.max((1, 2)).min() > 1.5 > np.quantile(answers.maps[40:].max((1, 2)), 0.8)
    with pytest.warns(UserWarning, match=r"only 5% of known ones; expect about \d\d%"):
        flags = answers.is_unknown(0.05)
    assert (flags[:40].all(), flags[40:].mean() < 2 * answers.least_rate) == (True, True)
    assert model.novelty_map([]).shape == (0, 8, 8)


@pytest.mark.parametrize("shots", [1, 4])
def test_the_rate_holds_with_several_shots_of_each_part(new, shots):
    images = np.repeat(good(90)[0], shots, axis=0)
    images ^= np.random.default_rng(0).integers(0, 2, images.shape, np.uint8)
    model = new().partial_fit(images, ["good"] * len(images)).flush()
    assert 0.01 < model.is_unknown(FRESH, 0.05).mean() < 0.1
    assert model.is_unknown(RUST, 0.05).all()


def test_the_bank_is_bounded_and_the_same_however_the_lessons_came(new):
    images, labels = good(100)
    whole, winding = new().partial_fit(images, labels).flush(), new()
    winding.partial_fit(RUST, ["good"] * 40).partial_fit(images[::-1], labels).novelty(RUST)
    winding.unlearn(RUST, ["good"] * 40).flush()
    assert len(cells_of(whole)) == bank.MOST_CELLS
    np.testing.assert_array_equal(winding.novelty_map(RUST), whole.novelty_map(RUST))


def test_a_lesson_is_known_at_once_and_a_correction_takes_its_patches_out(new):
    model = new().partial_fit(*good(70)).flush()
    before = model.novelty_map(RUST)
    model.partial_fit(parts(12, "rust")[0], ["rust"] * 12)
    assert np.median(model.novelty_map(RUST).max((1, 2))) < 0.5 * np.median(before.max((1, 2)))
    model.save("m")
    with_rust, own = everlearn.load("m").novelty_map(RUST), {*map(bytes, cells_of(model))}
    model.forget("rust").save("m")
    gone, content = own - {*map(bytes, cells_of(model))}, Path("m").read_bytes()
    assert (len(gone) > 500, any(cell in content for cell in gone)) == (True, False)
    np.testing.assert_array_equal(everlearn.load("m").novelty_map(RUST), before)
    np.testing.assert_array_equal(everlearn.load("m").undo().novelty_map(RUST), with_rust)


def test_a_model_without_its_lessons_keeps_its_bank_and_learns_on(new):
    model = new().partial_fit(*good(70)).partial_fit(parts(6, "mould")[0], ["mould"] * 6).flush()
    model.save("m")
    Path("m.lessons").unlink(), Path("m.tokens").unlink()
    alone = everlearn.load("m")
    np.testing.assert_array_equal(alone.novelty_map(RUST), model.novelty_map(RUST))
    alone.partial_fit(*good(5, seed=3)).flush().drop_undo().save("m")
    alone = everlearn.load("m").partial_fit(*good(1, seed=4)).flush()
    np.testing.assert_array_equal(peaks(alone.novelty_map(RUST)), PLACES)
    mould = parts(30, "mould", seed=1)[0]
    assert (alone.is_unknown(FRESH).mean() < 0.15, alone.is_unknown(RUST).all()) == (True, True)
    assert np.mean(alone.predict(mould) == "mould") > 0.9
    known = alone.novelty_map(mould).max((1, 2))
    assert np.median(alone.forget("mould").novelty_map(mould).max((1, 2)) / known) > 1.5


def test_a_few_defects_are_told_by_their_spots(new):
    model = new(vote_weight=0).partial_fit(*good(100))
    for kind in ("rust", "mould"):
        model.partial_fit(parts(4, kind)[0], [kind] * 4)
    model.flush().save("m")
    model, mould = everlearn.load("m"), parts(40, "mould", seed=1)[0]
    exam, truth = [*RUST, *mould, *FRESH[:40]], np.repeat(["rust", "mould", "good"], 40)
    assert np.mean(model.predict(exam) == truth) > 0.95


def test_one_image_gives_a_map_and_vectors_give_a_clear_error(new):
    maps = new().partial_fit(*good(1)).novelty_map(RUST)
    assert np.isfinite(maps).all()
    with pytest.raises(everlearn.InputError, match="no map"):
        everlearn.VariGrow(backbone="vectors").partial_fit(np.eye(3), [0, 1, 1]).novelty_map([])


def test_the_export_gives_the_map(new):
    onnxruntime = pytest.importorskip("onnxruntime")
    from everlearn._export.export import export

    model = new().partial_fit(*good(30)).partial_fit(parts(4, "mould")[0], ["mould"] * 4).flush()
    export(model, "m.onnx", unknown_rate=0.1)
    session, answers = onnxruntime.InferenceSession("m.onnx"), model.predictor().answer(RUST)
    probabilities, maps = session.run(["probabilities", "map"], {"images": RUST})
    np.testing.assert_array_equal(peaks(maps), PLACES)
    np.testing.assert_allclose(maps, answers.maps, atol=0.01, rtol=0.01)
    np.testing.assert_allclose(probabilities, answers.probabilities, atol=2e-3)


def test_small_images_of_mostly_one_class_have_maps_with_no_download(tmp_path):
    everlearn.VariGrow().partial_fit(*good(60)).save(tmp_path / "m")
    model = everlearn.load(tmp_path / "m")
    assert np.mean(np.abs(peaks(model.novelty_map(RUST)) - PLACES).max(1) <= 1) > 0.9
    assert model.is_unknown(RUST, 0.1).mean() > 0.9 > 0.2 > model.is_unknown(FRESH, 0.1).mean()
    with pytest.raises(everlearn.InputError, match="mostly one class"):
        model.partial_fit(RUST, ["rust"] * 40).novelty_map(RUST)
