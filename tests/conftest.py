import os
from pathlib import Path

import pytest

import everlearn


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("EVERLEARN_DATA"):
        pytest.skip("needs real data: set EVERLEARN_DATA (see docs/development.md)")
    return Path(os.environ["EVERLEARN_DATA"])


@pytest.fixture(scope="session")
def real(data_dir):
    def load(name, split="train"):
        try:
            return everlearn.datasets.load(name, split, data_dir=data_dir, download=False)
        except everlearn.FileError as error:
            pytest.skip(str(error))

    return load
