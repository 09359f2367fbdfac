"""The exporter takes seconds for each graph, so each test asks a lot of one."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import everlearn
from everlearn._data.images import to_working_size
from everlearn._export.export import export
from everlearn._export.weights import _narrowed
from everlearn._learner.graph import unknown_threshold
from everlearn._learner.internals import front_end_of, graph_of
from everlearn._stats import tempering
from everlearn._storage.stored import learner_of
from tests.backbones import on_backbone, save_backbone
from tests.helpers import GENERATIVE, bars, chain, content, small

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

NAMES = np.array(["zebra", "é\n", "", "", "=1+1", "late", "ant"])


def grown(model):
    """A pruned expert, a current one with closed channels, and a class that is still waiting."""
    for classes in ((0, 1), (4, 6)):
        images, labels = bars(256, classes)
        model.partial_fit(images, NAMES[labels], epochs=8)
    _, current = learner_of(model)._experts
    assert not current.masks[-1].all()
    return model.partial_fit(bars(3, (5,))[0], ["late"] * 3)


def check_agreement(model, answer, path):
    """On images that the export's own check has not used, and that leave the model in doubt."""
    one, other = bars(33, (0, 1, 4, 6), seed=7)[0], bars(33, (1, 3, 4), seed=8)[0]
    images = to_working_size((one // 2 + other // 2)[..., None], front_end_of(model).spec)
    session = onnxruntime.InferenceSession(path)
    (port,) = session.get_inputs()
    assert (port.type, port.shape) == ("tensor(uint8)", ["batch", *model.image_shape_])
    for batch in (images, images[:1]):
        given = session.run(None, {"images": batch})[0]
        np.testing.assert_allclose(given, answer(batch), atol=1e-4, rtol=0)
    if hasattr(model, "novelty"):
        (novelty,) = session.run(["novelty"], {"images": images})
        np.testing.assert_allclose(novelty, model.novelty(images), atol=1e-3, rtol=1e-3)
    assert np.ptp(answer(images), axis=0).max() > 0.1
    return session.get_modelmeta().custom_metadata_map


@pytest.mark.slow
def test_a_generative_memorys_head_agrees_with_its_graph(tmp_path):
    model = small(GENERATIVE, image_size=14).partial_fit(*chain(bars(320), bars(320, (4, 6))))
    model.partial_fit(*bars(1, (5,))).flush()  # a class that is forgotten, with a bias of -inf
    export(model, tmp_path / "model.onnx")
    check_agreement(model, model.predict_proba, tmp_path / "model.onnx")


@pytest.mark.slow
@pytest.mark.parametrize(("backbone", "prediction"), [("small", "joint"), ("resnet", "mixture")])
def test_varigrow_agrees_with_its_graph(backbone, prediction, tmp_path, monkeypatch):
    monkeypatch.setattr(tempering, "_LEAST_GAIN", -np.inf)  # bars are too easy to need it
    settings = {"prediction": prediction, "sparsity": 5, "pruning": "throughout"}
    if backbone == "small":
        model = grown(small("varigrow", **settings))
    else:
        folder = save_backbone(backbone, tmp_path / backbone)
        model = grown(on_backbone(folder, image_size=35, **settings))
    before, path = content(model, tmp_path), tmp_path / "out" / "model.onnx"
    export(model, path)
    committee = learner_of(model)._committee
    assert bool(committee._head.on_rows.tempering) == (backbone == "small")
    assert committee._mixes == (prediction == "mixture")
    assert content(model, tmp_path) == before
    assert list(path.parent.iterdir()) == [path]
    metadata = check_agreement(model, model.predict_proba, path)
    assert json.loads(metadata["labels"]) == ["=1+1", "ant", "late", "zebra", "é\n"]
    assert str(Path(everlearn.__file__).parent).encode() not in path.read_bytes()

    # No kernel has the full width: both experts are there at their pruned size.
    graph = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False)).graph
    sizes = {value.name: value.type.tensor_type.shape.dim for value in graph.value_info}
    widths = [sizes[node.output[0]][1].dim_value for node in graph.node if node.op_type == "Conv"]
    first, current = learner_of(model)._experts
    pruned = [*first.network.plan.widths[1:], *(mask.sum() for mask in current.masks)]
    assert widths[-len(pruned) :] == pruned


