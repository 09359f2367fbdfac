"""The contract's own tests, run on VariGrow behind a tiny backbone."""

import functools

import pytest

from everlearn._frontend import choice, pretrained
from everlearn._frontend.backbone import Backbone
from tests.backbones import save_backbone
from tests.helpers import GENERATIVE, SIDE, SMALL
from tests.learners import test_contract as contract

# A backbone brings its own working size (see test_pretrained.py), and no preset names one.
_NOT_HERE = ("test_the_first_call_fixes_the_working_size", "test_the_paper_preset_runs")
globals().update(
    (name, test)
    for name, test in vars(contract).items()
    if name.startswith("test_") and name not in _NOT_HERE
)

_shared_backbone = functools.cache(Backbone)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_backbone("vit", tmp_path_factory.mktemp("vit"))


@pytest.fixture(params=["varigrow", GENERATIVE])
def method(folder, monkeypatch, request):
    """Another spelling of the method's name, so that its small settings can be these."""
    name = request.param.replace("varigrow", "VariGrow")
    monkeypatch.setitem(
        SMALL, name, {**SMALL[request.param], "backbone": folder, "image_size": SIDE}
    )
    # Remembered features save time, but would hide a fault from the tests of how they are made.
    if not any(word in request.node.name for word in ("cut_into", "epochs", "torch_mode")):
        for module in (choice, pretrained):
            monkeypatch.setattr(module, "Backbone", _shared_backbone)
    return name


@pytest.fixture
def resumed(method, tmp_path):
    return contract.finished_elsewhere([method], tmp_path)
