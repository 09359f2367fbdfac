import numpy as np
import pytest
import torch

import everlearn
from tests.helpers import bars, chain, content, small

pytestmark = pytest.mark.parametrize("method", ["varigrow", "er-ace"])


@pytest.mark.parametrize("names", [[1000, 7, -3], ["é", "10", "2"]])
def test_the_callers_labels_come_back(method, names):
    images, numbers = bars(600, (0, 1, 6))
    labels = np.array(names)[np.minimum(numbers, 2)]
    model = small(method).partial_fit(images, labels)
    probabilities = model.predict_proba(images)
    assert model.classes_.tolist() == sorted(names)
    assert (model.predict(images) == labels).mean() > 0.9
    np.testing.assert_array_equal(model.classes_[probabilities.argmax(1)], model.predict(images))
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-5)


def test_old_classes_are_kept(method):
    model = small(method).partial_fit(*chain(bars(640), bars(640, (4, 6)))).flush()
    images, labels = bars(200, (0, 1, 4, 6), seed=9)
    assert (model.predict(images) == labels).mean() > 0.9


def test_a_class_that_is_still_waiting_has_a_column(method):
    model = small(method).partial_fit(*bars(64)).partial_fit(*bars(1, (5,)))
    assert model.predict_proba(bars(3)[0]).shape == (3, 3)


def test_an_empty_batch_gets_an_empty_answer(method):
    model = small(method).partial_fit(*bars(64))
    assert model.predict([]).shape == model.novelty([]).shape == (0,)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "needs labels"),
        ([0, 1], "3 images but 2 labels"),
        ([0, "a", 1], "mix integers and strings"),
        (["a", "b", "c"], "integers or strings throughout"),
        ([0, 1, float("nan")], "label 2 is nan"),
        (torch.eye(3), "label 0 is"),
        ("abc", "one label for each image"),
    ],
)
def test_bad_labels_are_refused(method, labels, message, tmp_path):
    model = small(method).partial_fit(*bars(10))
    before = content(model, tmp_path)
    with pytest.raises(everlearn.InputError, match=message):
        model.partial_fit(bars(3)[0], labels)
    assert content(model, tmp_path) == before
