import numpy as np
import pytest

import everlearn
from tests.helpers import bars, content, small, there_and_back


def test_a_callback_hears_every_event_once_and_changes_nothing(tmp_path):
    images, labels = there_and_back()
    heard, model = [], small("varigrow")

    def listen(progress):
        heard.append(progress)
        model.predict(images[:1])

    model.partial_fit(images[:900], labels[:900], callback=listen)
    assert [(p.done, p.total) for p in heard] == [(n, 900) for n in [*range(64, 900, 64), 900]]
    assert heard[0].loss > heard[5].loss > 0
    assert heard[-1].loss is None
    model.partial_fit(images[900:], labels[900:], callback=listen).flush(callback=listen)
    assert (heard[-2].n_seen, heard[-2].done) == (1200, 300)
    assert [event for progress in heard for event in progress.events] == model.events_ != []
    plain = small("varigrow").partial_fit(images, labels).flush()
    assert content(model, tmp_path) == content(plain, tmp_path)


@pytest.mark.parametrize(("holder", "total"), [(np.asarray, 200), (iter, None)])
def test_the_total_counts_epochs_if_it_is_known(holder, total):
    heard = []
    small("cudos").partial_fit(holder(bars(100)[0]), epochs=2, callback=heard.append)
    assert (heard[-1].done, heard[-1].total) == (200, total)


def test_a_callback_stops_a_call_by_raising_and_the_model_goes_on(tmp_path):
    def stop(progress):
        raise KeyboardInterrupt

    (images, labels), model = bars(200), small("er")
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(images, labels, callback=stop)
    assert model.n_seen_ == 64
    model.partial_fit(images[64:], labels[64:])
    assert content(model, tmp_path) == content(small("er").partial_fit(images, labels), tmp_path)


def test_a_bar_is_drawn_only_when_asked_for(capsys):
    model = small("slda").partial_fit(*bars(100))
    assert not capsys.readouterr().err
    model.partial_fit(*bars(100), progress=True)
    assert "100/100" in capsys.readouterr().err


def test_a_callback_must_be_a_function():
    model = small("slda")
    with pytest.raises(everlearn.InputError, match="callback must be a function"):
        model.partial_fit(*bars(10), callback=[])
    assert model.n_seen_ == 0
