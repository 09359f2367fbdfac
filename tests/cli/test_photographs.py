"""The backbone that `learn` gives a new model."""

from pathlib import Path

import pytest

import everlearn
from everlearn._cli import photographs
from tests.backbones import save_backbone
from tests.helpers import bars, write_classes


@pytest.fixture(autouse=True)
def usual(run, tmp_path, monkeypatch):
    monkeypatch.setattr(photographs, "USUAL_BACKBONE", str(save_backbone("vit", tmp_path / "vit")))
    write_classes(Path("photos"), bars(12, side=144))
    write_classes(Path("icons"), bars(12))
    return tmp_path / "vit"


@pytest.mark.parametrize(
    ("arguments", "pretrained"),
    [
        ("photos", True),
        ("icons", False),
        ("icons --speed fast", True),
        ("photos --backbone small", False),
        ("photos --set image_size=16", False),
    ],
)
def test_photographs_get_a_pretrained_backbone_unless_told(run, usual, arguments, pretrained):
    said = run(f"learn {arguments} --model m").err
    assert everlearn.load("m").settings["backbone"] == (str(usual) if pretrained else "small")
    assert ("These are photographs" in said) == (arguments == "photos")


def test_without_the_backbone_photographs_are_learned_with_a_warning(run, usual):
    usual.rename("gone")
    said = run("learn photos --model m").err
    assert "far less accurate" in said
    assert "no such folder" in said
    assert everlearn.load("m").n_seen_ == 12


def test_speed_belongs_to_a_new_model(run):
    run("learn photos --model m --speed best")
    assert "speed is best, not fast" in run("learn photos --model m --speed fast", expect=2).err
