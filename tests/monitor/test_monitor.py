import copy
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

import everlearn
from everlearn._monitor.internals import renew
from tests.helpers import GENERATIVE, bars, small
from tests.monitor.streams import HAZE, causes, clips, fitted, labelled, steady, with_new

STREAM = np.concatenate(
    [clips(steady(4, 1), 1), with_new(250, 2)[0], steady(150, 3) + 2 * HAZE, steady(50, 4)]
)


def saved_bytes(monitor, path):
    monitor.save(path)
    return path.read_bytes()


def test_neither_cuts_nor_saving_change_anything(tmp_path):
    whole, cut = fitted(), fitted()
    assert len(whole.update(STREAM, time=1)) == 2
    ends = [0, 1, 2, 7, 70, 71, 95, 200, 330, 345, 400, len(STREAM)]
    for start, end in pairwise(ends):
        cut.update(STREAM[start:end], time=1)
        cut.save(tmp_path / "cut")
        cut = everlearn.load(tmp_path / "cut")
    assert (cut.events_, cut.groups()) == (whole.events_, whole.groups())
    assert saved_bytes(cut, tmp_path / "cut") == saved_bytes(whole, tmp_path / "whole")


def test_a_copy_goes_its_own_way():
    monitor = fitted()
    assert len(copy.deepcopy(monitor).update(STREAM)) == 2
    assert monitor.n_seen_ == 0


def test_an_unfitted_monitor_says_so_and_can_be_saved(tmp_path):
    everlearn.Monitor(false_alarm_every=500).save(tmp_path / "state")
    monitor = everlearn.load(tmp_path / "state")
    assert repr(monitor) == "Monitor('auto', false_alarm_every=500)"
    with pytest.raises(everlearn.NotFittedError, match="call fit"):
        monitor.update(bars(1)[0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fitted(49), "has 49 images, but a monitor needs at least 50"),
        (lambda: fitted(false_alarm_every=0), "false_alarm_every=0"),
        (lambda: everlearn.Monitor().fit(np.zeros((60, 8, 8), np.uint8)), "only 1 different image"),
        (lambda: everlearn.Monitor("small"), "no features until it is trained"),
        (lambda: everlearn.Monitor(learning_rate=1), "does not train"),
        (lambda: everlearn.Monitor("vectors").fit(steady(60, 0), [1]), "60 images but 1 labels"),
        (lambda: small("varigrow").partial_fit(*bars(20)).monitor(), "stores 20 images"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(everlearn.InputError, match=message):
        make()


def test_a_refused_call_changes_nothing(tmp_path):
    monitor, rows = fitted(), steady(200, 1)
    before = saved_bytes(monitor, tmp_path / "state")
    rows[-1, 0] = np.nan
    with pytest.raises(everlearn.InputError, match="vector 199"):
        monitor.update(rows)
    assert monitor.update([]) == []
    assert saved_bytes(monitor, tmp_path / "state") == before


def test_files_are_watched_with_no_download(tmp_path):
    images, labels = bars(150, (0, 1, 6), seed=1)
    paths = [tmp_path / f"{k}.png" for k in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    monitor = everlearn.Monitor().fit(*bars(200))
    monitor.save(tmp_path / "state")
    monitor = everlearn.load(tmp_path / "state")
    assert causes(monitor.update(paths)) == ["new_kind"]
    (group,) = monitor.groups()
    assert set(labels[group.positions]) == {6}
    assert group.sources == [str(paths[position]) for position in group.positions]
    assert (group.previews[..., 0] == images[group.positions]).all()


def test_the_callers_array_is_not_kept():
    images = bars(100, (0, 1, 6), seed=1)[0][..., None].copy()
    monitor = everlearn.Monitor().fit(bars(200)[0])
    monitor.update(images)
    images[:] = 0
    assert monitor.groups()[0].previews.any()


def test_a_models_monitor_leaves_it_alone_and_outlives_it(tmp_path):
    model = small("varigrow").partial_fit(*bars(300))
    before = saved_bytes(model, tmp_path / "model")
    model.monitor().save(tmp_path / "state")
    assert saved_bytes(model, tmp_path / "model") == before
    monitor = everlearn.load(tmp_path / "state")
    assert monitor.update(bars(400, seed=1)[0]) == []
    assert causes(monitor.update(bars(150, (0, 1, 6))[0])) == ["new_kind"]
    assert monitor.groups()[0].nearest_label in (0, 1)


def test_traffic_need_not_have_the_shares_of_a_models_memory():
    model = small("varigrow", backbone="vectors", memory_size=320).partial_fit(*labelled(500, 1))
    monitor = model.monitor()
    assert monitor.update(labelled(1200, 2, shares=[0.65] + [0.05] * 7)[0]) == []
    assert monitor.groups() == []


def test_a_model_with_no_stored_images_learns_normal_from_the_first_arrivals(tmp_path):
    monitor = small(GENERATIVE).partial_fit(*bars(128)).monitor()
    assert monitor.update(0 * bars(300)[0]) == []  # blank frames are no reference
    assert monitor.update(bars(100, seed=1)[0]) == []
    assert monitor.describe()["warming_up"] == 200
    monitor.save(tmp_path / "state")
    monitor = everlearn.load(tmp_path / "state")
    assert monitor.update(bars(600, seed=2)[0]) == []
    (event,) = monitor.update(bars(150, (0, 1, 6))[0])
    assert abs(event.start - 1000) < 20


def test_a_generator_of_pairs_gives_the_reference_that_arrays_do(tmp_path):
    rows, labels = labelled(2500, 1)
    lazy = everlearn.Monitor("vectors").fit(zip(rows, labels, strict=True))
    whole = everlearn.Monitor("vectors").fit(rows, labels)
    assert lazy.update(iter(STREAM), time=1) == whole.update(STREAM, time=1)
    assert saved_bytes(lazy, tmp_path / "lazy") == saved_bytes(whole, tmp_path / "whole")


def test_a_named_group_becomes_normal_and_the_other_stays():
    model = small("varigrow", backbone="vectors", memory_size=800).partial_fit(*labelled(500, 1))
    monitor, rows = model.monitor(), with_new(300, 2, new=(8, 9))[0]
    assert len(monitor.update(rows)) == 1
    named, other = monitor.groups()
    renew(monitor, model.partial_fit(rows[named.positions], [20] * len(named)).monitor())
    assert monitor.update(with_new(200, 3, new=(8, 9))[0]) == []
    (group,) = monitor.groups()
    assert set(other.positions) <= set(group.positions)
    assert monitor.n_seen_ == 500


@pytest.mark.parametrize("new", [(8,), (8, 9)])
def test_the_next_change_is_found_after_a_lesson_whether_or_not_the_first_lasts(new):
    model = everlearn.VariGrow(backbone="vectors").partial_fit(*labelled(300, 1))
    monitor, rows = model.monitor(), with_new(150, 2, new=new)[0]
    assert len(monitor.update(rows)) == 1
    named = monitor.groups()[0].positions
    renew(monitor, model.partial_fit(rows[named], [20] * len(named)).monitor())
    assert monitor.changed_ == (len(new) > 1)
    assert causes(monitor.update(steady(100, 3) + 2 * HAZE)) == ["new_look"]
