"""What holds for every method in `everlearn.methods()`. None is exempt."""

import copy
import random
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image

import everlearn
from tests.helpers import GENERATIVE, SIDE, answers, bars, content, small, there_and_back

METHODS = [*everlearn.methods(), GENERATIVE]
pytestmark = pytest.mark.parametrize("method", METHODS)

IMAGES, LABELS = there_and_back()
PROBE = IMAGES[::50]


def trained(method, count=None, **settings):
    return small(method, **settings).partial_fit(IMAGES[:count], LABELS[:count])


class Run(NamedTuple):
    content: bytes
    answers: np.ndarray
    events: list
    flushed: bytes


@cache
def reference(method, count=None):
    """What one plain call gives. No test gets the model itself, so none can spoil it."""
    model = trained(method, count)
    with TemporaryDirectory() as folder:
        saved, given = content(model, Path(folder)), answers(model, PROBE)
        return Run(saved, given, model.flush().events_, content(model, Path(folder)))


def finished_elsewhere(methods, folder):
    """A folder of models, each begun here and finished by one other process."""
    for method in methods:
        trained(method, 500).save(folder / method)
    np.savez(folder / "rest.npz", images=IMAGES[500:], labels=LABELS[500:])
    script = (
        "import everlearn, numpy\n"
        f"for name in {methods}:\n"
        "    everlearn.load(name).partial_fit(**numpy.load('rest.npz')).save(name)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    return finished_elsewhere(METHODS, tmp_path_factory.mktemp("resumed"))


def test_the_same_seed_repeats_and_another_differs(method, tmp_path):
    assert content(trained(method), tmp_path) == reference(method).content
    assert not np.array_equal(answers(trained(method, seed=4), PROBE), reference(method).answers)


@pytest.mark.parametrize("size", [1, 37, 500])
def test_the_cut_into_calls_does_not_matter(method, size, tmp_path):
    model = small(method)
    for start in range(0, len(IMAGES), size):
        model.partial_fit(IMAGES[start : start + size], LABELS[start : start + size])
    assert content(model, tmp_path) == reference(method).content


def test_epochs_equal_repeated_calls(method, tmp_path):
    images, labels = bars(100)
    repeated = small(method).partial_fit(images, labels).partial_fit(images, labels)
    at_once = small(method).partial_fit(images, labels, epochs=2)
    assert at_once.n_seen_ == 200
    assert content(at_once, tmp_path) == content(repeated, tmp_path)


def test_asking_changes_nothing(method, tmp_path):
    asked = small(method)
    for start in range(0, len(IMAGES), 100):
        asked.partial_fit(IMAGES[start : start + 100], LABELS[start : start + 100])
        answers(asked, PROBE)
    assert content(asked, tmp_path) == reference(method).content
    np.testing.assert_array_equal(answers(asked, PROBE), reference(method).answers)


def test_resuming_anywhere_equals_one_run(method, tmp_path):
    whole = reference(method)
    decisions = [event.sample + offset for event in whole.events for offset in (-1, 0)]
    model, path = small(method), tmp_path / "model.safetensors"
    cuts = sorted({0, 1, 70, 450, 900, *decisions, len(IMAGES)})
    for start, stop in zip([0, *cuts], cuts, strict=False):
        model.partial_fit(IMAGES[start:stop], LABELS[start:stop]).save(path)
        before, model = model, everlearn.load(path)
        if stop:
            np.testing.assert_array_equal(answers(model, PROBE), answers(before, PROBE))
    assert model.flush().events_ == whole.events
    assert content(model, tmp_path) == whole.flushed


def test_resuming_in_a_new_process_equals_one_run(method, resumed):
    assert (resumed / method).read_bytes() == reference(method).content


def test_a_deep_copy_goes_on_alone_and_alike(method, tmp_path):
    original = trained(method, 700)
    twin = copy.deepcopy(original).partial_fit(IMAGES[700:], LABELS[700:])
    assert content(twin, tmp_path) == reference(method).content
    assert content(original, tmp_path) == reference(method, 700).content


def test_every_form_of_input_gives_the_same_model(method, tmp_path):
    images, labels = bars(70)
    paths = [tmp_path / f"{number}.png" for number in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    forms = [
        images[..., None],
        images / 255,
        torch.tensor(images)[:, None],
        torch.tensor(images)[:, None] / 255,
        [Image.fromarray(image) for image in images],
        list(images),
        paths,
    ]
    expected = content(small(method).partial_fit(images, labels), tmp_path)
    for form in forms:
        assert content(small(method).partial_fit(form, labels.tolist()), tmp_path) == expected


def test_the_callers_arrays_are_neither_kept_nor_changed(method, tmp_path):
    images, labels = IMAGES[:530].copy(), LABELS[:530].copy()
    model = small(method).partial_fit(images, labels)
    np.testing.assert_array_equal(images, IMAGES[:530])
    images[:], labels[:] = 0, 0
    assert content(model, tmp_path) == reference(method, 530).content


def test_global_random_state_is_neither_used_nor_moved(method, tmp_path):
    expected = reference(method).content
    torch.manual_seed(99)
    before = torch.get_rng_state(), random.getstate()
    model = trained(method)
    answers(model, PROBE)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert random.getstate() == before[1]
    assert content(model, tmp_path) == expected


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_torch_mode_does_not_matter(method, mode, tmp_path):
    with mode():
        model = trained(method, 600)
        inside = answers(model, PROBE)
    outside = reference(method, 600)
    np.testing.assert_array_equal(inside, outside.answers)
    assert content(model.flush(), tmp_path) == outside.flushed


@pytest.mark.parametrize("count", [0, 100])
def test_a_refused_call_changes_nothing(method, count, tmp_path):
    model = trained(method, count)
    before = content(model, tmp_path)
    not_a_number = np.zeros((80, SIDE, SIDE))
    not_a_number[-1] = np.nan
    missing_file = [Image.fromarray(IMAGES[0])] * 79 + [tmp_path / "missing.png"]
    for images in (not_a_number, IMAGES[:80] * 1.0, IMAGES[:80, 0], missing_file):
        with pytest.raises(everlearn.EverlearnError):
            model.partial_fit(images, [7] * 80)
    with pytest.raises(everlearn.InputError, match="epochs"):
        model.partial_fit(IMAGES, LABELS, epochs=0)
    assert content(model, tmp_path) == before


def test_flush_learns_from_the_last_image(method, tmp_path):
    images, labels = bars(65)
    model = small(method, batch_size=64).partial_fit(images, labels)
    before = answers(model, PROBE)
    assert not np.array_equal(answers(model.flush(), PROBE), before)
    assert (model.n_seen_, model.n_contexts_, model._steps) == (65, 1, 2)
    assert content(model, tmp_path) == content(model.flush(), tmp_path)


@pytest.mark.parametrize("count", [1, 700])
def test_black_frames_give_finite_answers(method, count):
    model = small(method).partial_fit(np.zeros((count, 8, 8), np.uint8), [0] * count)
    assert np.isfinite(answers(model, PROBE)).all()
    assert np.isfinite(answers(model.flush(), PROBE)).all()
    assert model.events_ == []


def test_the_first_call_fixes_the_working_size(method):
    model = small(method).partial_fit([Image.new("L", (9, 9)), Image.new("RGB", (21, 14))], [0, 1])
    model.partial_fit(np.zeros((2, 50, 70), np.uint8), [0, 1]).flush()
    assert model.image_shape_ == (21, 21, 3)
    assert len(answers(model, PROBE)) == len(PROBE)


def test_the_file_stops_growing(method, tmp_path):
    model, sizes = small(method), []
    for seed in range(3):
        sizes.append(len(content(model.partial_fit(*bars(640, seed=seed)), tmp_path)))
    assert sizes[2] < 1.01 * sizes[0]


def test_an_untrained_model_says_so(method):
    model = small(method).flush()
    assert (model.n_seen_, model.n_contexts_, model.events_) == (0, 0, [])
    with pytest.raises(everlearn.NotFittedError):
        answers(model, PROBE)


def test_divergence_is_reported_and_never_saved(method, tmp_path):
    if method == "slda":
        pytest.skip("it keeps running means, and has no rate at which it could diverge")
    model = small(method, learning_rate=1e6)
    with pytest.raises(everlearn.DivergenceError, match="learning_rate"):
        model.partial_fit(IMAGES, LABELS)
    with pytest.raises(everlearn.DivergenceError):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bach_size": 8}, "did you mean 'batch_size'"),
        ({"batch_size": 0}, "batch_size=0"),
        ({"preset": "huge"}, "preset='huge'"),
        ({"channels": 2}, "channels=2"),
        ({"device": "cuda:99"}, "cuda:99"),
    ],
)
def test_bad_settings_are_named(method, settings, message):
    with pytest.raises(everlearn.InputError, match=message):
        small(method, **settings)


def test_the_paper_preset_runs(method):
    brief = {name: 1 for name in small(method).settings if name.endswith("epochs")}
    if method == GENERATIVE:
        method, brief = "varigrow", {"replay": "generative", "memory_size": 8}
    model = everlearn.create(method, preset="paper", device="cpu", **brief)
    model.partial_fit(*bars(4)).flush()
    assert np.isfinite(answers(model, PROBE[:2])).all()


@pytest.mark.parametrize("axis", [0, 2, 3], ids=["order", "mirror", "channels"])
def test_a_reversed_view_of_an_array_is_read_like_its_copy(method, axis):
    images, labels = bars(96)
    model = small(method).partial_fit(images, labels).flush()
    view = np.flip(images[:4, ..., None], axis)
    np.testing.assert_array_equal(answers(model, view), answers(model, view.copy()))
