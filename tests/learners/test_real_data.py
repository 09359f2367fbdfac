"""Short forms of the results in docs/results.md."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import everlearn
from everlearn._data.images import squared_errors
from everlearn._research.streams.splits import class_split
from everlearn._stats import tempering

pytestmark = pytest.mark.release


@pytest.mark.parametrize(("name", "target"), [("mnist", 0.95), ("fashion-mnist", 0.82)])
def test_split_accuracy_from_a_tenth_of_the_stream(real, name, target):
    model, test = everlearn.VariGrow(), real(name, "test").select(slice(None, None, 5))
    for phase in class_split(real(name).select(slice(6000)), range(10), steps=5):
        model.partial_fit(phase.images, phase.labels)
    assert model.flush().n_contexts_ == 5
    assert (model.predict(test.images) == test.labels).mean() >= target


@pytest.mark.parametrize("change", [np.invert, lambda images: np.rot90(images, axes=(1, 2))])
def test_a_shift_with_the_same_labels_gives_two_experts(real, change):
    data = real("mnist").select(slice(4500))
    images = data.images.copy()
    images[1500:3000] = change(images[1500:3000])
    model = everlearn.VariGrow().partial_fit(images, data.labels).flush()
    assert [event.kind for event in model.events_] == ["new_context", "return"]


def test_mnist_in_its_published_order_is_one_context(real):
    data = real("mnist").select(slice(5000))
    assert everlearn.VariGrow().partial_fit(data.images, data.labels).flush().n_contexts_ == 1


def test_a_saved_model_with_no_stored_images_knows_how_to_temper(real, monkeypatch, tmp_path):
    data, path = real("cifar100", "test"), tmp_path / "model"
    model = everlearn.VariGrow(backbone="patches", width=0.25, memory_size=0)
    model.partial_fit(data.images[:4000], data.labels[:4000]).flush().save(path)
    exam = data.select(slice(4000, 6000))

    def chances(least_gain):
        monkeypatch.setattr(tempering, "_LEAST_GAIN", least_gain)
        return everlearn.load(path).predict_proba(exam.images)

    usual, always, never = map(chances, (tempering._LEAST_GAIN, -np.inf, np.inf))
    assert abs(usual.max(1).mean() - np.mean(usual.argmax(1) == exam.labels)) < 0.03
    assert not np.allclose(always, never, atol=0.01)  # so the file has scores to fit it to
    losses = [log_loss(exam.labels, each) for each in (usual, always, never)]
    assert losses[0] == pytest.approx(min(losses))


def test_cudos_still_draws_clothes_after_digits(real):
    clothes, digits = real("fashion-mnist").images[:20_000], real("mnist").images[:20_000]
    model = everlearn.CUDOS(channels=1).partial_fit(clothes)

    def error():
        drawn = model.inverse_transform(model.transform(clothes[:1000]))
        return squared_errors(clothes[:1000], drawn).mean()

    before = error()
    assert model.partial_fit(digits).n_contexts_ == 2
    assert error() < 1.4 * before
    examples = np.concatenate([digits[:1000], clothes[:1000]]).reshape(2000, -1) / 255
    is_clothing = LogisticRegression(max_iter=500).fit(examples, np.arange(2000) >= 1000)
    assert is_clothing.predict(model.sample(200, context=0).reshape(200, -1) / 255).mean() > 0.9


def test_cifar100_reads_in_its_published_layout(real):
    data = real("cifar100", "test")
    assert data.images.shape == (10_000, 32, 32, 3)
    assert np.bincount(data.labels).tolist() == [100] * 100