@pytest.mark.slow
def test_a_model_with_lessons_agrees_with_its_graph_after_corrections(tmp_path, monkeypatch):
    """On patches. The command's test has one on a backbone."""
    monkeypatch.setattr(tempering, "_LEAST_GAIN", -np.inf)
    images, labels = bars(200, (0, 1, 2, 4, 5, 6))
    model = small("varigrow", backbone="patches").partial_fit(images, NAMES[labels])
    model.forget("late").merge(["", "ant"], into="bee")
    before, path = content(model, tmp_path), tmp_path / "model.onnx"
    export(model, path)
    assert content(model, tmp_path) == before
    metadata = check_agreement(model, model.predict_proba, path)
    assert json.loads(metadata["labels"]) == ["=1+1", "bee", "zebra", "é\n"]


@pytest.mark.slow
def test_long_grey_images_in_tiles_get_their_answers_in_any_batch(tmp_path):
    scaling = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    folder = save_backbone("dinov2", tmp_path / "dinov2", processor={"size": 32, **scaling})
    plates = np.random.default_rng(0).integers(80, 100, (16, 32, 128, 1), np.uint8)
    model = everlearn.VariGrow(backbone=folder, speed="best", channels=1)
    model.partial_fit([Image.fromarray(plate[..., 0]) for plate in plates[:12]], [0, 1] * 6)
    assert (model.image_shape_, front_end_of(model)._tiles) == ((32, 128, 1), 2)
    export(model, path := tmp_path / "model.onnx", unknown_rate=0.2)
    onnx.checker.check_model(path)
    largest = max(onnx.load(path).graph.initializer, key=lambda each: np.prod(each.dims))
    assert (largest.dims, largest.data_type) == ([2048, 64], onnx.TensorProto.INT8)  # known patches

    plates[-1, 8:16, 100:108] = 255
    session, own = onnxruntime.InferenceSession(path), model.predictor().answer(plates[9:])
    *scores, unknown = together = session.run(None, {"images": plates[9:]})
    for given, wanted in zip(scores, (own.probabilities, own.novelty, own.maps), strict=True):
        np.testing.assert_allclose(given, wanted, atol=0.01, rtol=0.01)
    assert unknown.tolist() == own.is_unknown(0.2).tolist()
    assert (unknown[0], unknown[-1]) == (False, True)
    for alone, given in zip(session.run(None, {"images": plates[-1:]}), together, strict=True):
        np.testing.assert_allclose(alone[0], given[-1], atol=1e-4, rtol=1e-4)


def clouds(count, seed=0):
    """Two classes of vectors that overlap."""
    labels = np.arange(count) % 2
    rows = np.random.default_rng(seed).normal(0, 1, (count, 6)) + labels[:, None]
    return rows.astype(np.float32), labels


@pytest.fixture(scope="module")
def on_vectors(tmp_path_factory):
    model = everlearn.VariGrow(backbone="vectors").partial_fit(*clouds(400)).flush()
    export(model, path := tmp_path_factory.mktemp("vectors") / "model.onnx", 0.1, 0.95)
    return model, path


def test_the_flags_and_their_thresholds_are_the_librarys(on_vectors):
    (model, path), rows = on_vectors, clouds(300, seed=1)[0]
    session, own = onnxruntime.InferenceSession(path), model.predictor().answer(rows)
    _, _, unknown, review = session.run(None, {"images": rows})
    assert unknown.tolist() == own.is_unknown(0.1).tolist()
    assert review.tolist() == own.needs_review(0.95, 0.1).tolist()
    assert 0 < unknown.sum() < review.sum() < len(rows)
    stated = json.loads(
        "[{unknown_rate}, {precision}, {unknown_threshold}, {review_threshold}]".format_map(
            session.get_modelmeta().custom_metadata_map
        )
    )
    assert stated[:2] == [0.1, 0.95]
    assert ((own.novelty > stated[2]) | (own.confidence < stated[3])).tolist() == review.tolist()


