"""Each family of backbone gives what its own processor and model give, or is refused."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import everlearn
from tests.backbones import save_backbone


def square(side):
    return {"height": side, "width": side}


def cropping(kind, side):
    sizes = {"size": {"shortest_edge": side}, "crop_size": square(side)}
    return {"image_processor_type": f"{kind}ImageProcessor", **sizes}


def squeezing(kind, side, **more):
    return {"image_processor_type": f"{kind}ImageProcessor", "size": square(side), **more}


def pooled(output):
    return output.pooler_output.flatten(1)


def after_registers(output):
    return torch.cat([pooled(output), output.last_hidden_state[:, 5:].mean(1)], dim=1)


@pytest.mark.parametrize(
    ("kind", "side", "processor", "leading_features"),
    [
        ("dinov2", 16, cropping("Bit", 16), pooled),
        ("registers", 16, cropping("Bit", 16), after_registers),
        ("clip", 16, cropping("CLIP", 16), pooled),
        ("siglip", 16, squeezing("Siglip", 16), pooled),
        ("swin", 224, squeezing("ViT", 224, image_std=[0.5, 1, 2]), pooled),
        ("mobilevit", 64, cropping("MobileViT", 64), pooled),
        ("efficientnet", 64, squeezing("EfficientNet", 64), pooled),
        ("efficientnet", 64, squeezing("EfficientNet", 64, rescale_offset=True), pooled),
    ],
)
def test_features_agree_with_the_models_own_processor(
    kind, side, processor, leading_features, tmp_path
):
    folder = save_backbone(kind, tmp_path, processor=processor)
    from transformers import AutoModel
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    colours = np.random.default_rng(0).integers(0, 256, (3, 4, 4, 3), np.uint8)
    images = [Image.fromarray(each).resize((side, side)) for each in colours]
    model = AutoModel.from_pretrained(folder)
    pixels = AutoImageProcessor.from_pretrained(folder)(images=images, return_tensors="pt")
    with torch.no_grad():
        expected = leading_features(getattr(model, "vision_model", model)(**pixels)).numpy()
    features = everlearn.embed(images, folder)[:, : expected.shape[1]]
    assert np.abs(features - expected).max() < 1e-3 * np.abs(expected - expected.mean(0)).max()


def test_an_early_layer_stands_beside_the_last(tmp_path):
    folder = save_backbone("dinov2", tmp_path, processor={"do_normalize": False})
    from transformers import AutoModel

    images = torch.randint(256, (2, 3, 16, 16), dtype=torch.uint8)
    model = AutoModel.from_pretrained(folder).requires_grad_(False)
    first_of_four = model(images / 255, output_hidden_states=True).hidden_states[1]
    expected = 2 * model.layernorm(first_of_four)[:, 1:].mean(1)
    np.testing.assert_allclose(everlearn.embed(images, folder, 16)[:, 64:], expected, atol=1e-5)


def test_a_model_that_needs_more_than_an_image_is_refused(tmp_path):
    with pytest.raises(everlearn.InputError, match="spatial_shapes as well as an image"):
        everlearn.embed(np.zeros((1, 16, 16, 3)), save_backbone("siglip2", tmp_path))


def test_a_timm_checkpoint_is_called_what_it_is(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18"}))
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(everlearn.InputError, match="checkpoint of the timm library"):
        everlearn.embed(np.zeros((1, 16, 16, 3)), tmp_path)
