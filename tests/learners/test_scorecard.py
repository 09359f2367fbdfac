import numpy as np
import pytest

import everlearn
from everlearn._learner.scorecard import MOST_ENTRIES, Scorecard
from tests.helpers import answers, bars, content, small, there_and_back

IMAGES, LABELS = there_and_back()
TEST = bars(80, (0, 1, 4, 6), seed=9)
CLASSIFIERS = [name for name in everlearn.methods() if hasattr(small(name), "predict")]


@pytest.mark.parametrize("method", CLASSIFIERS)
def test_scoring_changes_nothing_else_and_is_saved(method, tmp_path):
    scored, expected = small(method), []
    for start in (0, 300):
        scored.partial_fit(IMAGES[start : start + 300], LABELS[start : start + 300])
        scored._record_score(*TEST)
        met = np.isin(TEST[1], scored.classes_)
        expected.append([(scored.predict(TEST[0]) == TEST[1]).sum(), met.sum()])
    scored.save(tmp_path / "model")
    scored = everlearn.load(tmp_path / "model")
    assert scored._scorecard.positions.tolist() == [300, 600]
    assert scored._scorecard.tallies.sum(2).tolist() == expected

    left_alone = small(method).partial_fit(IMAGES[:600], LABELS[:600])
    np.testing.assert_array_equal(answers(scored, TEST[0]), answers(left_alone, TEST[0]))
    scored._scorecard = Scorecard()
    assert content(scored, tmp_path) == content(left_alone, tmp_path)


def test_classes_match_by_name_and_those_not_met_yet_are_left_out():
    model = small("varigrow").partial_fit(*bars(64))
    model._record_score(*bars(10, (4, 6)))
    assert not len(model._scorecard.positions)
    model._record_score(TEST[0][:3], ["1", "cat", "1"])
    assert model._scorecard.tallies[0, 1, model._labels.by_id.index(1)] == 2
    assert model._scorecard.tallies[0, 1].sum() == 2


def test_a_long_card_is_thinned_evenly_and_keeps_both_ends():
    card, one = Scorecard(), np.zeros(1, np.int64)
    for position in range(1, 1001):
        card.add(position, one, one + 1, 2)
    card.add(1000, one, one, 2)
    assert len(card.positions) == len(card.tallies) == MOST_ENTRIES
    assert (card.positions[0], card.positions[-1]) == (1, 1000)
    assert np.diff(card.positions).max() < 2 * 1000 / MOST_ENTRIES
    assert card.tallies[-1].tolist() == [[1, 0], [1, 0]]
