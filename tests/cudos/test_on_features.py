import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import everlearn
from everlearn._report.model import model_chapter
from everlearn._report.page import write_page
from tests.helpers import bars, small

A, B = bars(256), bars(256, (4, 6))


def clusters(centres, count=400, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(centres, count)
    return 6 * np.eye(20)[labels] + rng.normal(size=(count, 20)), labels


@pytest.fixture(scope="module")
def on_patches():
    model = small("cudos", backbone="patches", channels=1, detect_contexts=False)
    return model.partial_fit(A[0]).end_task().partial_fit(B[0]).flush()


def page(model, folder):
    write_page(folder / "page.html", [model_chapter("m", model)])
    return (folder / "page.html").read_text("utf-8")


def test_a_probe_from_the_first_context_survives_the_second():
    (old, labels), new = clusters([0, 1, 2]), clusters([10, 11, 12])[0]
    model = everlearn.CUDOS(backbone="vectors", width=0.25, latents=12, spike_warmup=40)
    used = model.partial_fit(old).flush().active_dims_[0]
    probe = LogisticRegression().fit(model.transform(old)[:, used], labels)
    model.partial_fit(new).flush()

    unseen, truth = clusters([0, 1, 2], seed=1)
    assert model.n_contexts_ == 2
    assert probe.score(model.transform(unseen)[:, used], truth) > 0.95
    assert (model.reconstruct(unseen).argmax(1) == truth).mean() > 0.95


def test_kept_rows_hold_the_old_codes_in_place(monkeypatch):
    old, new = clusters([0, 1, 2], 192)[0], clusters([10, 11, 12], 192)[0]

    def movement():
        model = small("cudos", backbone="vectors", channels=None, spike_warmup=20, turn_axes=False)
        before, used = model.partial_fit(old).end_task().transform(old), model.active_dims_[0]
        return abs(model.partial_fit(new).flush().transform(old) - before)[:, used].mean()

    held = movement()
    monkeypatch.setattr("everlearn._cudos.learner.drift", lambda *_: torch.zeros(()))
    assert held < 0.7 * movement()


def test_what_it_cannot_draw_it_shows_by_real_thumbnails(on_patches):
    for context, (images, _) in enumerate([A, B]):
        real = {image.tobytes() for image in images}
        shown = {image.tobytes() for image in on_patches.sample(20, context=context)}
        assert len(shown & real) == len(shown) > 3
    assert np.array_equal(on_patches.reconstruct(B[0][:9])[..., 0], B[0][:9])


def test_a_lineup_runs_from_the_lowest_picture_to_the_highest(on_patches):
    lineups = on_patches.describe(pictures=5)["lineups"]
    assert {each["dimension"] for each in lineups} == set().union(*on_patches.active_dims_)
    for lineup in lineups:
        low, steps, high = (
            on_patches.transform(lineup[key])[:, lineup["dimension"]]
            for key in ("low", "steps", "high")
        )
        assert low.max() < high.min()
        assert np.diff(steps).min() > -1e-4


def test_no_two_nodes_of_the_map_show_one_picture(on_patches):
    assert len(np.unique(on_patches.describe(pictures=1)["map_pictures"], axis=0)) == 16


def test_the_report_says_that_its_pictures_are_not_drawn(on_patches, tmp_path):
    text = page(on_patches, tmp_path)
    assert "cannot draw" in text
    assert 'alt="high in z' in text
    assert "The model draws" not in text


def test_a_report_on_vectors_has_contexts_and_no_picture(tmp_path):
    text = page(small("cudos", backbone="vectors").partial_fit(clusters([0])[0]), tmp_path)
    assert "Context 0" in text
    assert "<img" not in text


@pytest.mark.parametrize("count", [1, 70])
def test_a_few_identical_images_give_finite_answers(count):
    blank = np.zeros((count, 12, 12), np.uint8)
    model = small("cudos", backbone="patches").partial_fit(blank)
    assert np.isfinite(model.transform(A[0])).all()
    assert not model.sample(2).any()
