"""How CUDOS's comparison methods behave on streams."""

import numpy as np
import pytest

import everlearn
from everlearn._data.images import squared_errors
from tests.helpers import SIDE, bars, checksum, content, inverted, small, there_and_back

NAIVE = ["vae", "tc-vae", "capacity-vae"]
TOLD = ["continual-tc-vae", "continual-vq-vae", "lgm"]
WATCHFUL = ["vase", "curl"]
every_method = pytest.mark.parametrize("method", NAIVE + TOLD + WATCHFUL)
CALM = {  # for runs of hundreds of steps
    "vase": {"warmup": 100, "loss_factor": 2, "snapshot_every": None},
    "curl": {"warmup": 100, "loss_factor": 2},
}

A, B = bars(640)[0][..., None], inverted(bars(640, (4, 6)))[0][..., None]


def two_phases(model, epochs=1):
    model.partial_fit(A, epochs=epochs)
    if hasattr(model, "end_task"):
        model.end_task()
    return model.partial_fit(B, epochs=epochs)


def error(model, images):
    return squared_errors(images, model.reconstruct(images)).mean()


def changes(model):
    return [(event.kind, event.context) for event in model.events_]


@every_method
def test_only_the_methods_that_need_boundaries_take_them(method):
    assert hasattr(small(method), "end_task") == (method in TOLD)


@every_method
def test_the_networks_and_budget_are_those_of_cudos(method):
    names = ("backbone", "width", "latents", "batch_size", "learning_rate", "muon", "image_size")
    for preset, own in (("cpu", {"width": 1, "latents": 15}), ("paper", {})):
        ours = everlearn.create(method, preset=preset).settings
        theirs = everlearn.CUDOS(preset=preset).settings
        assert [ours[name] for name in names] == [{**theirs, **own}[name] for name in names]
        assert ours["width"] >= theirs["width"]


@every_method
def test_what_the_questions_give(method):
    model = two_phases(small(method))
    (means, deviations), codes = model.posterior(B[:5]), model.transform(B[:5])
    for array in (means, deviations, codes):
        assert (array.shape, array.dtype) == ((5, 6), np.float32)
    assert codes.any()
    assert ((codes == means) | (codes == 0)).all()
    assert (deviations == 0).all() if method == "continual-vq-vae" else (deviations > 0).all()
    for pictures in (model.inverse_transform(codes), model.reconstruct(B[:5]), model.sample(5)):
        assert (pictures.shape, pictures.dtype) == ((5, SIDE, SIDE, 1), np.uint8)
    assert len(model.active_dims_) == model.n_contexts_
    assert model.posterior(B[:0])[1].shape == (0, 6)
    assert model.sample(0).shape == model.reconstruct(B[:0]).shape == (0, SIDE, SIDE, 1)


def test_transform_hides_an_idle_dimension_and_posterior_does_not():
    model = small("vae").partial_fit(A)
    model._model.power[0, 0] = 1
    model._model.power[0, 0, 2] = 0.001
    assert model.active_dims_ == [[0, 1, 3, 4, 5]]
    assert not model.transform(A)[:, 2].any()
    assert model.posterior(A)[0][:, 2].all()


@every_method
def test_no_loss_term_is_dead(method, tmp_path):
    seen = set()

    def run(dropped):
        model = small(method)
        losses = model._losses

        def all_but_one(*arguments):
            terms, posterior = losses(*arguments)
            seen.update(terms)
            return {name: term * (name != dropped) for name, term in terms.items()}, posterior

        model._losses = all_but_one
        return checksum(two_phases(model), tmp_path)

    whole = run(None)
    terms = {"vae": 2, "tc-vae": 3, "capacity-vae": 2, "continual-tc-vae": 5, "continual-vq-vae": 4}
    assert len(seen) == terms.get(method, 6)
    assert [name for name in sorted(seen) if run(name) == whole] == []


@pytest.fixture(scope="module")
def naive_error():
    return error(two_phases(small("vae"), epochs=15), A)


@pytest.mark.parametrize("method", TOLD + WATCHFUL)
def test_the_continual_methods_learn_the_second_phase_and_keep_the_first(method, naive_error):
    model = two_phases(small(method, **CALM.get(method, {})), epochs=15)
    assert changes(model) == [("new_context", 1)]
    blind = B.var(axis=0).mean() / 255**2  # the error of the mean image
    for images, limit in ((A, 0.25 * naive_error), (B, 0.5 * blind)):
        assert error(model, images) < limit
        from_codes = model.inverse_transform(model.transform(images))
        assert squared_errors(images, from_codes).mean() < limit


@pytest.mark.parametrize("method", TOLD)
def test_a_boundary_counts_once_and_only_between_images(method):
    model = small(method).end_task().partial_fit(A[:100]).end_task().end_task()
    assert model.n_contexts_ == 1
    (event,) = model.partial_fit(B[:200]).events_
    assert (event.kind, event.start, event.causes) == ("new_context", 100, ("end_task",))


@pytest.mark.parametrize("method", TOLD)
def test_resuming_around_boundaries_equals_one_run(method, tmp_path):
    def reopened(model):
        model.save(tmp_path / "model")
        return everlearn.load(tmp_path / "model")

    whole, model = small(method), small(method)
    for phase in (A[:200], B[:200], A[200:400]):
        whole.partial_fit(phase).end_task()
        for part in np.split(phase, [1, 130]):
            model = reopened(model.partial_fit(part))
        model = reopened(model.end_task())
    assert model.n_contexts_ == 3
    assert content(model, tmp_path) == content(whole, tmp_path)


@pytest.mark.parametrize("method", WATCHFUL)
def test_the_contract_suite_covers_growth(method):
    assert small(method).partial_fit(there_and_back()[0]).n_contexts_ > 1


@pytest.mark.parametrize("method", WATCHFUL)
def test_growth_stops_at_the_limit(method):
    model = two_phases(small(method, max_contexts=1))
    assert changes(model) == [("max_contexts", 0)]
    assert model.events_[0].score > model.events_[0].threshold
    assert model._snapshot is not None


def test_vase_goes_back_to_the_environment_that_reconstructs_best():
    model = two_phases(small("vase", **CALM["vase"]), epochs=15).partial_fit(A)
    assert changes(model) == [("new_context", 1), ("return", 0)]
