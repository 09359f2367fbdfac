import numpy as np
import pytest

from tests.cli.conftest import run  # noqa: F401
from tests.helpers import small, there_and_back
from tests.report.pages import AWKWARD, awkward_exam


@pytest.fixture(scope="session")
def varigrow():
    """Changes at images 448 and 896, awkward labels, and a score after each phase."""
    model, exam = small("varigrow"), awkward_exam()
    for images, labels in zip(*(np.split(part, 3) for part in there_and_back(448)), strict=True):
        model.partial_fit(images, [AWKWARD[label] for label in labels])
        model._record_score(exam.images, exam.labels)
    return model


@pytest.fixture(scope="session")
def cudos():
    return small("cudos").partial_fit(there_and_back(896)[0])
