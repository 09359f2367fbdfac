"""Models by name, from a Hub cache that the test lays out. No request is made."""

import shutil

import numpy as np
import pytest

import everlearn
from tests.backbones import on_backbone, save_backbone
from tests.helpers import bars

IMAGES, LABELS = bars(20)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    entry = tmp_path / "models--tiny--vit"

    def commit(digit, seed):
        (entry / "refs").mkdir(parents=True, exist_ok=True)
        (entry / "refs" / "main").write_text(digit * 40)
        return save_backbone("vit", entry / "snapshots" / (digit * 40), seed, {"size": 16})

    return commit


def test_a_model_keeps_its_revision_when_the_backbone_is_edited(publish, tmp_path):
    first = publish("1", seed=0)
    model = on_backbone("tiny/vit").partial_fit(IMAGES, LABELS).flush()
    model.save(path := tmp_path / "model")
    publish("2", seed=1)
    expected = model.predict_proba(IMAGES)
    np.testing.assert_array_equal(everlearn.load(path).predict_proba(IMAGES), expected)

    shutil.rmtree(first)
    with pytest.raises(everlearn.FileError, match="fingerprint"):
        everlearn.load(path)
    publish("3", seed=0)  # the same files after the history was rewritten
    np.testing.assert_array_equal(everlearn.load(path).predict_proba(IMAGES), expected)


def test_a_name_that_cannot_be_had_is_refused(publish):
    with pytest.raises(everlearn.FileError, match=r"tiny/vit .* cannot be downloaded"):
        everlearn.embed(IMAGES, "tiny/vit")
