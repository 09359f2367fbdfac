"""Tiny backbones with random weights, saved as a published one would be."""

import pytest
import torch

from tests.helpers import SIDE, small


def save_backbone(kind, folder, seed=0):
    transformers = pytest.importorskip("transformers")
    layers = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        if kind == "vit":  # a classifier, so with a head to spare and no pooler
            config = transformers.ViTConfig(
                hidden_size=16, image_size=16, patch_size=4, initializer_range=0.3, **layers
            )
            model = transformers.ViTForImageClassification(config)
        elif kind == "resnet":
            config = transformers.ResNetConfig(
                embedding_size=16, hidden_sizes=[32], depths=[1], layer_type="basic"
            )
            model = transformers.ResNetModel(config)
        elif kind == "masked":
            config = transformers.ViTMAEConfig(hidden_size=8, image_size=12, patch_size=4, **layers)
            model = transformers.ViTMAEModel(config)
        else:
            model = transformers.BertModel(transformers.BertConfig(hidden_size=8, **layers))
    model.save_pretrained(folder)
    return folder


def on_backbone(folder, **settings):
    return small("varigrow", **{"backbone": folder, "image_size": SIDE, **settings})