@pytest.mark.filterwarnings("ignore:.*different images")
@pytest.mark.parametrize("count", [2, 10])
@pytest.mark.parametrize("rate", [0.001, 0.3, 0.999])
def test_the_threshold_is_the_librarys_with_few_lessons_and_at_any_rate(count, rate):
    predictor = everlearn.VariGrow(backbone="vectors").partial_fit(*clouds(count)).predictor()
    own = predictor.answer(clouds(200, seed=1)[0])
    np.testing.assert_array_equal(
        own.novelty > unknown_threshold(predictor, rate), own.is_unknown(rate)
    )


def test_a_flag_that_disagrees_stops_the_export(on_vectors, tmp_path, monkeypatch):
    model, earlier = on_vectors
    monkeypatch.setattr("everlearn._export.convert.to_onnx", lambda *_: earlier.read_bytes())
    with pytest.raises(everlearn.InputError, match="unknown differs from the library's"):
        export(model, tmp_path / "model.onnx", 0.9, 0.95)


@pytest.mark.parametrize(
    ("side", "scale", "stored_as"),
    [(64, 1, "float32"), (600, 1, "float16"), (600, 1e6, "float32"), (600, 1e-7, "float32")],
)
def test_only_large_weights_within_its_range_are_rounded_to_float16(side, scale, stored_as):
    weights = np.random.default_rng(0).normal(0, scale, (side, side)).astype(np.float32)
    assert _narrowed(weights).dtype == stored_as


def test_the_check_asks_about_the_stored_pictures():
    images, labels = bars(8, side=48)
    model = small("varigrow", backbone="patches", image_size=16).partial_fit(images, labels)
    pictures = [Image.open(io.BytesIO(each)).convert("L") for each in graph_of(model).typical]
    assert {picture.tobytes() for picture in pictures} == {image.tobytes() for image in images}


@pytest.fixture(scope="module")
def cudos():
    """With a dimension that is inactive, however the training went."""
    model = small("cudos").partial_fit(chain(bars(640), bars(640, (4, 6)))[0])
    assert model.describe()["position"]  # so that the graph holds the shift
    active = model._model.active()
    active[:, 2] = 0
    model._model.active = lambda: active
    return model


@pytest.fixture(scope="module")
def cudos_file(cudos, tmp_path_factory):
    export(cudos, path := tmp_path_factory.mktemp("cudos") / "model.onnx")
    return path


def test_cudos_agrees_with_its_graph(cudos, cudos_file):
    metadata = check_agreement(cudos, cudos.transform, cudos_file)
    assert json.loads(metadata["active_dims"]) == cudos.active_dims_


@pytest.mark.slow
def test_cudos_on_features_agrees_with_its_graph_where_a_ring_is_an_angle(tmp_path):
    model = small("cudos", backbone="patches", spike_warmup=50)
    model.partial_fit(bars(320, (0, 1, 4, 6))[0])
    axes, pair = model._turning.axes, model.active_dims_[0][:2]
    axes.roles[pair], axes.partners[pair] = (
        axes.roles.new_tensor([1, 2]),
        axes.roles.new_tensor(pair[::-1]),
    )
    export(model, tmp_path / "model.onnx")
    check_agreement(model, model.transform, tmp_path / "model.onnx")


def test_a_graph_that_disagrees_replaces_nothing(cudos, cudos_file, tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    monkeypatch.setattr("everlearn._export.convert.to_onnx", lambda *_: cudos_file.read_bytes())
    code = cudos._code
    monkeypatch.setattr(cudos, "_code", lambda pixels: code(pixels) + 0.01)
    path.write_text("the last export")
    with pytest.raises(everlearn.InputError, match="codes differs from the library's by"):
        export(cudos, path)
    assert path.read_text() == "the last export"


def test_cudos_has_no_answers_to_flag(cudos, tmp_path):
    with pytest.raises(everlearn.InputError, match="need a varigrow model"):
        export(cudos, tmp_path / "model.onnx", precision=0.9)


def test_a_missing_extra_is_named(cudos, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(everlearn.InputError, match=r"\[onnx\]"):
        export(cudos, tmp_path / "model.onnx")
