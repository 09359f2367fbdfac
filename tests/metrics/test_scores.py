import numpy as np
import pytest

from everlearn._metrics.classification import class_report
from everlearn._metrics.factors import mig
from everlearn._metrics.reconstruction import squared_errors

FACTORS = np.tile(np.indices((4, 5, 3)).reshape(3, -1).T, (100, 1))


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        (FACTORS, 1),
        (-3.0 * FACTORS[:, ::-1], 1),
        (np.random.default_rng(0).normal(size=FACTORS.shape), 0),
        (np.hstack([FACTORS, FACTORS]), 0),
        (np.zeros((len(FACTORS), 1)), 0),
    ],
    ids=["equal", "permuted", "noise", "duplicated", "constant"],
)
def test_mig_has_its_known_answers(codes, expected):
    assert mig(codes, FACTORS) == pytest.approx(expected, abs=0.01)


def test_a_constant_factor_is_left_out():
    assert mig(FACTORS, np.pad(FACTORS, ((0, 0), (0, 1)))) == pytest.approx(1)


def test_an_unseen_class_is_counted_and_named():
    report = class_report(["a", "a", "b", "z"], ["a", "b", "b", "a"], known=["a", "b", "c"])
    assert (report["accuracy"], report["unseen_classes"]) == (0.5, ["z"])
    assert report["per_class"]["a"] == {"accuracy": 0.5, "n_images": 2}


def test_squared_errors_do_not_wrap_round():
    black = np.zeros((1, 2, 2, 1), np.uint8)
    assert squared_errors(black, black + 255).tolist() == [1]
