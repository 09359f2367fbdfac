import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.cli.conftest import run  # noqa: F401
from tests.helpers import bars, chain

RECIPE = """
title = "Bars"
seeds = [0, 1]
settings = { width = 0.25, memory_size = 100 }
methods = ["varigrow"]

[stream]
image_size = 12
phases = [
  { data = "bars.npz", where = { label = [0, 1] }, images = 400 },
  { data = "bars.npz", where = { label = [4, 6] }, images = 400 },
]
"""


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """`bars.toml` and its data in the working folder, beside some learners of a user's own."""
    images, labels = chain(bars(300), bars(300, (4, 6)))
    np.savez(tmp_path / "bars.npz", images=images, labels=labels)
    (tmp_path / "bars.toml").write_text(RECIPE)
    shutil.copy(Path(__file__).parent / "own_learners.py", tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "own_learners", raising=False)
    return tmp_path / "bars.toml"
